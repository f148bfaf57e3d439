// The fallback for CUDA C++ that Clang cannot compile: nvcc compiles it to PTX, which is then lifted.
#pragma once

#include "frontends/context/context.hpp"
#include "frontends/cuda/options.hpp"

namespace ferrule {

bool has_nvcc(const Toolkit& toolkit);

struct NvccOutput {
  std::string ptx;
  /// For each variable of `write_instantiations`, the function whose address it held. The variables are gone.
  std::map<std::string, std::string> addresses;
};

/// Compiles the file, with `epilogue` after its own text. Throws nvcc's errors.
NvccOutput run_nvcc(const CudaSource& file, const std::string& epilogue, FrontendContext& context);

} // namespace ferrule
