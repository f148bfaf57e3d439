// What a frontend is given: the options, the contract files and the toolkit of one compilation.
#pragma once

#include "frontends/context/toolkit.hpp"
#include "frontends/ir/unit.hpp"

namespace ferrule {

struct SourceOptions {
  std::vector<std::string> include_folders;
  /// NAME or NAME=VALUE.
  std::vector<std::string> definitions;
  /// Empty if nothing is to be cached.
  std::filesystem::path cache;
  /// Of CUDA C++.
  std::vector<std::string> nvcc_flags;
  /// A compilation database or its folder, or "none". If empty, one is looked for above each CUDA C++ input.
  std::string compile_commands;
  /// Sends all CUDA C++ through nvcc.
  bool prefers_nvcc = false;
  /// Reads the launches in CUDA C++ host code, for Symbol::draft.
  bool wants_drafts = false;
  /// By input, for the Python ones that name their own.
  std::map<std::string, std::string> interpreters;
};

/// What the `.contract` files say.
struct ContractFiles {
  std::vector<Contract> contracts;
  StructTable structs;
};

/// One compilation, for one architecture.
struct FrontendContext {
  llvm::LLVMContext& llvm;
  Architecture architecture;
  const Toolkit& toolkit;
  const SourceOptions& options;
  const ContractFiles& contract_files;
  Diagnostics& diagnostics;
  /// Every file that was read, for a depfile.
  std::vector<std::string> dependencies;
  /// Contracts to start from, for the Python functions that have none and so were not compiled.
  std::map<std::string, std::string> drafts;

  /// The contracts of the files that a frontend has compiled a function for, and that its units have copies of.
  llvm::DenseSet<const Contract*> served;

  /// Parses a contract that stands inside an input. It may use the structs of the `.contract` files.
  std::vector<Contract> parse_embedded(std::string_view text, const Location& origin);

  /// Those that the input being read has declared so far.
  StructTable structs;
  /// How inputs were compiled, for `inspect`.
  std::vector<std::string> remarks;
};

bool is_cuda_file(const std::string& path);

} // namespace ferrule
