// Computes 64-bit indices in 32 bits where they are known to fit.
//
// Safe code indexes in 64 bits, so that nothing overflows. A GPU has 32-bit integer units, and takes two to four
// instructions for each such step. LLVM does not mind, since i64 is legal in PTX. Given `row < 64` and `column < 64`:
//
//   %a = shl i64 %row, 6               %a = shl i32 %row.low, 6
//   %i = add i64 %a, %column     ->    %i.low = add i32 %a, %column.low
//                                      %i = zext %i.low
//
// Scalar evolution gives each value's range. The low half of a sum, a product or a bitwise operation depends only on
// the low halves of its operands, so only the result has to fit. A comparison, a minimum or a right shift needs
// operands that fit. This runs after all other optimisation, since InstCombine and IndVarSimplify would widen the
// values again.
#include "frontends/ir/analyses.hpp"
#include "linker/optimiser/passes.hpp"

#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/Analysis/ScalarEvolution.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/Transforms/Scalar/ADCE.h>
#include <llvm/Transforms/Scalar/EarlyCSE.h>

namespace ferrule {
namespace {

using llvm::Instruction;
using llvm::Value;

class Narrowing {
public:
  Narrowing(llvm::Function& function, llvm::ScalarEvolution& evolution)
      : function_(function), evolution_(evolution), ir_(function.getContext()) {}

  void run() {
    std::vector<Instruction*> instructions;
    for (llvm::BasicBlock* block : llvm::ReversePostOrderTraversal<llvm::Function*>(&function_))
      llvm::append_range(instructions, llvm::make_pointer_range(*block));
    for (Instruction* instruction : instructions) {
      measure(instruction);
      for (Value* operand : instruction->operands()) measure(operand);
    }
    std::vector<std::pair<Instruction*, Value*>> replacements;
    for (Instruction* instruction : instructions)
      if (Value* replacement = rebuild(*instruction)) replacements.emplace_back(instruction, replacement);
    for (const auto& [instruction, replacement] : replacements)
      if (auto* wide = llvm::dyn_cast<llvm::PHINode>(instruction))
        for (const auto& [value, block] : llvm::zip(wide->incoming_values(), wide->blocks()))
          llvm::cast<llvm::PHINode>(low_halves_[wide])->addIncoming(low_half(value), block);
    for (const auto& [instruction, replacement] : replacements) instruction->replaceAllUsesWith(replacement);
  }

private:
  void measure(Value* value) {
    if (!value->getType()->isIntegerTy(64)) return;
    const llvm::SCEV* expression = evolution_.getSCEV(value);
    if (evolution_.getSignedRange(expression).getMinSignedBits() <= 32) signed_.insert(value);
    if (evolution_.getUnsignedRange(expression).getActiveBits() <= 32) unsigned_.insert(value);
  }
  bool fits(const Value* value) const { return signed_.contains(value); }
  bool fits_unsigned(const Value* value) const { return unsigned_.contains(value); }

  Value* low_half(Value* value) {
    if (Value* known = low_halves_.lookup(value)) return known;
    llvm::IRBuilder<> ir(&*function_.getEntryBlock().getFirstInsertionPt());
    auto* instruction = llvm::dyn_cast<Instruction>(value);
    if (const auto after = instruction != nullptr ? instruction->getInsertionPointAfterDef() : std::nullopt)
      ir.SetInsertPoint(*after);
    const bool is_extension = llvm::isa<llvm::ZExtInst, llvm::SExtInst>(value);
    return low_halves_[value] = ir.CreateIntCast(is_extension ? instruction->getOperand(0) : value, ir.getInt32Ty(),
                                                 llvm::isa<llvm::SExtInst>(value));
  }

