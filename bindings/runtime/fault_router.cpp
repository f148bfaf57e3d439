// A kernel notes its first failed check in a variable of its image, the fault record, and sets an alarm in host memory.
// It does not know its stream, so the record cannot say whose fault it holds. Instead, a GPU has several copies of such
// an image, and streams that are busy at the same time run different ones:
//
//   stream A launches    copy 0 is A's
//   stream B launches    A is still busy, so copy 1 is B's
//   the alarm is set     copy 1's record is taken: the fault waits, as a report, for B's next launch or synchronisation
//   stream C launches    if no copy is free, it takes one whose stream has finished
//
// Where the copies run out, streams share a record, and its fault goes to each of them, so the right one never misses
// it. A graph can be replayed on any stream, so captured launches count as one more stream, whose faults anyone raises.
//
// Nothing here waits for another stream, or for the whole GPU, which would end a graph capture in any thread.
#include "bindings/runtime/fault_router.hpp"

#include "abi/fault.hpp"
#include "abi/support/text.hpp"

namespace ferrule {
namespace {

/// What the host leaves in the fields, so that it can tell when a kernel that still runs has written them all.
constexpr std::int64_t unwritten = 0x7a5c'93e1'64d8'b20f;
/// An index can happen to have that value.
constexpr int max_reads = 1000;

bool is_complete(const FaultRecord& record) {
  return record.kind != unwritten && record.site != unwritten && record.first != unwritten &&
         record.second != unwritten && record.kernel != unwritten;
}

Diagnostic describe(const FaultRecord& record, Backend& backend) {
  const auto read_text = [&](std::uint64_t& address) {
    std::string text;
    for (char letter = 0; backend.copy_now(address_of(&letter), address++, 1), letter != 0;) text += letter;
    return text;
  };
  std::uint64_t site = record.site;
  std::uint64_t name = record.kernel;
  if (site == 0 || site == unwritten || name == unwritten) return {Severity::Error, {}, "a check failed in a kernel"};
  const auto number = [&] { return static_cast<std::uint32_t>(std::stoul(read_text(site))); };
  const Location location{read_text(site), number(), number()};
  const std::string kernel = name != 0 ? "kernel " + quote(readable_name(read_text(name))) : "a kernel";
  return {Severity::Error, location, concat(kernel, " faulted: ", describe_fault(record, read_text(site)))};
}

template <class Sources> auto* find_source(Sources& sources, StreamId stream) {
  const auto found = std::ranges::find(sources, stream, &LaunchSource::stream);
  return found != sources.end() ? &*found : nullptr;
}

} // namespace

FaultRouter::FaultRouter(Backend& backend, std::recursive_mutex& mutex)
    : backend_(backend), is_synchronous_(backend.properties().place == on_host),
      alarm_(*static_cast<std::uint32_t*>(backend.allocate_pinned(sizeof(alarm_)))), mutex_(mutex) {}

FaultRouter::Records& FaultRouter::add(std::span<const std::uint64_t> addresses) {
  Records records(addresses.size());
  for (std::size_t copy = 0; copy < records.size(); ++copy) {
    records[copy].address = addresses[copy];
    reset(records[copy]);
  }
  const std::scoped_lock lock(mutex_);
  return images_.emplace_back(std::move(records));
}

void FaultRouter::remove(const Records& records) {
  const std::scoped_lock lock(mutex_);
  if (has_faults()) collect_reports();
  for (Report& report : reports_)
    if (report.image == &records) report.image = nullptr;
  images_.remove_if([&](const Records& image) { return &image == &records; });
}

void FaultRouter::reset(const Record& record) {
  const FaultRecord empty{address_of(&alarm_), 0, unwritten, unwritten, unwritten, unwritten, unwritten};
  // The flag goes last, since a running kernel may write the fields as soon as that is clear.
  constexpr std::size_t fields = offsetof(FaultRecord, kind);
  backend_.copy_now(record.address + fields, address_of(&empty.kind), sizeof(empty) - fields);
  backend_.copy_now(record.address, address_of(&empty), fields);
}

std::optional<Diagnostic> FaultRouter::take_fault(const Record& record) {
  FaultRecord found;
  for (int reads = 0; reads < max_reads; ++reads) {
    backend_.copy_now(address_of(&found), record.address, sizeof(found));
    if (found.is_taken == 0) return std::nullopt;
    if (is_complete(found)) break;
  }
  reset(record);
  return describe(found, backend_);
}

void FaultRouter::run_and_raise(const Records& records, const std::function<void()>& run) {
  const std::scoped_lock running(running_);
  try {
    run();
  } catch (const std::exception&) {
    // A trap or an interruption is this launch's error, and a check that failed before it must not be the next one's.
    reset(records.front());
    throw;
  }
  if (std::optional<Diagnostic> fault = take_fault(records.front())) throw KernelFault(std::vector{*fault});
}

FaultRouter::Record& FaultRouter::choose(Records& records, StreamHandle stream) {
  const StreamId id = backend_.identify(stream);
  const std::scoped_lock lock(mutex_);
  auto chosen = std::ranges::find_if(records, [&](Record& record) { return find_source(record.sources, id); });
  if (chosen == records.end()) {
    if (std::ranges::none_of(records, [](const Record& record) { return record.sources.empty(); }))
      drop_finished_sources(records, id);
    chosen = std::ranges::min_element(records, {}, [](const Record& record) { return record.sources.size(); });
    chosen->sources.push_back({id});
  } else if (chosen->sources.size() > 1) {
    drop_finished_sources({&*chosen, 1}, id);
  }
  LaunchSource& source = *find_source(chosen->sources, id);
  if (!source.has_thread(pthread_self())) source.threads.push_back(pthread_self());
  ++chosen->launching;
  return *chosen;
}

void FaultRouter::drop_finished_sources(std::span<Record> records, StreamId launching) {
  std::vector<std::pair<Record*, StreamId>> finished;
  for (Record& record : records)
    for (const LaunchSource& source : record.sources)
      if (source.stream != launching && source.stream != captured_streams && record.launching == 0 &&
          backend_.has_finished(source.stream))
        finished.emplace_back(&record, source.stream);
  // Their alarms have been set by now, and the reports must name them.
  if (has_faults()) collect_reports();
  for (const auto& [record, stream] : finished)
    std::erase_if(record->sources, [&](const LaunchSource& source) { return source.stream == stream; });
}

void FaultRouter::collect_reports() {
  // Another thread that finds the alarm clear must still come and wait for the lock.
  has_reports_ = true;
  if (std::atomic_ref(alarm_).exchange(0) != 0)
    for (const Records& image : images_)
      for (const Record& record : image) report_fault(image, record);
  has_reports_ = !reports_.empty();
}

void FaultRouter::report_fault(const Records& image, const Record& record) {
  std::optional<Diagnostic> fault = record.sources.empty() ? std::nullopt : take_fault(record);
  if (!fault) return;
  if (record.sources.size() > 1)
    fault->notes.push_back({{}, "its module was running on several streams, and the launch may be another one's"});
  // A kernel that still runs can fail again, and only a stream's first fault in an image counts.
  std::vector<LaunchSource> sources = record.sources;
  for (const Report& earlier : reports_)
    if (earlier.image == &image)
      std::erase_if(sources, [&](const LaunchSource& source) { return find_source(earlier.sources, source.stream); });
  if (!sources.empty()) reports_.push_back({std::move(*fault), &image, std::move(sources)});
}

void FaultRouter::raise_if(const std::function<bool(const LaunchSource&)>& is_wanted) {
  const std::scoped_lock lock(mutex_);
  collect_reports();
  std::vector<Diagnostic> faults;
  const auto takes = [&](const LaunchSource& source) { return source.stream == captured_streams || is_wanted(source); };
  for (Report& report : reports_)
    if (std::erase_if(report.sources, takes) != 0) faults.push_back(report.fault);
  std::erase_if(reports_, [](const Report& report) { return report.sources.empty(); });
  has_reports_ = !reports_.empty();
  if (!faults.empty()) throw KernelFault(std::move(faults));
}

void FaultRouter::raise_own(StreamHandle stream) {
  const StreamId id = backend_.identify(stream);
  // Waiting would end the capture, so the fault is left for later.
  if (id == captured_streams) return;
  std::unique_lock lock(mutex_);
  collect_reports();
  const bool has_own =
      std::ranges::any_of(reports_, [&](const Report& report) { return find_source(report.sources, id); });
  lock.unlock();
  // If the kernel went on failing after this, it would be raised twice.
  if (has_own) backend_.synchronize(stream);
  raise_if([&](const LaunchSource& source) { return has_own && source.stream == id; });
}

void FaultRouter::raise_awaited(StreamHandle stream) {
  const StreamId id = backend_.identify(stream);
  raise_if([&](const LaunchSource& source) {
    return source.stream == id || (source.has_thread(pthread_self()) && backend_.has_awaited(id, source.stream));
  });
}

void FaultRouter::restart_after_fork() {
  std::construct_at(&running_);
  for (const Records& image : images_) reset(image.front());
}

} // namespace ferrule
