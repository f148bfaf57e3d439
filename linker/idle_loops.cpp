// ptxas assumes that a loop ends, and deletes it if nothing else comes of it. LLVM and the prover do not assume that:
//
//   while (i >= n) {}
//   y[i] = 1;            // in bounds to the prover; in safe code LLVM drops the check
//
// After optimisation, an idle loop is one that LLVM could not show to end. It gets an instruction that ptxas must keep.
#include "linker/idle_loops.hpp"

#include "linker/ownership/effects.hpp"
#include "linker/passes.hpp"

#include <llvm/ADT/DepthFirstIterator.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/CycleInfo.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>

namespace ferrule {
namespace {

/// ptxas removes a store to a variable that is not read, and an atomic load whose value is not used.
bool has_lasting_effect(llvm::Instruction& instruction) {
  const ownership::Effects effects = ownership::effects_of(instruction);
  const auto is_seen_outside = [](const ownership::MemoryAccess& access) {
    return writes(access.use) && !llvm::isa<llvm::AllocaInst>(llvm::getUnderlyingObject(access.address));
  };
  return llvm::any_of(effects.accesses, is_seen_outside) || effects.meeting == ownership::Meeting::Block ||
         !effects.unknown.empty();
}

bool has_result(llvm::Instruction& instruction, const llvm::Cycle& loop) {
  const auto is_outside = [&](const llvm::User* user) {
    return !loop.contains(llvm::cast<llvm::Instruction>(user)->getParent());
  };
  const auto* store = llvm::dyn_cast<llvm::StoreInst>(&instruction);
  // It fills a local array, at places that change.
  const auto* place = store != nullptr ? llvm::dyn_cast<llvm::Instruction>(store->getPointerOperand()) : nullptr;
  return llvm::any_of(instruction.users(), is_outside) || (place != nullptr && loop.contains(place->getParent()));
}

bool is_idle(const llvm::Cycle& loop) {
  llvm::SmallVector<llvm::BasicBlock*> exits;
  loop.getExitBlocks(exits);
  // By which exit a loop is left is a result too.
  const auto tells_exit = [&](const llvm::PHINode& phi) {
    llvm::SmallPtrSet<const llvm::Value*, 2> values;
    for (const auto& [value, block] : llvm::zip(phi.incoming_values(), phi.blocks()))
      if (loop.contains(block)) values.insert(value);
    return values.size() > 1;
  };
  if (exits.size() > 1 || (!exits.empty() && llvm::any_of(exits.front()->phis(), tells_exit))) return false;
  return llvm::none_of(loop.blocks(), [&](llvm::BasicBlock* block) {
    return llvm::any_of(*block,
                        [&](llvm::Instruction& each) { return has_result(each, loop) || has_lasting_effect(each); });
  });
}

} // namespace

llvm::SmallVector<llvm::BasicBlock*, 1> find_idle_loops(llvm::Function& function) {
  llvm::SmallVector<llvm::BasicBlock*, 1> headers;
  llvm::CycleInfo loops;
  loops.compute(function);
  for (const llvm::Cycle* outermost : loops.toplevel_cycles())
    for (const llvm::Cycle* loop : llvm::depth_first(outermost))
      if (is_idle(*loop)) headers.push_back(loop->getHeader());
  return headers;
}

void keep_idle_loops(Program& program) {
  for (llvm::Function& function : *program.ir) {
    if (function.isDeclaration()) continue;
    for (llvm::BasicBlock* header : find_idle_loops(function)) {
      llvm::IRBuilder<> ir(header->getTerminator());
      // It signals a performance counter, and does nothing else.
      ir.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(ir.getVoidTy(), false), "pmevent 0;", "", true));
    }
  }
}

} // namespace ferrule
