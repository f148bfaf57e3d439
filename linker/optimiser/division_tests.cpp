// The frontend turns `a / b` into `a / (b == 0 ? 1 : b)`, with more for signed numbers, at up to five instructions
// each. A GPU needs none of that: it gives some quotient. In code without proofs any quotient will do, and the test is
// only there so that LLVM does not conclude that b is not zero. So it is made to depend on a flag that LLVM cannot see:
//
//   a / (b == 0 && flag() ? 1 : b)      while the optimiser runs
//   a / b                               afterwards
//
// The back end would draw the same conclusion. So if b is tested elsewhere, it reaches the division through a move that
// only ptxas sees through.
#include "linker/optimiser/division_tests.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/definedness.hpp"

#include <llvm/Analysis/InstructionSimplify.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Transforms/Utils/Local.h>

namespace ferrule::optimiser {
namespace {

constexpr llvm::StringLiteral flag_function = "ferrule.tests_divisors";

llvm::CallInst* make_pure(llvm::CallInst* call) {
  call->setDoesNotAccessMemory();
  call->setDoesNotThrow();
  call->addFnAttr(llvm::Attribute::WillReturn);
  return call;
}

bool is_divisor(const llvm::Use& use) {
  return llvm::cast<llvm::Instruction>(use.getUser())->isIntDivRem() && use.getOperandNo() == 1;
}

/// The values that the function compares with a constant, and those that they are computed from.
llvm::SetVector<llvm::Value*> find_tested(llvm::Function& function) {
  llvm::SetVector<llvm::Value*> tested;
  for (llvm::Instruction& instruction : llvm::instructions(function))
    if (llvm::isa<llvm::SwitchInst>(instruction) ||
        (llvm::isa<llvm::ICmpInst>(instruction) && llvm::isa<llvm::Constant>(instruction.getOperand(1))))
      tested.insert(instruction.getOperand(0));
  for (std::size_t next = 0; next < tested.size(); ++next)
    if (auto* part = llvm::dyn_cast<llvm::Instruction>(tested[next]); part != nullptr && !part->mayReadFromMemory())
      tested.insert_range(part->operands());
  return tested;
}

/// Beside the value, and so outside the loops that divide by it.
void hide_from_divisions(llvm::Value& value, llvm::Function& function) {
  llvm::Type* type = value.getType();
  const unsigned bits = type->isIntegerTy() ? type->getIntegerBitWidth() : 0;
  if (llvm::isa<llvm::Constant>(value) || !llvm::is_contained({16U, 32U, 64U}, bits) ||
      llvm::none_of(value.uses(), is_divisor))
    return;
  const char* constraints = bits == 16 ? "=h,h" : bits == 32 ? "=r,r" : "=l,l";
  auto* move = llvm::InlineAsm::get(llvm::FunctionType::get(type, {type}, false), concat("mov.b", bits, " $0, $1;"),
                                    constraints, false);
  auto* definition = llvm::dyn_cast<llvm::Instruction>(&value);
  llvm::IRBuilder<> ir(definition != nullptr ? &**definition->getInsertionPointAfterDef()
                                             : &*function.getEntryBlock().getFirstInsertionPt());
  value.replaceUsesWithIf(make_pure(ir.CreateCall(move, {&value})), is_divisor);
}

} // namespace

void drop_division_tests(llvm::Function& function) {
  for (llvm::Instruction& instruction : llvm::instructions(function))
    if (is_division_test(instruction)) instruction.setOperand(0, llvm::ConstantInt::getFalse(function.getContext()));
}

void defer_division_tests(llvm::Function& function) {
  llvm::Value* flag = nullptr;
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    if (!is_division_test(instruction)) continue;
    llvm::IRBuilder<> ir(&*function.getEntryBlock().getFirstInsertionPt());
    if (flag == nullptr)
      flag = make_pure(ir.CreateCall(function.getParent()->getOrInsertFunction(flag_function, ir.getInt1Ty())));
    ir.SetInsertPoint(&instruction);
    instruction.setOperand(0, ir.CreateAnd(instruction.getOperand(0), flag));
  }
}

void drop_deferred_division_tests(llvm::Module& module) {
  llvm::Function* flag = module.getFunction(flag_function);
  if (flag == nullptr) return;
  llvm::SetVector<llvm::Function*> functions;
  for (llvm::User* user : flag->users()) functions.insert(llvm::cast<llvm::CallInst>(user)->getFunction());
  while (!flag->use_empty())
    llvm::replaceAndRecursivelySimplify(llvm::cast<llvm::CallInst>(flag->user_back()),
                                        llvm::ConstantInt::getFalse(module.getContext()));
  flag->eraseFromParent();
  for (llvm::Function* function : functions) {
    for (llvm::BasicBlock& block : llvm::reverse(*function))
      for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::reverse(block)))
        if (llvm::isInstructionTriviallyDead(&instruction)) instruction.eraseFromParent();
    for (llvm::Value* value : find_tested(*function)) hide_from_divisions(*value, *function);
  }
}

} // namespace ferrule::optimiser
