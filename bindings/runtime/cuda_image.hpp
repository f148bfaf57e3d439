// An image as a CUDA module, and the launches of its kernels.
#pragma once

#include "bindings/runtime/cuda_context.hpp"

namespace ferrule::cuda {

/// The context and the properties must outlive the result.
std::unique_ptr<DeviceImage> load_image(Context& context, const Image& image, const DeviceProperties& device);

} // namespace ferrule::cuda
