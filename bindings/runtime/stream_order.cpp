// Each stream is tracked with the address ranges that its work has read and written. A logical clock counts the
// submissions, and each range carries the time of its last use. New work that conflicts with another stream's range
// waits for an event that is recorded after that stream's last work:
//
//   time 1   stream A writes x
//   time 2   stream B writes y   no conflict, so the two run concurrently
//   time 3   stream B reads x    B waits for A's event, and notes that it has awaited A up to time 1
//   time 4   stream B reads x    A has not used x since time 1, so there is no second wait
//
// Recording an event after every launch adds to its cost, so events are recorded late where that is possible:
//
//   - A stream that is known to exist, which is the default one or Ferrule's own, gets its event when one is needed.
//   - A caller's stream may have been destroyed by then, so it gets one after each submission. The only other way to
//     wait for it is to wait for the whole context, and that ends a graph capture in any thread.
//
// Work that is captured into a graph does not run, so it can conflict only within its capture. Each capture therefore
// has a timeline of its own. There, events become edges of the graph, and one is recorded after each submission.
#include "bindings/runtime/stream_order.hpp"

#include "bindings/runtime/range_set.hpp"

#include <pthread.h>
#include <utility>

namespace ferrule::cuda {
namespace {

constexpr std::uint64_t submissions_until_alone = 256;
constexpr std::uint64_t submissions_between_sweeps = 256;
constexpr std::size_t max_streams = 64;
constexpr std::size_t max_captures = 16;

/// Beyond `max_streams`, the ranges of the stream that has been idle longest move to one overflow stream, which does
/// nothing but wait for the evicted ones.
constexpr StreamId overflow_id = captured_streams - 1;

constexpr const char* failure = "cannot order two streams that use the same memory";

} // namespace

struct StreamOrder::TrackedStream {
  StreamId id = overflow_id;
  /// In its timeline.
  std::size_t index = 0;
  bool is_active = false;
  Handle stream = nullptr;
  /// The stream is known not to have been destroyed.
  bool exists = false;
  std::uint64_t last_submission = 0;
  RangeSet reads;
  RangeSet writes;
  /// For each stream of the timeline: the time of its last submission that this one has waited for.
  std::vector<std::uint64_t> awaited;

  /// Held during a submission, so that no event is recorded after its ranges are noted but before the driver has it.
  std::mutex busy;
  Event event;
  /// The event was recorded after the submission of this time.
  std::uint64_t recorded = 0;
  /// Its submissions up to this time are known to be done.
  std::uint64_t finished = 0;

  bool conflicts(std::span<const MemoryUse> uses, std::uint64_t since) {
    return last_submission > since && std::ranges::any_of(uses, [&](const MemoryUse& use) {
             return writes.is_used_after(use.begin, use.end, since) ||
                    (use.is_written && reads.is_used_after(use.begin, use.end, since));
           });
  }

  void forget_until(std::uint64_t time) {
    reads.forget_until(time);
    writes.forget_until(time);
    finished = std::max(finished, time);
  }

  /// Records the event after the last submission, unless a graph capture prevents that. None may be in progress.
  bool record_if_needed() {
    if (recorded == last_submission) return true;
    if (!exists || capture_of(stream)) return false;
    check(record_event(event.get(), stream), failure);
    // Another thread may just have begun a capture, and then the event belongs to that graph.
    if (capture_of(stream)) return false;
    recorded = last_submission;
    return true;
  }
};

struct StreamOrder::Timeline {
  explicit Timeline(std::optional<std::uint64_t> capture = std::nullopt) : capture(capture) {}

  std::optional<std::uint64_t> capture;
  std::vector<std::unique_ptr<TrackedStream>> streams;
  /// Those that hold ranges. A launch looks at no others, so streams that are done cost it nothing.
  std::vector<TrackedStream*> active;
  TrackedStream* latest = nullptr;
  std::uint64_t alone_from = 0;
  /// The union of the other streams' ranges that `latest` has not waited for. While only `latest` gets work, a launch
  /// tests this, and not each of them.
  TrackedStream summary;
  bool has_summary = false;

  TrackedStream* find(std::uint64_t id) const {
    if (latest != nullptr && latest->id == id) return latest;
    const auto found = std::ranges::find(streams, id, &TrackedStream::id);
    return found != streams.end() ? found->get() : nullptr;
  }

  TrackedStream& add() {
    Event event = create_event();
    streams.push_back(std::make_unique<TrackedStream>());
    streams.back()->index = streams.size() - 1;
    streams.back()->event = std::move(event);
    for (const auto& tracked : streams) tracked->awaited.resize(streams.size());
    return *streams.back();
  }

  void activate(TrackedStream& tracked) {
    if (!std::exchange(tracked.is_active, true)) active.push_back(&tracked);
  }

  void drop_idle_streams() {
    for (TrackedStream* tracked : active) tracked->is_active = !tracked->reads.empty() || !tracked->writes.empty();
    std::erase_if(active, [](const TrackedStream* tracked) { return !tracked->is_active; });
  }

