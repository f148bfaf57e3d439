// A GPU's memory, allocated and freed in a stream's order.
#pragma once

#include "bindings/runtime/cuda_context.hpp"

namespace ferrule::cuda {

/// There is one for each GPU, not for each context, since a pool and its allocations outlast `cudaDeviceReset`.
class Allocator {
public:
  /// For a context that is new, and current. Only one thread at a time may call it.
  static Allocator& open(Place gpu);

  /// Zeroed.
  Address allocate(Context& context, StreamHandle stream, std::uint64_t size);
  /// The context need not be alive.
  void release(Context& context, StreamHandle stream, Address address, std::uint64_t size);

private:
  explicit Allocator(Place gpu);

  Place gpu_;
  /// Null on a GPU that has none, where freeing waits for the whole device.
  Handle pool_ = nullptr;
  std::mutex mutex_;
  std::set<Address> graph_allocations_;
  /// Without a pool: what the present context has allocated. The rest was freed by a reset.
  std::set<Address> context_allocations_;
  std::vector<MemoryUse> postponed_releases_;
};

} // namespace ferrule::cuda
