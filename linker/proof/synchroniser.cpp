#include "linker/proof/synchroniser.hpp"

#include "frontends/ir/lines.hpp"
#include "linker/analysis/divergence.hpp"
#include "linker/analysis/wait_loops.hpp"
#include "linker/proof/smt/machine.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule::proof {
namespace {

using Kind = Synchronisation::Kind;

/// A wait that leaves more groups than this pending is taken to wait for none.
constexpr unsigned max_pending = 16;

/// The lanes of a warp wait for each other before they access a matrix together, and before each step of `wgmma`.
bool meets_warp(const Effects& effects) {
  return effects.convergence == Convergence::Warpgroup ||
         (effects.operation == Operation::Matrix && !effects.accesses.empty());
}

Synchronisation decode(const llvm::Instruction& instruction, const Effects& effects) {
  const std::optional<Synchronisation> what = synchronisation_of(instruction, effects);
  if (!what) throw Undecided{"the operands of a barrier or a wait are not understood", location_of(instruction)};
  return *what;
}

void commit(SyncState::Groups& groups, const Time& time) {
  if (groups.committed.empty()) return;
  std::ranges::rotate(groups.committed, groups.committed.end() - 1);
  groups.committed.front() = time;
}

void wait(SyncState::Groups& groups, unsigned pending) {
  if (pending >= groups.committed.size()) return;
  groups.done = groups.committed[pending];
  // So a later wait that leaves more groups pending does not forget these.
  llvm::fill(llvm::drop_begin(groups.committed, pending), groups.done);
}

} // namespace

Synchroniser::Synchroniser(Execution& execution, const llvm::LoopInfo& loops)
    : run_(execution), terms_(execution.terms) {
  const Term zero = terms_.constant(0);
  initial_.channels.resize(run_.trace.channels.size(), {zero, zero, zero, zero});
  for (const llvm::Instruction& instruction : llvm::instructions(run_.context.function.ir))
    plan_state(instruction, effects_of(instruction), 2 * loops.getLoopDepth(instruction.getParent()) + 1);
  for (SyncState::Groups& groups : initial_.queues)
    for (Time& time : groups.committed) time = groups.done;
  // A replay is simulated, and needs no ghost state.
  if (run_.is_replay()) initial_ = {};

  for (const llvm::Loop* loop : loops.getLoopsInPreorder()) {
    const llvm::Instruction* poll = find_awaited_poll(*loop);
    if (poll == nullptr) continue;
    wait_loops_.insert(loop);
    blocking_polls_.insert(poll);
  }
  find_channel_barriers();
}

void Synchroniser::plan_state(const llvm::Instruction& instruction, const Effects& effects, std::size_t time_size) {
  const auto grow = [&](Time& time) { time.resize(std::max(time.size(), time_size), terms_.constant(0)); };
  const Synchronisation what = synchronisation_of(instruction, effects).value_or(Synchronisation());
  if (effects.convergence == Convergence::Block) grow(initial_.block_barrier);
  if (effects.convergence == Convergence::Block || what.kind == Kind::WarpBarrier || meets_warp(effects))
    grow(initial_.warp_barrier);
  if (what.kind == Kind::ProxyFence) grow(initial_.proxy_fence);
  if (what.kind == Kind::AttachCopies)
    for (SyncState::Counts& counts : initial_.channels) grow(counts.attached);
  for (const Completion queue : queues_of(what)) {
    SyncState::Groups& groups = initial_.groups(queue);
    if (what.kind == Kind::Commit || what.commits_first) grow(groups.done);
    if (what.kind == Kind::WaitForGroups && what.pending <= max_pending)
      groups.committed.resize(std::max<std::size_t>(groups.committed.size(), what.pending + 1));
  }
}

void Synchroniser::find_channel_barriers() {
  const CheckedFunction& function = run_.context.function;
  std::optional<Divergence> divergence;
  for (const llvm::Instruction& instruction : llvm::instructions(function.ir)) {
    const Effects effects = effects_of(instruction);
    if (effects.convergence != Convergence::Block || !effects.is_unaligned) continue;
    if (!divergence)
      divergence.emplace(function, constant_shape(function.contract.block), [](const llvm::Value*) { return true; });
    // Its result would be taken for the same in all threads.
    if (instruction.getType()->isVoidTy() && divergence->find_split(*instruction.getParent(), Convergence::Block))
      channel_barriers_.insert(&instruction);
  }
}

SyncEvent Synchroniser::describe(const llvm::Instruction& instruction, const Effects& effects,
                                 const Synchronisation& what, Term delivered) {
  Evaluator& values = run_.values;
  const auto number = [&](const llvm::Value* operand) {
    if (operand == nullptr) return Term();
    run_.use(values.word(operand), ValueUse::Kind::Branch);
    return as_unsigned(values.word(operand), 32);
  };
  SyncEvent event{&instruction, what, run_.path_condition, run_.now()};
  event.count = number(what.count);
  event.bytes = what.kind == Kind::Deliver ? delivered : number(what.bytes);
  event.parity = number(what.parity);
  event.mask = number(effects.mask);
  if (what.token != nullptr) event.token = values.word(what.token);
  if (what.kind == Kind::Barrier) {
    event.place = number(what.barrier);
    event.is_of_block = effects.convergence == Convergence::Block && !channel_barriers_.contains(&instruction);
  }
  if (!what.is_about_mbarrier()) return event;
  const auto targets = values.resolve(values.generic_address(what.barrier));
  const Region* region = targets.front().region;
  const auto is_elsewhere = [&](const Pointer& target) { return target.region != region; };
  event.place = values.unknown(*what.barrier).front();
  if (region == nullptr || llvm::any_of(targets, is_elsewhere)) return event;
  event.region = region;
  event.place = targets.front().offset;
  for (const Pointer& target : llvm::drop_begin(targets))
    event.place = choose(target.condition, target.offset, event.place);
  return event;
}

