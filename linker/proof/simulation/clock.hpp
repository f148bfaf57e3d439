// Vector clocks. A thread's own time is the step of the trace that it is at.
#pragma once

#include "linker/proof/trace.hpp"

namespace ferrule::proof {

/// For each thread and each kind of completion, the step before which that thread's accesses are known to be over. And
/// for each mbarrier, how many of its phases are known to have ended.
using Clock = std::vector<std::uint32_t>;

class ClockLayout {
public:
  static constexpr std::size_t max_mbarriers = 64;

  /// It has entries only for the kinds that the trace has.
  ClockLayout(const Trace& trace, std::size_t threads) {
    const auto add = [&](Completion kind) {
      if (!has(kind)) starts_[static_cast<std::size_t>(kind)] = std::exchange(size_, size_ + threads);
    };
    add(Completion::Now);
    for (const SymbolicAccess& access : trace.accesses) {
      if (is_grouped(access.completion)) add(access.completion);
      if (access.is_in_async_proxy) add(Completion::Fence);
    }
  }

  std::size_t size() const { return size_; }
  bool has(Completion kind) const { return starts_[static_cast<std::size_t>(kind)] != 0; }
  /// An mbarrier's entry is its number.
  std::size_t entry(Completion kind, unsigned thread) const { return starts_[static_cast<std::size_t>(kind)] + thread; }

private:
  std::array<std::size_t, static_cast<std::size_t>(Completion::Fence) + 1> starts_{};
  std::size_t size_ = max_mbarriers;
};

inline void merge_into(Clock& into, const Clock& other) {
  into.resize(std::max(into.size(), other.size()));
  for (std::size_t entry = 0; entry < other.size(); ++entry) into[entry] = std::max(into[entry], other[entry]);
}

} // namespace ferrule::proof
