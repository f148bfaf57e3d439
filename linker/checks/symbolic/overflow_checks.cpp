// An offset that overflows can come round into its array again, where an address check does not see it:
//
//   y[row * stride + column] = ...;      in 32 bits
//
// With 2^32 elements, two threads then store to one. So a kernel that has no races within its limits may have some past
// them. There the access gets a second check, that `row * stride + column` fits when it is computed exactly, and the
// proof of races goes on with that plain offset.
//
// The check is the prover's own formula. Its unknowns are sizes, loop counters, and integers that the kernel has
// computed.
#include "abi/support/text.hpp"
#include "linker/checks/symbolic/checks.hpp"
#include "linker/proof/smt/machine.hpp"

#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>

namespace ferrule::proof {
namespace {

using llvm::Instruction;
using Kind = Node::Kind;
using Step = OverflowCheck::Step;

constexpr std::size_t max_steps = 400;

/// What the kernel has at hand.
struct Integers {
  Integers(const llvm::Function& function, const Trace& trace) {
    for (const Instruction& instruction : llvm::instructions(function)) {
      positions.try_emplace(&instruction, positions.size());
      const Term word = trace.integers.lookup(&instruction);
      if (!word) continue;
      const unsigned width = instruction.getType()->getIntegerBitWidth();
      if (width > 1) holders[as_signed(word, width).node()].emplace_back(&instruction, Step::Kind::Signed);
      if (width < 64) holders[as_unsigned(word, width).node()].emplace_back(&instruction, Step::Kind::Unsigned);
    }
  }

  llvm::DenseMap<const Instruction*, unsigned> positions;
  llvm::DenseMap<const Node*, llvm::SmallVector<std::pair<const Instruction*, Step::Kind>, 2>> holders;
};

/// Writes terms as steps that can run in front of one access.
class StepWriter {
public:
  StepWriter(const ProofContext& context, const Integers& integers, const SymbolicAccess& access)
      : launch_(context.launch), integers_(integers), access_(*access.instruction),
        loops_(context.function.analyses.getResult<llvm::LoopAnalysis>(context.function.ir)),
        dominators_(context.function.analyses.getResult<llvm::DominatorTreeAnalysis>(context.function.ir)) {
    const Lanes counters = access.when.counters();
    const llvm::Loop* loop = loops_.getLoopFor(access_.getParent());
    // A loop that the prover has unrolled has no counter.
    has_failed_ = counters.size() != loops_.getLoopDepth(access_.getParent());
    if (has_failed_) return;
    for (const Term counter : llvm::reverse(counters))
      counters_[counter.node()] = std::exchange(loop, loop->getParentLoop());
  }

  /// Nothing if the kernel cannot compute it.
  std::optional<std::vector<Step>> run(Term formula) {
    write(formula);
    return has_failed_ ? std::nullopt : std::optional(std::move(steps_));
  }

private:
  unsigned add(Step step) {
    steps_.push_back(std::move(step));
    has_failed_ |= steps_.size() > max_steps;
    return steps_.size() - 1;
  }

  unsigned fail() {
    has_failed_ = true;
    return 0;
  }

  unsigned constant(Integer value) {
    return value < INT64_MIN || value > INT64_MAX ? fail() : add({.number = static_cast<std::int64_t>(value)});
  }

  unsigned apply(Operator op, std::vector<unsigned> operands) {
    return add({Step::Kind::Operation, static_cast<std::int64_t>(op), std::move(operands)});
  }

  unsigned fold(Operator op, llvm::ArrayRef<Term> terms) {
    unsigned result = write(terms.front());
    for (const Term term : terms.drop_front()) result = apply(op, {result, write(term)});
    return result;
  }

  unsigned write(Term term) {
    if (has_failed_) return 0;
    if (const auto known = written_.find(term.node()); known != written_.end()) return known->second;
    const std::optional<unsigned> held = term.constant() ? std::nullopt : at_hand(term);
    const unsigned step = held ? *held : compute(term);
    return written_[term.node()] = step;
  }

  std::optional<unsigned> at_hand(Term term) {
    if (const llvm::Loop* loop = counters_.lookup(term.node()))
      return add({Step::Kind::Iteration, integers_.positions.at(&loop->getHeader()->front())});
    for (const auto& [instruction, kind] : integers_.holders.lookup(term.node())) {
      // After its loop, an instruction's word in the trace is not that of the last iteration.
      const llvm::Loop* loop = loops_.getLoopFor(instruction->getParent());
      if (dominators_.dominates(instruction, &access_) && (loop == nullptr || loop->contains(&access_)))
        return add({kind, integers_.positions.at(instruction)});
    }
    const auto size = std::ranges::find(launch_.sizes, term, &Monomial::term);
    if (size == launch_.sizes.end() || !is_launch_size(term) || term->range.high > INT64_MAX) return std::nullopt;
    return add({.kind = Step::Kind::Size, .size = concat(term->symbol->name, " / ", to_string(size->factor))});
  }

