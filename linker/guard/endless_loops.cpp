// A skipped load gives zero, so these would never end, and the host would never hear of the fault:
//
//   while (x[i] != 5) ++i;                          for (i = 0; i < n; i += steps[id]) ...
//
// Once a load that such a loop depends on has failed its check, the thread counts its iterations, and leaves the kernel
// after many. If others may be waiting for it, only a trap can end them all. A loop that steps towards a signed bound
// ends soon with a zero in its start or its bound, so only its step matters. An unsigned `length - 1` would be huge.
#include "linker/guard/endless_loops.hpp"

#include "frontends/ir/safe_code.hpp"

#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/ScalarEvolutionExpressions.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

namespace ferrule {
namespace {

using llvm::Instruction;
using llvm::Value;

constexpr std::uint32_t max_iterations_after_failure = 1 << 16;

/// The step of a counter that each iteration compares by signed order with a fixed bound. Null if the loop has none.
const llvm::SCEV* find_step(const CheckedFunction& kernel, const llvm::Loop& loop,
                            llvm::ArrayRef<llvm::BasicBlock*> exits) {
  auto& evolution = kernel.analyses.getResult<llvm::ScalarEvolutionAnalysis>(kernel.ir);
  const auto& dominators = kernel.analyses.getResult<llvm::DominatorTreeAnalysis>(kernel.ir);
  for (llvm::BasicBlock* exit : exits) {
    const auto* branch = llvm::dyn_cast<llvm::BranchInst>(exit->getTerminator());
    auto* test = branch != nullptr ? llvm::dyn_cast<llvm::ICmpInst>(branch->getCondition()) : nullptr;
    if (test == nullptr || !test->isSigned() || loop.getLoopLatch() == nullptr ||
        !dominators.dominates(exit, loop.getLoopLatch()))
      continue;
    for (const unsigned side : {0, 1}) {
      const auto* counter = llvm::dyn_cast<llvm::SCEVAddRecExpr>(evolution.getSCEV(test->getOperand(side)));
      if (counter != nullptr && counter->isAffine() && counter->getLoop() == &loop &&
          evolution.isLoopInvariant(evolution.getSCEV(test->getOperand(1 - side)), &loop))
        return counter->getStepRecurrence(evolution);
    }
  }
  return nullptr;
}

/// The instructions whose values decide whether the loop ends.
llvm::SetVector<const Instruction*> find_deciders(const CheckedFunction& kernel, const llvm::Loop& loop) {
  llvm::SetVector<const Instruction*> slice;
  const auto add = [&](const Value* value) {
    if (const auto* source = llvm::dyn_cast<Instruction>(value)) slice.insert(source);
  };
  llvm::SmallVector<llvm::BasicBlock*> exits;
  loop.getExitingBlocks(exits);
  if (const llvm::SCEV* step = find_step(kernel, loop, exits)) {
    llvm::SCEVExprContains(step, [&](const llvm::SCEV* part) {
      if (const auto* leaf = llvm::dyn_cast<llvm::SCEVUnknown>(part)) add(leaf->getValue());
      return false;
    });
  } else {
    for (const llvm::BasicBlock* exit : exits) add(exit->getTerminator());
  }
  for (std::size_t next = 0; next < slice.size();) {
    const Instruction& instruction = *slice[next++];
    llvm::for_each(instruction.operand_values(), add);
    // A branch decides whether it runs, or which value a phi has.
    if (loop.contains(&instruction) || llvm::isa<llvm::PHINode>(instruction))
      for (const llvm::BasicBlock* before : llvm::predecessors(instruction.getParent())) add(before->getTerminator());
  }
  return slice;
}

} // namespace

EndlessLoops::EndlessLoops(const CheckedFunction& kernel) : kernel_(kernel.ir) {
  for (const llvm::Loop* loop : kernel.analyses.getResult<llvm::LoopAnalysis>(kernel.ir).getLoopsInPreorder())
    for (const Instruction* instruction : find_deciders(kernel, *loop))
      if (instruction->mayReadFromMemory()) loops_[instruction].push_back(loop->getHeader());
  for (const Instruction& instruction : llvm::instructions(kernel.ir)) {
    const Effects effects = kernel.effects(instruction);
    may_threads_leave_ &= effects.convergence == Convergence::None && !effects.is_volatile &&
                          !effects.is_compare_and_swap && effects.operation != Operation::Mbarrier &&
                          !(effects.unmodelled && effects.unmodelled->may_synchronise());
  }
}

void EndlessLoops::note_failure(llvm::IRBuilder<>& ir, const Instruction& load) {
  const auto headers = loops_.find(&load);
  if (headers == loops_.end()) return;
  if (has_failed_ == nullptr) {
    llvm::IRBuilder<> entry(&kernel_.getEntryBlock().front());
    for (llvm::AllocaInst** variable : {&has_failed_, &iterations_})
      entry.CreateStore(ir.getInt32(0), *variable = entry.CreateAlloca(ir.getInt32Ty()));
  }
  ir.CreateStore(ir.getInt32(1), has_failed_);
  for (llvm::BasicBlock* header : headers->second)
    if (limited_.insert(header).second) limit_iterations(*header);
}

void EndlessLoops::limit_iterations(llvm::BasicBlock& header) {
  llvm::IRBuilder<> ir(&*header.getFirstInsertionPt());
  Value* so_far = ir.CreateLoad(ir.getInt32Ty(), iterations_);
  Value* count = ir.CreateAdd(so_far, ir.CreateLoad(ir.getInt32Ty(), has_failed_));
  ir.CreateStore(count, iterations_);
  llvm::IRBuilder<>(emit_unless(ir, ir.CreateICmpULT(count, ir.getInt32(max_iterations_after_failure))))
      .CreateIntrinsic(may_threads_leave_ ? llvm::Intrinsic::ID{llvm::Intrinsic::nvvm_exit} : llvm::Intrinsic::trap,
                       {});
}

} // namespace ferrule
