// Tells the optimiser what the launcher has checked of a safe kernel's contract. This is how a check moves out of a
// kernel and into its launch: under `FERRULE_REQUIRES(x.size() == y.size())` both sizes become one value, so the check
// of `x[i]` repeats the test that `y[i]` exists, and LLVM removes it.
#include "frontends/ir/effects.hpp"
#include "frontends/ir/expression_ir.hpp"
#include "frontends/simt/lowering.hpp"

#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

namespace ferrule::simt {
namespace {

using llvm::Value;
using Step = RecipeStep::Kind;

/// What a size cannot exceed, by the types in which its names are passed.
Integer upper_bound(const Expression& size, const Recipe& recipe) {
  Integer bound = max_integer;
  if (size.op == Operator::Constant) return size.value;
  for (const RecipeStep& step : recipe)
    if (size.op == Operator::Name && step.value.op == Operator::Name && step.value.slot == size.slot &&
        step.type.size == 4)
      bound = step.type.is(ScalarClass::Signed) ? INT32_MAX : UINT32_MAX;
  if (size.op == Operator::Min)
    return std::min(upper_bound(size.operands[0], recipe), upper_bound(size.operands[1], recipe));
  if (size.op == Operator::CeilDiv && size.operands[1].op == Operator::Constant && size.operands[1].value > 0)
    return std::max<Integer>(upper_bound(size.operands[0], recipe), 0) / size.operands[1].value + 1;
  return bound;
}

} // namespace

std::vector<Value*> assume_contract(llvm::IRBuilder<>& ir, const Boundary& boundary) {
  const Contract& contract = boundary.contract;
  const Recipe recipe = contract.effective_recipe();
  llvm::Function& kernel = *ir.GetInsertBlock()->getParent();
  std::vector<Value*> values;
  std::vector<Value*> slots(contract.parameters.size() + contract.bound_names.size());
  for (const Passing& passing : boundary.parameters) {
    const unsigned first_size = passing.kind == Passing::Kind::DynamicShared ? 0 : 1;
    const unsigned end_of_extents = 1 + passing.rank;
    for (unsigned word = 0; word < end_of_extents + passing.strides; ++word) {
      llvm::Argument& argument = *kernel.getArg(values.size());
      const RecipeStep& step = recipe[values.size()];
      const bool is_extent = word >= first_size && word < end_of_extents;
      if (is_extent) {
        const unsigned bits = argument.getType()->getIntegerBitWidth();
        const llvm::APInt end(bits, bits == 32 ? std::uint64_t{1} << 31 : max_extent + 1);
        argument.addAttr(llvm::Attribute::get(ir.getContext(), llvm::Attribute::Range,
                                              llvm::ConstantRange(llvm::APInt(bits, 0), end)));
      }
      if (step.kind == Step::Argument && contract.parameters[step.value.slot].array)
        argument.addAttr(llvm::Attribute::getWithAlignment(ir.getContext(), llvm::Align(step.type.promised_align)));
      values.push_back(word >= first_size ? ir.CreateSExt(&argument, ir.getInt64Ty()) : &argument);
      if (step.value.op != Operator::Name) continue;
      // The parameter itself, or else the first size that goes by this name.
      if (Value*& slot = slots[step.value.slot]; step.kind == Step::Argument || slot == nullptr) slot = values.back();
    }
  }

  const auto assume = [&](const Expression& expression, const auto& holds) {
    // What only the launcher knows is of no use here.
    Diagnostics().attempt([&] {
      const auto [value, is_exact] = emit_expression(ir, expression, contract, slots);
      ir.CreateAssumption(ir.CreateOr(ir.CreateNot(is_exact), holds(value)));
    });
  };
  for (auto&& [step, value] : llvm::zip(recipe, values)) {
    if (step.kind != Step::Computed) continue;
    Value* passed = value;
    assume(step.value, [&](Value* computed) { return ir.CreateICmpEQ(computed, passed); });
    // Sizes that are equal become one value.
    if (step.value.op == Operator::Name || step.value.op == Operator::Constant)
      value = emit_expression(ir, step.value, contract, slots).value;
  }
  for (const Expression& requirement : contract.requirements)
    assume(requirement, [&](Value* truth) { return ir.CreateIsNotNull(truth); });
  constexpr std::array<llvm::Intrinsic::ID, 3> block_indices = {llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x,
                                                                llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_y,
                                                                llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_z};
  for (const auto& [size, index] : llvm::zip(contract.grid, block_indices)) {
    Value* place = ir.CreateZExt(ir.CreateIntrinsic(index, {}), ir.getInt64Ty());
    if (size.op == Operator::Name) assume(size, [&](Value* count) { return ir.CreateICmpULT(place, count); });
  }
  return values;
}

void fold_launch_shape(llvm::Function& kernel, const Contract& contract) {
  const Shape block = constant_shape(contract.block).value_or(Shape());
  const Recipe recipe = contract.effective_recipe();
  kernel.addFnAttr("nvvm.reqntid", spell_shape(block, ","));
  for (llvm::Instruction& instruction : llvm::instructions(kernel)) {
    const auto which = special_register_of(instruction);
    if (!which || !which->has_axis()) continue;
    auto* read = llvm::cast<llvm::CallInst>(&instruction);
    const std::size_t axis = which->axis;
    const bool of_grid = !which->is_within_block();
    // Without a clause, a launch gives the grid's x size and no other.
    if (of_grid && axis == 0 && contract.grid.empty()) continue;
    Expression size = Expression::constant(of_grid ? 1 : block[axis]);
    if (of_grid && axis < contract.grid.size()) size = contract.grid[axis];
    const Integer bound = upper_bound(size, recipe);
    if (bound < 1 || bound > max_grid_shape[axis]) continue;
    const llvm::APInt count(32, static_cast<std::uint64_t>(bound));
    if (which->is_size() && size.op == Operator::Constant)
      read->replaceAllUsesWith(llvm::ConstantInt::get(read->getType(), count));
    else if (!which->is_size() && count == 1)
      read->replaceAllUsesWith(llvm::Constant::getNullValue(read->getType()));
    else if (!which->is_size())
      read->addRangeRetAttr({llvm::APInt(32, 0), count});
  }
}

} // namespace ferrule::simt
