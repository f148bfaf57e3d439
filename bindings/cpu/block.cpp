#include "bindings/cpu/block.hpp"

#include "abi/support/text.hpp"
#include "bindings/cpu/checker/checker.hpp"
#include "bindings/cpu/fiber_annotations.hpp"

#include <boost/context/detail/fcontext.hpp>

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace ferrule::cpu {
namespace {

// Boost's fiber class unwinds a fiber that is dropped. Compiled kernels cannot be unwound, so this uses the layer
// below.
namespace context = boost::context::detail;

/// A thread counts as polling for this many turns after a test has failed, since its loop may also vote or sleep.
constexpr std::uint32_t turns_in_a_poll = 4;
/// A kernel may give up after some tests that fail, and go on. After this many rounds it is taken not to.
constexpr std::uint32_t max_idle_rounds = 10'000;

/// What the checker knows the cluster's barrier by. It orders accesses as an mbarrier does, and none is at this place.
constexpr std::uint32_t cluster_barrier = 1;

thread_local Block* running_block = nullptr;
thread_local Stack scheduler_stack;

enum class State : std::uint8_t {
  Ready,
  /// Ready once the other threads have had a turn.
  Yielded,
  /// Waiting for the other lanes of its warp to reach the barrier.
  Arriving,
  AtBarrier,
  AtMeeting,
  AtActiveMask,
  AtWarpgroup,
  AtClusterBarrier,
  Done,
};

std::string spell(const std::array<std::uint32_t, 3>& place) { return concat('(', join(place, ", "), ')'); }

} // namespace

struct Block::Fiber {
  ThreadState thread{};
  context::fcontext_t context = nullptr;
  State state = State::Done;
  const WaitPoint* point = nullptr;
  /// The lanes, or the barrier, that it waits for.
  std::uint32_t awaited = 0;
  Operands operands{};
  std::uint64_t result = 0;
  AsyncCopies copies;
  BulkStores bulk_stores;
  /// While this is not zero, it is in a loop that tests `mbarrier`.
  std::uint32_t polling_turns = 0;
  std::uint32_t mbarrier = 0;
  std::uint32_t cluster_arrivals = 0;
};

ClusterLayout::ClusterLayout(const CompiledKernel& kernel, const LaunchShape& shape)
    : counts(shape.grid), thread_stride(shape.threads_per_block()), shared_stride(kernel.static_shared + shape.shared) {
  if (!kernel.needs_fibers || shape.cluster[0] == 0) return;
  sizes = shape.cluster;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) counts[axis] /= sizes[axis];
  blocks = sizes[0] * sizes[1] * sizes[2];
  thread_stride = align_up(thread_stride, warpgroup_size);
  shared_stride = align_up(shared_stride + 1, 1024);
}

std::array<std::uint32_t, 3> ClusterLayout::place_of(std::uint64_t cluster, std::uint32_t rank) const {
  std::array<std::uint32_t, 3> place = coordinates(rank, sizes);
  for (std::size_t axis = 0; axis < sizes.size(); ++axis)
    place[axis] += coordinates(cluster, counts)[axis] * sizes[axis];
  return place;
}

Block::Block(const CompiledKernel& kernel, const LaunchShape& shape, void** parameters, const std::atomic<bool>& stop,
             const Mapping& stacks)
    : kernel_(kernel), shape_(shape), parameters_(parameters), stop_(stop), layout_(kernel, shape),
      fibers_(kernel.needs_fibers ? layout_.threads() : 1), members_(layout_.blocks), stacks_(stacks),
      shared_(layout_.blocks * layout_.shared_stride) {}

Block::~Block() = default;

Block* Block::running() { return running_block; }

