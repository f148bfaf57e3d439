#include "bindings/python/native/loans.hpp"

#include <deque>

namespace ferrule::python {
namespace {

struct Held {
  std::unique_ptr<Milestone> end;
  std::vector<py::object> objects;
};

/// For each stream, oldest first. It is never destroyed, since Python is gone by then.
auto& held = *new std::map<std::pair<Place, StreamHandle>, std::deque<Held>>();

bool is_stranger(const Operand& operand, StreamHandle stream) {
  return operand.home.place != on_host && (!operand.home.is_current || operand.home.stream != stream);
}

} // namespace

void Loan::for_each_other_stream(auto visit) const {
  Backend& backend = device_.backend();
  std::vector<StreamHandle> seen = {stream_};
  for (const Operand& operand : operands_) {
    const std::optional<StreamHandle>& other = operand.home.stream;
    if (operand.home.place != device_.properties().place || !other || std::ranges::find(seen, *other) != seen.end())
      continue;
    seen.push_back(*other);
    // A graph cannot wait for work outside it, nor the reverse.
    if (backend.is_capturing(*other) == backend.is_capturing(stream_)) visit(*other);
  }
}

Loan::Loan(Device& device, StreamHandle stream, std::span<const Operand> operands)
    : device_(device), stream_(stream), operands_(operands),
      has_strangers_(
          std::ranges::any_of(operands, [&](const Operand& operand) { return is_stranger(operand, stream); })) {
  if (!held.empty()) collect();
  if (has_strangers_) for_each_other_stream([&](StreamHandle other) { device.backend().order(other, stream); });
}

void Loan::settle(bool is_awaited) const {
  if (!has_strangers_) return;
  if (is_awaited) for_each_other_stream([&](StreamHandle other) { device_.backend().order(stream_, other); });
  Held loan{device_.backend().mark(stream_)};
  if (loan.end == nullptr) return;
  for (const Operand& operand : operands_)
    if (is_stranger(operand, stream_))
      loan.objects.push_back(operand.description ? operand.description
                                                 : py::reinterpret_borrow<py::object>(operand.value));
  held[{device_.properties().place, stream_}].push_back(std::move(loan));
}

void Loan::collect() {
  // Freeing an array may run any Python code, so it waits until the table is in order.
  std::vector<Held> done;
  for (auto& [stream, loans] : held)
    for (; !loans.empty() && loans.front().end->is_reached(); loans.pop_front())
      done.push_back(std::move(loans.front()));
  std::erase_if(held, [](const auto& entry) { return entry.second.empty(); });
}

} // namespace ferrule::python
