// A dense array takes one comparison. So does a strided one that turns out to have no gaps, as most do, whatever the
// order of its axes. Otherwise the offset is taken apart, from the greatest stride to the least:
//
//   x: f32[3, 2] strides [5, 1]      offset 28 = 1 * 20 + 8,  and 8 bytes are past the run of 2 elements
//
// That finds the element if the axes nest, as those of any slice of a dense array do. If they do not, as in a sliding
// window, the access is held to the array's lowest and highest address.
#include "linker/guard/allowed_memory.hpp"

#include "frontends/ir/safe_code.hpp"

namespace ferrule {
namespace {

using llvm::Value;
using Builder = llvm::IRBuilder<>;

Value* minimum(Builder& ir, Value* a, Value* b) { return ir.CreateBinaryIntrinsic(llvm::Intrinsic::umin, a, b); }
Value* magnitude(Builder& ir, Value* a) { return ir.CreateBinaryIntrinsic(llvm::Intrinsic::abs, a, ir.getFalse()); }
Value* last_of(Builder& ir, const AllowedMemory::Axis& axis) { return ir.CreateSub(axis.extent, ir.getInt64(1)); }

/// Whether `bytes` at `offset` lie in `size`, with all but one comparison independent of the offset.
Value* fits(Builder& ir, Value* offset, Value* bytes, Value* size) {
  Value* end = ir.CreateAdd(size, ir.getInt64(1));
  return ir.CreateICmpULT(offset, ir.CreateBinaryIntrinsic(llvm::Intrinsic::usub_sat, end, bytes));
}

/// Of a wide access that starts inside, the index is that of the first element beyond.
AddressTest test_run(Builder& ir, const AllowedMemory& memory, Value* offset, Value* bytes) {
  Value* element = ir.getInt64(memory.element);
  Value* stray = ir.CreateSelect(ir.CreateICmpULT(offset, memory.run), memory.run, offset);
  return {fits(ir, offset, bytes, memory.run), ir.CreateSDiv(stray, element), ir.CreateUDiv(memory.run, element)};
}

/// A GPU has no instruction for it. The product is too small by at most one.
Value* divide(Builder& ir, Value* dividend, Value* divisor, Value* reciprocal) {
  llvm::Type* wide = ir.getInt128Ty();
  Value* product = ir.CreateMul(ir.CreateZExt(dividend, wide), ir.CreateZExt(reciprocal, wide));
  Value* guess = ir.CreateTrunc(ir.CreateLShr(product, 64), ir.getInt64Ty());
  Value* is_short = ir.CreateICmpUGE(ir.CreateSub(dividend, ir.CreateMul(guess, divisor)), divisor);
  return ir.CreateAdd(guess, ir.CreateZExt(is_short, ir.getInt64Ty()));
}

std::vector<AllowedMemory::Axis> by_falling_stride(Builder& ir, llvm::ArrayRef<AllowedMemory::Axis> axes) {
  std::vector<AllowedMemory::Axis> sorted;
  for (AllowedMemory::Axis next : axes) {
    for (AllowedMemory::Axis& earlier : sorted) {
      Value* is_greater = ir.CreateICmpUGT(magnitude(ir, next.stride), magnitude(ir, earlier.stride));
      const auto pick = [&](const AllowedMemory::Axis& a, const AllowedMemory::Axis& b) -> AllowedMemory::Axis {
        return {ir.CreateSelect(is_greater, a.extent, b.extent), ir.CreateSelect(is_greater, a.stride, b.stride),
                ir.CreateSelect(is_greater, a.reciprocal, b.reciprocal)};
      };
      std::tie(earlier, next) = std::pair(pick(next, earlier), pick(earlier, next));
    }
    sorted.push_back(next);
  }
  return sorted;
}

/// `offset` counts from the lowest address.
AddressTest find_element(Builder& ir, AllowedMemory memory, Value* offset, Value* bytes, Value* is_in_hull) {
  std::vector<AllowedMemory::Axis> axes = by_falling_stride(ir, memory.axes);
  Value* nests = ir.getTrue();
  Value* span = memory.run;
  for (AllowedMemory::Axis& axis : llvm::reverse(axes)) {
    Value* step = magnitude(ir, axis.stride);
    nests = ir.CreateAnd(nests, ir.CreateOr(ir.CreateIsNull(step), ir.CreateICmpUGE(step, span)));
    span = ir.CreateAdd(span, ir.CreateMul(step, last_of(ir, axis)));
    // Runs that are adjacent make a longer one, and a wide access may cross from one to the next.
    Value* continues = ir.CreateICmpEQ(step, memory.run);
    memory.run = ir.CreateSelect(continues, ir.CreateMul(step, axis.extent), memory.run);
    axis.stride = ir.CreateSelect(continues, ir.getInt64(0), axis.stride);
  }

  std::vector<AddressTest> steps;
  for (const AllowedMemory::Axis& axis : axes) {
    Value* step = magnitude(ir, axis.stride);
    // Rounding down, a negative offset has the complement of its complement's quotient.
    Value* sign = ir.CreateAShr(offset, 63);
    Value* wanted = ir.CreateXor(divide(ir, ir.CreateXor(offset, sign), step, axis.reciprocal), sign);
    Value* index = minimum(ir, wanted, last_of(ir, axis));
    Value* shown = ir.CreateSelect(ir.CreateIsNeg(axis.stride), ir.CreateSub(last_of(ir, axis), wanted), wanted);
    steps.push_back({ir.CreateOr(ir.CreateIsNull(step), ir.CreateICmpEQ(index, wanted)), shown, axis.extent});
    offset = ir.CreateSub(offset, ir.CreateMul(index, step));
  }
  AddressTest test = test_run(ir, memory, offset, bytes);
  for (const AddressTest& step : llvm::reverse(steps)) {
    test.index = ir.CreateSelect(step.is_inside, test.index, step.index);
    test.extent = ir.CreateSelect(step.is_inside, test.extent, step.extent);
  }
  test.is_inside = ir.CreateAnd(is_in_hull, ir.CreateOr(ir.CreateNot(nests), test.is_inside));
  return test;
}

} // namespace

std::pair<Value*, Value*> hull_of(Builder& ir, const AllowedMemory& memory) {
  Value* lead = ir.getInt64(0);
  Value* span = memory.run;
  Value* is_empty = ir.CreateIsNull(memory.run);
  for (const AllowedMemory::Axis& axis : memory.axes) {
    Value* reach = ir.CreateMul(magnitude(ir, axis.stride), last_of(ir, axis));
    lead = ir.CreateAdd(lead, ir.CreateSelect(ir.CreateIsNeg(axis.stride), reach, ir.getInt64(0)));
    span = ir.CreateAdd(span, reach);
    is_empty = ir.CreateOr(is_empty, ir.CreateIsNull(axis.extent));
  }
  return {lead, ir.CreateSelect(is_empty, ir.getInt64(0), span)};
}

Value* is_aligned(Builder& ir, Value* address, std::uint64_t align) {
  return ir.CreateIsNull(ir.CreateAnd(ir.CreatePtrToInt(address, ir.getInt64Ty()), align - 1));
}

Value* offset_in(Builder& ir, const AllowedMemory& memory, Value* address) {
  const auto number = [&](Value* pointer) {
    const bool is_one_space = address->getType() == memory.base->getType();
    return ir.CreatePtrToInt(is_one_space ? pointer : ir.CreateAddrSpaceCast(pointer, ir.getPtrTy()), ir.getInt64Ty());
  };
  Value* end = number(address);
  return ir.CreateSub(end, number(memory.base));
}

AddressTest test_offset(Builder& ir, const AllowedMemory& memory, Value* offset, Value* bytes) {
  if (memory.axes.empty()) return test_run(ir, memory, offset, bytes);
  const auto [lead, span] = hull_of(ir, memory);
  Value* size = memory.run;
  for (const AllowedMemory::Axis& axis : memory.axes)
    size = ir.CreateMul(size, ir.CreateSelect(ir.CreateIsNull(axis.stride), ir.getInt64(1), axis.extent));
  offset = ir.CreateAdd(offset, lead);
  Value* is_in_hull = fits(ir, offset, bytes, span);

  llvm::BasicBlock* start = ir.GetInsertBlock();
  Builder slow(emit_unless(ir, ir.CreateAnd(is_in_hull, ir.CreateICmpUGE(size, span))));
  const AddressTest found = find_element(slow, memory, offset, bytes, is_in_hull);
  const auto join = [&](Value* value, Value* otherwise) {
    llvm::PHINode* either = llvm::PHINode::Create(value->getType(), 2, "", ir.GetInsertBlock()->begin());
    either->addIncoming(value, slow.GetInsertBlock());
    either->addIncoming(otherwise, start);
    return either;
  };
  return {join(found.is_inside, ir.getTrue()), join(found.index, ir.getInt64(0)), join(found.extent, ir.getInt64(0))};
}

} // namespace ferrule
