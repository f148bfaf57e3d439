#include "linker/analysis/addresses.hpp"

#include <llvm/Analysis/ScalarEvolutionExpressions.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Operator.h>

namespace ferrule {
namespace {

std::int64_t constant_part(const llvm::SCEV* offset) {
  if (const auto* constant = llvm::dyn_cast<llvm::SCEVConstant>(offset)) return constant->getAPInt().getSExtValue();
  if (!llvm::isa<llvm::SCEVAddExpr, llvm::SCEVAddRecExpr>(offset)) return 0;
  return constant_part(offset->operands().front());
}

} // namespace

llvm::ScalarEvolution& AddressAnalysis::evolution() {
  return analyses_.getResult<llvm::ScalarEvolutionAnalysis>(function_);
}

Address AddressAnalysis::locate(llvm::Value* pointer) {
  const auto [entry, is_new] = located_.try_emplace(pointer);
  if (is_new) entry->second = compute(pointer);
  return entry->second;
}

Address AddressAnalysis::compute(llvm::Value* pointer) {
  // Most pointers are a constant away from their base, and need no analysis.
  llvm::APInt constant(64, 0);
  llvm::Value* base = pointer->stripAndAccumulateConstantOffsets(function_.getDataLayout(), constant, true);
  if (!llvm::isa<llvm::GEPOperator, llvm::PHINode>(base)) return {base, nullptr, constant.getSExtValue()};

  llvm::ScalarEvolution& scev = evolution();
  const llvm::SCEV* offset = scev.getConstant(constant);
  while (true) {
    const auto* start = llvm::dyn_cast<llvm::SCEVUnknown>(scev.getPointerBase(scev.getSCEV(base)));
    if (start == nullptr) break;
    offset = scev.getAddExpr(offset, scev.removePointerBase(scev.getSCEV(base)));
    base = start->getValue();
    if (!llvm::isa<llvm::AddrSpaceCastOperator>(base)) break;
    base = llvm::cast<llvm::AddrSpaceCastOperator>(base)->getPointerOperand();
  }
  const std::int64_t fixed = constant_part(offset);
  if (llvm::isa<llvm::SCEVConstant>(offset)) return {base, nullptr, fixed};
  const llvm::SCEV* variable = scev.getMinusSCEV(offset, scev.getConstant(offset->getType(), fixed, true));
  return {base, offset, fixed, std::uint64_t{1} << std::min(scev.getMinTrailingZeros(variable), 32U)};
}

std::optional<std::int64_t> AddressAnalysis::distance(const Address& from, const Address& to) {
  if (from.base != to.base || from.is_constant() != to.is_constant()) return std::nullopt;
  if (from.is_constant()) return to.constant - from.constant;
  const auto* difference = llvm::dyn_cast<llvm::SCEVConstant>(evolution().getMinusSCEV(to.offset, from.offset));
  return difference != nullptr ? std::optional(difference->getAPInt().getSExtValue()) : std::nullopt;
}

} // namespace ferrule
