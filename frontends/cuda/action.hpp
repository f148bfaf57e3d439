// One run of Clang over a CUDA C++ file.
#pragma once

#include "frontends/cuda/clang.hpp"
#include "frontends/cuda/options.hpp"

namespace ferrule {

/// Workarounds that make Clang accept more files. Each has a cost, so it is switched on only after a failure.
struct Leniency {
  /// See shared_objects.cpp.
  bool disguises_shared_objects = false;
  /// The __nv_atomic_* functions take a fifth of a second to parse, and few files call them.
  bool declares_atomics = false;
  /// The cost is that a `<<<...>>>` launch in host code no longer instantiates its kernel template.
  bool skips_host_bodies = false;

  bool operator==(const Leniency&) const = default;
};

/// What Clang made of the file. The contracts are found even if it has errors.
struct ClangOutput {
  /// Null if there are errors.
  std::unique_ptr<llvm::Module> module;
  std::vector<Diagnostic> errors;

  /// By symbol.
  std::map<std::string, Symbol> declarations;
  /// The contracts that the file states with FERRULE_CONTRACT.
  std::vector<Contract> contracts;
  /// The contracts with a `from` clause, from this file and from the contract files.
  std::vector<const Contract*> requests;
  /// Source text that instantiates the templates which those clauses name.
  std::string instantiations;
  /// Whether some kernel that the module should have exists only because host code launches it.
  bool needs_host_bodies = false;
};

/// Throws errors in contracts. Errors in the C++ are returned.
ClangOutput run_clang(const CudaSource& source, Leniency leniency, FrontendContext& context);

} // namespace ferrule
