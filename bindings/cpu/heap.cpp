#include "bindings/cpu/heap.hpp"

#include <cstdlib>

namespace ferrule::cpu {

std::uint64_t allocate_on_heap(std::uint64_t size) {
  void* memory = size >> 62 == 0 ? std::malloc(size + 2 * heap_margin) : nullptr;
  return memory != nullptr ? reinterpret_cast<std::uintptr_t>(memory) + heap_margin : 0;
}

void release_on_heap(std::uint64_t address) {
  if (address != 0) std::free(reinterpret_cast<void*>(address - heap_margin));
}

RepeatableHeap::~RepeatableHeap() {
  for (const std::uint64_t address : to_release_) release_on_heap(address);
}

void RepeatableHeap::start_repeat() {
  is_repeating_ = true;
  next_ = 0;
}

std::uint64_t RepeatableHeap::allocate(std::uint64_t size) {
  if (!is_repeating_) return first_run_.emplace_back(Allocation{allocate_on_heap(size), size}).address;
  if (next_ < first_run_.size() && first_run_[next_].size == size) return first_run_[next_++].address;
  return to_release_.emplace_back(allocate_on_heap(size));
}

void RepeatableHeap::release(std::uint64_t address) {
  if (!is_repeating_) to_release_.push_back(address);
}

} // namespace ferrule::cpu
