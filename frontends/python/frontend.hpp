// The frontend for Python: Triton kernels, Numba kernels and Numba device functions.
#pragma once

#include "frontends/context/context.hpp"

namespace ferrule {

/// Before the name of a module that is to be imported. On its own it stands for the functions that the linker's caller
/// has.
constexpr std::string_view python_module_prefix = "py:";

bool is_python_input(llvm::StringRef path);

/// What a run of Python leaves besides its units, also when it fails.
struct PythonLog {
  /// Its standard output and standard error. They are held back, so that inputs which run at once do not mix theirs.
  std::string printed;
  /// The Triton and Numba functions of the file.
  std::set<std::string> function_names;
};

/// One Unit for each function of the file that a contract names, and for the support code that Numba adds.
std::vector<Unit> read_python(const std::string& path, FrontendContext& context, PythonLog& log);

/// For a cache key: the interpreter, and the environment variables that it would get.
std::string identify_python(const std::string& path, const SourceOptions& options);

} // namespace ferrule