void Synchroniser::run(llvm::Instruction& instruction, const Effects& effects, Term delivered) {
  if (meets_warp(effects)) meet_warp(instruction);
  const Synchronisation what = decode(instruction, effects);
  if (what.kind == Kind::None) return;
  if (what.kind == Kind::WarpBarrier && effects.mask == nullptr)
    throw Undecided{"the operands of a barrier or a wait are not understood", location_of(instruction)};
  const SyncEvent event = describe(instruction, effects, what, delivered);
  if (what.kind == Kind::Poll) return run_poll(instruction, event);
  if (what.kind == Kind::Arrive && !instruction.getType()->isVoidTy()) give_token(instruction, event);
  apply(event);
}

void Synchroniser::finish(const llvm::Instruction& instruction, const Effects& effects) {
  // Each lane has its part of a matrix only once all have loaded theirs.
  if (effects.operation == Operation::Matrix && !effects.accesses.empty() && !writes(effects.accesses.front().kind))
    meet_warp(instruction);
}

void Synchroniser::meet_warp(const llvm::Instruction& instruction) {
  run_.advance();
  SyncEvent event{&instruction, {Kind::WarpBarrier}, run_.path_condition, run_.now()};
  event.mask = run_.terms.constant(UINT32_MAX);
  apply(event);
  run_.advance();
}

void Synchroniser::run_poll(const llvm::Instruction& instruction, SyncEvent event) {
  event.blocks = blocking_polls_.contains(&instruction);
  // A replay follows the runs in which the thread is late enough for any poll to succeed.
  if (event.blocks || run_.is_replay()) {
    run_.values.set(instruction, {terms_.constant(1)});
    return apply(event);
  }
  const Lanes result = run_.values.unknown(instruction, on::atomic);
  run_.values.set(instruction, result);
  open_polls_.insert_or_assign((~is_zero(result.front())).node(), std::move(event));
}

/// The token that an arrival returns is opaque, so it may as well be the number of arrivals before it.
void Synchroniser::give_token(const llvm::Instruction& instruction, const SyncEvent& event) {
  Term token = run_.values.unknown(instruction).front();
  const auto only_polls = [](const llvm::User* user) {
    return effects_of(*llvm::cast<llvm::Instruction>(user)).operation == Operation::Mbarrier;
  };
  if (llvm::all_of(instruction.users(), only_polls))
    for (const auto& [channel, counts] : llvm::zip(run_.trace.channels, run_.state->channels))
      if (event.is_on(channel).is_true()) token = counts.arrivals;
  run_.values.set(instruction, {token});
}

std::shared_ptr<const SyncState> Synchroniser::state_if(Term condition) {
  const auto poll = open_polls_.find(condition.node());
  if (poll == open_polls_.end()) return run_.state;
  SyncEvent event = poll->second;
  // The event is dated here. That must make no difference to the phase that it is for, or to what precedes it.
  const auto known = [](const SyncState& state) {
    return std::tuple(state.block_barrier, state.warp_barrier, state.waits());
  };
  if (known(*event.when.state) != known(*run_.state)) return run_.state;
  event.path_condition = run_.path_condition & condition;
  event.when = run_.now();
  if (run_.is_recording()) run_.trace.events.push_back(event);
  return after(event);
}

void Synchroniser::apply(const SyncEvent& event) {
  if (run_.is_recording()) run_.trace.events.push_back(event);
  if (!run_.is_replay()) run_.state = after(event);
}

std::shared_ptr<const SyncState> Synchroniser::after(const SyncEvent& event) const {
  SyncState state = *run_.state;
  const Time& time = event.when.time;
  const auto record = [&](Time& last) {
    const std::size_t size = last.size();
    last = time;
    last.resize(size, terms_.constant(0));
  };
  if (event.is_of_block) record(state.block_barrier);
  if (event.is_of_block || (event.is(Kind::WarpBarrier) && event.mask.constant() == UINT32_MAX))
    record(state.warp_barrier);
  if (event.is(Kind::ProxyFence)) record(state.proxy_fence);
  for (const Completion queue : queues_of(event.what)) {
    SyncState::Groups& groups = state.groups(queue);
    Time now = groups.done;
    record(now);
    if (event.is(Kind::Commit) || event.what.commits_first) commit(groups, now);
    if (event.is(Kind::WaitForGroups)) wait(groups, event.what.pending);
  }
  if (event.is_on_channel()) count(event, state);
  return std::make_shared<const SyncState>(std::move(state));
}

void Synchroniser::count(const SyncEvent& event, SyncState& state) const {
  const Term one = terms_.constant(1);
  for (auto&& [channel, counts] : llvm::zip(run_.trace.channels, state.channels)) {
    const Term is_counted = event.is_on(channel);
    const auto add = [&](Term& count, Term amount) { count = count + choose(is_counted, amount, terms_.constant(0)); };
    if (event.arrives()) add(counts.arrivals, event.weight());
    if (event.waits()) add(counts.waits, one);
    if (event.bytes)
      add(event.is(Kind::Deliver) ? counts.delivered : counts.expected, channel.counts_copies ? one : event.bytes);
    if (!event.is(Kind::AttachCopies)) continue;
    for (auto&& [lane, last] : llvm::enumerate(counts.attached))
      last = choose(is_counted, lane < event.when.time.size() ? event.when.time[lane] : terms_.constant(0), last);
  }
}

} // namespace ferrule::proof
