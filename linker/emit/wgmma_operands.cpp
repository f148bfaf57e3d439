// Up to at least CUDA 13.0, ptxas treats a register that wgmma reads as its A operand as dead once the product is
// done. An operand that the next iteration of a loop needs is then overwritten, with no warning. So each such operand
// that outlives its product is replaced by a copy, made in a way that ptxas can neither fold nor hoist.
#include "linker/emit/wgmma_operands.hpp"

#include "frontends/ir/wgmma_products.hpp"

#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>

namespace ferrule {
namespace {

bool dies_there(const llvm::Value* operand, const llvm::Loop* loop) {
  const auto* made = llvm::dyn_cast<llvm::Instruction>(operand);
  if (made == nullptr || !made->hasOneUse() || (loop != nullptr && !loop->contains(made))) return false;
  // It is made anew in each iteration, for the next.
  if (const auto* phi = llvm::dyn_cast<llvm::PHINode>(made)) {
    if (loop == nullptr || phi->getParent() != loop->getHeader() || loop->getLoopLatch() == nullptr) return false;
    const llvm::Value* next = phi->getIncomingValueForBlock(loop->getLoopLatch());
    return !llvm::isa<llvm::PHINode>(next) && dies_there(next, loop);
  }
  // ptxas emits no instruction for these.
  return !llvm::isa<llvm::BitCastInst, llvm::FreezeInst>(made) || dies_there(made->getOperand(0), loop);
}

void copy_operands(llvm::CallInst& product, const llvm::Loop* loop) {
  llvm::IRBuilder<> ir(&product);
  llvm::Value* zero = nullptr;
  for (llvm::Use& operand : product.args()) {
    if (!operand->getType()->isIntegerTy(32) || dies_there(operand, loop)) continue;
    if (zero == nullptr)
      zero = ir.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(ir.getInt32Ty(), false),
                                                "mov.u32 $0, %smid; shr.u32 $0, $0, 31;", "=r", true));
    operand.set(ir.CreateXor(operand, zero));
  }
}

} // namespace

void copy_lasting_wgmma_operands(llvm::Module& module) {
  for (llvm::Function& function : module) {
    const auto products = llvm::to_vector(
        llvm::make_pointer_range(llvm::make_filter_range(llvm::instructions(function), is_wgmma_product)));
    if (products.empty()) continue;
    const llvm::LoopInfo loops{llvm::DominatorTree(function)};
    for (llvm::Instruction* product : products)
      copy_operands(*llvm::cast<llvm::CallInst>(product), loops.getLoopFor(product->getParent()));
  }
}

} // namespace ferrule
