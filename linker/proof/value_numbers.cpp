#include "linker/proof/value_numbers.hpp"

#include "linker/proof/evaluator.hpp"
#include "linker/proof/smt/machine.hpp"

#include <llvm/ADT/SmallVectorExtras.h>

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

constexpr unsigned max_depth = 1500;
constexpr std::size_t max_keys = 3'000'000;

enum Tag : std::uint8_t { Constant, Uniform, Unique, Applied, Warp, Carried, Gathered, Product, Fused, Whole };

std::uint64_t bits_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

bool is_widened(const llvm::Instruction& shuffle) {
  llvm::SmallSetVector<const llvm::Value*, 4> copies;
  copies.insert(&shuffle);
  for (std::size_t next = 0; next < copies.size(); ++next) {
    for (const llvm::User* user : copies[next]->users()) {
      if (llvm::isa<llvm::SExtInst, llvm::ZExtInst>(user) && user->getType()->getScalarSizeInBits() > 32) return true;
      if (llvm::isa<llvm::PHINode, llvm::SelectInst, llvm::FreezeInst, llvm::ExtractValueInst>(user))
        copies.insert(user);
    }
  }
  return false;
}

/// Of `t * n - 32 * (t / 32) * n + x`, the terms `t - 32 * (t / 32)`, `n` and `x`: each factor that the thread alone
/// decides with what it multiplies, and then the rest. Nothing if that gathers no two parts of the sum.
Lanes gather_thread_parts(ThreadTables& tables, Term sum) {
  Terms& terms = *sum->pool;
  llvm::MapVector<const Node*, Term> by_cofactor;
  Term rest = sum;
  std::size_t gathered = 0;
  for (const auto& [monomial, factor] : Polynomial(sum).parts) {
    Term own = terms.constant(factor);
    Term cofactor = terms.constant(1);
    for (const Term atom : atoms_of(monomial)) {
      Term& side = tables.of(atom) != nullptr ? own : cofactor;
      side = side * atom;
    }
    if (own.constant()) continue;
    Term& total = by_cofactor.try_emplace(cofactor.node(), terms.constant(0)).first->second;
    total = total + own;
    rest = rest - monomial * factor;
    ++gathered;
  }
  if (gathered == by_cofactor.size()) return {};
  Lanes parts;
  for (const auto& [cofactor, own] : by_cofactor) parts.append({own, Term(cofactor)});
  parts.push_back(rest);
  return parts;
}

} // namespace

ValueNumbers::ValueNumbers(ThreadTables& tables, const Trace& trace) : tables_(tables) {
  for (const Flow& flow : trace.flows) {
    for (const auto& [index, result] : llvm::enumerate(flow.results)) {
      flows_[result.node()] = {&flow, index};
      if (result->symbol != nullptr) results_[result->symbol].push_back(result.node());
    }
  }
  for (const CarriedValue& value : trace.carried) carried_[value.now->symbol] = &value;
}

ValueNumbers::Numbers ValueNumbers::of(const Lanes& value) {
  Numbers numbers = combine({Whole}, value, 0);
  if (settled_ == classes_.size()) return numbers;
  while (refine()) {
    numbers_.clear();
    warps_.clear();
  }
  settled_ = classes_.size();
  return combine({Whole}, value, 0);
}

bool ValueNumbers::refine() {
  bool has_split = false;
  for (std::size_t next = settled_; next < classes_.size(); ++next) {
    const CarriedValue& value = *classes_.begin()[static_cast<std::ptrdiff_t>(next)].first;
    const Numbers both = combine({Whole}, {value.first, value.next}, 0);
    // A class is named after its first thread.
    Numbers& classes = classes_[&value];
    std::map<std::pair<std::uint32_t, std::uint32_t>, std::uint32_t> firsts;
    for (auto&& [thread, own] : llvm::enumerate(classes)) {
      const std::uint32_t first = firsts.try_emplace({own, both[thread]}, thread).first->second;
      has_split |= std::exchange(own, first) != first;
    }
  }
  return has_split;
}

