#include "linker/guard/overflow.hpp"

#include "frontends/ir/expression_ir.hpp"

#include <llvm/ADT/SmallVectorExtras.h>
#include <llvm/IR/CFG.h>

namespace ferrule {

using Kind = OverflowCheck::Step::Kind;

llvm::Value* OverflowTests::counter_of(llvm::BasicBlock& header) {
  llvm::PHINode*& counter = counters_[&header];
  if (counter != nullptr) return counter;
  llvm::IRBuilder<> ir(&header, header.begin());
  counter = ir.CreatePHI(ir.getInt64Ty(), 2);
  ir.SetInsertPoint(header.getFirstInsertionPt());
  llvm::Value* next = ir.CreateAdd(counter, ir.getInt64(1));
  for (llvm::BasicBlock* from : llvm::predecessors(&header))
    counter->addIncoming(loops_.getLoopFor(&header)->contains(from) ? next : ir.getInt64(0), from);
  return counter;
}

llvm::Value* OverflowTests::operand(llvm::IRBuilder<>& ir, const OverflowCheck::Step& step) {
  if (step.kind == Kind::Constant) return ir.getInt64(step.number);
  if (step.kind == Kind::Size) return hidden_.get(step.size);
  llvm::Instruction* instruction = instructions_[step.number];
  if (step.kind == Kind::Iteration) return counter_of(*instruction->getParent());
  return ir.CreateIntCast(instruction, ir.getInt64Ty(), step.kind == Kind::Signed);
}

llvm::Value* OverflowTests::emit(const OverflowCheck& check) {
  llvm::IRBuilder<> ir(instructions_[check.instruction]);
  std::vector<ExpressionValue> values;
  for (const OverflowCheck::Step& step : check.steps) {
    const auto earlier = llvm::map_to_vector(step.operands, [&](unsigned index) { return values[index]; });
    values.push_back(step.kind == Kind::Operation ? emit_operator(ir, static_cast<Operator>(step.number), earlier)
                                                  : ExpressionValue{operand(ir, step), ir.getTrue()});
  }
  return ir.CreateAnd(values.back().is_exact, ir.CreateIsNotNull(values.back().value));
}

} // namespace ferrule
