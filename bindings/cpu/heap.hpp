// What a kernel's `malloc` and `free` use.
#pragma once

#include <cstdint>
#include <vector>

namespace ferrule::cpu {

/// The host's arrays come from the same allocator. This many unused bytes surround each of a kernel's allocations, so a
/// checked launch can tell an access to one from an access that just misses an array.
constexpr std::uint64_t heap_margin = 256;

/// Zero if there is no memory.
std::uint64_t allocate_on_heap(std::uint64_t size);
void release_on_heap(std::uint64_t address);

/// The heap of a launch that runs several times. Each repeat is given the addresses that the first run got, and what
/// the first run frees is freed once, at the end.
class RepeatableHeap {
public:
  RepeatableHeap() = default;
  ~RepeatableHeap();
  RepeatableHeap(const RepeatableHeap&) = delete;
  RepeatableHeap& operator=(const RepeatableHeap&) = delete;

  void start_repeat();
  std::uint64_t allocate(std::uint64_t size);
  void release(std::uint64_t address);

private:
  struct Allocation {
    std::uint64_t address;
    std::uint64_t size;
  };

  bool is_repeating_ = false;
  std::vector<Allocation> first_run_;
  std::size_t next_ = 0;
  std::vector<std::uint64_t> to_release_;
};

} // namespace ferrule::cpu
