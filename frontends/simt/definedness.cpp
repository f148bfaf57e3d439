// Signed arithmetic already wraps, and loops may already be endless: Clang was told so. This closes the rest.
#include "frontends/ir/definedness.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/simt/lowering.hpp"

#include <llvm/IR/AttributeMask.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::simt {
namespace {

using llvm::Instruction;
using llvm::Value;
using Builder = llvm::IRBuilder<>;

/// As the library reports one: its line is filled in once the function is inlined.
void report(Instruction* before, FaultKind kind, Value* first = nullptr, Value* second = nullptr) {
  Builder ir(before);
  const llvm::FunctionCallee fault = before->getModule()->getOrInsertFunction(
      marker::fault, ir.getVoidTy(), ir.getInt32Ty(), ir.getInt64Ty(), ir.getInt64Ty(), ir.getPtrTy());
  ir.CreateCall(fault, {ir.getInt32(static_cast<unsigned>(kind)), first != nullptr ? first : ir.getInt64(0),
                        second != nullptr ? second : ir.getInt64(0), llvm::Constant::getNullValue(ir.getPtrTy())});
}

/// Everything is shifted out, as PTX does it, so this costs nothing.
void define_shift(Instruction& shift) {
  Value* distance = shift.getOperand(1);
  llvm::Type* type = shift.getType();
  const unsigned bits = type->getScalarSizeInBits();
  follow_with(shift, [&](Builder& ir) {
    Value* emptied = shift.getOpcode() == Instruction::AShr ? ir.CreateAShr(shift.getOperand(0), bits - 1)
                                                            : llvm::Constant::getNullValue(type);
    return ir.CreateSelect(ir.CreateICmpULT(distance, llvm::ConstantInt::get(type, bits)), &shift, emptied);
  });
}

/// By zero it is a fault and gives zero. The most negative number over -1 wraps.
void define_division(Instruction& division) {
  Value* divisor = division.getOperand(1);
  const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(divisor);
  if (!division.getType()->isIntegerTy() || (constant != nullptr && !constant->isZero() && !constant->isMinusOne()))
    return;
  Builder ir(&division);
  Value* is_nonzero = ir.CreateIsNotNull(divisor);
  if (division.getOpcode() == Instruction::SDiv || division.getOpcode() == Instruction::SRem) {
    Value* lowest = ir.getInt(llvm::APInt::getSignedMinValue(division.getType()->getIntegerBitWidth()));
    Value* is_minus_one = ir.CreateICmpEQ(divisor, llvm::Constant::getAllOnesValue(division.getType()));
    Value* overflows = ir.CreateAnd(ir.CreateICmpEQ(division.getOperand(0), lowest), is_minus_one);
    division.setOperand(1, ir.CreateSelect(overflows, llvm::ConstantInt::get(division.getType(), 1), divisor));
  }
  report(predicate({&division}, is_nonzero), FaultKind::Division);
}

void guard_subscript(llvm::CallInst& call) {
  Value* index = call.getArgOperand(0);
  Value* extent = call.getArgOperand(1);
  Builder ir(&call);
  Value* is_valid = ir.CreateICmpULT(index, extent);
  report(emit_unless(ir, is_valid), FaultKind::Index, index, extent);
  const llvm::FunctionCallee guard = call.getModule()->getOrInsertFunction(marker::guard, ir.getPtrTy(), ir.getPtrTy(),
                                                                           ir.getInt1Ty(), ir.getInt64Ty());
  for (llvm::User* user : call.users()) {
    auto* element = llvm::dyn_cast<llvm::GetElementPtrInst>(user);
    if (element == nullptr || element->getType() != ir.getPtrTy())
      throw Error(location_of(call), "this index cannot be guarded");
    const std::uint64_t size = call.getDataLayout().getTypeAllocSize(element->getResultElementType());
    follow_with(*element,
                [&](Builder& after) { return after.CreateCall(guard, {element, is_valid, ir.getInt64(size)}); });
  }
  call.replaceAllUsesWith(index);
  call.eraseFromParent();
}

void define_end(llvm::UnreachableInst& end) {
  report(&end, FaultKind::NoResult);
  llvm::Type* type = end.getFunction()->getReturnType();
  Builder(&end).CreateRet(type->isVoidTy() ? nullptr : llvm::Constant::getNullValue(type));
  end.eraseFromParent();
}

/// The last place that comes before all uses of a variable. A named one is used where it is declared, since Clang
/// zeroes it there, and a temporary where it is made.
Instruction* find_start_of_life(llvm::AllocaInst& variable, const llvm::DominatorTree& dominators) {
  Instruction* start = nullptr;
  for (const llvm::Use& use : variable.uses()) {
    auto* user = llvm::cast<Instruction>(use.getUser());
    if (auto* phi = llvm::dyn_cast<llvm::PHINode>(user)) user = phi->getIncomingBlock(use)->getTerminator();
    if (dominators.isReachableFromEntry(user->getParent()))
      start = start != nullptr ? dominators.findNearestCommonDominator(start, user) : user;
  }
  return start;
}

/// The reference that a failed check gives is not what C++ says that a reference is.
template <class FunctionOrCall> void drop_promises(FunctionOrCall& holder) {
  llvm::AttributeMask promises;
  for (const auto kind : {llvm::Attribute::NoUndef, llvm::Attribute::NonNull, llvm::Attribute::NoAlias,
                          llvm::Attribute::Dereferenceable, llvm::Attribute::DereferenceableOrNull})
    promises.addAttribute(kind);
  holder.removeRetAttrs(promises);
  for (unsigned index = 0; index < holder.arg_size(); ++index) holder.removeParamAttrs(index, promises);
}

/// A float that does not fit its integer gives some value, but one value. And a wide load that is frozen stays whole,
/// where LLVM would split it and share the parts out among the branches.
bool needs_freezing(const Instruction& instruction) {
  return llvm::isa<llvm::FPToSIInst, llvm::FPToUIInst>(instruction) ||
         (llvm::isa<llvm::LoadInst>(instruction) && instruction.getType()->isVectorTy());
}

void define_call(llvm::CallInst& call) {
  drop_promises(call);
  switch (call.getIntrinsicID()) {
  case llvm::Intrinsic::abs:
  case llvm::Intrinsic::ctlz:
  case llvm::Intrinsic::cttz: call.setArgOperand(1, llvm::ConstantInt::getFalse(call.getContext())); break;
  case llvm::Intrinsic::ptr_annotation: call.replaceAllUsesWith(call.getArgOperand(0)); [[fallthrough]];
  case llvm::Intrinsic::var_annotation: call.eraseFromParent(); break;
  default:
    if (call.getCalledOperand()->getName() == marker::subscript) guard_subscript(call);
  }
}

} // namespace