void Block::start(std::uint64_t index) {
  const auto run_thread = [](context::transfer_t from) {
    scheduler_stack = after_switch();
    Block& block = *running_block;
    block.scheduler_ = from.fctx;
    block.kernel_.entry(&block.current_->thread, block.parameters_);
    block.exit_thread();
  };
  const std::uint32_t threads = kernel_.needs_fibers ? shape_.threads_per_block() : 1;
  for (std::uint32_t rank = 0; Member& member : members_)
    member = {std::span(fibers_).subspan(std::size_t{rank++} * layout_.thread_stride, threads),
              {},
              threads,
              (threads + warp_size - 1) / warp_size};
  for (std::uint32_t thread = 0; thread < fibers_.size(); ++thread) {
    const std::uint32_t rank = thread / layout_.thread_stride;
    if (thread % layout_.thread_stride >= threads) continue;
    // Stacks that start a whole number of pages apart would all compete for the same cache sets.
    const std::uint64_t size = kernel_.stack_size - std::uint64_t{thread} % 32 * 128;
    std::byte* top = stacks_.part(thread) + size;
    Fiber& fiber = fibers_[thread];
    fiber.thread = {coordinates(thread % layout_.thread_stride, shape_.block),
                    shape_.block,
                    layout_.place_of(index, rank),
                    shape_.grid,
                    thread,
                    shape_.shared,
                    shared_.part(0) + rank * layout_.shared_stride,
                    top,
                    &stop_,
                    this};
    fiber.context = context::make_fcontext(top, size, run_thread);
    fiber.state = State::Ready;
    fiber.copies.clear();
    fiber.bulk_stores.clear();
    fiber.polling_turns = fiber.cluster_arrivals = 0;
  }
  warpgroups_.assign(fibers_.size() / warpgroup_size + 1, 0);
  mbarriers_.clear();
  if (checker() != nullptr) checker()->start_block(index, {shared_.part(0), layout_.blocks * layout_.shared_stride});
  cluster_arrivals_lacking_ = live_threads_ = threads * layout_.blocks;
  cluster_phase_ = 0;
}

std::optional<Diagnostic> Block::run(std::uint64_t index) {
  start(index);
  bool moved = true;
  std::uint32_t idle_rounds = 0;
  while (moved && live_threads_ != 0 && !abandoned_ && !stop_.load(std::memory_order_relaxed)) {
    moved = has_progressed_ = false;
    if (++idle_rounds > max_idle_rounds) break;
    for (const Member& member : members_)
      for (std::size_t first = 0; first < member.fibers.size() && !abandoned_; first += warp_size)
        moved |= run_warp(warp_of(member.fibers[first]));
    if (has_progressed_) idle_rounds = 0;
  }
  for (const Member& member : members_)
    for (const Fiber& fiber : member.fibers)
      forget_frames(fiber.context, stacks_.part(fiber.thread.index) + kernel_.stack_size);
  if (!moved) return describe_deadlock();
  if (!bad_address_) return fault_;
  const bool overflowed = stacks_.contains(reinterpret_cast<std::uintptr_t>(*bad_address_));
  return describe_fault(overflowed ? "overflowed its stack" : "accessed an invalid or misaligned address", {});
}

Block::Member& Block::member_of(const Fiber& fiber) {
  return members_[members_.size() == 1 ? 0 : fiber.thread.index / layout_.thread_stride];
}

std::span<Block::Fiber> Block::warp_of(const Fiber& fiber) {
  const std::span<Fiber> block = member_of(fiber).fibers;
  const std::size_t first = static_cast<std::size_t>(&fiber - block.data()) / warp_size * warp_size;
  return block.subspan(first, std::min<std::size_t>(warp_size, block.size() - first));
}

/// Gives each lane that can move one turn, and returns whether anything happened.
bool Block::run_warp(std::span<Fiber> warp) {
  bool moved = false;
  for (Fiber& fiber : warp) {
    if (fiber.state != State::Ready && fiber.state != State::Yielded) continue;
    resume(fiber);
    moved = true;
    if (abandoned_) return true;
  }
  Member& member = member_of(warp.front());
  if (moved && std::ranges::all_of(warp, [](const Fiber& lane) { return lane.state == State::Done; }))
    --member.live_warps;
  moved |= settle_stalled(warp);
  settle_barriers(member);
  return moved;
}

void Block::resume(Fiber& fiber) {
  current_ = &fiber;
  running_block = this;
  before_switch_to({stacks_.part(fiber.thread.index), kernel_.stack_size});
  fiber.context = context::jump_fcontext(fiber.context, nullptr).fctx;
  after_switch();
  running_block = nullptr;
  if (fiber.polling_turns == 0)
    has_progressed_ = true;
  else
    --fiber.polling_turns;
}

void Block::suspend() {
  before_switch_to(scheduler_stack);
  scheduler_ = context::jump_fcontext(scheduler_, nullptr).fctx;
  after_switch();
}

