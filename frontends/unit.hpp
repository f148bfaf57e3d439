// What a frontend makes of an input: LLVM IR, and that input's view of each function that it defines or imports.
#pragma once

#include "abi/architecture.hpp"
#include "abi/contract.hpp"

#include <llvm/IR/Module.h>

namespace ferrule {

struct Signature {
  /// How much its types say.
  enum class Depth : std::uint8_t {
    /// PTX: little more than sizes.
    Sizes,
    /// LLVM IR: no signedness, no pointees, no names.
    Machine,
    Source,
  };
  struct Entry {
    std::string name;
    Type type;
    /// PTX reads it as a float, though it declares only a size.
    bool used_as_float = false;
  };

  Depth depth = Depth::Sizes;
  /// One for each parameter of the IR function.
  std::vector<Entry> parameters;
  Type result;
  /// PTX writes the result as a float.
  bool returns_float = false;
};

struct Symbol {
  std::string language;
  Location location;
  Signature signature;
};

/// PTX that can go to ptxas as it came.
struct OriginalPtx {
  std::string text;
  int version = 0;
};

struct Unit {
  /// The input's path, as it was given.
  std::string path;
  std::unique_ptr<llvm::Module> ir;
  /// By the name in `ir`, for each function that is not private.
  std::map<std::string, Symbol> symbols;
  /// One for a function that the unit only imports is the caller's view of it.
  std::vector<Contract> contracts;
  /// What the input was compiled for, if it says.
  std::optional<Architecture> architecture;
  std::optional<OriginalPtx> ptx;
};

namespace language {
constexpr const char* cuda = "CUDA C++";
constexpr const char* ptx = "PTX";
constexpr const char* bitcode = "LLVM bitcode";
constexpr const char* libdevice = "libdevice";
} // namespace language

/// The name by which a contract may refer to a mangled C++ function: "scale" for _ZN3ops5scaleEf. Otherwise `symbol`.
std::string plain_name(llvm::StringRef symbol);

} // namespace ferrule
