// The programs and files of others that a link needs.
#pragma once

#include "abi/architecture.hpp"

#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace ferrule {

/// A CUDA toolkit, or NVIDIA's wheels, which have the same layout.
struct Toolkit {
  std::filesystem::path root;
  /// "13.0"
  std::string release;
  /// The newest PTX that its assembler takes: 90 for 9.0.
  int ptx_version = 0;
  /// What `ptxas --version` prints.
  std::string banner;

  std::filesystem::path ptxas() const { return root / "bin/ptxas"; }
  std::filesystem::path libdevice() const { return root / "nvvm/libdevice/libdevice.10.bc"; }
  /// Those that its assembler makes code for. This runs the assembler.
  std::set<Architecture> architectures() const;

  /// Takes $CUDA_HOME or $CUDA_PATH if set. Otherwise tries ptxas on $PATH, /usr/local/cuda, and Python's packages.
  static Toolkit find();
};

/// $FERRULE_PYTHON, the interpreter beside the running command, or the one on $PATH.
std::filesystem::path find_python();

struct ProgramResult {
  int status = 0;
  /// Standard output and standard error together.
  std::string output;
};
ProgramResult run_program(const std::vector<std::string>& command);

/// Of the LLVM and Clang inside this program.
std::string llvm_version();

/// "9.0" for 90.
std::string spell_ptx_version(int version);

} // namespace ferrule