void Block::settle_meeting(std::span<Fiber> warp, std::uint32_t mask) {
  Meeting meeting;
  for (unsigned lane = 0; lane < warp.size(); ++lane) {
    const Fiber& fiber = warp[lane];
    if ((mask >> lane & 1) == 0 || fiber.state == State::Done) continue;
    if (fiber.state != State::AtMeeting || fiber.awaited != mask) return;
    meeting.mask |= 1U << lane;
    meeting.operands[lane] = fiber.operands;
  }
  for (unsigned lane = 0; lane < warp.size(); ++lane) {
    if (!meeting.has(lane)) continue;
    warp[lane].result = warp[lane].point->result(meeting, lane);
    warp[lane].state = State::Ready;
  }
  if (checker() == nullptr || meeting.mask == 0) return;
  const Fiber& first = warp[std::countr_zero(meeting.mask)];
  if (first.point->orders_lanes) checker()->synchronize_warp(first.thread.index / warp_size, mask);
}

/// Settles what waits only for lanes of this warp. Lanes that have exited are not waited for.
bool Block::settle_stalled(std::span<Fiber> warp) {
  const auto in_state = [](State state) { return [state](const Fiber& lane) { return lane.state == state; }; };
  std::optional<std::uint32_t> tried;
  for (const Fiber& fiber : warp)
    if (fiber.state == State::AtMeeting && tried != fiber.awaited) settle_meeting(warp, *(tried = fiber.awaited));
  if (std::ranges::any_of(warp, in_state(State::Ready))) return true;

  if (const auto asking = std::ranges::find_if(warp, in_state(State::AtActiveMask)); asking != warp.end()) {
    std::uint32_t mask = 0;
    for (unsigned lane = 0; lane < warp.size(); ++lane)
      if (warp[lane].state == State::AtActiveMask && warp[lane].point == asking->point) mask |= 1U << lane;
    for (unsigned lane = 0; lane < warp.size(); ++lane) {
      if ((mask >> lane & 1) == 0) continue;
      warp[lane].result = mask;
      warp[lane].state = State::Ready;
    }
    return true;
  }

  // A barrier counts warps. Operands: the thread count, whether the lane waits, and its vote.
  const auto first = std::ranges::find_if(warp, in_state(State::Arriving));
  const auto is_with_first = [&](const Fiber& lane) {
    return lane.state == State::Done || (lane.state == State::Arriving && lane.awaited == first->awaited);
  };
  if (first == warp.end() || !std::ranges::all_of(warp, is_with_first)) return false;
  Member& member = member_of(*first);
  Barrier& barrier = member.barriers[first->awaited];
  ++barrier.warps;
  if (checker() != nullptr)
    checker()->arrive(first->awaited + member.fibers.front().thread.index, first->thread.index / warp_size,
                      first->operands[1] != 0);
  barrier.expected_warps = static_cast<std::uint32_t>(first->operands[0] / warp_size);
  for (Fiber& fiber : warp) {
    if (fiber.state == State::Done) continue;
    barrier.votes = {barrier.votes.yes + static_cast<std::uint32_t>(fiber.operands[2]), barrier.votes.all + 1};
    fiber.state = fiber.operands[1] != 0 ? State::AtBarrier : State::Ready;
  }
  return true;
}

void Block::settle_barriers(Member& member) {
  for (std::uint32_t number = 0; number < member.barriers.size(); ++number) {
    Barrier& barrier = member.barriers[number];
    if (barrier.warps == 0 ||
        barrier.warps < (barrier.expected_warps != 0 ? barrier.expected_warps : member.live_warps))
      continue;
    if (checker() != nullptr) {
      checker()->complete_barrier(number + member.fibers.front().thread.index);
      if (barrier.expected_warps == 0 && !abandoned_) abandoned_ = (fault_ = find_split(member, number)).has_value();
    }
    for (Fiber& fiber : member.fibers) {
      if (fiber.state != State::AtBarrier || fiber.awaited != number) continue;
      fiber.result = std::uint64_t{barrier.votes.all} << 32 | barrier.votes.yes;
      fiber.state = State::Ready;
    }
    barrier = {};
  }
}

