// Each stream has a lane, which remembers the ranges that the stream has read and written. Work that conflicts with
// another lane makes its own stream wait for an event behind that lane's last work.
//
// An event after every launch costs a fraction of a launch, so events are recorded late where they can be:
//
//   - A stream that is known to exist, which is the default one or Ferrule's own, is asked for one when it is needed.
//   - A borrowed stream may have been destroyed by then, so it leaves an event after each turn. The only other way to
//     wait for it is to wait for the whole context, and that ends a graph capture in any thread.
//
// Work that is captured into a graph does not run, so it can conflict only within its capture. There, events become
// edges of the graph, and are always left.
#include "bindings/runtime/stream_order.hpp"

#include "bindings/runtime/range_set.hpp"

#include <pthread.h>
#include <utility>

namespace ferrule::cuda {
namespace {

constexpr std::uint64_t turns_until_alone = 256;
constexpr std::uint64_t turns_between_sweeps = 256;
constexpr std::size_t max_lanes = 64;
constexpr std::size_t max_captures = 16;

/// Of the lane that inherits from those that had to make room. Its stream does nothing but wait for theirs.
constexpr StreamId heir_id = captured_streams - 1;

constexpr const char* failure = "cannot order two streams that use the same memory";

} // namespace

struct StreamOrder::Lane {
  StreamId id = heir_id;
  /// In its timeline.
  std::size_t index = 0;
  bool is_active = false;
  Handle stream = nullptr;
  bool exists = false;
  std::uint64_t last_turn = 0;
  RangeSet reads;
  RangeSet writes;
  /// By lane: its last turn that this stream has waited for.
  std::vector<std::uint64_t> awaited;

  /// Held through a turn, so that no event is recorded between the noting of work and the giving of it.
  std::mutex busy;
  Event event;
  /// The last turn that the event lies behind.
  std::uint64_t covered = 0;
  /// Its turns until this one are known to be done.
  std::uint64_t finished = 0;

  bool conflicts(std::span<const MemoryUse> uses, std::uint64_t since) {
    return last_turn > since && std::ranges::any_of(uses, [&](const MemoryUse& use) {
             return writes.is_used_after(use.begin, use.end, since) ||
                    (use.is_written && reads.is_used_after(use.begin, use.end, since));
           });
  }

  void forget_until(std::uint64_t turn) {
    reads.forget_until(turn);
    writes.forget_until(turn);
    finished = std::max(finished, turn);
  }

  /// Puts the event behind the last turn, unless a capture of the stream prevents that. The lane must not be busy.
  bool cover() {
    if (covered == last_turn) return true;
    if (!exists || capture_of(stream)) return false;
    check(record_event(event.get(), stream), failure);
    // Another thread may just have begun one, and then the event is that graph's.
    if (capture_of(stream)) return false;
    covered = last_turn;
    return true;
  }
};

struct StreamOrder::Timeline {
  explicit Timeline(std::optional<std::uint64_t> capture = std::nullopt) : capture(capture) {}

  std::optional<std::uint64_t> capture;
  std::vector<std::unique_ptr<Lane>> lanes;
  /// Those that hold ranges. A launch looks at no others, so streams that are done cost it nothing.
  std::vector<Lane*> active;
  Lane* latest = nullptr;
  std::uint64_t alone_from = 0;
  /// All that the latest lane could have to wait for, so that while it is alone it need not look at each of the others.
  Lane summary;
  bool has_summary = false;

  Lane* find(std::uint64_t id) const {
    if (latest != nullptr && latest->id == id) return latest;
    const auto found = std::ranges::find(lanes, id, &Lane::id);
    return found != lanes.end() ? found->get() : nullptr;
  }

  Lane& add() {
    Event event = create_event();
    lanes.push_back(std::make_unique<Lane>());
    lanes.back()->index = lanes.size() - 1;
    lanes.back()->event = std::move(event);
    for (const auto& lane : lanes) lane->awaited.resize(lanes.size());
    return *lanes.back();
  }

  void activate(Lane& lane) {
    if (!std::exchange(lane.is_active, true)) active.push_back(&lane);
  }

  void drop_empty_lanes() {
    for (Lane* lane : active) lane->is_active = !lane->reads.empty() || !lane->writes.empty();
    std::erase_if(active, [](const Lane* lane) { return !lane->is_active; });
  }

  /// Forgets the work that lies before an event which the GPU has reached.
  void sweep(Handle context) {
    const HousekeepingScope scope(context);
    for (Lane* lane : active)
      if (const std::unique_lock idle(lane->busy, std::try_to_lock);
          idle && lane->covered == lane->last_turn && driver().query_event(lane->event.get()) == success)
        lane->forget_until(lane->covered);
    drop_empty_lanes();
  }