  unsigned compute(Term term) {
    using enum Operator;
    const auto& operands = term->operands;
    switch (term->kind) {
    case Kind::Sum: return sum(term);
    case Kind::Product: return fold(Multiply, operands);
    case Kind::Quotient:
    case Kind::Wrap: return apply(CeilDiv, {write(operands[0] - (term->number - 1)), constant(term->number)});
    case Kind::Division: return apply(Divide, {write(operands[0]), write(operands[1])});
    case Kind::Choice: return apply(Choose, {write(operands[0]), write(operands[1]), write(operands[2])});
    case Kind::NonNegative: return comparison(operands[0]);
    case Kind::Zero:
    case Kind::Not: return apply(Not, {write(operands[0])});
    case Kind::And: return operands.empty() ? constant(1) : fold(And, operands);
    case Kind::Application:
    case Kind::BitAnd: break;
    }
    return fail();
  }

  unsigned sum(Term term) {
    const Polynomial whole(term);
    if (whole.parts.empty()) return constant(whole.constant);
    if (whole.constant != 0) return apply(Operator::Add, {write(term - whole.constant), constant(whole.constant)});
    std::optional<unsigned> total;
    for (const auto& [atom, factor] : whole.parts) {
      const unsigned part = factor == 1 ? write(atom) : apply(Operator::Multiply, {write(atom), constant(factor)});
      total = total ? apply(Operator::Add, {*total, part}) : part;
    }
    return total.value_or(0);
  }

  /// The constant stays on its own side, where the bounds of a 64-bit word fit.
  unsigned comparison(Term non_negative) {
    const Integer least = -Polynomial(non_negative).constant;
    const unsigned value = write(non_negative + least);
    return least > 0 ? apply(Operator::Greater, {value, constant(std::min<Integer>(least - 1, INT64_MAX))})
                     : apply(Operator::GreaterEqual, {value, constant(std::max<Integer>(least, INT64_MIN))});
  }

  const Launch& launch_;
  const Integers& integers_;
  const Instruction& access_;
  const llvm::LoopInfo& loops_;
  const llvm::DominatorTree& dominators_;
  llvm::DenseMap<const Node*, const llvm::Loop*> counters_;
  llvm::DenseMap<const Node*, unsigned> written_;
  std::vector<Step> steps_;
  bool has_failed_ = false;
};

/// An offset without the wraps that no working launch needs. It must have none at all within the limits.
class Unwrapping {
public:
  explicit Unwrapping(Term offset) {
    const llvm::SmallVector<Term> outermost = wraps_in(offset);
    for_each_node(offset, on::anything, [&](Term node) {
      // A narrow word may be meant to wrap, and so may one that is made from a parameter which is no size.
      if (node->kind != Kind::Wrap || node->number < power_of_two(32) || node.depends_on(on::free_value)) return;
      // Deeper in an offset, a negative number is read as unsigned to get at its sign.
      const bool is_signed = Polynomial(node->operands[0]).constant >= node->number / 4;
      if (!is_signed && node->operands[0]->range.low < 0 && !llvm::is_contained(outermost, node)) return;
      unwanted_.insert(node.node());
      in_offset.set(node, node->pool->constant(0));
    });
    fits = condition_for(offset);
    add_unconditional(offset);
  }

  /// That none of those has happened that the offset depends on. The side of a choice that is not taken does not count.
  Term fits;
  /// These two hold where `fits` does.
  Substitution in_offset;
  Substitution everywhere;

private:
  void add_unconditional(Term term) {
    if (!unconditional_.insert(term.node()).second) return;
    if (unwanted_.contains(term.node())) everywhere.set(term, term->pool->constant(0));
    for (const Term operand : llvm::ArrayRef(term->operands).drop_back(term->kind == Kind::Choice ? 2 : 0))
      add_unconditional(operand);
  }

  Term own_condition(Term wrap) { return within(in_offset(wrap->operands[0]), {0, wrap->number - 1}); }

