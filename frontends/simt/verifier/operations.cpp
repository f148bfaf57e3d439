// The verifier's first step: what a function may be made of. Everything is refused unless a list here admits it, so
// whatever a later Clang learns to emit is refused too.
#include "abi/support/text.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/simt/lowering.hpp"
#include "frontends/simt/verifier/verifier.hpp"

#include <llvm/Demangle/Demangle.h>
#include <llvm/IR/CycleInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/PatternMatch.h>

namespace ferrule::simt::verifier {
namespace {

using llvm::Attribute;
using llvm::BasicBlock;
using llvm::Instruction;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;
namespace pattern = llvm::PatternMatch;

/// Besides arithmetic. The casts between addresses and integers are missing on purpose.
constexpr auto admitted_opcodes = std::to_array<unsigned>(
    {Instruction::AddrSpaceCast, Instruction::Alloca, Instruction::BitCast,       Instruction::Br,
     Instruction::Call,          Instruction::FCmp,   Instruction::ExtractValue,  Instruction::FNeg,
     Instruction::FPExt,         Instruction::FPToSI, Instruction::FPToUI,        Instruction::FPTrunc,
     Instruction::Freeze,        Instruction::ICmp,   Instruction::GetElementPtr, Instruction::InsertValue,
     Instruction::Load,          Instruction::PHI,    Instruction::Ret,           Instruction::Select,
     Instruction::SExt,          Instruction::SIToFP, Instruction::Store,         Instruction::Switch,
     Instruction::Trunc,         Instruction::UIToFP, Instruction::ZExt});

constexpr auto admitted_intrinsics = std::to_array<intrinsic::ID>(
    {intrinsic::abs,      intrinsic::bitreverse, intrinsic::bswap,
     intrinsic::copysign, intrinsic::ctlz,       intrinsic::ctpop,
     intrinsic::cttz,     intrinsic::expect,     intrinsic::fabs,
     intrinsic::fma,      intrinsic::fmuladd,    intrinsic::fshl,
     intrinsic::fshr,     intrinsic::maxnum,     intrinsic::is_fpclass,
     intrinsic::memcpy,   intrinsic::memset,     intrinsic::memmove,
     intrinsic::minnum,   intrinsic::sqrt,       intrinsic::nvvm_barrier_cta_sync_aligned_all});

/// They say how a call is made. `align` is a promise, which the third step proves of each access.
constexpr auto admitted_attributes = std::to_array<Attribute::AttrKind>(
    {Attribute::Alignment, Attribute::AlwaysInline, Attribute::ByVal, Attribute::Convergent, Attribute::DeadOnReturn,
     Attribute::DeadOnUnwind, Attribute::InlineHint, Attribute::NoInline, Attribute::NoRecurse, Attribute::NoUnwind,
     Attribute::SExt, Attribute::StructRet, Attribute::Writable, Attribute::ZExt});

constexpr auto admitted_metadata =
    std::to_array<unsigned>({llvm::LLVMContext::MD_annotation, llvm::LLVMContext::MD_loop, llvm::LLVMContext::MD_prof});

void check_attributes(const llvm::AttributeList& attributes, const Location& location) {
  for (const llvm::AttributeSet& set : attributes)
    for (const Attribute& attribute : set)
      if (!attribute.isStringAttribute() && !llvm::is_contained(admitted_attributes, attribute.getKindAsEnum()))
        refuse(location, concat("the attribute ", quote(attribute.getAsString()), " is a promise that nothing checks"));
}

/// A function without a body. An import is called only by the adapter that the frontend has made for it.
bool may_name(const llvm::Function& function) {
  const llvm::StringRef name = function.getName();
  if (function.isIntrinsic()) return llvm::is_contained(admitted_intrinsics, function.getIntrinsicID());
  if (name.starts_with("__nv_"))
    return llvm::none_of(function.getFunctionType()->subtypes(), [](llvm::Type* type) { return type->isPointerTy(); });
  return llvm::is_contained<llvm::StringRef>({marker::fault, marker::guard, marker::loop_condition, "vprintf"}, name);
}

void check_constant(const llvm::Constant& constant, const Instruction& user, bool is_callee,
                    llvm::SmallPtrSetImpl<const Value*>& seen) {
  if (llvm::isa<llvm::ConstantData>(constant) || (!is_callee && !seen.insert(&constant).second)) return;
  if (const auto* function = llvm::dyn_cast<llvm::Function>(&constant)) {
    if (function->hasFnAttribute(raw_attribute))
      refuse(user, concat("it uses ", quote(llvm::demangle(function->getName())), ", which only the library may"));
    // What is checked at a call must not be called through a pointer.
    const bool may_be_passed = function->getName().starts_with("__nv_");
    if (function->isDeclaration() && !(may_name(*function) && (is_callee || may_be_passed)))
      refuse(user, concat("it uses ", quote(function->getName()), ", which is neither safe code nor an import"));
    return;
  }
  const auto* expression = llvm::dyn_cast<llvm::ConstantExpr>(&constant);
  if (expression != nullptr &&
      !llvm::is_contained<unsigned>({Instruction::AddrSpaceCast, Instruction::GetElementPtr}, expression->getOpcode()))
    refuse(user, concat("it has a constant ", quote(expression->getOpcodeName())));
  for (const Value* part : constant.operand_values())
    if (const auto* inner = llvm::dyn_cast<llvm::Constant>(part)) check_constant(*inner, user, false, seen);
}

void check_call(const llvm::CallInst& call) {
  if (call.isInlineAsm()) refuse(call, "it has inline assembly");
  if (call.hasOperandBundles()) refuse(call, "a call has operand bundles");
  if (llvm::isa<llvm::MemIntrinsic>(call) && !llvm::isa<llvm::ConstantInt>(call.getArgOperand(2)))
    refuse(call, "the length of a copy is not a constant");
  if (llvm::is_contained({intrinsic::abs, intrinsic::ctlz, intrinsic::cttz}, call.getIntrinsicID()) &&
      !pattern::match(call.getArgOperand(1), pattern::m_Zero()))
    refuse(call, "an intrinsic is undefined for one of its arguments");
  if (call.getCalledOperand()->getName() == "vprintf") check_format(call);
  check_attributes(call.getAttributes(), location_of(call));
}

/// By a constant that is harmless, or behind a test for zero and with the one quotient that overflows taken out.
bool is_defined_division(const Instruction& division) {
  using namespace pattern;
  const bool is_signed = llvm::is_contained({Instruction::SDiv, Instruction::SRem}, division.getOpcode());
  const Value* divisor = division.getOperand(1);
  const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(divisor);
  if (constant != nullptr && !constant->isZero()) {
    const auto* dividend = llvm::dyn_cast<llvm::ConstantInt>(division.getOperand(0));
    return !is_signed || !constant->isMinusOne() || (dividend != nullptr && !dividend->isMinValue(true));
  }
  if (Value* given = nullptr; is_signed && constant == nullptr) {
    if (!match(divisor, m_Select(m_Value(), m_One(), m_Value(given)))) return false;
    divisor = given;
  }
  const BasicBlock* before = division.getParent()->getSinglePredecessor();
  const auto* test = before != nullptr ? llvm::dyn_cast<llvm::BranchInst>(before->getTerminator()) : nullptr;
  if (test == nullptr || !test->isConditional() || test->getSuccessor(0) != division.getParent()) return false;
  if (llvm::isa<llvm::ConstantInt>(divisor)) return !match(divisor, m_Zero()) || match(test->getCondition(), m_Zero());
  return match(test->getCondition(), m_SpecificICmp(llvm::CmpInst::ICMP_NE, m_Specific(divisor), m_Zero()));
}

/// By less than the width, or with a result that is chosen only then.
bool is_defined_shift(const Instruction& shift) {
  using namespace pattern;
  const unsigned width = shift.getType()->getScalarSizeInBits();
  const Value* distance = shift.getOperand(1);
  const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(distance);
  if (constant != nullptr && constant->getValue().ult(width)) return true;
  const auto is_short = m_SpecificICmp(llvm::CmpInst::ICMP_ULT, m_Specific(distance), m_SpecificInt(width));
  return llvm::all_of(shift.uses(), [&](const llvm::Use& use) {
    const Value* condition = use.getUser()->getOperand(0);
    return llvm::isa<llvm::SelectInst>(use.getUser()) && use.getOperandNo() == 1 &&
           (match(condition, is_short) || match(condition, m_Zero()));
  });
}

void check_instruction(const Instruction& instruction, llvm::SmallPtrSetImpl<const Value*>& seen) {
  const std::string name = quote(instruction.getOpcodeName());
  if (!instruction.isBinaryOp() && !llvm::is_contained(admitted_opcodes, instruction.getOpcode()))
    refuse(instruction, concat("it has the instruction ", name));
  if (instruction.isAtomic() || instruction.hasPoisonGeneratingAnnotations())
    refuse(instruction, concat("its ", name, " carries a promise that nothing checks"));
  llvm::SmallVector<std::pair<unsigned, llvm::MDNode*>> attachments;
  instruction.getAllMetadataOtherThanDebugLoc(attachments);
  if (!llvm::all_of(attachments, [](const auto& each) { return llvm::is_contained(admitted_metadata, each.first); }))
    refuse(instruction, concat("its ", name, " carries metadata that nothing checks"));

  const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
  if (call != nullptr) check_call(*call);
  for (const llvm::Use& operand : instruction.operands()) {
    if (llvm::isa<llvm::UndefValue>(operand)) refuse(instruction, "it uses an undefined value");
    if (const auto* constant = llvm::dyn_cast<llvm::Constant>(operand))
      check_constant(*constant, instruction, call != nullptr && call->isCallee(&operand), seen);
  }
  const bool may_overflow = llvm::isa<llvm::FPToSIInst, llvm::FPToUIInst>(instruction);
  if ((instruction.isIntDivRem() && !is_defined_division(instruction)) ||
      (instruction.isShift() && !is_defined_shift(instruction)) ||
      (may_overflow && !llvm::all_of(instruction.users(), llvm::IsaPred<llvm::FreezeInst>)))
    refuse(instruction, concat("its ", name, " is undefined for some operands"));
}

std::optional<std::uint64_t> count_zeroed_bytes(const Instruction& instruction) {
  const auto* fill = llvm::dyn_cast<llvm::MemSetInst>(&instruction);
  if (std::uint64_t bytes = 0; fill != nullptr && pattern::match(fill->getValue(), pattern::m_Zero()) &&
                               pattern::match(fill->getLength(), pattern::m_ConstantInt(bytes)))
    return bytes;
  if (llvm::isa<llvm::StoreInst>(instruction) && pattern::match(instruction.getOperand(0), pattern::m_Zero()) &&
      !instruction.getOperand(0)->getType()->isAggregateType())
    return instruction.getDataLayout().getTypeStoreSize(instruction.getOperand(0)->getType());
  return std::nullopt;
}

/// IR does not say when a life begins, but it cannot begin later than the place that all uses have in common. So the
/// zeros must come before every use, and inside any loop that this place is in.
void check_zeroed(const llvm::AllocaInst& variable, const llvm::DominatorTree& dominators,
                  const llvm::CycleInfo& cycles) {
  const std::optional<llvm::TypeSize> size = variable.getAllocationSize(variable.getDataLayout());
  if (!size || !variable.isStaticAlloca()) refuse(variable, "a variable has no fixed size");
  const auto zeroes_first = [&](const llvm::User* candidate) {
    const auto* zeros = llvm::cast<Instruction>(candidate);
    if (count_zeroed_bytes(*zeros) != size->getFixedValue()) return false;
    BasicBlock* common = nullptr;
    for (const llvm::Use& use : variable.uses()) {
      auto* user = llvm::cast<Instruction>(use.getUser());
      if (user == zeros || !dominators.isReachableFromEntry(use)) continue;
      auto* phi = llvm::dyn_cast<llvm::PHINode>(user);
      BasicBlock* block = phi != nullptr ? phi->getIncomingBlock(use) : user->getParent();
      if (!dominators.dominates(zeros, phi != nullptr ? block->getTerminator() : user)) return false;
      common = common != nullptr ? dominators.findNearestCommonDominator(common, block) : block;
    }
    const llvm::Cycle* loop = common != nullptr ? cycles.getCycle(common) : nullptr;
    return loop == nullptr || loop->contains(zeros->getParent());
  };
  if (!variable.use_empty() && llvm::none_of(variable.users(), zeroes_first))
    refuse(*llvm::cast<Instruction>(variable.user_back()),
           "a variable does not start as zeros whenever its life begins");
}

} // namespace

void check_operations(const llvm::Function& function) {
  // Neither analysis changes the function.
  auto& subject = const_cast<llvm::Function&>(function);
  const llvm::DominatorTree dominators(subject);
  llvm::CycleInfo cycles;
  if (function.size() > 1) cycles.compute(subject);
  const bool is_trusted = is_librarys(function);
  if (!is_trusted) check_attributes(function.getAttributes(), location_of(function));
  llvm::SmallPtrSet<const Value*, 16> seen;
  for (const Instruction& instruction : llvm::instructions(function)) {
    if (llvm::isa<llvm::UnreachableInst>(instruction)) refuse(instruction, "it has the instruction 'unreachable'");
    if (const auto* variable = llvm::dyn_cast<llvm::AllocaInst>(&instruction))
      check_zeroed(*variable, dominators, cycles);
    if (!is_trusted) check_instruction(instruction, seen);
  }
}

void refuse(const Location& location, const std::string& cause) {
  throw Error(location, "the verifier cannot show that this code is safe: " + cause,
              {{{}, "write it more plainly, or put it in FERRULE_UNSAFE { ... }"}});
}

void refuse(const Instruction& instruction, const std::string& cause) { refuse(location_of(instruction), cause); }

} // namespace ferrule::simt::verifier