const ValueNumbers::Numbers& ValueNumbers::number(Term term, unsigned depth) {
  if (const auto known = numbers_.find(term.node()); known != numbers_.end()) return known->second;
  Numbers numbers = depth < max_depth && keys_.size() < max_keys ? compute(term, depth + 1) : unique(term.node());
  return numbers_.try_emplace(term.node(), std::move(numbers)).first->second;
}

ValueNumbers::Numbers ValueNumbers::unique(const void* owner) {
  Numbers numbers;
  for (std::size_t thread = 0; thread < tables_.threads(); ++thread)
    numbers.push_back(intern({Unique, bits_of(owner), thread}));
  return numbers;
}

ValueNumbers::Numbers ValueNumbers::combine(Key head, llvm::ArrayRef<Term> operands, unsigned depth, Order order) {
  llvm::SmallVector<const Numbers*> inputs;
  for (const Term operand : operands) inputs.push_back(&number(operand, depth));
  const std::size_t fixed = head.size();
  Numbers numbers;
  for (std::size_t thread = 0; thread < tables_.threads(); ++thread) {
    head.resize(fixed);
    for (const Numbers* input : inputs) head.push_back((*input)[thread]);
    const llvm::MutableArrayRef own = llvm::MutableArrayRef(head).drop_front(fixed);
    if (order == Order::Any) llvm::sort(own);
    if (const std::size_t half = own.size() / 2;
        order == Order::EitherHalfFirst &&
        std::ranges::lexicographical_compare(own.drop_front(half), own.take_front(half)))
      std::ranges::rotate(own, own.begin() + half);
    numbers.push_back(intern(head));
  }
  return numbers;
}

ValueNumbers::Numbers ValueNumbers::compute(Term term, unsigned depth) {
  if (const ThreadTables::Table* table = tables_.of(term)) {
    Numbers numbers;
    for (const Integer value : *table)
      numbers.push_back(intern({Constant, static_cast<std::uint64_t>(value), static_cast<std::uint64_t>(value >> 64)}));
    return numbers;
  }
  if (!term.depends_on(on::thread)) return Numbers(tables_.threads(), intern({Uniform, term->id}));
  if (term->kind == Kind::Choice) {
    Numbers numbers = combine({Applied, static_cast<std::uint64_t>(term->kind)}, term->operands, depth);
    for (const unsigned side : {1, 2}) {
      const llvm::BitVector threads = tables_.surely(side == 1 ? term->operands[0] : ~term->operands[0]);
      for (const unsigned thread : threads.set_bits()) numbers[thread] = number(term->operands[side], depth)[thread];
    }
    return numbers;
  }
  if (const Lanes parts = term->kind == Kind::Sum ? gather_thread_parts(tables_, term) : Lanes(); !parts.empty())
    return combine({Gathered}, parts, depth);
  if (term->kind != Kind::Application) {
    // Only a plain sum, as in a reduction of integers, need be seen to equal another.
    const bool commutes = term->kind == Kind::Sum && term->number == 0 &&
                          llvm::all_of(term->factors, [](Integer factor) { return factor == 1; });
    return combine({Applied, static_cast<std::uint64_t>(term->kind), commutes ? 0 : term->id}, term->operands, depth,
                   commutes ? Order::Any : Order::Fixed);
  }

  if (const CarriedValue* value = carried_.lookup(term->symbol)) return carried(*value, term, depth);
  const auto candidates = results_.lookup(term->symbol);
  const Node* result = flows_.contains(term.node()) ? term.node()
                       : candidates.size() == 1     ? candidates.front()
                                                    : nullptr;
  if (const auto [flow, index] = flows_.lookup(result); flow != nullptr) return through(*flow, index, term, depth);
  if (!term->symbol->is_function || term->is_variable()) return unique(term.node());
  const llvm::StringRef name = term->symbol->name;
  const llvm::ArrayRef operands = term->operands;
  // Halves and bfloats have one width.
  const auto width =
      static_cast<std::uint64_t>(term->range.high) + (name.contains("bfloat") || name.contains("bf16") ? 1 : 0);
  if (name.starts_with("fmul") && operands.size() == 2) return combine({Product, width}, operands, depth, Order::Any);
  if ((name.contains("llvm.fma.") || name.contains("llvm.nvvm.fma.")) && operands.size() == 3) {
    Numbers numbers = combine({Product, width}, operands.drop_back(), depth, Order::Any);
    for (auto&& [own, addend] : llvm::zip(numbers, number(operands.back(), depth)))
      own = intern({Fused, bits_of(term->symbol), std::min(own, addend), std::max(own, addend)});
    return numbers;
  }
  return combine({Applied, bits_of(term->symbol)}, term->operands, depth,
                 is_commutative(*term->symbol) ? Order::EitherHalfFirst : Order::Fixed);
}

