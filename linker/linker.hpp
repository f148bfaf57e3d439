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
  /// For the Python functions that no contract names.
  std::vector<std::string> drafts;
  /// How the inputs were compiled.
  std::vector<std::string> remarks;
};
Inspection inspect(const LinkOptions& options, LinkReport& report);

} // namespace ferrule
