// What a link is asked to do, and what it reports besides its result.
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
  /// SourceOptions describes these three.
  std::vector<std::string> nvcc_flags;
  std::string compile_commands;
  std::map<std::string, std::string> interpreters;
  /// Whether compiled inputs, proofs and images are looked up in the cache, and added to it.
  bool uses_cache = true;
  /// Defends each access of foreign code that is not proved, by limits on the launch or by a check in the kernel.
  bool guards = true;
  /// Called, from any thread, at the start of each step that may take long.
  std::function<void(const std::string&)> progress;
  /// The passes after which the IR is printed to standard error.
  std::vector<std::string> print_after;
  bool prints_after_all = false;
  /// Where the solver's queries are written, or empty. It exists by the time that a pass runs.
  std::filesystem::path query_folder;

  /// A link that dumps its IR or its queries does all of its work, and so does not use the cache.
  bool dumps() const { return prints_after_all || !print_after.empty() || !query_folder.empty(); }
};

struct LinkReport {
  std::vector<Diagnostic> warnings;
  /// Every file that was read.
  std::vector<std::string> dependencies;
  /// Each pass in order, summed over the architectures.
  std::vector<std::pair<std::string, std::chrono::duration<double>>> timings;

  /// Appends the warnings and files that are not in the report yet.
  void add(const std::vector<Diagnostic>& more_warnings, const std::vector<std::string>& files);
};

} // namespace ferrule
