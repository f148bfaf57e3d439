#include "linker/proof/simulation/data_flow.hpp"

#include <llvm/IR/IntrinsicInst.h>
#include <llvm/Support/xxhash.h>

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

constexpr Sources followed = on::memory | on::unmodelled | on::unwritten;
constexpr unsigned max_depth = 1500;
constexpr std::size_t max_origins = 400'000;

/// The evaluator names an operation that it does not model after its opcode.
bool is_named(Term atom, std::initializer_list<llvm::StringRef> opcodes) {
  return llvm::is_contained(opcodes, llvm::StringRef(atom->symbol->name).split(' ').first);
}

/// It may take some bits of an operand and drop the others.
bool may_mask(Term term) {
  if (term->kind == Kind::Quotient || term->kind == Kind::Wrap || term->kind == Kind::BitAnd) return true;
  if (term->kind != Kind::Application) return false;
  const llvm::StringRef name = term->symbol->name;
  return is_named(term, {"and", "lshr", "ashr", "shl", "trunc", "mul", "select", "shufflevector", "extractelement",
                         "insertelement"}) ||
         (is_named(term, {"bitcast"}) && name.contains('<')) || name.contains("prmt") || name.contains("lop3");
}

bool is_of_block(const Flow& flow) { return effects_of(*flow.instruction).operation == Operation::Barrier; }

std::uint64_t hash_of(std::array<std::uint64_t, 2> words) {
  return llvm::xxh3_64bits({reinterpret_cast<const std::uint8_t*>(words.data()), sizeof(words)});
}

} // namespace

void DataFlow::Origins::add(std::uint64_t element) {
  for (auto&& [function, hash] : llvm::enumerate(least)) hash = std::min(hash, hash_of({element, function}));
}

void DataFlow::Origins::add(const Origins& other) {
  for (auto&& [ours, theirs] : llvm::zip(least, other.least)) ours = std::min(ours, theirs);
  is_known &= other.is_known;
}

DataFlow::DataFlow(ProofContext& context, ReplayedBlock& block) : context_(context), block_(block) {
  for (const Flow& flow : block.trace.flows) {
    for (const Term result : flow.results) {
      flows_[result.node()] = &flow;
      if (flow.is_collective) collective_.insert(result.node());
    }
  }
  for (const SymbolicAccess& access : block.trace.accesses) {
    if (access.kind != AccessKind::Load) continue;
    const bool is_collective = effects_of(*access.instruction).convergence != Convergence::None;
    for (const auto& [lane, atom] : llvm::enumerate(access.value)) {
      if (atom->kind != Kind::Application) continue;
      loads_[atom.node()] = {&access, lane};
      if (is_collective) collective_.insert(atom.node());
    }
  }
}

bool DataFlow::reaches(Term loaded, unsigned thread, Reach reach) {
  const auto found = liveness(reach).find(loaded.node());
  return found != liveness(reach).end() && found->second[thread];
}

std::optional<unsigned> DataFlow::find_thread(Term loaded, Reach reach) {
  const int first = liveness(reach).lookup(loaded.node()).find_first();
  return first < 0 ? std::nullopt : std::optional<unsigned>(first);
}

const DataFlow::Liveness& DataFlow::liveness(Reach reach) {
  std::optional<Liveness>& known = liveness_[static_cast<std::size_t>(reach)];
  if (known) return *known;
  Liveness& live = known.emplace();
  Worklist pending;
  for (const ValueUse& use : block_.trace.uses)
    if (use.kind >= (reach == Reach::Result ? ValueUse::Kind::Address : ValueUse::Kind::Branch))
      pending.emplace_back(use.value, block_.tables.surely(use.path_condition));
  // Newer terms go first, so that most are taken once, for all of their threads together.
  std::map<unsigned, std::pair<Term, llvm::BitVector>, std::greater<>> by_age;
  while (!pending.empty() || !by_age.empty()) {
    for (const auto& [term, threads] : std::exchange(pending, {}))
      if (term.depends_on(followed))
        by_age.try_emplace(term->id, term, llvm::BitVector()).first->second.second |= threads;
    if (by_age.empty()) break;
    auto [term, threads] = std::move(by_age.extract(by_age.begin()).mapped());
    llvm::BitVector& before = live[term.node()];
    threads.reset(before);
    before |= threads;
    if (threads.any()) pass_on(term, threads, reach, pending);
  }
  return live;
}

void DataFlow::pass_on(Term term, const llvm::BitVector& threads, Reach reach, Worklist& pending) {
  const auto where = [&](llvm::BitVector set) { return std::move(set &= threads); };
  ThreadTables& tables = block_.tables;
  if (term->kind == Kind::Choice) {
    const Term condition = term->operands[0];
    pending.insert(pending.end(), {{condition, threads},
                                   {term->operands[1], where(tables.surely(condition))},
                                   {term->operands[2], where(tables.surely(~condition))}});
  } else if (const Flow* flow = flows_.lookup(term.node())) {
    pass_through(*flow, threads, reach, pending);
  } else if (const auto [load, lane] = loads_.lookup(term.node()); load != nullptr) {
    if (reach != Reach::Result || effects_of(*load->instruction).operation != Operation::Load) return;
    for (const unsigned thread : threads.set_bits()) {
      const auto sources = block_.sources.lookup({load, thread});
      if (lane >= sources.size() || sources[lane].store == nullptr || sources[lane].store->value.empty()) continue;
      pending.emplace_back(sources[lane].store->value[sources[lane].lane], threads.size())
          .second.set(sources[lane].thread);
    }
  } else if (reach != Reach::Result || !may_mask(term)) {
    llvm::BitVector open = threads;
    if (term->is_formula()) (open &= tables.possibly(term)) &= tables.possibly(~term);
    for (const Term operand : term->operands) pending.emplace_back(operand, open);
  }
}

