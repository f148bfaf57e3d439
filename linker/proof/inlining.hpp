// The copy of a function that is proved: all its callees are inlined, and a marker stands at each end of those that
// have a contract.
#pragma once

#include "linker/ownership/effects.hpp"
#include "linker/program/program.hpp"

#include <llvm/IR/Dominators.h>
#include <llvm/IR/PassManager.h>

namespace ferrule::proof {

/// It lies in the program's own module, so that it can take the function's place once it has been guarded.
class InlinedCopy {
public:
  InlinedCopy(const Program& program, const LinkedFunction& function, llvm::FunctionAnalysisManager& analyses);
  ~InlinedCopy();
  InlinedCopy(const InlinedCopy&) = delete;
  InlinedCopy& operator=(const InlinedCopy&) = delete;

  llvm::Function& ir() const { return *ir_; }

  /// Those that have verdicts.
  llvm::SetVector<const LinkedFunction*> callees;

private:
  void inline_call(llvm::CallBase& call, std::vector<llvm::CallBase*>& pending);

  const Program& program_;
  llvm::FunctionAnalysisManager& analyses_;
  llvm::Function* ir_;
  unsigned markers_ = 0;
};

class InlinedCalls {
public:
  explicit InlinedCalls(llvm::Function& function);

  /// The starting markers of the calls whose code holds the instruction, from the outermost in.
  llvm::SmallVector<llvm::CallBase*, 1> around(const llvm::Instruction& instruction) const;

private:
  llvm::DominatorTree dominators_;
  /// The end is null if the callee never returns.
  std::vector<std::pair<llvm::CallBase*, const llvm::Instruction*>> markers_;
};

bool is_marker(const llvm::Instruction& instruction);
/// Null unless it is a starting marker, whose arguments are the callee's.
const LinkedFunction* callee_starting_at(const Program& program, const llvm::Instruction& instruction);

/// An instruction's own accesses, or those of the function of NVIDIA's maths library that it calls.
llvm::SmallVector<ownership::MemoryAccess, 2> accesses_of(const Program& program, llvm::Instruction& instruction);
/// Of a `cp.async`: the operand that says how much is read, or that nothing is. Null if all is.
llvm::Value* copied_size(const llvm::Instruction& instruction);
/// Why it is not known what an instruction of the copy does, or nothing.
std::string why_opaque(const Program& program, llvm::Instruction& instruction);

} // namespace ferrule::proof
