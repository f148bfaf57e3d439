// Some promises are implicit in an instruction. `total / n` tells LLVM that n is not zero, so it drops a later test:
//
//   *each = total / n;
//   if (n != 0) y[n - 1] = 1;
//
// A GPU gives some quotient and goes on, and so does the prover. So each such operation is rewritten to have a value
// for all operands, before anything reads the code. Where the operands are known to be fine, LLVM folds that away
// again.
#include "frontends/ir/definedness.hpp"

#include "frontends/ir/arbitrary.hpp"

#include <llvm/Analysis/MemoryBuiltins.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/PatternMatch.h>
#include <llvm/Support/NVPTXAddrSpace.h>

namespace ferrule {
namespace {

using llvm::Constant;
using llvm::Instruction;
using llvm::Value;
using Builder = llvm::IRBuilder<>;

constexpr llvm::StringLiteral division_metadata = "ferrule.division";

/// With zeros for its undefined parts, and without flags.
Constant* defined(Constant* constant) {
  if (llvm::isa<llvm::UndefValue>(constant)) return Constant::getNullValue(constant->getType());
  if (!llvm::isa<llvm::ConstantExpr, llvm::ConstantAggregate>(constant)) return constant;
  llvm::SmallVector<Constant*> parts;
  for (Value* part : constant->operands()) parts.push_back(defined(llvm::cast<Constant>(part)));
  if (const auto* step = llvm::dyn_cast<llvm::GEPOperator>(constant))
    return llvm::ConstantExpr::getGetElementPtr(step->getSourceElementType(), parts.front(),
                                                llvm::ArrayRef(parts).drop_front());
  if (const auto* expression = llvm::dyn_cast<llvm::ConstantExpr>(constant))
    return Instruction::isBinaryOp(expression->getOpcode())
               ? llvm::ConstantExpr::get(expression->getOpcode(), parts[0], parts[1])
               : expression->getWithOperands(parts);
  if (auto* type = llvm::dyn_cast<llvm::StructType>(constant->getType())) return llvm::ConstantStruct::get(type, parts);
  if (auto* type = llvm::dyn_cast<llvm::ArrayType>(constant->getType())) return llvm::ConstantArray::get(type, parts);
  return llvm::ConstantVector::get(parts);
}

void define_constants(Instruction& instruction) {
  for (llvm::Use& operand : instruction.operands()) {
    auto* constant = llvm::dyn_cast<Constant>(operand);
    if (constant == nullptr || llvm::isa<llvm::FreezeInst>(instruction)) continue;
    // An aggregate starts as `poison`, and its parts are filled in.
    if (!llvm::isa<llvm::UndefValue>(constant) || !constant->getType()->isIntOrPtrTy()) {
      operand.set(defined(constant));
      continue;
    }
    Builder entry(&*instruction.getFunction()->getEntryBlock().getFirstInsertionPt());
    Value* arbitrary = create_arbitrary(entry, constant->getType());
    // A phi may name a block twice, and must then have one value for it.
    instruction.replaceUsesOfWith(constant, arbitrary);
  }
}

void replace(Instruction& instruction, Value* value) {
  instruction.replaceAllUsesWith(value);
  instruction.eraseFromParent();
}

Value* select_for_division(Builder& ir, Value* is_special, Value* special, Value* usual) {
  Value* choice = ir.CreateSelect(is_special, special, usual);
  if (auto* select = llvm::dyn_cast<llvm::SelectInst>(choice);
      select != nullptr && is_special->getType()->isIntegerTy() && !llvm::isa<Constant>(is_special))
    select->setMetadata(division_metadata, llvm::MDNode::get(ir.getContext(), {}));
  return choice;
}

/// A divisor of zero counts as one, and the most negative number over -1 wraps. The tests depend on the divisor alone,
/// so they leave a loop together with its reciprocal.
void define_division(Instruction& division) {
  Value* divisor = division.getOperand(1);
  const llvm::APInt* fixed = nullptr;
  if (match(divisor, llvm::PatternMatch::m_APInt(fixed)) && !fixed->isZero() && !fixed->isAllOnes()) return;
  Builder ir(&division);
  llvm::Type* type = division.getType();
  Value* is_minus_one = llvm::ConstantInt::getFalse(llvm::CmpInst::makeCmpResultType(type));
  Value* is_special = ir.CreateIsNull(divisor);
  if (division.getOpcode() == Instruction::SDiv || division.getOpcode() == Instruction::SRem) {
    is_minus_one = ir.CreateICmpEQ(divisor, Constant::getAllOnesValue(type));
    is_special = ir.CreateOr(is_special, is_minus_one);
  }
  division.setOperand(1, select_for_division(ir, is_special, llvm::ConstantInt::get(type, 1), divisor));
  if (division.getOpcode() == Instruction::SDiv)
    follow_with(division, [&](Builder& after) {
      return select_for_division(after, is_minus_one, after.CreateNeg(&division), &division);
    });
}

/// Past the width everything is shifted out. That is what a GPU does, and the back end makes one instruction of it.
void define_shift(Instruction& shift) {
  Value* distance = shift.getOperand(1);
  llvm::Type* type = shift.getType();
  const unsigned bits = type->getScalarSizeInBits();
  if (const llvm::APInt* fixed = nullptr; match(distance, llvm::PatternMatch::m_APInt(fixed)) && fixed->ult(bits))
    return;
  Builder ir(&shift);
  Value* is_inside = ir.CreateICmpULT(distance, llvm::ConstantInt::get(type, bits));
  if (shift.getOpcode() == Instruction::AShr)
    shift.setOperand(1, ir.CreateSelect(is_inside, distance, llvm::ConstantInt::get(type, bits - 1)));
  else
    follow_with(shift,
                [&](Builder& after) { return after.CreateSelect(is_inside, &shift, Constant::getNullValue(type)); });
}

/// Compilers take the lowest bit of a `bool`'s byte, having promised that there is no other. To NumPy and PyTorch any
/// byte but zero is true.
void define_boolean(llvm::TruncInst& bit) {
  const auto* byte = llvm::dyn_cast<llvm::LoadInst>(bit.getOperand(0));
  if (byte == nullptr || !bit.getType()->isIntegerTy(1) || !byte->hasMetadata(llvm::LLVMContext::MD_range)) return;
  replace(bit, Builder(&bit).CreateIsNotNull(bit.getOperand(0)));
}

/// The load of an `i1` promises that the other bits of its byte are zero.
void define_narrow_load(llvm::LoadInst& load) {
  llvm::Type* type = load.getType();
  if (!type->isIntegerTy() || type->getIntegerBitWidth() % 8 == 0) return;
  Builder ir(&load);
  Value* bytes = ir.CreateAlignedLoad(ir.getIntNTy(llvm::alignTo(type->getIntegerBitWidth(), 8)),
                                      load.getPointerOperand(), load.getAlign(), load.isVolatile());
  replace(load, type->isIntegerTy(1) ? ir.CreateIsNotNull(bytes) : ir.CreateTrunc(bytes, type));
}

/// So that a variable which holds an `i1` is stored as it is loaded, and can be kept in a register.
void define_narrow_store(llvm::StoreInst& store) {
  Value* value = store.getValueOperand();
  if (value->getType()->isIntegerTy(1))
    store.setOperand(0, Builder(&store).CreateZExt(value, llvm::Type::getInt8Ty(store.getContext())));
}

/// Returns whether the call has a value for all operands now.
bool define_intrinsic(llvm::IntrinsicInst& call) {
  switch (call.getIntrinsicID()) {
  case llvm::Intrinsic::abs:
  case llvm::Intrinsic::ctlz:
  case llvm::Intrinsic::cttz: call.setArgOperand(1, llvm::ConstantInt::getFalse(call.getContext())); return true;
  // `ldu` promises that all lanes have one address, and that nothing writes there.
  case llvm::Intrinsic::nvvm_ldu_global_f:
  case llvm::Intrinsic::nvvm_ldu_global_i:
  case llvm::Intrinsic::nvvm_ldu_global_p:
    replace(call, Builder(&call).CreateLoad(call.getType(), call.getArgOperand(0)));
    return true;
  // The answers depend on how much has been inlined, which differs between the checked copy and the code that runs.
  case llvm::Intrinsic::is_constant:
    replace(call, llvm::ConstantInt::getBool(call.getContext(), llvm::isa<llvm::ConstantData>(call.getArgOperand(0))));
    return true;
  case llvm::Intrinsic::objectsize:
    replace(call, llvm::lowerObjectSizeCall(&call, call.getDataLayout(), nullptr, /*MustSucceed=*/true));
    return true;
  // A hint is its operand.
  case llvm::Intrinsic::expect:
  case llvm::Intrinsic::expect_with_probability: return true;
  // These are instructions of the GPU.
  default: return call.getCalledFunction()->isTargetIntrinsic();
  }
}

/// Whether it can make poison of proper operands, as does the conversion of a float that fits no integer.
bool may_make_poison(const Instruction& instruction) {
  const bool is_arithmetic = !instruction.mayReadOrWriteMemory() &&
                             (!llvm::isa<llvm::CallBase>(instruction) || llvm::isa<llvm::IntrinsicInst>(instruction));
  const bool takes_lanes =
      llvm::isa<llvm::ExtractElementInst, llvm::InsertElementInst, llvm::ShuffleVectorInst>(instruction);
  return is_arithmetic && (instruction.getType()->isIntOrIntVectorTy() || takes_lanes) &&
         !llvm::isa<llvm::PtrToIntInst>(instruction) &&
         llvm::canCreateUndefOrPoison(llvm::cast<llvm::Operator>(&instruction), /*ConsiderFlagsAndMetadata=*/false);
}

} // namespace

void follow_with(Instruction& instruction, llvm::function_ref<Value*(Builder&)> make) {
  const auto uses = llvm::to_vector(llvm::make_pointer_range(instruction.uses()));
  Builder ir(instruction.getNextNode());
  ir.SetCurrentDebugLocation(instruction.getDebugLoc());
  Value* result = make(ir);
  for (llvm::Use* use : uses) use->set(result);
}

void define_booleans(llvm::Function& function) {
  for (Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function)))
    if (auto* truncation = llvm::dyn_cast<llvm::TruncInst>(&instruction)) define_boolean(*truncation);
}

