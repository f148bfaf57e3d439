// The array fields of structs, each of which bounds the addresses that are derived from it.
#pragma once

#include <llvm/IR/Operator.h>

namespace ferrule {

/// The size of an object whose own is not a constant.
constexpr std::uint64_t unbounded_field = std::uint64_t{1} << 57;

struct ArrayField {
  /// Its address.
  llvm::Value* start;
  std::uint64_t size;
  /// Running past it surely reaches another field, and not just the same one of the next struct.
  bool has_neighbours;
};

/// Gives the address of each array field an instruction of its own, which LLVM's inliner does not fold away.
void keep_array_fields(llvm::Function& function);

/// Whether it is such an instruction.
bool selects_array_field(const llvm::Value& value);

/// The fields that `address` is derived from, from the innermost out. Each entry has several where the address is a
/// choice, and an access must then lie in one of them.
llvm::SmallVector<llvm::SmallVector<ArrayField, 1>, 1> array_fields_around(llvm::Value* address,
                                                                           const llvm::DataLayout& layout);

/// Whether constant offsets show that so many bytes at `address` lie in all of those.
bool stays_in_array_fields(llvm::Value* address, std::uint64_t bytes, const llvm::DataLayout& layout);

} // namespace ferrule
