// A load or a store whose check is written only after the optimiser has run.
#pragma once

#include "linker/guard/allowed_memory.hpp"

#include <llvm/IR/IntrinsicInst.h>

namespace ferrule {

/// A call that stands for "make this access if it lies in that array, and else report it".
class DeferredAccess {
public:
  static std::optional<DeferredAccess> of(llvm::Instruction& instruction);
  /// Whether it is a plain load or store, or a copy that `split_copy` can make into such.
  static bool can_defer(const llvm::Instruction& instruction);
  /// Replaces a load or a store. The memory has no axes.
  static void defer(llvm::Instruction& access, const AllowedMemory& memory);

  llvm::CallInst& call() const { return *call_; }
  llvm::Value* address() const { return call_->getArgOperand(0); }
  AllowedMemory memory() const;
  std::uint64_t bytes() const;
  llvm::Align align() const;

  /// Replaces the call by the bare access, and returns that.
  llvm::Instruction& unwrap() const;

private:
  explicit DeferredAccess(llvm::CallInst& call) : call_(&call) {}
  llvm::StringRef attribute(llvm::StringRef name) const;

  llvm::CallInst* call_;
};

/// Whether calls of it are deferred accesses.
bool is_deferred_access(const llvm::Function& function);

/// Replaces a copy by loads and stores. They are returned by the copy's parts: first the stores.
std::array<llvm::SmallVector<llvm::Instruction*>, 2> split_copy(llvm::MemCpyInst& copy);

} // namespace ferrule
