// Holds an inlined call to its callee's contract, as the kernel runs.
#pragma once

#include "linker/guard/check_emitter.hpp"

namespace ferrule {

class CallChecks {
public:
  /// `marker` starts the call. The members throw if the contract has a value that only a launcher knows.
  CallChecks(CheckEmitter& emitter, llvm::CallBase& marker, const Contract& contract)
      : emitter_(emitter), ir_(emitter.ir), marker_(marker), contract_(contract) {}

  /// Whether the contract says how large the array is, and how it is laid out.
  static bool is_stated(const Parameter& parameter);

  /// What the callee may access of an array. It is empty if an extent is negative or the size overflows.
  AllowedMemory memory_of(std::size_t slot) { return borrow(slot).memory; }

  // A call that fails one of these is reported, and made all the same: its accesses have checks or proofs of their own.
  void check_requirement(const Expression& requirement);
  /// That the array lies in one of the caller's `objects`.
  void check_argument(std::size_t slot, llvm::ArrayRef<llvm::Value*> objects);

private:
  struct Borrow {
    AllowedMemory memory;
    llvm::Value* is_valid;
  };
  Borrow borrow(std::size_t slot);

  CheckEmitter& emitter_;
  llvm::IRBuilder<>& ir_;
  llvm::CallBase& marker_;
  const Contract& contract_;
};

} // namespace ferrule
