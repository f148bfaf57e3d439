// Compiles the inputs of a link in parallel, or takes them from the cache.
#pragma once

#include "frontends/frontend.hpp"
#include "linker/program/program.hpp"

namespace ferrule {

/// All that a frontend makes of one input for one architecture. It belongs to no LLVMContext.
struct CompiledInput {
  /// Encoded. Empty if the input was refused.
  std::string units;
  std::vector<Diagnostic> diagnostics;
  /// These three are as in FrontendContext.
  std::vector<std::string> dependencies;
  std::map<std::string, std::string> drafts;
  std::vector<std::string> remarks;
  /// The functions whose contracts it has taken from the contract files, or would have if there were any.
  std::set<std::string> function_names;
  /// Of the contracts of those functions, in order, which ones it serves.
  std::vector<std::size_t> served;
};

/// One input for one architecture.
struct InputTask {
  std::string path;
  Architecture architecture;

  // The outcome:
  CompiledInput compiled;
  /// What a Python input printed.
  std::string printed;
  bool was_cached = false;
  bool has_crashed = false;
  std::chrono::duration<double> time{};
};

/// What all inputs of a link are compiled with.
struct InputSettings {
  const LinkOptions& options;
  const SourceOptions& sources;
  const ContractFiles& contracts;
  const Toolkit& toolkit;
};

/// Fills in each task's outcome, and passes on what Python printed. A refused input only gets its diagnostics.
void compile_inputs(llvm::MutableArrayRef<InputTask> tasks, const InputSettings& settings);

/// Adds the input's units and diagnostics to the program, as if its frontend had just run in the program's context.
void load_input(const CompiledInput& input, Program& program);

/// For a cache key.
std::string identify_inputs(llvm::ArrayRef<InputTask> tasks, const ContractFiles& contracts);

} // namespace ferrule
