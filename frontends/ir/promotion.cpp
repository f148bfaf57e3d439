// To find where a variable is live, LLVM's promotion to registers scans the blocks that use it from their start. C++
// makes several temporaries in each statement, so 500 lines of `t = t * t + 1` on a struct are one block with thousands
// of variables, and the scans take many seconds. Splitting a long block changes neither the variables' values nor the
// phis that they need. So such a block is split before SROA runs, and joined again afterwards.
#include "frontends/ir/promotion.hpp"

#include <llvm/IR/Instructions.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

namespace ferrule {
namespace {

/// With no more variables than this, the scans are cheap, and the function is left as it is.
constexpr std::ptrdiff_t few_variables = 256;
/// In instructions.
constexpr std::size_t piece_size = 256;

/// Adds the new blocks to `tails`, last first. Phis and variables stay in the first piece.
void split(llvm::BasicBlock& block, std::vector<llvm::BasicBlock*>& tails) {
  std::vector<llvm::Instruction*> starts;
  std::size_t count = 0;
  for (llvm::Instruction& instruction : llvm::reverse(block)) {
    if (llvm::isa<llvm::PHINode, llvm::AllocaInst>(instruction)) break;
    if (++count % piece_size == 0) starts.push_back(&instruction);
  }
  if (starts.size() > 1)
    for (llvm::Instruction* start : starts) tails.push_back(block.splitBasicBlock(start));
}

} // namespace

llvm::PreservedAnalyses PromoteVariablesPass::run(llvm::Function& function,
                                                  llvm::FunctionAnalysisManager& analyses) const {
  std::vector<llvm::BasicBlock*> tails;
  if (llvm::count_if(function.getEntryBlock(), llvm::IsaPred<llvm::AllocaInst>) > few_variables)
    for (llvm::BasicBlock& block : llvm::make_early_inc_range(function)) split(block, tails);
  if (tails.empty()) return llvm::SROAPass(options_).run(function, analyses);
  analyses.invalidate(function, llvm::PreservedAnalyses::none());
  llvm::PreservedAnalyses preserved = llvm::SROAPass(options_).run(function, analyses);
  for (llvm::BasicBlock* tail : llvm::reverse(tails)) llvm::MergeBlockIntoPredecessor(tail);
  analyses.invalidate(function, llvm::PreservedAnalyses::none());
  return preserved;
}

} // namespace ferrule