ValueNumbers::Numbers ValueNumbers::through(const Flow& flow, std::size_t result, Term atom, unsigned depth) {
  Substitution iteration;
  for (const auto& [own, wanted] : llvm::zip(flow.results[result]->operands, atom->operands)) {
    // Only one that all threads agree on keeps the lanes in one iteration.
    if (own != wanted && (!own->is_variable() || wanted.depends_on(on::thread))) return unique(atom.node());
    iteration.set(own, wanted);
  }
  const Lanes inputs = substituted(flow.inputs, iteration);
  Numbers numbers(tables_.threads());
  if (flow.source_lane) {
    const ThreadTables::Table* lanes = tables_.of(flow.source_lane);
    if (lanes == nullptr || tables_.threads() % warp_size != 0 ||
        effects_of(*flow.instruction).convergence != Convergence::Warp)
      return unique(atom.node());
    // The two are equal in 32 bits only, which does not show unless the result is widened.
    const Numbers& given =
        number(is_widened(*flow.instruction) ? as_signed(inputs.front(), 32) : inputs.front(), depth);
    for (auto&& [thread, own] : llvm::enumerate(numbers)) own = given[thread - thread % warp_size + (*lanes)[thread]];
    return numbers;
  }
  if (flow.is_copy) return number(inputs.front(), depth);
  const Effects effects = effects_of(*flow.instruction);
  const Key head = {Applied, bits_of(flow.instruction), result, atom->id};
  if (!flow.is_collective)
    return effects.operation == Operation::Compute ? combine(head, inputs, depth) : unique(atom.node());
  if (effects.operation != Operation::Matrix && effects.operation != Operation::WarpgroupMatrix)
    return unique(atom.node());

  const auto [warps, is_new] = warps_.try_emplace(llvm::map_to_vector(inputs, std::mem_fn(&Term::node)));
  if (is_new) {
    const Numbers own = combine({Whole}, inputs, depth);
    for (std::size_t first = 0; first < own.size(); first += warp_size) {
      Key key = {Warp};
      llvm::append_range(key, llvm::ArrayRef(own).drop_front(first).take_front(warp_size));
      warps->second.push_back(intern(key));
    }
  }
  // Each warp of a warpgroup gets other rows of the product.
  const unsigned group = effects.convergence == Convergence::Warpgroup ? warpgroup_size : warp_size;
  for (auto&& [thread, own] : llvm::enumerate(numbers))
    own = intern({Warp, atom->id, thread % group, warps->second[thread / warp_size]});
  return numbers;
}

ValueNumbers::Numbers ValueNumbers::carried(const CarriedValue& value, Term atom, unsigned depth) {
  // Its first argument is the iteration. The others that differ between threads are what the classes stand for.
  Lanes arguments = {atom->operands.front()};
  for (const auto& [own, wanted] : llvm::drop_begin(llvm::zip(value.now->operands, atom->operands)))
    if (!own.depends_on(on::thread)) arguments.push_back(wanted);
  Numbers numbers = combine({Carried, bits_of(&value)}, arguments, depth);
  const Numbers& classes = classes_.try_emplace(&value, tables_.threads()).first->second;
  for (auto&& [own, first] : llvm::zip(numbers, classes)) own = intern({Carried, own, first});
  return numbers;
}

} // namespace ferrule::proof
