// How one CUDA C++ file is compiled, read from flags in nvcc's spelling.
#pragma once

#include "frontends/ir/float_modes.hpp"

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
  /// Then expf and its like mean __expf and its like, and the next three have the other default.
  bool uses_fast_math = false;
  std::optional<bool> flushes;
  std::optional<bool> divides_precisely;
  std::optional<bool> has_precise_roots;
  /// Whether a product and a sum may be fused.
  bool contracts = true;
  /// The register limit for kernels that state none of their own.
  std::optional<unsigned> max_registers;
  /// "sm_90a" or "native". They count only on Ferrule's own command line.
  std::vector<std::string> architectures;

  FloatModes floats() const;

  /// Applies flags, of which later ones win. Skips what says nothing about device code, such as file names and the
  /// host compiler's flags. Paths are relative to `folder`.
  void read(std::span<const std::string> words, const std::string& folder = "");
};

/// A file is read once, since it may be a pipe, and may then be compiled several times.
struct CudaSource {
  std::string path;
  std::string text;
  CudaOptions options;
};

/// If `words` start with one of nvcc's flags, how many words it takes. Otherwise zero.
std::size_t measure_nvcc_flag(std::span<const std::string> words);

} // namespace ferrule
