#include "linker/proof/simulation/scheduler.hpp"

#include "linker/proof/footprint.hpp"

namespace ferrule::proof {
namespace {

using Kind = Synchronisation::Kind;

/// Of one access, in bytes.
constexpr Integer max_extent = 1 << 18;

struct Step {
  std::uint32_t number;
  Term path_condition;
  const SymbolicAccess* access = nullptr;
  const SyncEvent* event = nullptr;
  bool is_exit = false;
  llvm::BitVector possibly;
  llvm::BitVector surely;
};

enum class State : std::uint8_t { Running, AtBarrier, Stopped, Exited };

struct SimulatedThread {
  State state = State::Running;
  std::size_t next = 0;
  Clock clock;
  /// The steps of its commits.
  std::array<std::vector<std::uint32_t>, queue_count> commits;
  /// By mbarrier: the phase of its last arrival.
  std::map<std::size_t, std::uint32_t> tokens;
  /// Of its last copy into shared memory.
  std::size_t mbarrier = 0;
  std::uint32_t phase = 0;
};

/// Of a block, or of some lanes of a warp.
struct Barrier {
  std::size_t arrived = 0;
  /// Zero for all threads that have not left.
  std::size_t expected = 0;
  std::vector<unsigned> waiting;
  Clock clock;
};

struct Mbarrier {
  std::size_t number;
  Integer count = 0;
  Integer pending = 0;
  Integer bytes = 0;
  std::uint32_t phases = 0;
  Clock gathering;
  Clock released;
};

class Scheduler {
public:
  Scheduler(ProofContext& context, ReplayedBlock& block, ShadowMemory& memory)
      : context_(context), block_(block), memory_(memory), layout_(block.trace, block.tables.threads()),
        threads_(block.tables.threads(), SimulatedThread{.clock = Clock(layout_.size())}), live_(threads_.size()) {
    const Trace& trace = block.trace;
    for (const SymbolicAccess& access : trace.accesses)
      if (access.region == nullptr ? writes(access.kind) : !access.region->is_input)
        steps_.push_back({access.when.step, access.path_condition, &access});
    for (const SyncEvent& event : trace.events)
      steps_.push_back({event.when.step, event.path_condition, nullptr, &event});
    for (const Point& exit : trace.exits)
      steps_.push_back({.number = exit.when.step, .path_condition = exit.path_condition, .is_exit = true});
    for (const Point& stop : trace.stops) steps_.push_back({stop.when.step, stop.path_condition});
    std::ranges::sort(steps_, {}, &Step::number);
    for (Step& step : steps_) {
      step.possibly = block.tables.possibly(step.path_condition);
      step.surely = block.tables.surely(step.path_condition);
    }
  }

  BlockOutcome run() {
    memory_.start_block();
    for (bool has_moved = true; std::exchange(has_moved, false) && !memory_.is_exhausted();)
      for (unsigned thread = 0; thread < threads_.size(); ++thread)
        while (threads_[thread].state == State::Running && advance(thread)) has_moved = true;
    if (!memory_.is_exhausted() &&
        !llvm::is_contained(llvm::map_range(threads_, std::mem_fn(&SimulatedThread::state)), State::Stopped))
      describe_deadlock();
    return std::move(outcome_);
  }

private:
  bool stop(unsigned thread) {
    threads_[thread].state = State::Stopped;
    return true;
  }

  /// Returns false if it must wait.
  bool advance(unsigned thread) {
    SimulatedThread& self = threads_[thread];
    while (self.next < steps_.size() && !steps_[self.next].possibly[thread]) ++self.next;
    if (self.next == steps_.size()) return stop(thread);
    const Step& step = steps_[self.next];
    self.clock[layout_.entry(Completion::Now, thread)] = step.number;
    if (step.access != nullptr)
      run_access(thread, *step.access, step.surely[thread]);
    else if (!step.surely[thread] || (step.event == nullptr && !step.is_exit))
      return stop(thread);
    else if (step.is_exit)
      leave(thread);
    else if (!run_event(thread, *step.event))
      return false;
    ++self.next;
    return true;
  }

