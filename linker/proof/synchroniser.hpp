// The part of the executor that follows synchronisation: it keeps the ghost state, and records the events.
#pragma once

#include "linker/proof/execution.hpp"

#include <llvm/Analysis/LoopInfo.h>

namespace ferrule::proof {

class Synchroniser {
public:
  Synchroniser(Execution& execution, const llvm::LoopInfo& loops);

  /// It has only the parts that the function can change.
  const SyncState& initial_state() const { return initial_; }
  /// Whether the loop does nothing but poll an mbarrier until that succeeds.
  bool is_wait(const llvm::Loop& loop) const { return wait_loops_.contains(&loop); }

  /// Comes before the instruction's accesses. `delivered` is what a copy into shared memory brings.
  void run(llvm::Instruction& instruction, const Effects& effects, Term delivered = {});
  /// Comes after them.
  void finish(const llvm::Instruction& instruction, const Effects& effects);
  /// The state on an edge that is taken if `condition` holds, which may be that a poll has succeeded.
  std::shared_ptr<const SyncState> state_if(Term condition);

private:
  void plan_state(const llvm::Instruction& instruction, const Effects& effects, std::size_t time_size);
  void find_channel_barriers();
  SyncEvent describe(const llvm::Instruction& instruction, const Effects& effects, const Synchronisation& what,
                     Term delivered);
  void run_poll(const llvm::Instruction& instruction, SyncEvent event);
  void give_token(const llvm::Instruction& instruction, const SyncEvent& event);
  void meet_warp(const llvm::Instruction& instruction);
  std::shared_ptr<const SyncState> after(const SyncEvent& event) const;
  void count(const SyncEvent& event, SyncState& state) const;
  void apply(const SyncEvent& event);

  Execution& run_;
  Terms& terms_;
  SyncState initial_;
  llvm::DenseSet<const llvm::Loop*> wait_loops_;
  llvm::DenseSet<const llvm::Instruction*> blocking_polls_;
  /// The barriers of a whole block that its threads may reach at different instructions.
  llvm::DenseSet<const llvm::Instruction*> channel_barriers_;
  /// The other polls, by the condition that they have succeeded.
  llvm::DenseMap<const Node*, SyncEvent> open_polls_;
};

} // namespace ferrule::proof