bool is_division_test(const Instruction& instruction) {
  return llvm::isa<llvm::SelectInst>(instruction) && instruction.hasMetadata(division_metadata);
}

void define_operations(llvm::Function& function) {
  for (Instruction* instruction : llvm::to_vector(llvm::make_pointer_range(llvm::instructions(function)))) {
    define_constants(*instruction);
    auto* intrinsic = llvm::dyn_cast<llvm::IntrinsicInst>(instruction);
    if (instruction->isIntDivRem())
      define_division(*instruction);
    else if (instruction->isShift())
      define_shift(*instruction);
    else if (auto* load = llvm::dyn_cast<llvm::LoadInst>(instruction))
      define_narrow_load(*load);
    else if (auto* store = llvm::dyn_cast<llvm::StoreInst>(instruction))
      define_narrow_store(*store);
    else if ((intrinsic == nullptr || !define_intrinsic(*intrinsic)) && may_make_poison(*instruction))
      follow_with(*instruction, [&](Builder& ir) { return ir.CreateFreeze(instruction); });
  }
}

void define_contents(llvm::GlobalVariable& variable) {
  if (!variable.hasInitializer()) return;
  // Shared memory has no initial value, and LLVM must not take that for `undef`.
  if (variable.getAddressSpace() == llvm::NVPTXAS::ADDRESS_SPACE_SHARED)
    variable.setExternallyInitialized(true);
  else
    variable.setInitializer(defined(variable.getInitializer()));
}

} // namespace ferrule