  /// Null unless its low half follows from those of its operands.
  Value* build_low_half(Instruction& instruction, bool operands_fit) {
    const auto operand = [&](unsigned index) { return low_half(instruction.getOperand(index)); };
    if (const auto* extremum = llvm::dyn_cast<llvm::MinMaxIntrinsic>(&instruction); extremum != nullptr && operands_fit)
      return ir_.CreateBinaryIntrinsic(extremum->getIntrinsicID(), operand(0), operand(1));
    // With its flags, a constant can still move from an index into the offset of an access.
    const auto* bits = llvm::dyn_cast<llvm::PossiblyDisjointInst>(&instruction);
    if (instruction.getOpcode() == Instruction::Add || (bits != nullptr && bits->isDisjoint())) {
      const bool is_unsigned = fits_unsigned(instruction.getOperand(0)) && fits_unsigned(instruction.getOperand(1));
      return ir_.CreateAdd(operand(0), operand(1), "", is_unsigned && fits_unsigned(&instruction),
                           operands_fit && fits(&instruction));
    }
    switch (instruction.getOpcode()) {
    case Instruction::PHI: return ir_.CreatePHI(ir_.getInt32Ty(), instruction.getNumOperands());
    case Instruction::Select: return ir_.CreateSelect(instruction.getOperand(0), operand(1), operand(2));
    case Instruction::LShr:
      if (!fits_unsigned(instruction.getOperand(0))) return nullptr;
      [[fallthrough]];
    case Instruction::Shl:
      if (const auto* distance = llvm::dyn_cast<llvm::ConstantInt>(instruction.getOperand(1));
          distance == nullptr || distance->uge(32))
        return nullptr;
      [[fallthrough]];
    case Instruction::Sub:
    case Instruction::Mul:
    case Instruction::And:
    case Instruction::Or:
    case Instruction::Xor:
      return ir_.CreateBinOp(static_cast<Instruction::BinaryOps>(instruction.getOpcode()), operand(0), operand(1));
    default: return nullptr;
    }
  }

  Value* rebuild(Instruction& instruction) {
    ir_.SetInsertPoint(&instruction);
    const bool operands_fit =
        instruction.getNumOperands() >= 2 && fits(instruction.getOperand(0)) && fits(instruction.getOperand(1));
    const auto operand = [&](unsigned index) { return low_half(instruction.getOperand(index)); };
    if (const auto* comparison = llvm::dyn_cast<llvm::ICmpInst>(&instruction)) {
      if (operands_fit) return ir_.CreateICmp(comparison->getPredicate(), operand(0), operand(1));
      const bool is_unsigned = fits_unsigned(instruction.getOperand(0)) && fits_unsigned(instruction.getOperand(1));
      return is_unsigned ? ir_.CreateICmp(comparison->getUnsignedPredicate(), operand(0), operand(1)) : nullptr;
    }
    if (Value* half =
            fits(&instruction) || fits_unsigned(&instruction) ? build_low_half(instruction, operands_fit) : nullptr) {
      low_halves_[&instruction] = half;
      if (llvm::isa<llvm::PHINode>(instruction)) ir_.SetInsertPoint(instruction.getParent()->getFirstInsertionPt());
      return ir_.CreateIntCast(half, instruction.getType(), !fits_unsigned(&instruction));
    }
    if (instruction.getOpcode() != Instruction::Mul || !operands_fit ||
        llvm::isa<llvm::Constant>(instruction.getOperand(1)))
      return nullptr;
    // Spelled out, because the back end misses it when one side is known not to be negative.
    auto* type = llvm::FunctionType::get(ir_.getInt64Ty(), {ir_.getInt32Ty(), ir_.getInt32Ty()}, false);
    llvm::CallInst* product = ir_.CreateCall(llvm::InlineAsm::get(type, "mul.wide.s32 $0, $1, $2;", "=l,r,r", false),
                                             {operand(0), operand(1)});
    product->setDoesNotAccessMemory();
    return product;
  }

  llvm::Function& function_;
  llvm::ScalarEvolution& evolution_;
  llvm::IRBuilder<> ir_;
  /// The values that fit 32 bits, in each sense.
  llvm::DenseSet<const Value*> signed_;
  llvm::DenseSet<const Value*> unsigned_;
  llvm::DenseMap<Value*, Value*> low_halves_;
};

} // namespace

void narrow_indices(Program& program) {
  llvm::PassBuilder builder;
  Analyses analyses(builder);
  llvm::FunctionPassManager tidy;
  tidy.addPass(llvm::ADCEPass());
  tidy.addPass(llvm::EarlyCSEPass());
  for (llvm::Function& function : *program.ir) {
    const LinkedFunction* linked = program.find(function);
    if (linked == nullptr || function.isDeclaration() || !linked->definition().symbol->safety) continue;
    Narrowing(function, analyses.functions.getResult<llvm::ScalarEvolutionAnalysis>(function)).run();
    analyses.functions.clear(function, "");
    tidy.run(function, analyses.functions);
  }
}

} // namespace ferrule
