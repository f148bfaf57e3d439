#include "bindings/cpu/checker/happens_before.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace ferrule::cpu {
namespace {

constexpr std::uint32_t every_lane = ~0U;
constexpr std::uint64_t max_atomic_bytes = 32;

// The keys of a clock. Those of one block are neighbours, so the part of a trie for blocks that have ended is shared.
std::uint64_t thread_key(std::uint64_t block, std::uint32_t thread) { return thread_id(2 * block, thread); }
std::uint64_t warp_key(std::uint64_t block, std::uint32_t warp) { return thread_id(2 * block + 1, warp); }
std::uint64_t block_key(std::uint64_t block) { return warp_key(block, (1U << thread_bits) / warp_size); }
std::uint64_t word_key(std::uint64_t word) { return std::uint64_t{1} << 62 | word; }
std::uint64_t channel_key(std::uint64_t block, Channel channel) {
  return std::uint64_t{1} << 61 | block << 22 | channel;
}

/// Of a stamp. Its channel lies above them.
constexpr unsigned time_bits = 42;
constexpr bool is_async(Time stamp) { return stamp >> time_bits != 0; }

bool covers(const VectorClock& clock, ThreadId earlier, Time stamp) {
  const std::uint64_t block = block_of(earlier);
  const std::uint32_t index = index_in_block(earlier);
  if (is_async(stamp)) return stamp % (Time{1} << time_bits) < clock[channel_key(block, stamp >> time_bits)];
  return stamp < clock[block_key(block)] || stamp < clock[warp_key(block, index / warp_size)] ||
         stamp < clock[thread_key(block, index)];
}

} // namespace

Channel channel_of(Queue queue, std::uint32_t thread, std::uint32_t mbarrier) {
  if (queue == Queue::None) return 0;
  std::uint32_t owner = queue == Queue::Products ? thread / warpgroup_size : thread;
  if (queue == Queue::BulkLoads) owner = mbarrier / sizeof(std::uint64_t);
  return owner << 3 | static_cast<Channel>(queue);
}

void HappensBefore::ScopedClocks::join(const ScopedClocks& other) {
  block.join(other.block);
  device.join(other.device);
}

void HappensBefore::ThreadClocks::join(const ThreadClocks& other) {
  clock.join(other.clock);
  released.join(other.released);
  observed.join(other.observed);
  fenced.join(other.fenced);
}

template <class Visit> void HappensBefore::for_each_lane(std::uint32_t warp, std::uint32_t lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1)
    if (const std::uint32_t thread = warp * warp_size + std::countr_zero(lanes); thread < threads_.size())
      visit(thread);
}

void HappensBefore::start_block(std::uint64_t block) {
  block_ = block;
  last_barrier_ = ++now_;
  std::ranges::fill(threads_, ThreadClocks());
  barriers_.clear();
  common_ = {};
  groups_.clear();
  mbarriers_.clear();
}

Time HappensBefore::stamp(Channel channel) const { return Time{channel} << time_bits | now_; }

bool HappensBefore::precedes(ThreadId earlier, Time time, std::uint32_t thread) const {
  if (!is_async(time) && block_of(earlier) == block_ && (index_in_block(earlier) == thread || time < last_barrier_))
    return true;
  return covers(threads_[thread].clock, earlier, time);
}

bool HappensBefore::is_before_last_barrier(Time time) const {
  return is_async(time) ? covers(common_, thread_id(block_, 0), time) : time < last_barrier_;
}

bool HappensBefore::is_fenced(std::uint32_t earlier, Time time, std::uint32_t thread) const {
  return covers(threads_[thread].fenced, thread_id(block_, earlier), time);
}

void HappensBefore::arrive(std::uint32_t barrier, std::uint32_t warp, bool waits) {
  ThreadClocks joined;
  for_each_lane(warp, every_lane, [&](std::uint32_t thread) { joined.join(threads_[thread]); });
  barriers_[barrier].joined.join(joined);
  barriers_[barrier].arrivals.join({warp_key(block_, warp), ++now_});
  if (waits) barriers_[barrier].waiting_warps.push_back(warp);
}

void HappensBefore::complete_barrier(std::uint32_t barrier) {
  auto [joined, arrivals, warps] = std::exchange(barriers_[barrier], {});
  const bool is_for_all = warps.size() * warp_size >= threads_.size();
  if (is_for_all) last_barrier_ = ++now_;
  joined.clock.join(is_for_all ? VectorClock(block_key(block_), now_) : arrivals);
  if (is_for_all) common_ = joined.clock;
  for (const std::uint32_t warp : warps)
    for_each_lane(warp, every_lane, [&](std::uint32_t thread) { threads_[thread] = joined; });
}

