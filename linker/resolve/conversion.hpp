// Moves one value between the ways in which two producers carry it.
#pragma once

#include "abi/type.hpp"

#include <llvm/IR/IRBuilder.h>

namespace ferrule {

/// How IR carries a value: as `type` itself, or as a `byval` pointer to it.
struct Carrier {
  llvm::Type* type = nullptr;
  bool in_memory = false;

  static Carrier of(const llvm::Argument& argument) {
    return argument.hasByValAttr() ? Carrier{argument.getParamByValType(), true} : Carrier{argument.getType()};
  }
  bool operator==(const Carrier&) const = default;
};

/// Only the bytes of the `declared` type count: a producer may leave anything in the rest of a register, and may expect
/// the rest to be the value's extension.
llvm::Value* convert(llvm::IRBuilder<>& ir, llvm::Value* value, Carrier from, Carrier to, const Type& declared);

/// In the entry block, where the optimiser turns it into registers.
llvm::AllocaInst* create_temporary(llvm::IRBuilder<>& ir, std::uint64_t size, std::uint64_t align);

} // namespace ferrule
