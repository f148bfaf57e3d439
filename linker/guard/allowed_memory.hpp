// The memory that an access must stay in, and the code that tests an address against it.
#pragma once

#include <llvm/IR/IRBuilder.h>

namespace ferrule {

/// Its numbers are i64.
struct AllowedMemory {
  struct Axis {
    llvm::Value* extent;
    /// In bytes. It may be negative.
    llvm::Value* stride;
    /// (2^64 - 1) / max(|stride|, 1)
    llvm::Value* reciprocal;
  };

  /// For a fault's message.
  std::string name;
  llvm::Value* base;
  std::uint64_t element;
  /// How many bytes lie next to each other. Those are all, unless there are axes along which they repeat.
  llvm::Value* run;
  std::vector<Axis> axes;
  /// Of one of several, an i1: whether the address was derived from it. Null if any will do.
  llvm::Value* is_meant = nullptr;
};

struct AddressTest {
  llvm::Value* is_inside;
  /// If it is not inside: an index that is out of range, and its extent.
  llvm::Value* index;
  llvm::Value* extent;
};

/// In bytes from the base.
llvm::Value* offset_in(llvm::IRBuilder<>& ir, const AllowedMemory& memory, llvm::Value* address);
/// The builder may end up in another block.
AddressTest test_offset(llvm::IRBuilder<>& ir, const AllowedMemory& memory, llvm::Value* offset, llvm::Value* bytes);
llvm::Value* is_aligned(llvm::IRBuilder<>& ir, llvm::Value* address, std::uint64_t align);

/// The bytes from the base back to the lowest address, and from there to the end.
std::pair<llvm::Value*, llvm::Value*> hull_of(llvm::IRBuilder<>& ir, const AllowedMemory& memory);

} // namespace ferrule
