// Memory between guard pages, so that running off its end is a fault and not a corruption of the host.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ferrule::cpu {

class Mapping {
public:
  /// `count` zeroed parts of `size` bytes, with a guard page before, between and after them.
  explicit Mapping(std::uint64_t size, std::uint64_t count = 1);
  ~Mapping();
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  /// Aligned to a page.
  std::byte* part(std::uint64_t index) const;
  /// The guard page after a part.
  std::byte* end_of(std::uint64_t index) const;
  /// Guard pages included.
  bool contains(std::uint64_t address) const { return address - reinterpret_cast<std::uintptr_t>(start_) < total_; }

private:
  std::uint64_t stride_;
  std::uint64_t total_;
  std::byte* start_;
};

} // namespace ferrule::cpu
