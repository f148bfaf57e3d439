// Takes one function out of its module, to work on it in another thread. An LLVMContext serves one thread at a time.
#pragma once

#include <llvm/IR/Module.h>

namespace ferrule {

/// A module with a copy of the function and of all that it reaches. It costs what those take, whatever else there is.
std::string extract_as_bitcode(llvm::Function& function);

/// Such a module, in a context of its own.
class ExtractedFunction {
public:
  explicit ExtractedFunction(llvm::StringRef bitcode);

  /// Its instructions are those of the original, in the same order.
  llvm::Function& function() const { return *module_->begin(); }

private:
  llvm::LLVMContext context_;
  std::unique_ptr<llvm::Module> module_;
};

} // namespace ferrule
