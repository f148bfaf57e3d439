#include "linker/analysis/divisors.hpp"

#include "frontends/ir/definedness.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule {
namespace {

constexpr llvm::StringLiteral marker_bundle = "ferrule.divisor";

} // namespace

DivisorMarkers::DivisorMarkers(llvm::Module& module) : module_(module) {
  for (llvm::Function& function : module)
    for (llvm::Instruction& instruction : llvm::instructions(function))
      if (is_division_test(instruction))
        llvm::IRBuilder<>(&instruction)
            .CreateCall(llvm::Intrinsic::getOrInsertDeclaration(&module, llvm::Intrinsic::sideeffect), {},
                        llvm::OperandBundleDef(marker_bundle.str(), instruction.getOperand(0)));
}

DivisorMarkers::~DivisorMarkers() {
  for (llvm::Function& function : module_)
    for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function)))
      if (is_divisor_marker(instruction)) instruction.eraseFromParent();
}

bool is_divisor_marker(const llvm::Instruction& instruction) {
  const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
  return call != nullptr && call->getOperandBundle(marker_bundle);
}

} // namespace ferrule
