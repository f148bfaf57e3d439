// ptxas assumes that a loop ends, and deletes it if nothing else comes of it. LLVM and the prover do not assume that:
//
//   while (i >= n) {}
//   y[i] = 1;            // in bounds to the prover; in safe code LLVM drops the check
//
// So a loop that is not known to end, and that has no effect, gets an instruction that ptxas must keep. A result that
// is used afterwards keeps a loop too. But ptxas folds more than LLVM does, so under a proof a result counts only if
// the loop reads memory for it. Those are the hot loops, and one that ran for ever would soon leave its array.
#include "linker/analysis/idle_loops.hpp"

#include "frontends/ir/effects.hpp"
#include "frontends/ir/unit.hpp"

#include <llvm/ADT/DepthFirstIterator.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/ScalarEvolution.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/CycleInfo.h>
#include <llvm/IR/DebugInfoMetadata.h>

namespace ferrule {
namespace {

bool is_outside(const MemoryAccess& access) {
  return !llvm::isa<llvm::AllocaInst>(llvm::getUnderlyingObject(access.address, 0));
}

bool reads_memory(llvm::Instruction& instruction) { return llvm::any_of(effects_of(instruction).accesses, is_outside); }

/// ptxas removes any access to a variable, even a volatile one, and an atomic load whose value is not used.
bool has_lasting_effect(llvm::Instruction& instruction) {
  const Effects effects = effects_of(instruction);
  const auto lasts = [&](const MemoryAccess& access) {
    return is_outside(access) && (writes(access.kind) || instruction.isVolatile());
  };
  return llvm::any_of(effects.accesses, lasts) || effects.convergence == Convergence::Block ||
         effects.operation == Operation::Mbarrier ||
         (effects.unmodelled && effects.unmodelled->accessed() != spaces::none);
}

bool has_result(llvm::Instruction& instruction, const llvm::Cycle& loop) {
  const auto comes_after = [&](const llvm::User* user) {
    return !loop.contains(llvm::cast<llvm::Instruction>(user)->getParent());
  };
  const auto* store = llvm::dyn_cast<llvm::StoreInst>(&instruction);
  // It fills a local array, at places that change.
  const auto* place = store != nullptr ? llvm::dyn_cast<llvm::Instruction>(store->getPointerOperand()) : nullptr;
  return llvm::any_of(instruction.users(), comes_after) || (place != nullptr && loop.contains(place->getParent()));
}

/// Whether it matters by which of its exits the loop is left.
bool chooses_exit(const llvm::Cycle& loop) {
  llvm::SmallVector<llvm::BasicBlock*> exits;
  loop.getExitBlocks(exits);
  const auto tells_exit = [&](const llvm::PHINode& phi) {
    llvm::SmallPtrSet<const llvm::Value*, 2> values;
    for (const auto& [value, block] : llvm::zip(phi.incoming_values(), phi.blocks()))
      if (loop.contains(block)) values.insert(value);
    return values.size() > 1;
  };
  return exits.size() > 1 || (!exits.empty() && llvm::any_of(exits.front()->phis(), tells_exit));
}

bool is_deletable(const llvm::Cycle& loop, bool doubts_results) {
  const auto has = [&](llvm::function_ref<bool(llvm::Instruction&)> holds) {
    return llvm::any_of(loop.blocks(), [&](llvm::BasicBlock* block) { return llvm::any_of(*block, holds); });
  };
  if (has(has_lasting_effect)) return false;
  const llvm::DILocation* place = loop.getHeader()->getTerminator()->getDebugLoc();
  if (doubts_results && !has(reads_memory) && (place == nullptr || place->getFilename() != language::libdevice))
    return true;
  return !chooses_exit(loop) && !has([&](llvm::Instruction& each) { return has_result(each, loop); });
}

bool is_known_to_end(const llvm::Cycle& cycle, llvm::Function& function, llvm::FunctionAnalysisManager& analyses) {
  const llvm::Loop* loop = analyses.getResult<llvm::LoopAnalysis>(function).getLoopFor(cycle.getHeader());
  return cycle.isReducible() && loop != nullptr && loop->getHeader() == cycle.getHeader() &&
         !llvm::isa<llvm::SCEVCouldNotCompute>(
             analyses.getResult<llvm::ScalarEvolutionAnalysis>(function).getSymbolicMaxBackedgeTakenCount(loop));
}

} // namespace

llvm::SmallVector<llvm::BasicBlock*, 1> find_idle_loops(llvm::Function& function,
                                                        llvm::FunctionAnalysisManager& analyses, bool doubts_results) {
  llvm::SmallVector<llvm::BasicBlock*, 1> headers;
  llvm::CycleInfo loops;
  loops.compute(function);
  for (const llvm::Cycle* outermost : loops.toplevel_cycles())
    for (const llvm::Cycle* loop : llvm::depth_first(outermost))
      if (is_deletable(*loop, doubts_results) && !is_known_to_end(*loop, function, analyses))
        headers.push_back(loop->getHeader());
  return headers;
}

} // namespace ferrule
