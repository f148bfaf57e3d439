// The frontend for Python: Triton kernels, Numba kernels and Numba device functions.
#pragma once

#include "frontends/context/context.hpp"

namespace ferrule {

/// Before the name of a module that is to be imported. On its own it stands for the functions that the linker's caller
/// has.
constexpr std::string_view python_module_prefix = "py:";

bool is_python_input(llvm::StringRef path);

struct PythonOutput {
  std::vector<Unit> units;
  /// All that the units were made from: the contracts, the PTX and the launch shapes, as Python sent them.
  std::string transcript;
};

/// One Unit for each function of the file that a contract names, and for the support code that Numba adds.
PythonOutput read_python(const std::string& path, FrontendContext& context);

} // namespace ferrule