std::optional<Diagnostic> Block::find_split(const Member& member, std::uint32_t barrier) const {
  const auto is_there = [&](const Fiber& fiber) { return fiber.state == State::AtBarrier && fiber.awaited == barrier; };
  const auto first = std::ranges::find_if(member.fibers, is_there);
  if (first == member.fibers.end()) return std::nullopt;
  const std::string& opcode = first->point->opcode;
  const bool is_aligned = opcode.starts_with("bar.") || opcode.ends_with(".aligned");
  const auto absent = std::ranges::find_if(member.fibers, [&](const Fiber& fiber) {
    return fiber.state == State::Done || (is_aligned && is_there(fiber) && fiber.point != first->point);
  });
  if (absent == member.fibers.end()) return std::nullopt;
  const bool has_left = absent->state == State::Done;
  return Diagnostic{Severity::Error,
                    {},
                    concat("kernel ", quote(kernel_.name), " split a barrier in block ", spell(first->thread.ctaid)),
                    {{first->point->location, concat("thread ", spell(first->thread.tid), " waits here")},
                     {has_left ? Location() : absent->point->location,
                      concat("thread ", spell(absent->thread.tid), has_left ? " has returned" : " waits here")}}};
}

Block::Votes Block::arrive(const WaitPoint& point, std::uint32_t barrier, std::uint32_t count, bool waits, bool vote) {
  if (barrier >= members_.front().barriers.size() || count % warp_size != 0)
    fault([&] {
      return Note{point.location,
                  concat("used barrier ", barrier, " for ", count, " threads; barriers are 0 to 15, for whole warps")};
    });
  Fiber& self = *current_;
  self.state = State::Arriving;
  self.point = &point;
  self.awaited = barrier;
  self.operands = {count, static_cast<std::uint64_t>(waits), static_cast<std::uint64_t>(vote)};
  suspend();
  return {static_cast<std::uint32_t>(self.result), static_cast<std::uint32_t>(self.result >> 32)};
}

std::uint64_t Block::meet(const WaitPoint& point, std::uint32_t mask, const Operands& operands) {
  Fiber& self = *current_;
  if ((mask >> self.thread.index % warp_size & 1) == 0)
    fault([&] {
      return Note{point.location, concat("ran ", quote(point.opcode), " with the mask 0x", std::hex, mask,
                                         ", which leaves out its own lane")};
    });
  self.state = State::AtMeeting;
  self.point = &point;
  self.awaited = mask;
  self.operands = operands;
  suspend();
  return self.result;
}

std::uint32_t Block::active_mask(const WaitPoint& point) {
  Fiber& self = *current_;
  self.state = State::AtActiveMask;
  self.point = &point;
  suspend();
  return static_cast<std::uint32_t>(self.result);
}

void Block::meet_warpgroup(const WaitPoint& point) {
  const std::size_t group = current_->thread.index / warpgroup_size;
  current_->state = State::AtWarpgroup;
  current_->point = &point;
  if (++warpgroups_[group] < warpgroup_size) return suspend();
  warpgroups_[group] = 0;
  for (Fiber& fiber : std::span(fibers_).subspan(group * warpgroup_size, warpgroup_size)) fiber.state = State::Ready;
}

void Block::settle_cluster_barrier() {
  if (--cluster_arrivals_lacking_ != 0) return;
  ++cluster_phase_;
  cluster_arrivals_lacking_ = live_threads_;
  if (checker() != nullptr) checker()->end_phase(cluster_barrier);
  for (Fiber& fiber : fibers_)
    if (fiber.state == State::AtClusterBarrier) fiber.state = State::Ready;
}

void Block::arrive_in_cluster() {
  ++current_->cluster_arrivals;
  if (checker() != nullptr) checker()->signal(current_->thread, cluster_barrier);
  settle_cluster_barrier();
}

void Block::wait_for_cluster(const WaitPoint& point) {
  if (current_->cluster_arrivals > cluster_phase_) {
    current_->state = State::AtClusterBarrier;
    current_->point = &point;
    suspend();
  }
  if (checker() != nullptr) checker()->observe_phase(current_->thread, cluster_barrier);
}

std::int64_t Block::distance_to_block(std::uint64_t address, std::uint32_t rank, const WaitPoint& point) {
  if (rank >= layout_.blocks)
    fault([&] { return Note{point.location, concat("named block ", rank, " of a cluster of ", layout_.blocks)}; });
  if (layout_.blocks == 1) return 0;
  const auto stride = static_cast<std::int64_t>(layout_.shared_stride);
  return (rank - find_in_shared(address, 0, 1, point) / stride) * stride;
}

