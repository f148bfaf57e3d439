// The linker's entry points. Each throws Error with everything that it found wrong.
#pragma once

#include "abi/module.hpp"

#include <chrono>
#include <functional>

namespace ferrule {

struct LinkOptions {
  std::vector<std::string> inputs;
  std::vector<Architecture> architectures = {baseline_architecture};
  std::vector<std::string> include_folders;
  /// NAME or NAME=VALUE.
  std::vector<std::string> definitions;
  /// Makes every `trusted` verdict an error.
  bool strict = false;
  /// These two are of CUDA C++, as in SourceOptions.
  std::vector<std::string> nvcc_flags;
  std::string compile_commands;
  /// For the compiled variants of kernels.
  bool uses_cache = true;
  /// Puts a check on each access that is not proved.
  bool guards = false;
  /// Is told, from any thread, of each step that may take long.
  std::function<void(const std::string&)> progress;
};

struct LinkReport {
  std::vector<Diagnostic> warnings;
  /// Every file that was read.
  std::vector<std::string> dependencies;
  /// Each pass in order, summed over the architectures.
  std::vector<std::pair<std::string, std::chrono::duration<double>>> timings;

  /// Those that it does not have yet.
  void add(const std::vector<Diagnostic>& more_warnings, const std::vector<std::string>& files);
};

Module link(const LinkOptions& options, LinkReport& report);
/// Takes the module from the cache, if nothing that it was made from has changed. Python inputs run in any case.
Module link_with_cache(const LinkOptions& options, LinkReport& report);

enum class UnitFormat : bool { Ptx, Bitcode };

struct CompiledUnit {
  std::string bytes;
  /// The functions that it defines. It has no images.
  Module contents;
};

/// One input, for one architecture, as a unit that carries its contracts. What it imports stays undefined.
CompiledUnit compile(const LinkOptions& options, UnitFormat format, LinkReport& report);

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
