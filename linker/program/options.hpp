// What a link is asked to do, and what it tells besides its result.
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

} // namespace ferrule
