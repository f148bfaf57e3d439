// What the CUDA driver knows about this machine. Without a driver there are no GPUs, and all memory is the host's.
#pragma once

#include "bindings/runtime/backend.hpp"

namespace ferrule {

int gpu_count();
/// "CUDA 13.0", or why there is no usable driver.
std::string driver_status();
DeviceProperties gpu_properties(Place gpu);

/// What a link is for unless it is told: the baseline, and the GPUs present.
std::vector<Architecture> default_architectures();

struct Allocation {
  /// Pinned memory is the host's, and managed memory is its GPU's.
  Place place = on_host;
  /// Where it is known.
  std::uint64_t end = ~std::uint64_t{0};
  /// Of pinned and of managed memory, which every GPU reaches at this address: the GPU that it was made for.
  std::optional<Place> unified_gpu;
  /// False for a GPU's own memory, and for the address under which only GPUs know some pinned memory.
  bool is_host_accessible = true;
};
/// With virtual memory mapping an allocation can go on in pieces. Those are followed for `size` bytes.
Allocation find_allocation(std::uint64_t address, std::uint64_t size = 1);

/// For a default stream: the thread's current GPU, or else the first.
Place gpu_of_stream(StreamHandle stream);

std::unique_ptr<Backend> open_gpu(Place gpu);

} // namespace ferrule
