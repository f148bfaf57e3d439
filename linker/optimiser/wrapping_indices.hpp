// Keeps the back end from assuming that a 32-bit index does not wrap, where a proof rests on that it does.
#pragma once

#include <llvm/ADT/StringSet.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/OptBisect.h>

namespace ferrule {

/// It is in force in the module's context for as long as it lives.
class WrappingIndices : public llvm::OptPassGate {
public:
  WrappingIndices(llvm::Module& module, bool is_optimised);
  ~WrappingIndices() override { context_.setOptPassGate(previous_); }
  WrappingIndices(const WrappingIndices&) = delete;
  WrappingIndices& operator=(const WrappingIndices&) = delete;

  bool shouldRunPass(llvm::StringRef pass, llvm::StringRef subject) const override;
  bool isEnabled() const override { return !functions_.empty(); }

private:
  llvm::LLVMContext& context_;
  llvm::OptPassGate& previous_;
  /// As the pass manager describes them.
  llvm::StringSet<> functions_;
};

} // namespace ferrule
