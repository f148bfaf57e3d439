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

/// What a safe frontend vouches for about one of its functions.
struct Safety {
  /// The first unsafe block that the function reaches. With one, nothing is vouched for.
  std::optional<Location> unsafe_block;
  /// It comes from a compiled unit, whose barriers and shared memory were checked when that was made.
  bool is_compiled = false;
  /// It is tile code, whose frontend has shown that its threads keep together, and has written all of its assembly.
  bool is_tile = false;
  /// As in Body.
  bool overlaps_launches = false;
};

struct Symbol {
  std::string language;
  Location location;
  Signature signature;
  /// Of a function that safe code defines.
  std::optional<Safety> safety;
  /// Of one that it imports: its declaration, with each view as an array and then its extents and strides. It is gone
  /// once the calls are fitted to the function's own contract.
  std::optional<Contract> safe_declaration;
  /// Of a CUDA C++ kernel, if drafts are wanted: what its file's own host code says about its launch.
  std::optional<Contract> draft;
};

/// PTX that can go to ptxas unchanged.
struct OriginalPtx {
  std::string text;
  int version = 0;
  /// It tells ptxas something that the lifter skips, such as that a branch is uniform.
  bool has_unchecked_promises = false;
  /// By kernel, what `.ptr.align` says of each parameter.
  std::map<std::string, std::vector<std::uint64_t>> pointee_alignments;
};

/// A cubin. The unit's IR only stands in for it.
struct MachineCode {
  std::string cubin;
  Architecture architecture;
  bool is_relocatable = false;
  /// Whether it runs on the link's architecture. If not, it only says what the link has to do without.
  bool fits = false;
  /// What its file has code for, and whether that can also be compiled for newer GPUs.
  std::map<Architecture, bool> offers;
  /// The functions and variables that it takes from other inputs, if they define them.
  std::vector<std::string> references;
  /// Of each kernel's parameters.
  std::map<std::string, std::vector<std::uint64_t>> offsets;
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
  /// If contracts name any of its kernels, the others are only there for its own host code.
  bool selects_kernels = false;
  std::optional<MachineCode> machine_code;
  /// Its kernel needs the `a` form of the link's architecture. Another unit has a body for the other GPUs.
  bool is_for_one_chip = false;
};

/// Such a unit is finished only by a link, so its PTX is never taken unchanged.
bool has_safe_code(const Unit& unit);

namespace language {
constexpr const char* cuda = "CUDA C++";
constexpr const char* cuda_via_nvcc = "CUDA C++ via nvcc";
constexpr const char* simt = "safe SIMT";
constexpr const char* tile = "safe tile";
constexpr const char* rust = "Rust";
constexpr const char* ptx = "PTX";
constexpr const char* bitcode = "LLVM bitcode";
constexpr const char* cubin = "cubin";
constexpr const char* lto_ir = "LTO-IR";
constexpr const char* libdevice = "libdevice";
} // namespace language

/// The name by which a contract may refer to a mangled C++ function: "scale" for _ZN3ops5scaleEf. Otherwise `symbol`.
std::string plain_name(llvm::StringRef symbol);

} // namespace ferrule
