#include "frontends/ir/wgmma_products.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/effects.hpp"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>

namespace ferrule {

bool is_wgmma_product(const llvm::Instruction& instruction) {
  const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
  const auto* assembly = call != nullptr ? llvm::dyn_cast<llvm::InlineAsm>(call->getCalledOperand()) : nullptr;
  return assembly != nullptr && assembly->getAsmString().contains(wgmma_product_start.str() + "\twgmma.mma_async");
}

bool ends_with_wait(const llvm::CallInst& product) {
  return llvm::cast<llvm::InlineAsm>(product.getCalledOperand())->getAsmString().ends_with(wgmma_product_wait);
}

void drop_wait(llvm::CallInst& product) {
  const auto& whole = *llvm::cast<llvm::InlineAsm>(product.getCalledOperand());
  product.setCalledOperand(llvm::InlineAsm::get(whole.getFunctionType(),
                                                whole.getAsmString().drop_back(wgmma_product_wait.size()),
                                                whole.getConstraintString(), true));
}

bool is_warp_arithmetic(llvm::Instruction& instruction) {
  return !instruction.mayHaveSideEffects() ||
         llvm::is_contained({Operation::Compute, Operation::Shuffle, Operation::ReadRegister},
                            effects_of(instruction).operation);
}

void emit_wgmma_wait(llvm::Instruction& place, std::size_t pending, llvm::ArrayRef<llvm::Instruction*> sums,
                     llvm::StringRef prefix) {
  llvm::IRBuilder<> ir(&place);
  const std::vector<llvm::Type*> types(sums.size(), ir.getFloatTy());
  llvm::Type* result = llvm::StructType::get(ir.getContext(), types);
  if (sums.size() < 2) result = sums.empty() ? ir.getVoidTy() : ir.getFloatTy();
  std::string results;
  std::string ties;
  for (std::size_t index = 0; index < sums.size(); ++index) {
    results += "=f,";
    ties += concat(index, ',');
  }
  llvm::CallInst* wait =
      ir.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(result, types, false),
                                         concat(prefix.str(), "wgmma.wait_group.sync.aligned ", pending, ';'),
                                         results + ties + "~{memory}", true),
                    llvm::to_vector_of<llvm::Value*>(sums));
  wait->setConvergent();
  wait->setDoesNotThrow();
  for (const auto& [index, sum] : llvm::enumerate(sums))
    sum->replaceUsesWithIf(sums.size() == 1 ? wait : ir.CreateExtractValue(wait, index),
                           [&](const llvm::Use& use) { return use.getUser() != wait; });
}

} // namespace ferrule