  void summarise() {
    summary.forget_until(summary.last_turn = 1);
    for (const Lane* lane : active) {
      if (lane == latest) continue;
      summary.reads.add(lane->reads, 1, latest->awaited[lane->index]);
      summary.writes.add(lane->writes, 1, latest->awaited[lane->index]);
    }
    has_summary = true;
  }
};

StreamOrder::StreamOrder(Handle context) : context_(context) { timelines_.push_back(std::make_unique<Timeline>()); }

StreamOrder::~StreamOrder() = default;

StreamId StreamOrder::id_of(Handle stream) const {
  const Lane* latest = timelines_.front()->latest;
  return latest != nullptr && latest->exists && latest->stream == stream ? latest->id : stream_id(stream);
}

StreamOrder::Timeline& StreamOrder::timeline_of(std::optional<std::uint64_t> capture) {
  for (const auto& timeline : timelines_)
    if (timeline->capture == capture) return *timeline;
  if (timelines_.size() > max_captures) {
    const auto oldest =
        std::ranges::min_element(timelines_.begin() + 1, timelines_.end(), {}, [](const auto& timeline) {
          return timeline->latest != nullptr ? timeline->latest->last_turn : 0;
        });
    for (const auto& lane : (*oldest)->lanes) const std::scoped_lock idle(lane->busy);
    timelines_.erase(oldest);
  }
  return *timelines_.emplace_back(std::make_unique<Timeline>(capture));
}

/// Empties the lane that has been idle longest.
StreamOrder::Lane* StreamOrder::recycle_lane() {
  Timeline& timeline = *timelines_.front();
  Lane* heir = timeline.find(heir_id);
  if (heir == nullptr) {
    Handle stream = nullptr;
    check(driver().create_stream(&stream, non_blocking_stream), failure);
    heir = &timeline.add();
    heir->stream = stream;
    heir->exists = true;
  }
  Lane& oldest = **std::ranges::min_element(
      timeline.lanes, {}, [&](const auto& lane) { return lane.get() == heir ? ~std::uint64_t{0} : lane->last_turn; });
  const std::scoped_lock idle(oldest.busy);
  if (!oldest.cover()) return nullptr;
  check(driver().wait_for_event(heir->stream, oldest.event.get(), 0), failure);
  heir->last_turn = ++time_;
  heir->reads.add(oldest.reads, time_);
  heir->writes.add(oldest.writes, time_);
  timeline.activate(*heir);
  oldest.forget_until(oldest.last_turn);
  std::ranges::fill(oldest.awaited, 0);
  return &oldest;
}

StreamOrder::Lane& StreamOrder::lane_of(Timeline& timeline, Handle stream, std::uint64_t id, bool is_captured) {
  if (Lane* known = timeline.find(id)) return *known;
  Lane* recycled = is_captured || timeline.lanes.size() < max_lanes ? nullptr : recycle_lane();
  Lane& lane = recycled != nullptr ? *recycled : timeline.add();
  lane.id = id;
  lane.stream = stream;
  lane.exists = !is_captured && (id == default_stream_id || adopted_.contains(stream));
  return lane;
}

void StreamOrder::wait(Lane& waiter, Lane& other) {
  const std::scoped_lock idle(other.busy);
  if (!other.cover()) {
    if (other.exists)
      throw Error(concat(failure, ": the other one is being captured; synchronize it before its capture begins"));
    // It was destroyed in the middle of a capture, so it could leave no event.
    check(driver().synchronize_context(), failure);
    other.covered = other.last_turn;
  }
  check(driver().wait_for_event(waiter.stream, other.event.get(), 0), failure);
  waiter.awaited[other.index] = other.last_turn;
}

StreamOrder::Turn::Turn(StreamOrder& order, Handle stream, std::span<const MemoryUse> uses) {
  const std::optional<std::uint64_t> capture = capture_for_work(stream);
  const std::scoped_lock lock(order.mutex_);
  Timeline& timeline = order.timeline_of(capture);
  // Asking a stream for its id would end its capture. The threads' own default streams have one handle.
  const auto name_in_capture = [&] {
    return address_of(stream) == per_thread_stream ? StreamId{pthread_self()} : address_of(stream);
  };
  lane_ = &order.lane_of(timeline, stream, capture ? name_in_capture() : order.id_of(stream), capture.has_value());
  if (timeline.latest != lane_) timeline.has_summary = false;
  if (!timeline.has_summary || timeline.summary.conflicts(uses, 0)) {
    for (Lane* other : timeline.active) {
      if (other == lane_ || !other->conflicts(uses, lane_->awaited[other->index])) continue;
      order.wait(*lane_, *other);
      timeline.has_summary = false;
    }
  }

  const std::uint64_t now = ++order.time_;
  if (timeline.latest != nullptr && timeline.latest != lane_) timeline.alone_from = now + turns_until_alone;
  timeline.latest = lane_;
  if (now % turns_between_sweeps == 0 && !capture && timeline.active.size() > 1 && !timeline.has_summary) {
    timeline.sweep(order.context_);
    if (now >= timeline.alone_from) timeline.summarise();
  }
  timeline.activate(*lane_);
  for (const MemoryUse& use : uses) (use.is_written ? lane_->writes : lane_->reads).add(use.begin, use.end, now);
  leaves_event_ = !lane_->exists;
  is_captured_ = capture.has_value();
  lane_->busy.lock();
  lane_->last_turn = now;
}

StreamOrder::Turn::~Turn() {
  if (leaves_event_) {
    // A stream that refuses the event has refused the work too.
    driver().record_event(lane_->event.get(), lane_->stream);
    lane_->covered = lane_->last_turn;
  }
  lane_->busy.unlock();
}

void StreamOrder::adopt(Handle stream) {
  const std::scoped_lock lock(mutex_);
  adopted_.insert(stream);
}

void StreamOrder::disown(Handle stream) {
  const std::scoped_lock lock(mutex_);
  adopted_.erase(stream);
  for (const auto& lane : timelines_.front()->lanes) {
    if (!lane->exists || lane->stream != stream) continue;
    const std::scoped_lock idle(lane->busy);
    lane->cover();
    lane->exists = false;
  }
}

Status StreamOrder::synchronize(Handle stream) {
  if (capture_of(stream)) throw Error("a stream that is being captured into a graph cannot be synchronized");
  capture_for_work(stream);
  std::unique_lock lock(mutex_);
  const StreamId id = id_of(stream);
  const std::uint64_t until = time_;
  if (Lane* lane = timelines_.front()->find(id)) const std::scoped_lock idle(lane->busy);
  lock.unlock();
  const Status status = driver().synchronize_stream(stream);
  lock.lock();
  if (Lane* lane = timelines_.front()->find(id); lane != nullptr && status == success) lane->forget_until(until);
  timelines_.front()->drop_empty_lanes();
  return status;
}

Status StreamOrder::synchronize_all() {
  std::unique_lock lock(mutex_);
  const std::uint64_t until = time_;
  Timeline& timeline = *timelines_.front();
  for (Lane* lane : timeline.active) const std::scoped_lock idle(lane->busy);
  lock.unlock();
  const Status status = driver().synchronize_context();
  lock.lock();
  if (status == success)
    for (Lane* lane : timeline.active) lane->forget_until(until);
  timeline.drop_empty_lanes();
  return status;
}

Status StreamOrder::finish_own_work() {
  // Lanes can be recycled while the host waits, so a stream of its own does the waiting.
  Handle waiter = nullptr;
  check(driver().create_stream(&waiter, non_blocking_stream), failure);
  const std::unique_ptr<void, Status (*)(Handle)> owner(waiter, driver().destroy_stream);
  bool is_all = true;
  std::unique_lock lock(mutex_);
  for (const auto& lane : timelines_.front()->lanes) {
    const std::scoped_lock idle(lane->busy);
    if (lane->cover())
      check(driver().wait_for_event(waiter, lane->event.get(), 0), failure);
    else
      is_all = false;
  }
  lock.unlock();
  const Status status = driver().synchronize_stream(waiter);
  return status == success && !is_all ? not_ready : status;
}

bool StreamOrder::has_finished(StreamId stream) {
  const std::scoped_lock lock(mutex_);
  Lane* lane = timelines_.front()->find(stream);
  if (lane == nullptr) lane = timelines_.front()->find(heir_id);
  if (lane == nullptr) return true;
  const std::unique_lock idle(lane->busy, std::try_to_lock);
  return idle &&
         (lane->finished >= lane->last_turn || (lane->cover() && driver().query_event(lane->event.get()) != not_ready));
}

bool StreamOrder::has_awaited(StreamId stream, StreamId other) {
  const std::scoped_lock lock(mutex_);
  const Lane* waiter = timelines_.front()->find(stream);
  const Lane* awaited = timelines_.front()->find(other);
  if (awaited == nullptr) awaited = timelines_.front()->find(heir_id);
  return waiter != nullptr && awaited != nullptr && waiter->awaited[awaited->index] == awaited->last_turn;
}

} // namespace ferrule::cuda
