// The copy of the program that the static checks read. The program itself stays as its producers wrote it.
//
// A private helper is inlined into its callers, so that what it does is seen in context. A call across a boundary stays
// a call, unless its callee cannot be understood alone. Then it is inlined too, and a twin of the call stays behind for
// the contract to be checked at.
#pragma once

#include "linker/program/program.hpp"

#include <llvm/IR/PassManager.h>

namespace ferrule {

class ModularCopy {
public:
  ModularCopy(const Program& program, llvm::FunctionAnalysisManager& analyses);
  ~ModularCopy() { analyses_.clear(); }
  ModularCopy(const ModularCopy&) = delete;
  ModularCopy& operator=(const ModularCopy&) = delete;

  /// Its functions, callees first. None calls another of its own level, but in a recursion. The kernels are the last.
  const std::vector<std::vector<llvm::Function*>>& levels() const { return levels_; }

  enum class Inlining : std::uint8_t { Never, Whole, BesideTheCall };
  /// Inlines into a function whose callees have been prepared, and normalises it.
  void prepare(llvm::Function& function, llvm::function_ref<Inlining(const llvm::Function&)> inlining_of);

  /// Where the address of a local variable outlives the function, or a callee that was inlined into it.
  const Location* dangling_address_in(const llvm::Function& function) const;
  /// The non-coherent load of the program that an instruction of the copy came from. Null for any other instruction.
  llvm::Instruction* original_of(const llvm::Instruction& load) const;

private:
  void number_noncoherent_loads(llvm::Function& original, llvm::Function& copy);
  void order_by_level();
  void inline_calls(llvm::Function& caller, llvm::function_ref<Inlining(const llvm::Function&)> inlining_of);

  const Program& program_;
  llvm::FunctionAnalysisManager& analyses_;
  std::unique_ptr<llvm::Module> module_;
  std::vector<std::vector<llvm::Function*>> levels_;
  llvm::DenseSet<const llvm::Function*> recursive_;
  llvm::DenseMap<const llvm::Function*, std::size_t> sizes_;
  llvm::DenseMap<const llvm::Function*, Location> dangling_;
  std::vector<llvm::WeakVH> noncoherent_loads_;
};

} // namespace ferrule
