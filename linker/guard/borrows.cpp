#include "linker/guard/borrows.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/expression_ir.hpp"

namespace ferrule {

using llvm::Value;

bool CallChecks::is_stated(const Parameter& parameter) {
  return parameter.array && llvm::all_of(llvm::concat<const Size>(parameter.array->extents, parameter.array->strides),
                                         [](const Size& size) { return size.has_value(); });
}

CallChecks::Borrow CallChecks::borrow(std::size_t slot) {
  const Parameter& parameter = contract_.parameters[slot];
  const ArraySpec& array = *parameter.array;
  Value* element = ir_.getInt64(parameter.type.size);
  Borrow borrow{{concat(quote(parameter.name), " in ", quote(contract_.name)), marker_.getArgOperand(slot),
                 parameter.type.size, element},
                ir_.getTrue()};
  const auto require = [&](Value* holds) { borrow.is_valid = ir_.CreateAnd(holds, borrow.is_valid); };
  const auto evaluate = [&](const Size& size) {
    const auto [value, is_exact] =
        emit_expression(ir_, size.value_or(Expression()), contract_, llvm::to_vector_of<Value*>(marker_.args()));
    require(is_exact);
    return value;
  };
  const auto multiply = [&](Value* left, Value* right) {
    Value* product = ir_.CreateBinaryIntrinsic(llvm::Intrinsic::smul_with_overflow, left, right);
    require(ir_.CreateNot(ir_.CreateExtractValue(product, 1)));
    return ir_.CreateExtractValue(product, 0);
  };
  for (const auto& [axis, size] : llvm::enumerate(array.extents)) {
    Value* extent = evaluate(size);
    require(ir_.CreateIsNotNeg(extent));
    if (array.strides.empty()) {
      borrow.memory.run = multiply(borrow.memory.run, extent);
      continue;
    }
    Value* stride = ir_.CreateSelect(ir_.CreateICmpSGT(extent, ir_.getInt64(1)),
                                     multiply(evaluate(array.strides[axis]), element), ir_.getInt64(0));
    multiply(stride, extent);
    Value* step = ir_.CreateBinaryIntrinsic(llvm::Intrinsic::abs, stride, ir_.getFalse());
    Value* divisor = ir_.CreateBinaryIntrinsic(llvm::Intrinsic::umax, step, ir_.getInt64(1));
    borrow.memory.axes.push_back({extent, stride, ir_.CreateUDiv(ir_.getInt64(~std::uint64_t{0}), divisor)});
  }
  borrow.memory.run = ir_.CreateSelect(borrow.is_valid, borrow.memory.run, ir_.getInt64(0));
  return borrow;
}

void CallChecks::check_requirement(const Expression& requirement) {
  ir_.SetInsertPoint(&marker_);
  const auto [value, is_exact] =
      emit_expression(ir_, requirement, contract_, llvm::to_vector_of<Value*>(marker_.args()));
  emitter_.report_unless(ir_.CreateAnd(is_exact, ir_.CreateIsNotNull(value)), FaultKind::Requirement,
                         to_string(requirement));
}

void CallChecks::check_argument(std::size_t slot, llvm::ArrayRef<Value*> objects) {
  const Parameter& parameter = contract_.parameters[slot];
  ir_.SetInsertPoint(&marker_);
  const auto [memory, is_valid] = borrow(slot);
  std::vector<AllowedMemory> owners;
  for (Value* object : objects) owners.push_back(emitter_.memory_of(*object));
  const auto [lead, span] = hull_of(ir_, memory);
  Value* fits = nullptr;
  if (memory.axes.empty()) {
    fits = emitter_.test(owners, memory.base, span).is_inside;
  } else {
    // Its first and its last element. Those between are checked where they are accessed.
    Value* element = ir_.getInt64(memory.element);
    Value* first = ir_.CreatePtrAdd(memory.base, ir_.CreateNeg(lead));
    Value* has_first = emitter_.test(owners, first, element).is_inside;
    Value* last = ir_.CreatePtrAdd(first, ir_.CreateSub(span, element));
    fits = ir_.CreateAnd(has_first, emitter_.test(owners, last, element).is_inside);
  }
  fits = ir_.CreateAnd(fits, is_aligned(ir_, memory.base, parameter.alignment()));
  fits = ir_.CreateAnd(ir_.CreateOr(fits, ir_.CreateIsNull(span)), is_valid);
  if (parameter.array->optional) fits = ir_.CreateOr(fits, ir_.CreateIsNull(memory.base));
  emitter_.report_unless(fits, FaultKind::Argument,
                         concat(quote(contract_.name), " is not given all of ", to_string(parameter)));
}

} // namespace ferrule