  // Accesses

  void run_access(unsigned thread, const SymbolicAccess& access, bool is_sure) {
    if (access.region == nullptr) return void(stop(thread));
    // Threads do much the same with their local arrays.
    if (access.region->visibility == Region::Visibility::Thread && thread > 1 && thread + 1 < threads_.size()) return;
    const SimulatedThread& self = threads_[thread];
    const Knowledge knowledge{layout_, self.clock, self.mbarrier, self.phase};
    const auto offset = block_.value(access.offset, thread);
    const auto bytes = block_.value(access.bytes, thread);
    const bool is_located =
        offset && bytes && *bytes <= max_extent && Range{*offset, *offset}.lies_in(Range::of_bits(56, true));
    if (is_located && is_sure) return memory_.access({&block_, &access, thread, *offset, *bytes}, knowledge);
    if (access.region->visibility == Region::Visibility::Grid || !access.region->layout) return;
    if (is_located)
      return writes(access.kind) ? memory_.may_write({&block_, &access, thread, *offset, *bytes}) : void();

    // Its offset depends on data. One thread stands for all, but for their local arrays.
    const bool is_first = unlocated_.insert(&access).second;
    if (!is_first && access.region->visibility == Region::Visibility::Block) return;
    const Range extent = extent_of(access);
    const Integer size = std::min(block_.known(access.region->layout->axes.front().extent)->range.high, max_extent);
    const Integer start = std::max<Integer>(extent.low, 0);
    const Party party{&block_, &access, thread, start, std::min(extent.high + 1, size) - start};
    if (party.bytes <= 0) return;
    // With a part that is the thread's own, as in `counts[bin][t]`, the extent has places that it cannot reach.
    if (is_sure && access.region->visibility == Region::Visibility::Block &&
        split_by_thread(block_.tables, access.offset).first.constant())
      memory_.access_somewhere(party, knowledge, is_not_own_place(access, thread));
    if (writes(access.kind)) memory_.may_write(party);
  }

  /// An offset that is not known could be that of the thread's own element. It cannot if its neighbour has the same,
  /// and is so only for a few inputs if they alone decide it.
  bool is_not_own_place(const SymbolicAccess& access, unsigned thread) {
    if (access.offset.depends_on(on::input) && !access.offset.depends_on(on::memory | on::atomic | on::unmodelled))
      return true;
    const auto offset_in = [&](unsigned rank) {
      Substitution values;
      const Term number = context_.terms.constant(rank);
      for (const auto& [index, value] : llvm::zip(context_.launch.thread, block_.tables.index_of(number)))
        values.set(index, value);
      values.set(context_.launch.identity, number);
      return values(access.offset);
    };
    const unsigned neighbour = thread ^ 1;
    return neighbour < threads_.size() && block_.tables.surely(access.path_condition)[neighbour] &&
           offset_in(thread) == offset_in(neighbour);
  }

  // Synchronisation

  bool run_event(unsigned thread, const SyncEvent& event) {
    std::array<Integer, 5> values = {0, 0, 0, 0, 0};
    for (auto&& [value, operand] :
         llvm::zip(values, std::array{event.place, event.count, event.bytes, event.parity, event.mask})) {
      const auto known = operand ? block_.value(operand, thread) : 0;
      if (!known) return stop(thread);
      value = *known;
    }
    const auto [place, count, bytes, parity, mask] = values;
    if (event.what.is_about_mbarrier())
      return event.region == nullptr ? stop(thread) : run_mbarrier(thread, event, place, count, bytes, parity);
    if (event.is(Kind::Barrier))
      arrive(thread, barriers_[{place, 0}], static_cast<std::size_t>(count), event.what.waits);
    if (event.is(Kind::WarpBarrier)) meet_lanes(thread, static_cast<std::uint32_t>(mask));
    if (event.is(Kind::ProxyFence) && layout_.has(Completion::Fence)) {
      Clock& clock = threads_[thread].clock;
      for (unsigned other = 0; other < threads_.size(); ++other)
        clock[layout_.entry(Completion::Fence, other)] = clock[layout_.entry(Completion::Now, other)];
    }
    for (const Completion queue : queues_of(event.what)) run_groups(thread, event, queue);
    return true;
  }

