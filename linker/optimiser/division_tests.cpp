// The frontend turns `a / b` into `a / (b == 0 ? 1 : b)`, with more for signed numbers, at up to five instructions
// each. A GPU needs none of that: it gives some quotient. In code without proofs any quotient will do, and the test is
// only there so that LLVM does not conclude that b is not zero. So it is made to depend on a flag that LLVM cannot see:
//
//   a / (b == 0 && flag() ? 1 : b)      while the optimiser runs
//   a / hidden(b)                       afterwards, where `hidden` is a move that the back end cannot see through
#include "linker/optimiser/division_tests.hpp"

#include "abi/text.hpp"
#include "frontends/llvm/definedness.hpp"

#include <llvm/Analysis/InstructionSimplify.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>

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

/// Beside the value, and so outside the loops that divide by it.
void hide_from_divisions(llvm::Instruction& value) {
  llvm::Type* type = value.getType();
  const unsigned bits = type->isIntegerTy() ? type->getIntegerBitWidth() : 0;
  if (!llvm::is_contained({16U, 32U, 64U}, bits) || llvm::none_of(value.uses(), is_divisor)) return;
  const char* constraints = bits == 16 ? "=h,h" : bits == 32 ? "=r,r" : "=l,l";
  auto* move = llvm::InlineAsm::get(llvm::FunctionType::get(type, {type}, false), concat("mov.b", bits, " $0, $1;"),
                                    constraints, false);
  llvm::IRBuilder<> ir(llvm::isa<llvm::PHINode>(value) ? &*value.getParent()->getFirstInsertionPt()
                                                       : value.getNextNode());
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
  for (llvm::Function* function : functions)
    for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function)))
      hide_from_divisions(instruction);
  while (!flag->use_empty())
    llvm::replaceAndRecursivelySimplify(llvm::cast<llvm::CallInst>(flag->user_back()),
                                        llvm::ConstantInt::getFalse(module.getContext()));
  flag->eraseFromParent();
}

} // namespace ferrule::optimiser