std::optional<unsigned> DataFlow::source_thread(const Flow& flow, unsigned thread) {
  const auto lane = flow.source_lane ? block_.value(flow.source_lane, thread) : thread % warp_size;
  const unsigned source = thread - thread % warp_size + static_cast<unsigned>(lane.value_or(0));
  return lane && source < block_.tables.threads() ? std::optional(source) : std::nullopt;
}

void DataFlow::pass_through(const Flow& flow, const llvm::BitVector& threads, Reach reach, Worklist& pending) {
  // The rows of a matrix that are never stored may well be made of padding.
  if (reach == Reach::Result &&
      (flow.is_collective || (!flow.source_lane && llvm::isa<llvm::CallBase>(flow.instruction))))
    return;
  llvm::BitVector sources(threads.size());
  for (const unsigned thread : threads.set_bits()) {
    const unsigned first = thread - thread % warp_size;
    if (flow.is_collective)
      sources.set(first, std::min(first + warp_size, threads.size()));
    else if (const auto source = source_thread(flow, thread))
      sources.set(*source);
  }
  for (const Term input : flow.inputs) pending.emplace_back(input, sources);
}

DataFlow::Origins DataFlow::origins(Term value, unsigned thread, unsigned depth) {
  Origins result;
  if (!value.depends_on(followed | on::input | on::atomic | on::thread)) return result;
  const bool is_of_warp = collective_.contains(value.node());
  if (is_of_warp) thread -= thread % warp_size;
  if (const auto known = origins_.find({value.node(), thread}); known != origins_.end()) return known->second;
  result.is_known = depth < max_depth && origins_.size() < max_origins;
  const unsigned end = std::min<std::size_t>(thread + (is_of_warp ? warp_size : 1), block_.tables.threads());
  for (unsigned lane = thread; lane < end && result.is_known; ++lane)
    result.add(compute_origins(value, lane, depth + 1));
  return origins_[{value.node(), thread}] = result;
}

DataFlow::Origins DataFlow::origins_of_load(const SymbolicAccess& load, unsigned lane, unsigned thread,
                                            unsigned depth) {
  Origins result;
  if (!block_.tables.possibly(load.path_condition)[thread]) return result;
  const auto sources = block_.sources.lookup({&load, thread});
  const bool is_plain = !collective_.contains(load.value[lane].node()) && load.completion == Completion::Now;
  result.is_known = !sources.empty();
  for (const auto& [index, source] : llvm::enumerate(sources)) {
    if (is_plain && index != lane) continue;
    result.is_known &= source.store != nullptr && !source.store->value.empty();
    if (!result.is_known) break;
    const bool is_copy =
        source.store->completion != Completion::Now || llvm::isa<llvm::MemIntrinsic>(source.store->instruction);
    result.add(origins(source.store->value[is_copy ? 0 : source.lane], source.thread, depth));
  }
  return result;
}

DataFlow::Origins DataFlow::compute_origins(Term value, unsigned thread, unsigned depth) {
  Origins result;
  const auto add_all = [&](llvm::ArrayRef<Term> terms, unsigned of) {
    for (const Term term : terms) result.add(origins(term, of, depth));
    return result;
  };
  if (value->kind == Kind::Choice)
    for (const unsigned side : {1, 2})
      if (block_.tables.surely(side == 1 ? value->operands[0] : ~value->operands[0])[thread])
        return origins(value->operands[side], thread, depth);
  if (block_.tables.of(value) != nullptr) return result;
  if (value->kind != Kind::Application) return add_all(value->operands, thread);

  if (const Flow* flow = flows_.lookup(value.node())) {
    const auto source = source_thread(*flow, thread);
    result.is_known = source && !(flow->is_collective && is_of_block(*flow));
    return add_all(flow->inputs, source.value_or(thread));
  }
  const auto number = value->operands.size() == 1 ? block_.value(value->operands.front(), thread) : std::nullopt;
  if (const Region* input = context_.launch.loaded_from(value);
      input != nullptr || (number && is_named(value, {"sitofp", "uitofp"}))) {
    result.add(hash_of({input != nullptr ? input->anchor->id : 0, static_cast<std::uint64_t>(number.value_or(0))}));
    return add_all(value->operands, thread);
  }
  if (const auto [load, lane] = loads_.lookup(value.node()); load != nullptr)
    return origins_of_load(*load, lane, thread, depth);
  result.is_known = value->symbol->is_function &&
                    (value->symbol->sources & (on::memory | on::atomic | on::unwritten | on::thread)) == 0;
  return add_all(value->operands, thread);
}

} // namespace ferrule::proof
