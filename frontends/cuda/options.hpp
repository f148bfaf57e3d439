// How one CUDA C++ file is compiled, read from flags in nvcc's spelling.
#pragma once

#include "frontends/llvm/float_modes.hpp"

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ferrule {

struct CudaOptions {
  /// -I, -isystem, -include, -D and -U, each followed by its value, as both Clang and GCC take them.
  std::vector<std::string> preprocessor;
  /// "c++17". Empty if no flag says.
  std::string standard;
  FloatModes floats;
  /// Whether a product and a sum may be fused.
  bool contracts = true;
  /// Whether expf and its like mean __expf and its like.
  bool uses_fast_functions = false;
  /// Of kernels that state no limit of their own.
  std::optional<unsigned> max_registers;
  /// "sm_90a" or "native". They count only on Ferrule's own command line.
  std::vector<std::string> architectures;

  /// Applies flags, of which later ones win. Skips what says nothing about device code, such as file names and the
  /// host compiler's flags. Paths are relative to `folder`.
  void read(std::span<const std::string> words, const std::string& folder = "");
};

/// How many of `words` make up the flag of nvcc's at their front. Zero if it is none.
std::size_t measure_nvcc_flag(std::span<const std::string> words);

} // namespace ferrule