void define_behaviour(llvm::Function& function) {
  drop_promises(function);
  for (Instruction* instruction : llvm::to_vector(llvm::make_pointer_range(llvm::instructions(function)))) {
    instruction->dropPoisonGeneratingAnnotations();
    instruction->setMetadata(llvm::LLVMContext::MD_noundef, nullptr);
    // Clang has already folded what is undefined for constants.
    for (llvm::Use& operand : instruction->operands())
      if (llvm::isa<llvm::UndefValue>(operand)) operand.set(llvm::Constant::getNullValue(operand->getType()));
    if (instruction->isShift())
      define_shift(*instruction);
    else if (instruction->isIntDivRem())
      define_division(*instruction);
    else if (needs_freezing(*instruction))
      follow_with(*instruction, [&](Builder& ir) { return ir.CreateFreeze(instruction); });
    else if (auto* end = llvm::dyn_cast<llvm::UnreachableInst>(instruction))
      define_end(*end);
    else if (auto* call = llvm::dyn_cast<llvm::CallInst>(instruction))
      define_call(*call);
  }
}

void zero_variables(llvm::Function& function, bool is_checked) {
  const llvm::DominatorTree dominators(function);
  std::vector<std::pair<llvm::AllocaInst*, Instruction*>> starts;
  for (Instruction& instruction : function.getEntryBlock())
    if (auto* variable = llvm::dyn_cast<llvm::AllocaInst>(&instruction);
        variable != nullptr && variable->isStaticAlloca())
      starts.emplace_back(variable, is_checked ? find_start_of_life(*variable, dominators) : nullptr);
  for (const auto& [variable, start] : starts) {
    Builder ir(start != nullptr ? start : &*function.getEntryBlock().getFirstNonPHIOrDbgOrAlloca());
    // SROA would leave a bool in memory, if it were also set as a byte.
    if (llvm::Type* type = variable->getAllocatedType(); type->isIntOrPtrTy() && !variable->isArrayAllocation())
      ir.CreateAlignedStore(llvm::Constant::getNullValue(type), variable, variable->getAlign());
    else
      ir.CreateMemSet(variable, ir.getInt8(0),
                      variable->getAllocationSize(function.getDataLayout()).value_or(llvm::TypeSize::getZero()),
                      variable->getAlign());
  }
}

} // namespace ferrule::simt