  void run_groups(unsigned thread, const SyncEvent& event, Completion queue) {
    SimulatedThread& self = threads_[thread];
    std::vector<std::uint32_t>& commits = self.commits[static_cast<std::size_t>(queue)];
    if (event.is(Kind::Commit) || event.what.commits_first) commits.push_back(event.when.step);
    if (!event.is(Kind::WaitForGroups) || commits.size() <= event.what.pending || !layout_.has(queue)) return;
    const unsigned group = queue == Completion::Products ? warpgroup_size : 1;
    const unsigned first = thread - thread % group;
    for (unsigned each = first; each < std::min<std::size_t>(first + group, threads_.size()); ++each) {
      std::uint32_t& done = self.clock[layout_.entry(queue, each)];
      done = std::max(done, commits[commits.size() - 1 - event.what.pending]);
    }
  }

  void meet_lanes(unsigned thread, std::uint32_t mask) {
    const unsigned first = thread - thread % warp_size;
    std::size_t lanes = 0;
    for (unsigned lane = 0; lane < warp_size && first + lane < threads_.size(); ++lane) lanes += mask >> lane & 1;
    arrive(thread, barriers_[{first, Integer{mask} + 1}], lanes, true);
  }

  void arrive(unsigned thread, Barrier& barrier, std::size_t expected, bool waits) {
    merge_into(barrier.clock, threads_[thread].clock);
    ++barrier.arrived;
    barrier.expected = expected;
    if (waits) {
      barrier.waiting.push_back(thread);
      threads_[thread].state = State::AtBarrier;
    }
    settle(barrier);
  }

  void settle(Barrier& barrier) {
    if (barrier.arrived == 0 || barrier.arrived < (barrier.expected != 0 ? barrier.expected : live_)) return;
    // A GPU does not wait for threads that have left, and their stores are done.
    if (barrier.expected == 0) merge_into(barrier.clock, exited_);
    for (const unsigned thread : barrier.waiting) {
      merge_into(threads_[thread].clock, barrier.clock);
      threads_[thread].state = State::Running;
    }
    barrier = {};
  }

  void leave(unsigned thread) {
    threads_[thread].state = State::Exited;
    --live_;
    merge_into(exited_, threads_[thread].clock);
    for (Barrier& barrier : llvm::make_second_range(barriers_))
      if (barrier.expected == 0) settle(barrier);
  }

  bool run_mbarrier(unsigned thread, const SyncEvent& event, Integer place, Integer count, Integer bytes,
                    Integer parity) {
    SimulatedThread& self = threads_[thread];
    Mbarrier& mbarrier = mbarriers_.try_emplace({event.region, place}, mbarriers_.size()).first->second;
    if (mbarrier.number >= ClockLayout::max_mbarriers) return stop(thread);
    if (event.is(Kind::Initialise) || event.is(Kind::Invalidate)) {
      // Its phases are numbered on, so that what is known of the earlier ones still holds.
      const std::uint32_t phases = mbarrier.phases + mbarrier.phases % 2;
      mbarrier = {mbarrier.number, count, count, 0, phases};
      return true;
    }
    if (mbarrier.count == 0) {
      outcome_.uninitialised = outcome_.uninitialised.value_or(WaitingThread{&event, thread});
      return stop(thread);
    }
    if (event.is(Kind::Poll)) {
      // A token that has come a longer way may be another thread's.
      const auto* arrival = llvm::dyn_cast_or_null<llvm::Instruction>(event.what.token);
      if (!event.parity && (arrival == nullptr || effects_of(*arrival).operation != Operation::Mbarrier))
        return stop(thread);
      if (event.parity ? mbarrier.phases % 2 == parity : mbarrier.phases <= self.tokens[mbarrier.number]) return false;
      merge_into(self.clock, mbarrier.released);
      return true;
    }
    signal(thread, event, mbarrier, event.count ? count : 1, bytes);
    return true;
  }