  Term condition_for(Term term) {
    if (const Term known = conditions_.lookup(term.node())) return known;
    Term holds = unwanted_.contains(term.node()) ? own_condition(term) : term->pool->truth(true);
    for (const auto& [place, operand] : llvm::enumerate(term->operands)) {
      const Term own = condition_for(operand);
      if (term->kind != Kind::Choice || place == 0) {
        holds &= own;
        continue;
      }
      const Term test = in_offset(term->operands[0]);
      holds &= implies(place == 1 ? test : ~test, own);
    }
    return conditions_[term.node()] = holds;
  }

  llvm::DenseSet<const Node*> unwanted_;
  llvm::DenseSet<const Node*> unconditional_;
  llvm::DenseMap<const Node*, Term> conditions_;
};

/// What the executor left open for fear of an overflow, and that is the same for all threads of a block.
void settle_uniform_parts(ProofContext& context, Term offset, Term fits, Substitution& settled) {
  constexpr Sources uniform = on::size | on::block;
  llvm::SmallVector<Term> known = conjuncts(fits);
  llvm::erase_if(known, [](Term part) { return part.depends_on(~uniform); });
  const Term given = conjunction(context.terms, known);
  for_each_node(offset, uniform, [&](Term node) {
    if (node.depends_on(~uniform) || (node->kind != Kind::Wrap && node->kind != Kind::Zero)) return;
    const Term value = settled(node->operands[0]);
    // A division is made safe by tests for a divisor of 0 or -1.
    if (node->kind == Kind::Zero && context.shows(non_negative(value - 1), given))
      settled.set(node, context.terms.truth(false));
    if (node->kind == Kind::Wrap && context.shows(within(value, {0, node->number - 1}), given))
      settled.set(node, context.terms.constant(0));
  });
}

bool can_be_skipped(const ProofContext& context, const SymbolicAccess& access) {
  const Effects effects = context.function.effects(*access.instruction);
  return access.region != nullptr && access.region->layout && access.region->visibility == Region::Visibility::Grid &&
         access.part < effects.accesses.size() && effects.convergence == Convergence::None && !access.is_in_async_proxy;
}

AccessName name_of(const SymbolicAccess& access) { return {access.instruction, access.part}; }

} // namespace

AccessNames accesses_without_wraps(const Trace& in_bounds) {
  AccessNames plain;
  for (const SymbolicAccess& access : in_bounds.accesses)
    if (!has_node(access.offset, Kind::Wrap)) plain.insert(name_of(access));
  return plain;
}

std::vector<OverflowCheck> add_overflow_checks(ProofContext& context, const Trace& trace, BoundsResult& bounds,
                                               const AccessNames& plain_within_limits) {
  llvm::DenseSet<const Region*> written;
  llvm::DenseMap<AccessName, unsigned> occurrences;
  for (const SymbolicAccess& access : trace.accesses) {
    if (writes(access.kind)) written.insert(access.region);
    ++occurrences[name_of(access)];
  }
  const Integers integers(context.function.ir, trace);
  std::vector<OverflowCheck> checks;
  for (auto&& [original, access] : llvm::zip(trace.accesses, bounds.in_bounds.accesses)) {
    const Region* region = access.region;
    if (!written.contains(region) || occurrences[name_of(access)] != 1 || !can_be_skipped(context, access) ||
        !plain_within_limits.contains(name_of(access)))
      continue;
    const bool is_in_bounds = bounds.findings.is_discharged({access.instruction, access.part});
    const bool is_dense = region->layout->is_dense();
    // The other proofs have not allowed for such a load to be skipped.
    if (is_in_bounds && (!is_dense || reads(access.kind))) continue;
    const Term offset = is_dense ? access.offset : context.simplified(original.offset, original.path_condition);
    Unwrapping plain(offset);
    const Term fits = plain.fits;
    if (fits.is_true() || fits.is_false()) continue;
    std::optional<std::vector<Step>> steps = StepWriter(context, integers, access).run(fits);
    if (!steps) continue;
    Substitution settled;
    const Term unwrapped = plain.in_offset(offset);
    settle_uniform_parts(context, unwrapped, fits, settled);
    const Term path_condition = settled(plain.everywhere(original.path_condition)) & fits;
    const Term exact = context.simplified(settled(unwrapped), path_condition);
    const Term is_inside = region->layout->contains(exact, access.bytes);
    // An address check lets any element of a strided array through, so only a proof tells the indices.
    if (!is_dense && !context.rules_out(~is_inside, path_condition)) continue;
    checks.push_back({integers.positions.at(access.instruction), access.part, std::move(*steps)});
    bounds.checked_for_overflow.insert(name_of(access));
    access.offset = exact;
    access.path_condition = is_dense ? path_condition & is_inside : path_condition;
  }
  return checks;
}

} // namespace ferrule::proof
