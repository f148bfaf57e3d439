#include "bindings/python/native/borrowed_arrays.hpp"

#include <deque>

namespace ferrule::python {
namespace {

struct PendingLaunch {
  std::unique_ptr<CompletionEvent> end;
  std::vector<py::object> objects;
};

/// For each stream, oldest first. It is never destroyed, since Python is gone by then.
auto& pending = *new std::map<std::pair<Place, StreamHandle>, std::deque<PendingLaunch>>();

bool belongs_to_other_stream(const Operand& operand, StreamHandle stream) {
  return operand.residency.place != on_host && (!operand.residency.is_current || operand.residency.stream != stream);
}

} // namespace

void BorrowedArrays::for_each_other_stream(auto visit) const {
  Backend& backend = device_.backend();
  std::vector<StreamHandle> seen = {stream_};
  for (const Operand& operand : operands_) {
    const std::optional<StreamHandle>& other = operand.residency.stream;
    if (operand.residency.place != device_.properties().place || !other ||
        std::ranges::find(seen, *other) != seen.end())
      continue;
    seen.push_back(*other);
    // A graph cannot wait for work outside it, nor the reverse.
    if (backend.is_capturing(*other) == backend.is_capturing(stream_)) visit(*other);
  }
}

BorrowedArrays::BorrowedArrays(Device& device, StreamHandle stream, std::span<const Operand> operands)
    : device_(device), stream_(stream), operands_(operands),
      has_other_streams_(std::ranges::any_of(
          operands, [&](const Operand& operand) { return belongs_to_other_stream(operand, stream); })) {
  if (!pending.empty()) release_finished();
  if (has_other_streams_) for_each_other_stream([&](StreamHandle other) { device.backend().order(other, stream); });
}

void BorrowedArrays::keep_until_done(bool is_awaited) const {
  if (!has_other_streams_) return;
  if (is_awaited) for_each_other_stream([&](StreamHandle other) { device_.backend().order(stream_, other); });
  PendingLaunch launch{device_.backend().record_completion(stream_)};
  if (launch.end == nullptr) return;
  for (const Operand& operand : operands_)
    if (belongs_to_other_stream(operand, stream_))
      launch.objects.push_back(operand.description ? operand.description
                                                   : py::reinterpret_borrow<py::object>(operand.value));
  pending[{device_.properties().place, stream_}].push_back(std::move(launch));
}

void BorrowedArrays::release_finished() {
  // Freeing an array may run any Python code, so it waits until the table is in order.
  std::vector<PendingLaunch> done;
  for (auto& [stream, launches] : pending)
    for (; !launches.empty() && launches.front().end->is_complete(); launches.pop_front())
      done.push_back(std::move(launches.front()));
  std::erase_if(pending, [](const auto& entry) { return entry.second.empty(); });
}

} // namespace ferrule::python
