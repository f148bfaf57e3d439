// All that a function does which a property could be about, with each address traced to its objects. The static checks
// read this list, and not the IR.
#pragma once

#include "linker/analysis/calls.hpp"

#include <deque>

namespace ferrule {

struct LocatedAccess : MemoryAccess {
  /// Its place among the instruction's accesses.
  unsigned part = 0;
  Pointees pointees;
  /// Its distance in bytes from the first of those objects, if that and its size are constants.
  std::optional<std::int64_t> start;
  /// A load whose value goes nowhere. It needs no rights, and races with nothing.
  bool is_unused = false;
  llvm::SmallVector<ObjectAccess, 1> objects;
};

/// Addresses that are stored where the analysis does not follow them.
struct Escape {
  Pointees stored;
  /// An object that they may be stored in, if one is known.
  std::optional<Origin> destination;
};

/// What a tensor copy does to the array that its map describes.
struct MappedAccess {
  std::size_t slot;
  AccessKind kind;
};

struct Step {
  llvm::Instruction& instruction;
  Effects effects;
  llvm::SmallVector<LocatedAccess, 1> accesses;
  std::vector<Escape> escapes;
  /// If it calls a function that has been checked, or that has a stated contract.
  std::optional<CallSite> call;
  /// What it may read besides: the source of a struct that safe code passes, or a string that `printf` prints.
  std::vector<ObjectAccess> other_reads;
  std::optional<MappedAccess> mapped;
};

/// Gives null for a function that is not checked yet, such as this one in a recursion.
using UsageLookup = llvm::function_ref<const FunctionUsage*(const llvm::Function&)>;

struct Behaviour {
  /// `original` is the function in the program, which still has the claims of its attributes.
  Behaviour(const CheckedFunction& function, const llvm::Function& original, UsageLookup usage_of);

  /// In the order of the instructions. Those that only compute are left out.
  std::deque<Step> steps;
  FunctionUsage usage;
};

/// Whether it calls a function that the driver or ptxas provides.
bool calls_driver(const llvm::Instruction& instruction);

} // namespace ferrule