AsyncCopies& Block::copies() { return current_->copies; }
BulkStores& Block::bulk_stores() { return current_->bulk_stores; }

std::uint32_t Block::find_in_shared(std::uint64_t address, std::uint64_t bytes, std::uint64_t align,
                                    const WaitPoint& point) {
  const std::uint64_t offset = address - address_of(shared_.part(0));
  const std::uint64_t size = kernel_.static_shared + shape_.shared;
  const std::uint64_t in_block =
      layout_.blocks > 1 && offset / layout_.shared_stride < layout_.blocks ? offset % layout_.shared_stride : offset;
  if (in_block <= size && bytes <= size - in_block && offset % align == 0) return static_cast<std::uint32_t>(offset);
  fault([&] {
    return Note{point.location,
                concat("gave ", quote(point.opcode), ' ', plural(bytes, "byte"), " from byte ",
                       static_cast<std::int64_t>(in_block), " of shared memory, which ",
                       offset % align != 0 ? concat("is not aligned to ", align, " bytes") : concat("has ", size))};
  });
}

void Block::yield() {
  current_->polling_turns = 0;
  sleep();
}

void Block::sleep() {
  current_->state = State::Yielded;
  suspend();
}

void Block::poll(const WaitPoint& point, std::uint32_t mbarrier) {
  current_->point = &point;
  current_->mbarrier = mbarrier;
  current_->polling_turns = turns_in_a_poll;
  sleep();
}

/// The last thread to leave does it, since only a fiber can have a fault.
void Block::finish_block(Member& member) {
  for (Fiber& fiber : member.fibers) {
    fiber.bulk_stores.commit();
    fiber.bulk_stores.wait_until_written(0);
  }
  // The other blocks of its cluster must no longer use its shared memory.
  if (members_.size() > 1) std::fill_n(current_->thread.shared, layout_.shared_stride, std::byte{0xff});
}

void Block::exit_thread() {
  if (!abandoned_) {
    --live_threads_;
    if (Member& member = member_of(*current_); --member.live_threads == 0) finish_block(member);
    if (live_threads_ != 0 && current_->cluster_arrivals == cluster_phase_) settle_cluster_barrier();
  }
  current_->state = State::Done;
  suspend();
  std::abort();
}

void Block::abandon() {
  abandoned_ = true;
  exit_thread();
}

void Block::fault_at(const void* address) {
  bad_address_ = address;
  abandon();
}

Diagnostic Block::describe_fault(const std::string& what, const Location& location) const {
  const ThreadState& thread = current_->thread;
  // A block that runs as one loop may keep the thread's index in a register, out of a signal handler's sight.
  const std::string who = kernel_.needs_fibers || !bad_address_ ? concat("thread ", spell(thread.tid), " of ") : "";
  return {Severity::Error,
          {},
          concat("kernel ", quote(kernel_.name), ' ', what),
          {{location, concat("in ", who, "block ", spell(thread.ctaid))}}};
}

Diagnostic Block::describe_deadlock() const {
  Diagnostic diagnostic{
      Severity::Error,
      {},
      concat("kernel ", quote(kernel_.name), " is deadlocked in block ", spell(fibers_[0].thread.ctaid))};
  std::vector<const WaitPoint*> points;
  for (const Fiber& fiber : fibers_) {
    if (fiber.state == State::Done || std::ranges::find(points, fiber.point) != points.end()) continue;
    points.push_back(fiber.point);
    const auto count = std::ranges::count_if(
        fibers_, [&](const Fiber& other) { return other.state != State::Done && other.point == fiber.point; });
    diagnostic.notes.push_back(
        {fiber.point->location, concat(plural(count, "thread"), " from ", spell(fiber.thread.tid), " on, waiting at ",
                                       quote(fiber.point->opcode))});
    if (const auto polled = mbarriers_.find(fiber.mbarrier); fiber.polling_turns != 0 && polled != mbarriers_.end())
      diagnostic.notes.push_back({{}, polled->second.describe()});
  }
  return diagnostic;
}

} // namespace ferrule::cpu