void HappensBefore::synchronize_warp(std::uint32_t warp, std::uint32_t lanes) {
  ThreadClocks joined;
  for_each_lane(warp, lanes, [&](std::uint32_t thread) { joined.join(threads_[thread]); });
  ++now_;
  if (lanes == every_lane)
    joined.clock.join({warp_key(block_, warp), now_});
  else
    for_each_lane(warp, lanes, [&](std::uint32_t thread) { joined.clock.join({thread_key(block_, thread), now_}); });
  for_each_lane(warp, lanes, [&](std::uint32_t thread) { threads_[thread] = joined; });
}

VectorClock HappensBefore::snapshot(std::uint32_t thread) {
  // The entry stays in the thread's own clock too, so that its next snapshot shares the rest of the trie with this one.
  threads_[thread].clock.join({thread_key(block_, thread), ++now_});
  return threads_[thread].clock;
}

void HappensBefore::commit(std::uint32_t thread, Channel channel) { groups_[{thread, channel}].push_back(++now_); }

void HappensBefore::wait(std::uint32_t thread, Channel channel, std::uint64_t left) {
  std::vector<Time>& groups = groups_[{thread, channel}];
  if (groups.size() <= left) return;
  const auto rest = groups.end() - static_cast<std::ptrdiff_t>(left);
  threads_[thread].clock.join({channel_key(block_, channel), rest[-1]});
  groups.erase(groups.begin(), rest);
}

void HappensBefore::signal(std::uint32_t thread, std::uint32_t mbarrier, Channel channel) {
  snapshot(thread);
  ThreadClocks& phase = mbarriers_[mbarrier].present;
  phase.join(threads_[thread]);
  if (channel != 0) phase.clock.join({channel_key(block_, channel), now_});
}

void HappensBefore::end_phase(std::uint32_t mbarrier) {
  Phases& phases = mbarriers_[mbarrier];
  phases.ended = phases.present;
}

void HappensBefore::observe_phase(std::uint32_t thread, std::uint32_t mbarrier) {
  threads_[thread].join(mbarriers_[mbarrier].ended);
}

void HappensBefore::fence(std::uint32_t thread, Ordering ordering) {
  ThreadClocks& own = threads_[thread];
  const bool is_for_device = ordering.scope == Scope::Device;
  if (ordering.acquires) own.clock.join(std::exchange(own.observed.block, {}));
  if (ordering.acquires && is_for_device) own.clock.join(std::exchange(own.observed.device, {}));
  if (ordering.releases) own.released.block = snapshot(thread);
  if (ordering.releases && is_for_device) own.released.device = own.released.block;
}

void HappensBefore::read_atomically(std::uint32_t thread, std::uint64_t address, std::uint64_t bytes,
                                    Ordering ordering) {
  ThreadClocks& own = threads_[thread];
  const auto take = [&](const VectorClock& published, const VectorClock& released, VectorClock& observed) {
    const bool acquires = ordering.acquires || (ordering.counts && !released.empty());
    (acquires ? own.clock : observed).join(published);
  };
  // The write may have had another size than this read.
  for (auto each = published_.upper_bound(address - max_atomic_bytes);
       each != published_.end() && each->first < address + bytes; ++each) {
    const auto& [start, published] = *each;
    if (start + published.bytes <= address) continue;
    if (block_of(published.writer) == block_) take(published.clocks.block, own.released.block, own.observed.block);
    if (ordering.scope == Scope::Device) take(published.clocks.device, own.released.device, own.observed.device);
  }
}

void HappensBefore::write_atomically(std::uint32_t thread, std::uint64_t address, std::uint64_t bytes,
                                     Ordering ordering, bool is_update) {
  ScopedClocks released = threads_[thread].released;
  if (ordering.releases) released.device = released.block = snapshot(thread);
  if (ordering.scope == Scope::Block) released.device = {};
  if (released.block.empty() && !published_.contains(address)) return;

  Published& published = published_[address];
  const ThreadId writer = thread_id(block_, thread);
  if (!is_update && published.writer != writer) published.clocks = {};
  if (block_of(published.writer) != block_) published.clocks.block = {};
  published.clocks.join(released);
  published.writer = writer;
  published.bytes = bytes;
}

void HappensBefore::observe_word(std::uint32_t thread, std::uint64_t word) {
  threads_[thread].clock.join({word_key(word), ++now_});
}

bool HappensBefore::has_observed(std::uint32_t thread, std::uint64_t word, Time written) const {
  return written < threads_[thread].clock[word_key(word)];
}

} // namespace ferrule::cpu
