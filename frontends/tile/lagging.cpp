// Keeps the tensor cores busy from one iteration of a pipeline to the next.
//
// A product ends with its wait, so in a GEMM's loop they idle while the threads release a stage, wait for the next one
// and issue again. But there nothing uses the sums except the next iteration's product, and wgmma orders those two by
// itself. So in such a loop we wait only for the products of the iteration before, and for the last ones at each exit:
//
//   for (k ...) { acquire(k); sum = mma(k, sum); wait 1; release(k - 1); }
//   wait 0; release(last);
//
// The ring then *lags*: its library code releases each stage one iteration late.
#include "frontends/ir/wgmma_products.hpp"
#include "frontends/tile/steps.hpp"

#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/Transforms/Utils/LoopUtils.h>

namespace ferrule::tile {
namespace {

using llvm::BasicBlock;
using llvm::CallInst;
using llvm::Instruction;
using llvm::Value;

/// With fewer, the producer would have no stage left to fill ahead.
constexpr std::uint64_t min_lagging_stages = 3;

/// Adds the loop's values that hold the product's sums. Returns false if anything else in the loop uses them.
bool collect_sums(const CallInst& product, const llvm::Loop& loop, llvm::SmallPtrSetImpl<const Value*>& sums) {
  const unsigned count = product.getType()->getStructNumElements();
  const auto is_descriptor = [](const Value* operand) { return operand->getType()->isIntegerTy(64); };
  // Its operands are the factors and then the sums so far. A factor in registers would have to outlive the iteration.
  const auto factors = static_cast<unsigned>(llvm::count_if(product.args(), is_descriptor));
  if (factors + count != product.arg_size() || !product.hasNUses(count)) return false;
  const auto has_one_use_inside = [&](const Value* value) {
    return llvm::count_if(value->users(),
                          [&](const Value* user) { return loop.contains(llvm::cast<Instruction>(user)); }) == 1;
  };
  return llvm::all_of(product.users(), [&](const Value* user) {
    const auto* after = llvm::dyn_cast<llvm::ExtractValueInst>(user);
    if (after == nullptr || !loop.contains(after)) return false;
    const auto* before = llvm::dyn_cast<llvm::PHINode>(product.getArgOperand(factors + after->getIndices()[0]));
    sums.insert(before);
    sums.insert(after);
    return before != nullptr && before->getParent() == loop.getHeader() &&
           before->getIncomingValueForBlock(loop.getLoopLatch()) == after && has_one_use_inside(before) &&
           has_one_use_inside(after);
  });
}

/// The loop's products in their order. Empty unless all of them only accumulate, in every iteration.
std::vector<CallInst*> find_accumulations(const llvm::Loop& loop, const llvm::DominatorTree& dominators,
                                          llvm::SmallPtrSetImpl<const Value*>& sums) {
  std::vector<CallInst*> products;
  int iterations = 0;
  for (BasicBlock* block : loop.blocks()) {
    for (Instruction& instruction : *block) {
      // A factor in the scratch area is overwritten without a wait.
      if (marker_of(instruction) == marker::scratch || simt::is_import(instruction)) return {};
      iterations += marker_of(instruction) == marker::iteration ? 1 : 0;
      if (!is_wgmma_product(instruction)) continue;
      CallInst& product = *products.emplace_back(llvm::cast<CallInst>(&instruction));
      const bool is_once = llvm::none_of(loop, [&](const llvm::Loop* inner) { return inner->contains(block); }) &&
                           dominators.dominates(block, loop.getLoopLatch());
      if (!is_once || !ends_with_wait(product) || !collect_sums(product, loop, sums)) return {};
    }
  }
  llvm::sort(products,
             [&](const CallInst* first, const CallInst* second) { return dominators.dominates(first, second); });
  return iterations == 1 ? products : std::vector<CallInst*>();
}

void wait_at_exits(llvm::Loop& loop, const llvm::SmallPtrSetImpl<const Value*>& sums) {
  llvm::SmallVector<BasicBlock*> exits;
  loop.getUniqueExitBlocks(exits);
  for (BasicBlock* exit : exits) {
    std::vector<Instruction*> leaving;
    for (llvm::PHINode& phi : exit->phis())
      if (llvm::any_of(phi.incoming_values(), [&](const Value* value) { return sums.contains(value); }))
        leaving.push_back(&phi);
    emit_wgmma_wait(*exit->getFirstInsertionPt(), 0, leaving);
  }
}

} // namespace

RingSet let_rings_lag(llvm::Function& kernel, const SharedMemory& memory, const Schedule& schedule) {
  llvm::DominatorTree dominators(kernel);
  llvm::LoopInfo loops(dominators);
  const std::vector<CallInst*> iterations = simt::find_calls(kernel, marker::iteration);
  RingSet lagging;
  for (const CallInst* iteration : iterations) {
    const std::uint64_t ring = ring_of(*iteration);
    llvm::Loop* loop = loops.getLoopFor(iteration->getParent());
    const auto has_ring = [&](const CallInst* other) { return ring_of(*other) == ring; };
    // It must be the pipeline's own loop, and the only copy of that.
    if (!schedule.has_producer || memory.stages_of(ring) < min_lagging_stages || loop == nullptr ||
        loop->getLoopLatch() == nullptr || loop->contains(llvm::cast<Instruction>(iteration->getArgOperand(0))) ||
        llvm::count_if(iterations, has_ring) != 1)
      continue;
    llvm::SmallPtrSet<const Value*, 32> sums;
    const std::vector<CallInst*> products = find_accumulations(*loop, dominators, sums);
    if (products.empty()) continue;
    llvm::formDedicatedExitBlocks(loop, &dominators, &loops, nullptr, false);
    llvm::formLCSSARecursively(*loop, dominators, &loops, nullptr);
    for (CallInst* product : products) drop_wait(*product);
    emit_wgmma_wait(*products.back()->getNextNode(), products.size(), {});
    wait_at_exits(*loop, sums);
    lagging.insert(ring);
  }
  replace_calls(kernel, marker::lags,
                [&](llvm::IRBuilder<>& ir, CallInst& call) { return ir.getInt1(lagging.contains(ring_of(call))); });
  return lagging;
}

} // namespace ferrule::tile
