#include "linker/resolve/conversion.hpp"

#include "abi/type_match.hpp"

#include <llvm/IR/Module.h>

namespace ferrule {
namespace {

using llvm::Value;

bool is_scalar(Carrier carrier) { return !carrier.in_memory && !carrier.type->isAggregateType(); }

Value* convert_scalar(llvm::IRBuilder<>& ir, Value* value, llvm::Type* to, const Type& logical) {
  llvm::Type* from = value->getType();
  if (from->isPointerTy() && to->isPointerTy()) return ir.CreateAddrSpaceCast(value, to);
  const llvm::DataLayout& layout = ir.GetInsertBlock()->getDataLayout();
  value = ir.CreateBitOrPointerCast(value, ir.getIntNTy(layout.getTypeSizeInBits(from)));
  if (value->getType()->getIntegerBitWidth() > 8 * logical.size)
    value = ir.CreateTrunc(value, ir.getIntNTy(8 * logical.size));
  if (to->isIntegerTy(1)) return ir.CreateIsNotNull(value);
  const bool is_signed = logical.is(ScalarClass::Signed) && !from->isIntegerTy(1);
  return ir.CreateBitOrPointerCast(ir.CreateIntCast(value, ir.getIntNTy(layout.getTypeSizeInBits(to)), is_signed), to);
}

} // namespace

llvm::AllocaInst* create_temporary(llvm::IRBuilder<>& ir, std::uint64_t size, std::uint64_t align) {
  llvm::BasicBlock& entry = ir.GetInsertBlock()->getParent()->getEntryBlock();
  llvm::AllocaInst* temporary =
      llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(llvm::ArrayType::get(ir.getInt8Ty(), size));
  temporary->setAlignment(llvm::Align(align));
  return temporary;
}

Value* convert(llvm::IRBuilder<>& ir, Value* value, Carrier from, Carrier to, const Type& declared) {
  const Type& logical = unwrap(declared);
  if (is_scalar(from) && is_scalar(to)) return convert_scalar(ir, value, to.type, logical);
  if (from == to && !from.in_memory) return value;

  const llvm::DataLayout& layout = ir.GetInsertBlock()->getDataLayout();
  const std::uint64_t given = layout.getTypeAllocSize(from.type);
  const std::uint64_t wanted = layout.getTypeAllocSize(to.type);
  const std::uint64_t size = std::max({given, wanted, logical.size});
  // The widest alignment that any producer gives a parameter by its own choice is 16.
  llvm::AllocaInst* temporary = create_temporary(
      ir, size, std::max({std::uint64_t{16}, declared.align, layout.getABITypeAlign(to.type).value()}));
  llvm::Type* bits = logical.is(Type::Kind::Pointer) ? static_cast<llvm::Type*>(ir.getPtrTy())
                                                     : ir.getIntNTy(8 * std::min<std::uint64_t>(logical.size, 64));
  if (from.in_memory)
    ir.CreateMemCpy(temporary, temporary->getAlign(), value, value->getPointerAlignment(layout), given);
  else
    ir.CreateAlignedStore(is_scalar(from) ? convert_scalar(ir, value, bits, logical) : value, temporary,
                          temporary->getAlign());
  if (to.in_memory) return temporary;
  Value* loaded = ir.CreateAlignedLoad(is_scalar(to) ? bits : to.type, temporary, temporary->getAlign());
  return is_scalar(to) ? convert_scalar(ir, loaded, to.type, logical) : loaded;
}

} // namespace ferrule
