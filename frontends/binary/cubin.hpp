// What a cubin says about its functions and variables.
#pragma once

#include "frontends/ir/unit.hpp"

namespace ferrule::binary {

struct Name {
  std::string symbol;
  bool is_defined = false;
  bool is_weak = false;
};

struct Function : Name {
  bool is_kernel = false;
  Signature signature;

  // Of a kernel:
  std::vector<std::uint64_t> offsets;
  /// The limits on its launch, as LLVM's function attributes: "nvvm.reqntid" and "128,1,1".
  std::map<std::string, std::string> limits;
};

struct Variable : Name {
  bool is_constant = false;
  std::uint64_t size = 0;
};

/// One that is not relocatable shows only its kernels.
struct Cubin {
  Architecture architecture;
  bool is_relocatable = false;
  std::vector<Function> functions;
  std::vector<Variable> variables;
};

/// How far a cubin falls short of the end of its tables of sections and of segments, which come last.
std::uint64_t missing_bytes(llvm::StringRef bytes);

/// The driver takes a cubin without its size, so this also sees to it that all of its parts lie inside it.
Cubin parse_cubin(llvm::StringRef bytes, const std::string& path);

/// The bytes of stack that each function needs, by its symbol. A kernel's take in its callees, unless they are
/// recursive.
std::map<std::string, std::uint64_t> read_stack_sizes(llvm::StringRef bytes, const std::string& path);

} // namespace ferrule::binary
