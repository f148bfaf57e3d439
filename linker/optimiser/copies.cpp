// `float4 v = *p` reaches LLVM as a memcpy of 16 bytes, and CUDA code counts on that being one instruction. Left to
// itself, LLVM lowers it to two moves of 8 bytes. Or, if one side is a variable, it splits the copy by fields, moves
// the pieces about, and may not find them again. So the copy is spelled out before any of that:
//
//   memcpy(variable, p, 16)   becomes   v = load <4 x i32> p;  variable[0] = v[0];  ...  variable[3] = v[3]
//
// A variable gets words, which SROA can split further or join, and which are what registers hold.
#include "linker/optimiser/function_passes.hpp"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::optimiser {
namespace {

constexpr std::uint64_t word_bytes = 4;
constexpr std::uint64_t vector_bytes = 16;
constexpr std::uint64_t max_copy_bytes = 128;

/// Null unless the address is in a variable, or in a parameter that is passed by value.
llvm::Type* type_of_variable(llvm::Value* address) {
  llvm::Value* object = llvm::getUnderlyingObject(address);
  if (const auto* variable = llvm::dyn_cast<llvm::AllocaInst>(object)) return variable->getAllocatedType();
  const auto* parameter = llvm::dyn_cast<llvm::Argument>(object);
  return parameter != nullptr ? parameter->getParamByValType() : nullptr;
}

/// Cut into words, a pointer would lose its origin, and a double would have to be put together again.
bool has_wide_scalars(const llvm::Type* type) {
  return type != nullptr && (type->isPointerTy() || (!type->isVectorTy() && type->getScalarSizeInBits() > 32) ||
                             llvm::any_of(type->subtypes(), has_wide_scalars));
}

bool widen(llvm::MemCpyInst& copy) {
  const auto* length = llvm::dyn_cast<llvm::ConstantInt>(copy.getLength());
  const llvm::Type* source_variable = type_of_variable(copy.getRawSource());
  const llvm::Type* target_variable = type_of_variable(copy.getRawDest());
  if (length == nullptr || length->isZero() || length->getZExtValue() > max_copy_bytes || copy.isVolatile() ||
      (source_variable != nullptr && target_variable != nullptr) || has_wide_scalars(source_variable) ||
      has_wide_scalars(target_variable))
    return false;
  const llvm::Align source_align = copy.getSourceAlign().valueOrOne();
  const llvm::Align target_align = copy.getDestAlign().valueOrOne();
  std::uint64_t piece = llvm::MinAlign(length->getZExtValue(), vector_bytes);
  if (source_variable == nullptr) piece = std::min(piece, source_align.value());
  if (target_variable == nullptr) piece = std::min(piece, target_align.value());
  if (piece < 2 * word_bytes) return false;

  llvm::IRBuilder<> ir(&copy);
  auto* type = llvm::FixedVectorType::get(ir.getInt32Ty(), piece / word_bytes);
  const auto load = [&](llvm::Type* loaded, std::uint64_t offset) {
    return ir.CreateAlignedLoad(loaded, ir.CreatePtrAdd(copy.getRawSource(), ir.getInt64(offset)),
                                llvm::commonAlignment(source_align, offset));
  };
  const auto store = [&](llvm::Value* value, std::uint64_t offset) {
    ir.CreateAlignedStore(value, ir.CreatePtrAdd(copy.getRawDest(), ir.getInt64(offset)),
                          llvm::commonAlignment(target_align, offset));
  };
  std::vector<llvm::Value*> pieces;
  for (std::uint64_t offset = 0; offset < length->getZExtValue(); offset += piece) {
    llvm::Value*& vector = pieces.emplace_back(llvm::PoisonValue::get(type));
    if (source_variable == nullptr) vector = load(type, offset);
    for (unsigned word = 0; source_variable != nullptr && word < type->getNumElements(); ++word)
      vector = ir.CreateInsertElement(vector, load(ir.getInt32Ty(), offset + word * word_bytes), word);
  }
  for (const auto& [index, vector] : llvm::enumerate(pieces)) {
    if (target_variable == nullptr) store(vector, index * piece);
    for (unsigned word = 0; target_variable != nullptr && word < type->getNumElements(); ++word)
      store(ir.CreateExtractElement(vector, word), index * piece + word * word_bytes);
  }
  copy.eraseFromParent();
  return true;
}

} // namespace

bool widen_copies(llvm::Function& function, llvm::FunctionAnalysisManager& /*analyses*/) {
  bool changed = false;
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function)))
    if (auto* copy = llvm::dyn_cast<llvm::MemCpyInst>(&instruction)) changed |= widen(*copy);
  return changed;
}

} // namespace ferrule::optimiser