  void signal(unsigned thread, const SyncEvent& event, Mbarrier& mbarrier, Integer arrivals, Integer bytes) {
    SimulatedThread& self = threads_[thread];
    mbarrier.bytes += event.is(Kind::Deliver) ? -bytes : bytes;
    if (event.is(Kind::Deliver)) std::tie(self.mbarrier, self.phase) = std::pair(mbarrier.number, mbarrier.phases);
    if (event.arrives()) {
      merge_into(mbarrier.gathering, self.clock);
      mbarrier.pending -= arrivals;
      self.tokens[mbarrier.number] = mbarrier.phases;
    }
    mbarrier.gathering.resize(layout_.size());
    if (event.is(Kind::AttachCopies) && layout_.has(Completion::Copies))
      mbarrier.gathering[layout_.entry(Completion::Copies, thread)] = event.when.step;
    if (mbarrier.pending < 0) stop(thread);
    if (mbarrier.pending != 0 || mbarrier.bytes != 0) return;
    mbarrier.gathering[mbarrier.number] = ++mbarrier.phases;
    mbarrier.released = mbarrier.gathering;
    mbarrier.pending = mbarrier.count;
  }

  void describe_deadlock() {
    bool is_on_channel = false;
    for (const auto& [thread, self] : llvm::enumerate(threads_)) {
      if (self.state == State::Exited) continue;
      const SyncEvent* event = steps_[self.state == State::AtBarrier ? self.next - 1 : self.next].event;
      if (!event->blocks) return outcome_.deadlock.clear();
      // Lanes that have left are not waited for, and a count is one of whole warps. Neither is followed here.
      if ((event->is(Kind::WarpBarrier) || event->count) && (live_ != threads_.size() || live_ % warp_size != 0))
        return outcome_.deadlock.clear();
      is_on_channel |= event->is_on_channel();
      const auto is_there = [&](const WaitingThread& other) { return other.event->instruction == event->instruction; };
      if (llvm::any_of(outcome_.deadlock, is_there)) continue;
      WaitingThread& waiting = outcome_.deadlock.emplace_back(event, static_cast<unsigned>(thread));
      if (!event->is(Kind::Poll)) continue;
      const Mbarrier& mbarrier = mbarriers_.at({event->region, block_.value(event->place, thread).value_or(0)});
      std::tie(waiting.arrivals, waiting.bytes) = std::pair(mbarrier.pending, mbarrier.bytes);
    }
    // A barrier with a count does not wait for warps that have left either.
    const auto polls = [](const WaitingThread& waiting) { return waiting.event->is(Kind::Poll); };
    if (!is_on_channel || (live_ != threads_.size() && llvm::none_of(outcome_.deadlock, polls)))
      outcome_.deadlock.clear();
  }

  ProofContext& context_;
  ReplayedBlock& block_;
  ShadowMemory& memory_;
  ClockLayout layout_;
  std::vector<Step> steps_;
  std::vector<SimulatedThread> threads_;
  std::size_t live_;
  Clock exited_;
  /// By number, or by a warp's first thread and one more than the mask.
  std::map<std::pair<Integer, Integer>, Barrier> barriers_;
  std::map<std::pair<const Region*, Integer>, Mbarrier> mbarriers_;
  llvm::DenseSet<const SymbolicAccess*> unlocated_;
  BlockOutcome outcome_;
};

} // namespace

BlockOutcome run_block(ProofContext& context, ReplayedBlock& block, ShadowMemory& memory) {
  return Scheduler(context, block, memory).run();
}

} // namespace ferrule::proof