  /// Forgets the work that lies before an event which the GPU has reached.
  void sweep(Handle context) {
    const HousekeepingScope scope(context);
    for (TrackedStream* tracked : active)
      if (const std::unique_lock idle(tracked->busy, std::try_to_lock);
          idle && tracked->recorded == tracked->last_submission &&
          driver().query_event(tracked->event.get()) == success)
        tracked->forget_until(tracked->recorded);
    drop_idle_streams();
  }

  void summarise() {
    summary.forget_until(summary.last_submission = 1);
    for (const TrackedStream* tracked : active) {
      if (tracked == latest) continue;
      summary.reads.add(tracked->reads, 1, latest->awaited[tracked->index]);
      summary.writes.add(tracked->writes, 1, latest->awaited[tracked->index]);
    }
    has_summary = true;
  }
};

StreamOrder::StreamOrder(Handle context) : context_(context) { timelines_.push_back(std::make_unique<Timeline>()); }

StreamOrder::~StreamOrder() = default;

StreamId StreamOrder::id_of(Handle stream) const {
  const TrackedStream* latest = timelines_.front()->latest;
  return latest != nullptr && latest->exists && latest->stream == stream ? latest->id : stream_id(stream);
}

StreamOrder::Timeline& StreamOrder::timeline_of(std::optional<std::uint64_t> capture) {
  for (const auto& timeline : timelines_)
    if (timeline->capture == capture) return *timeline;
  if (timelines_.size() > max_captures) {
    const auto oldest =
        std::ranges::min_element(timelines_.begin() + 1, timelines_.end(), {}, [](const auto& timeline) {
          return timeline->latest != nullptr ? timeline->latest->last_submission : 0;
        });
    for (const auto& tracked : (*oldest)->streams) const std::scoped_lock idle(tracked->busy);
    timelines_.erase(oldest);
  }
  return *timelines_.emplace_back(std::make_unique<Timeline>(capture));
}

/// Frees the entry of the stream that has been idle longest.
StreamOrder::TrackedStream* StreamOrder::evict_idle_stream() {
  Timeline& timeline = *timelines_.front();
  TrackedStream* overflow = timeline.find(overflow_id);
  if (overflow == nullptr) {
    Handle stream = nullptr;
    check(driver().create_stream(&stream, non_blocking_stream), failure);
    overflow = &timeline.add();
    overflow->stream = stream;
    overflow->exists = true;
  }
  TrackedStream& oldest = **std::ranges::min_element(timeline.streams, {}, [&](const auto& tracked) {
    return tracked.get() == overflow ? ~std::uint64_t{0} : tracked->last_submission;
  });
  const std::scoped_lock idle(oldest.busy);
  if (!oldest.record_if_needed()) return nullptr;
  check(driver().wait_for_event(overflow->stream, oldest.event.get(), 0), failure);
  overflow->last_submission = ++time_;
  overflow->reads.add(oldest.reads, time_);
  overflow->writes.add(oldest.writes, time_);
  timeline.activate(*overflow);
  oldest.forget_until(oldest.last_submission);
  std::ranges::fill(oldest.awaited, 0);
  return &oldest;
}

StreamOrder::TrackedStream& StreamOrder::track(Timeline& timeline, Handle stream, std::uint64_t id, bool is_captured) {
  if (TrackedStream* known = timeline.find(id)) return *known;
  TrackedStream* recycled = is_captured || timeline.streams.size() < max_streams ? nullptr : evict_idle_stream();
  TrackedStream& tracked = recycled != nullptr ? *recycled : timeline.add();
  tracked.id = id;
  tracked.stream = stream;
  tracked.exists = !is_captured && (id == default_stream_id || adopted_.contains(stream));
  return tracked;
}

void StreamOrder::wait(TrackedStream& waiter, TrackedStream& other) {
  const std::scoped_lock idle(other.busy);
  if (!other.record_if_needed()) {
    if (other.exists)
      throw Error(concat(failure, ": the other one is being captured; synchronize it before its capture begins"));
    // It was destroyed in the middle of a capture, so no event could be recorded.
    check(driver().synchronize_context(), failure);
    other.recorded = other.last_submission;
  }
  check(driver().wait_for_event(waiter.stream, other.event.get(), 0), failure);
  waiter.awaited[other.index] = other.last_submission;
}

StreamOrder::Submission::Submission(StreamOrder& order, Handle stream, std::span<const MemoryUse> uses) {
  const std::optional<std::uint64_t> capture = capture_for_work(stream);
  const std::scoped_lock lock(order.mutex_);
  Timeline& timeline = order.timeline_of(capture);
  // Asking a stream for its id would end its capture. The threads' own default streams have one handle.
  const auto name_in_capture = [&] {
    return address_of(stream) == per_thread_stream ? StreamId{pthread_self()} : address_of(stream);
  };
  tracked_ = &order.track(timeline, stream, capture ? name_in_capture() : order.id_of(stream), capture.has_value());
  if (timeline.latest != tracked_) timeline.has_summary = false;
  if (!timeline.has_summary || timeline.summary.conflicts(uses, 0)) {
    for (TrackedStream* other : timeline.active) {
      if (other == tracked_ || !other->conflicts(uses, tracked_->awaited[other->index])) continue;
      order.wait(*tracked_, *other);
      timeline.has_summary = false;
    }
  }

  const std::uint64_t now = ++order.time_;
  if (timeline.latest != nullptr && timeline.latest != tracked_) timeline.alone_from = now + submissions_until_alone;
  timeline.latest = tracked_;
  if (now % submissions_between_sweeps == 0 && !capture && timeline.active.size() > 1 && !timeline.has_summary) {
    timeline.sweep(order.context_);
    if (now >= timeline.alone_from) timeline.summarise();
  }
  timeline.activate(*tracked_);
  for (const MemoryUse& use : uses) (use.is_written ? tracked_->writes : tracked_->reads).add(use.begin, use.end, now);
  records_event_ = !tracked_->exists;
  is_captured_ = capture.has_value();
  tracked_->busy.lock();
  tracked_->last_submission = now;
}

StreamOrder::Submission::~Submission() {
  if (records_event_) {
    // A stream that refuses the event has refused the work too.
    driver().record_event(tracked_->event.get(), tracked_->stream);
    tracked_->recorded = tracked_->last_submission;
  }
  tracked_->busy.unlock();
}

void StreamOrder::adopt(Handle stream) {
  const std::scoped_lock lock(mutex_);
  adopted_.insert(stream);
}

void StreamOrder::disown(Handle stream) {
  const std::scoped_lock lock(mutex_);
  adopted_.erase(stream);
  for (const auto& tracked : timelines_.front()->streams) {
    if (!tracked->exists || tracked->stream != stream) continue;
    const std::scoped_lock idle(tracked->busy);
    tracked->record_if_needed();
    tracked->exists = false;
  }
}

Status StreamOrder::synchronize(Handle stream) {
  if (capture_of(stream)) throw Error("a stream that is being captured into a graph cannot be synchronized");
  capture_for_work(stream);
  std::unique_lock lock(mutex_);
  const StreamId id = id_of(stream);
  const std::uint64_t until = time_;
  if (TrackedStream* tracked = timelines_.front()->find(id)) const std::scoped_lock idle(tracked->busy);
  lock.unlock();
  const Status status = driver().synchronize_stream(stream);
  lock.lock();
  if (TrackedStream* tracked = timelines_.front()->find(id); tracked != nullptr && status == success)
    tracked->forget_until(until);
  timelines_.front()->drop_idle_streams();
  return status;
}

Status StreamOrder::synchronize_all() {
  std::unique_lock lock(mutex_);
  const std::uint64_t until = time_;
  Timeline& timeline = *timelines_.front();
  for (TrackedStream* tracked : timeline.active) const std::scoped_lock idle(tracked->busy);
  lock.unlock();
  const Status status = driver().synchronize_context();
  lock.lock();
  if (status == success)
    for (TrackedStream* tracked : timeline.active) tracked->forget_until(until);
  timeline.drop_idle_streams();
  return status;
}

Status StreamOrder::finish_own_work() {
  // Entries can be evicted while the host waits, so a temporary stream does the waiting.
  Handle waiter = nullptr;
  check(driver().create_stream(&waiter, non_blocking_stream), failure);
  const std::unique_ptr<void, Status (*)(Handle)> owner(waiter, driver().destroy_stream);
  bool is_all = true;
  std::unique_lock lock(mutex_);
  for (const auto& tracked : timelines_.front()->streams) {
    const std::scoped_lock idle(tracked->busy);
    if (tracked->record_if_needed())
      check(driver().wait_for_event(waiter, tracked->event.get(), 0), failure);
    else
      is_all = false;
  }
  lock.unlock();
  const Status status = driver().synchronize_stream(waiter);
  return status == success && !is_all ? not_ready : status;
}

bool StreamOrder::has_finished(StreamId stream) {
  const std::scoped_lock lock(mutex_);
  TrackedStream* tracked = timelines_.front()->find(stream);
  if (tracked == nullptr) tracked = timelines_.front()->find(overflow_id);
  if (tracked == nullptr) return true;
  const std::unique_lock idle(tracked->busy, std::try_to_lock);
  return idle && (tracked->finished >= tracked->last_submission ||
                  (tracked->record_if_needed() && driver().query_event(tracked->event.get()) != not_ready));
}

bool StreamOrder::has_awaited(StreamId stream, StreamId other) {
  const std::scoped_lock lock(mutex_);
  const TrackedStream* waiter = timelines_.front()->find(stream);
  const TrackedStream* awaited = timelines_.front()->find(other);
  if (awaited == nullptr) awaited = timelines_.front()->find(overflow_id);
  return waiter != nullptr && awaited != nullptr && waiter->awaited[awaited->index] == awaited->last_submission;
}

} // namespace ferrule::cuda
