#include "linker/proof/simulation/simulation.hpp"

#include "linker/proof/simulation/data_flow.hpp"

#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::proof {
namespace {

using Reach = DataFlow::Reach;

bool are_in_one_warp(const Party& a, const Party& b) {
  return a.block == b.block && a.thread / warp_size == b.thread / warp_size;
}

/// A loop around a compare-and-swap takes its first guess from a plain load, and any value will do.
bool seeds_swap(const Party& load, const Party& swap) {
  return load.access->kind == AccessKind::Load && effects_of(*swap.access->instruction).is_compare_and_swap &&
         load.access->when.step < swap.access->when.step;
}

/// Tells the faults among what the shadow memory has noticed.
class Judge {
public:
  explicit Judge(ProofContext& context) : context_(context) {}

  DataFlow& flow_of(ReplayedBlock& block) { return flows_.try_emplace(&block, context_, block).first->second; }

  bool is_race(const Conflict& conflict) {
    const Party& a = conflict.earlier;
    const Party& b = conflict.later;
    const auto may_be_meant = [](const Party& party) { return effects_of(*party.access->instruction).is_volatile; };
    if (may_be_meant(a) || may_be_meant(b) || is_settled_by_warp(a, b) || seeds_swap(a, b) || seeds_swap(b, a))
      return false;
    // All threads may give an mbarrier its first value.
    if (a.access->is_to_mbarrier && a.access->instruction == b.access->instruction) return false;
    if (a.access->kind == AccessKind::Store && b.access->kind == AccessKind::Store && !a.access->is_to_mbarrier &&
        !b.access->is_to_mbarrier)
      return store_different_values(a, b);
    return matters(a) && matters(b);
  }

private:
  bool matters(const Party& party) {
    const SymbolicAccess& access = *party.access;
    if (access.kind != AccessKind::Load || is_asynchronous(effects_of(*access.instruction).operation)) return true;
    return llvm::any_of(
               access.value,
               [&](Term lane) { return flow_of(*party.block).reaches(lane, party.thread, Reach::AnyEffect); }) ||
           (access.value.empty() && llvm::isa<llvm::MemIntrinsic>(access.instruction));
  }

  /// A shuffle orders no memory. But what has been loaded before it is in registers by then, in all of its lanes. And
  /// it is not known which lane stores which element of a matrix.
  static bool is_settled_by_warp(const Party& a, const Party& b) {
    if (!are_in_one_warp(a, b)) return false;
    const auto [first, second] = std::minmax(
        a.access, b.access, [](const auto* one, const auto* two) { return one->when.step < two->when.step; });
    if (first->completion != Completion::Now || second->is_in_async_proxy) return false;
    if (effects_of(*first->instruction).convergence != Convergence::None) return true;
    return first->kind == AccessKind::Load &&
           llvm::any_of(a.block->trace.flows, [&, first = first, second = second](const Flow& flow) {
             return flow.step > first->when.step && flow.step < second->when.step &&
                    effects_of(*flow.instruction).convergence != Convergence::None;
           });
  }

  /// The lane that has the byte, in that thread. Null if it is not known.
  static Term lane_at(const Party& store, Integer offset) {
    const Lanes& value = store.access->value;
    if (value.empty()) return {};
    if (effects_of(*store.access->instruction).accesses.size() > 1) return value.front();
    return value[static_cast<std::size_t>((offset - store.offset) * value.size() / store.bytes)];
  }

  Term in_thread(const Party& party, Term value) {
    Substitution thread;
    const Triple index = party.block->tables.index_of(context_.terms.constant(party.thread));
    for (const auto& [variable, constant] : llvm::zip(context_.launch.thread, index)) thread.set(variable, constant);
    return thread(value);
  }

  /// For all but a few inputs.
  bool store_different_values(const Party& a, const Party& b) {
    const Integer start = std::max(a.offset, b.offset);
    const Integer lane_size = a.bytes / std::max<Integer>(a.access->value.size(), 1);
    const bool are_alike = a.offset == b.offset && a.bytes == b.bytes;
    const bool are_vectors = effects_of(*a.access->instruction).operation == Operation::Store &&
                             b.bytes == lane_size * b.access->value.size();
    if (lane_size == 0 || (!are_alike && (!are_vectors || (a.offset - b.offset) % lane_size != 0))) return false;
    for (Integer offset = start; offset < std::min(a.offset + a.bytes, b.offset + b.bytes); offset += lane_size) {
      const Term ours = lane_at(a, offset);
      const Term theirs = lane_at(b, offset);
      if (!ours || !theirs || (are_alike && a.access->value.size() != b.access->value.size())) return false;
      const DataFlow::Origins first = flow_of(*a.block).origins(ours, a.thread);
      const DataFlow::Origins second = flow_of(*b.block).origins(theirs, b.thread);
      if (first.is_known && second.is_known && first.least != second.least) return true;
      if (((ours->sources | theirs->sources) & ~(on::input | on::thread)) != 0) continue;
      const Term one = in_thread(a, ours);
      const Term two = in_thread(b, theirs);
      if ((one - two).constant().value_or(0) % 256 != 0 ||
          (one.constant() && two.constant() && (*one.constant() < 0) == (*two.constant() < 0) && one != two))
        return true;
    }
    return false;
  }

  ProofContext& context_;
  std::map<const ReplayedBlock*, DataFlow> flows_;
};

} // namespace

Simulation::Simulation(ProofContext& context, llvm::ArrayRef<Substitution> indices) {
  ShadowMemory memory(context);
  for (const Substitution& known : indices) {
    BlockOutcome own = run_block(context, blocks.emplace_back(context, known), memory);
    if (blocks.size() == 1) outcome = std::move(own);
  }

  Judge judge(context);
  // Lanes of one warp often get away with it, so another pair makes the better example.
  for (const bool is_in_warp : {false, true}) {
    const auto found = llvm::find_if(memory.conflicts, [&](const Conflict& each) {
      return are_in_one_warp(each.earlier, each.later) == is_in_warp && !race && judge.is_race(each);
    });
    if (found != memory.conflicts.end()) race = *found;
  }

  // A read that is only too early is part of a race.
  llvm::DenseSet<const llvm::Instruction*> racing;
  for (const Conflict& conflict : memory.conflicts) racing.insert(conflict.earlier.access->instruction);
  llvm::DenseSet<const Node*> copied;
  for (const ReplayedBlock& block : blocks)
    for (const SymbolicAccess& access : block.trace.accesses)
      if (writes(access.kind)) copied.insert_range(llvm::map_range(access.value, std::mem_fn(&Term::node)));
  for (const auto& [party, lane, is_partial] : memory.unwritten) {
    if (unwritten_read) break;
    // It may be the padding of a struct that is copied.
    if (is_partial && copied.contains(party.access->value[lane].node())) continue;
    if (!racing.contains(party.access->instruction) &&
        effects_of(*party.access->instruction).convergence == Convergence::None &&
        judge.flow_of(*party.block).reaches(party.access->value[lane], party.thread, Reach::Result))
      unwritten_read = party;
  }
  for (const UnwrittenValue& variable : blocks.front().trace.unwritten)
    for (const Term lane : variable.value)
      if (const auto thread = judge.flow_of(blocks.front()).find_thread(lane, Reach::Result);
          thread && !unwritten_variable)
        unwritten_variable = {variable.instruction, *thread};
}

} // namespace ferrule::proof
