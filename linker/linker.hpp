// The linker's entry points. Each throws Error with everything that it found wrong.
#pragma once

#include "linker/program/options.hpp"

namespace ferrule {

/// The result is the same with and without the cache.
Module link(const LinkOptions& options, LinkReport& report);

enum class UnitFormat : bool { Ptx, Bitcode };

struct CompiledUnit {
  std::string bytes;
  /// The functions that it defines. It has no images.
  Module contents;
};

/// One input, for one architecture, as a unit that carries its contracts. What it imports stays undefined.
CompiledUnit compile(LinkOptions options, UnitFormat format, LinkReport& report);

struct Inspection {
  /// The functions that the inputs define, with their contracts completed as far as the code tells. It has no images.
  Module module;
  /// Contracts that have no verdicts: for Python functions, and those of CUDA C++ kernels that a link refuses.
  std::vector<std::string> drafts;
  /// How the inputs were compiled.
  std::vector<std::string> remarks;
};
/// If `drafted` is given, CUDA C++ kernels without contracts get drafts: those of that name, or all if it is empty.
Inspection inspect(const LinkOptions& options, const std::optional<std::string>& drafted, LinkReport& report);

} // namespace ferrule
