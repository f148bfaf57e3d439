// A load or a store whose check is written only after the optimiser has run.
#pragma once

#include "linker/guard/allowed_memory.hpp"

#include <llvm/IR/IntrinsicInst.h>

namespace ferrule {

/// A call that stands for "make this access if it lies in that array, and else report it".
class DeferredAccess {
public:
  /// The bytes that must lie in the array, of which `lead` come before the address. Each piece of a copy is held to the
  /// whole, since the proofs take a copy to be made or skipped as one.
  struct Span {
    std::uint64_t lead;
    std::uint64_t bytes;
  };

  static std::optional<DeferredAccess> of(llvm::Instruction& instruction);
  /// Whether it is a plain load or store, or a copy that `split_copy` can make into such.
  static bool can_defer(const llvm::Instruction& instruction);
  /// Replaces a load or a store. The memory has no axes.
  static void defer(llvm::Instruction& access, const AllowedMemory& memory, Span span);

  llvm::CallInst& call() const { return *call_; }
  llvm::Value* address() const { return call_->getArgOperand(0); }
  AllowedMemory memory() const;
  Span span() const;
  llvm::Align align() const;

  /// Replaces the call by the bare access, and returns that.
  llvm::Instruction& unwrap() const;

private:
  explicit DeferredAccess(llvm::CallInst& call) : call_(&call) {}
  std::uint64_t number(llvm::StringRef attribute) const;

  llvm::CallInst* call_;
};

/// Whether calls of it are deferred accesses.
bool is_deferred_access(const llvm::Function& function);

/// Replaces a copy by loads and stores. They are returned by the copy's parts: first the stores.
std::array<llvm::SmallVector<llvm::Instruction*>, 2> split_copy(llvm::MemCpyInst& copy);

} // namespace ferrule
