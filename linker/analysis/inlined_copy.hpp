// The copy of a function that the prover executes. All its callees are inlined, and a marker stands at each end of
// those that have a contract, so that the call can still be held to it:
//
//   scale(y + 4, n);      becomes      ferrule.call(y + 4, n)  [callee = scale]
//                                      ...the body of scale...
//                                      ferrule.call()
#pragma once

#include "frontends/ir/effects.hpp"
#include "linker/analysis/interface.hpp"

#include <llvm/IR/Dominators.h>
#include <llvm/IR/PassManager.h>

namespace ferrule {

/// Inlining can grow a function exponentially. Past this many instructions, its other calls are not followed.
constexpr std::size_t max_inlined_size = 200'000;

/// It lies in the function's own module, so that it can take the function's place once it has been guarded.
class InlinedCopy {
public:
  InlinedCopy(const Interfaces& interfaces, llvm::Function& function, llvm::FunctionAnalysisManager& analyses);
  ~InlinedCopy();
  InlinedCopy(const InlinedCopy& other);
  InlinedCopy& operator=(const InlinedCopy&) = delete;

  llvm::Function& ir() const { return *ir_; }

  /// Those that have verdicts.
  llvm::SetVector<const Interface*> callees;

private:
  void inline_call(llvm::CallBase& call, std::vector<llvm::CallBase*>& pending);

  const Interfaces& interfaces_;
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
const Interface* callee_starting_at(const Interfaces& interfaces, const llvm::Instruction& instruction);

/// Of an instruction of the copy. A call of NVIDIA's maths library has the accesses that its contract states, and any
/// other call that could not be inlined is unmodelled.
Effects effects_once_inlined(const Interfaces& interfaces, const llvm::Instruction& instruction);

} // namespace ferrule
