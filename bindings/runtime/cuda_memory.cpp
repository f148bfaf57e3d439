#include "bindings/runtime/cuda_memory.hpp"

#include <utility>

namespace ferrule::cuda {
namespace {

/// What the pool keeps for later allocations, rather than giving it back at each synchronisation.
constexpr std::uint64_t retained_bytes = 64 << 20;

} // namespace

Allocator& Allocator::open(Place gpu) {
  static constinit std::array<Allocator*, max_gpus> allocators{};
  Allocator*& allocator = allocators.at(gpu);
  if (allocator == nullptr) allocator = new Allocator(gpu);
  const std::scoped_lock lock(allocator->mutex_);
  allocator->context_allocations_.clear();
  return *allocator;
}

Allocator::Allocator(Place gpu) : gpu_(gpu) {
  int has_pools = 0;
  driver().device_attribute(&has_pools, attribute::has_memory_pools, gpu);
  if (has_pools == 0) return;
  const PoolProperties pool{.device = gpu};
  std::uint64_t threshold = retained_bytes;
  check(driver().create_pool(&pool_, &pool), "cannot open cuda:", gpu);
  check(driver().set_pool_attribute(pool_, attribute::release_threshold, &threshold), "cannot open cuda:", gpu);
}

Address Allocator::allocate(Context& context, StreamHandle stream, std::uint64_t size) {
  const HousekeepingScope scope(context.handle);
  size = std::max<std::uint64_t>(size, 1);
  const bool is_captured = capture_for_work(stream).has_value();
  Address address = 0;
  check(pool_ != nullptr ? driver().allocate_from_pool(&address, size, pool_, stream)
                         : driver().allocate(&address, size),
        "cannot allocate ", size, " bytes on cuda:", gpu_);
  if (is_captured || pool_ == nullptr) {
    const std::scoped_lock lock(mutex_);
    if (is_captured) graph_allocations_.insert(address);
    if (pool_ == nullptr) context_allocations_.insert(address);
  }
  const StreamOrder::Submission submission(context.order, stream, {{{address, address + size, true}}});
  check(driver().fill(address, 0, size, stream), "cannot clear memory on cuda:", gpu_);
  return address;
}

void Allocator::release(Context& context, StreamHandle stream, Address address, std::uint64_t size) {
  // In a forked child the memory belongs to the parent, one of whose threads may have held the lock.
  if (!driver().problem.empty()) return;
  std::vector<MemoryUse> ranges = {{address, address + std::max<std::uint64_t>(size, 1), true}};
  if (!context.is_alive()) {
    const std::scoped_lock lock(mutex_);
    if (pool_ != nullptr) postponed_releases_.push_back(ranges.front());
    return;
  }
  const HousekeepingScope scope(context.handle);
  {
    const bool is_blocked = is_blocked_by_capture(stream);
    const bool is_captured = capture_of(stream).has_value();
    const std::scoped_lock lock(mutex_);
    if (pool_ == nullptr && context_allocations_.erase(address) == 0) return;
    // A graph can free only what a graph has allocated, so the rest goes with the next release outside one.
    const bool is_of_graph = graph_allocations_.erase(address) != 0;
    if (is_blocked || (is_captured && !is_of_graph)) {
      postponed_releases_.push_back(ranges.front());
      return;
    }
    if (!is_captured) std::ranges::copy(std::exchange(postponed_releases_, {}), std::back_inserter(ranges));
  }
  const StreamOrder::Submission submission(context.order, stream, ranges);
  for (const MemoryUse& range : ranges)
    check(pool_ != nullptr ? driver().release_to_pool(range.begin, stream) : driver().release(range.begin),
          "cannot free memory on cuda:", gpu_);
}

} // namespace ferrule::cuda
