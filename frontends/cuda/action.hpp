// One run of Clang over a CUDA C++ file.
#pragma once

#include "frontends/cuda/clang.hpp"
#include "frontends/cuda/options.hpp"

namespace ferrule {

/// Ways to get a file past Clang that cost something, and so are taken only after a failure.
struct Leniency {
  /// See shared_objects.cpp.
  bool disguises_shared_objects = false;
  /// The __nv_atomic_* functions take a fifth of a second to parse, and few files call them.
  bool declares_atomics = false;
  /// Then no kernel template is instantiated by a launch.
  bool skips_host_bodies = false;

  bool operator==(const Leniency&) const = default;
};

/// What Clang made of the file. The contracts are found even if it has errors.
struct ClangOutput {
  /// Null if there are errors.
  std::unique_ptr<llvm::Module> module;
  std::vector<Diagnostic> errors;

  /// By symbol.
  std::map<std::string, std::pair<Location, std::optional<Signature>>> declarations;
  /// Those of FERRULE_CONTRACT.
  std::vector<Contract> contracts;
  /// Those, and the ones of the contract files, that have a `from`.
  std::vector<const Contract*> requests;
  /// Source text that instantiates what they name.
  std::string instantiations;
  /// Whether some kernel that the module should have exists only because host code launches it.
  bool needs_host_bodies = false;
};

/// Throws only what is wrong with the contracts.
ClangOutput run_clang(const CudaSource& source, Leniency leniency, FrontendContext& context);

} // namespace ferrule
