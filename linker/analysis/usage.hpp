// What a function does with its arrays and with variables, as its callers need to know it.
#pragma once

#include "linker/analysis/provenance.hpp"

#include "abi/type.hpp"

#include <map>

namespace ferrule {

struct ArrayUsage {
  /// All accesses of one kind.
  struct Accesses {
    /// One to show in a diagnostic. It is a plausible one if there is any.
    const llvm::Instruction* example = nullptr;
    bool is_plausible = false;
    llvm::SmallPtrSet<const llvm::BasicBlock*, 4> blocks;
  };
  std::map<AccessKind, Accesses> accesses;
  /// Its address goes where the analysis cannot follow.
  bool escapes = false;
  /// The bytes from its start that constant offsets reach: on any path, and on every path.
  std::uint64_t reach = 0;
  std::uint64_t certain_reach = 0;
  bool has_variable_offsets = false;
  /// The widest alignment that an access relies on.
  std::uint64_t align = 1;
  /// What it is accessed as, for PTX, which declares no element type.
  std::optional<Type> element;

  // What the attributes of bitcode claim.
  bool is_noalias = false;
  bool is_readonly = false;
  std::uint64_t dereferenceable = 0;

  bool is_written() const { return llvm::any_of(llvm::make_first_range(accesses), writes); }
};

struct FunctionUsage {
  /// By parameter.
  std::vector<ArrayUsage> arrays;
  /// The other objects that it accesses and that other threads can reach, such as global and shared variables.
  llvm::SmallPtrSet<const llvm::Value*, 4> globals;
  /// The parameters that it may write through, whether they are arrays or structs.
  llvm::SmallPtrSet<const llvm::Argument*, 4> written_parameters;
};

/// An object that an instruction may access, itself or through its callee.
struct ObjectAccess {
  Origin origin;
  AccessKind kind;
};

} // namespace ferrule
