#include "frontends/ir/types.hpp"

#include <llvm/IR/DerivedTypes.h>

namespace ferrule {
namespace {

Type struct_type_of(llvm::StructType& record, const llvm::DataLayout& layout) {
  const llvm::StringRef full_name = record.hasName() ? record.getName() : "";
  const auto [keyword, rest] = full_name.split('.');
  const llvm::StringRef name = rest.split('.').first;
  if (name == "__half") return Type::of(Scalar::F16);
  if (name == "__nv_bfloat16") return Type::of(Scalar::BF16);
  Type type = Type::bytes(layout.getTypeAllocSize(&record), layout.getABITypeAlign(&record).value());
  type.name = name;
  if (keyword == "union") return type;
  type.kind = Type::Kind::Struct;
  for (const auto& [index, element] : llvm::enumerate(record.elements())) {
    // Compilers spell padding as bytes, so a byte among other fields says nothing.
    const bool maybe_padding = element->isIntegerTy(8) && record.getNumElements() > 1;
    type.fields.push_back({"", maybe_padding ? Type::bytes(1, 1) : type_of(element, layout),
                           layout.getStructLayout(&record)->getElementOffset(index)});
  }
  return type;
}

llvm::Type* scalar_type(Scalar scalar, llvm::LLVMContext& context) {
  switch (scalar) {
  case Scalar::F16: return llvm::Type::getHalfTy(context);
  case Scalar::BF16: return llvm::Type::getBFloatTy(context);
  case Scalar::F32: return llvm::Type::getFloatTy(context);
  case Scalar::F64: return llvm::Type::getDoubleTy(context);
  default: return llvm::IntegerType::get(context, 8 * info(scalar).size);
  }
}

llvm::Type* aligned_unit(std::uint64_t align, llvm::LLVMContext& context) {
  llvm::Type* word = llvm::IntegerType::get(context, 8 * std::min<unsigned>(align, 8));
  return align > 8 ? llvm::FixedVectorType::get(word, align / 8) : word;
}

/// As it lies in memory, with padding spelled out.
llvm::Type* stored_type(const Type& type, llvm::LLVMContext& context) {
  switch (type.kind) {
  case Type::Kind::Void: return llvm::Type::getVoidTy(context);
  case Type::Kind::Scalar: return scalar_type(type.scalar, context);
  case Type::Kind::Pointer: return llvm::PointerType::get(context, 0);
  case Type::Kind::Slot: return llvm::IntegerType::get(context, 8 * type.size);
  case Type::Kind::Array: return llvm::ArrayType::get(stored_type(*type.element, context), type.count());
  case Type::Kind::Bytes: {
    const std::uint64_t unit = llvm::MinAlign(llvm::MinAlign(type.size, type.align), 8);
    return llvm::ArrayType::get(aligned_unit(unit, context), type.size / unit);
  }
  case Type::Kind::Struct: break;
  }
  std::vector<llvm::Type*> elements;
  std::uint64_t end = 0;
  const auto pad_to = [&](std::uint64_t offset) {
    if (offset > end) elements.push_back(llvm::ArrayType::get(llvm::Type::getInt8Ty(context), offset - end));
  };
  for (const Field& field : type.fields) {
    if (field.type.size == 0 || field.offset < end) continue;
    pad_to(field.offset);
    elements.push_back(stored_type(field.type, context));
    end = field.offset + field.type.size;
  }
  pad_to(type.size);
  return llvm::StructType::get(context, elements, true);
}

} // namespace

Type type_of(llvm::Type* type, const llvm::DataLayout& layout) {
  if (!type->isSized()) return {};
  if (type->isIntegerTy(1)) return Type::of(Scalar::Bool);
  if (type->isPointerTy()) return Type::pointer_to({});
  const std::uint64_t size = layout.getTypeAllocSize(type);
  if (type->isIntegerTy()) return Type::signless_integer(size);
  for (const Scalar scalar : {Scalar::F16, Scalar::BF16, Scalar::F32, Scalar::F64})
    if (type == scalar_type(scalar, type->getContext())) return Type::of(scalar);
  Type opaque = Type::bytes(size, layout.getABITypeAlign(type).value());
  if (size > max_type_size) return opaque;
  if (auto* record = llvm::dyn_cast<llvm::StructType>(type)) return struct_type_of(*record, layout);
  if (!type->isArrayTy() && !type->isVectorTy()) return opaque;
  llvm::Type* element = type->getContainedType(0);
  const std::uint64_t element_size = layout.getTypeAllocSize(element);
  if (element_size <= 1) return opaque;
  Type array = Type::array_of(type_of(element, layout), size / element_size);
  array.align = opaque.align;
  return array;
}

Signature signature_of(const llvm::Function& function) {
  const llvm::DataLayout& layout = function.getDataLayout();
  Signature signature{.depth = Signature::Depth::Machine, .result = type_of(function.getReturnType(), layout)};
  for (const llvm::Argument& argument : function.args()) {
    Type type = type_of(argument.hasByValAttr() ? argument.getParamByValType() : argument.getType(), layout);
    if (type.is(Type::Kind::Pointer))
      type.to_const = !argument.hasByValAttr() && argument.hasAttribute(llvm::Attribute::ReadOnly);
    if (argument.hasByValAttr()) type.align = std::max(type.align, argument.getParamAlign().valueOrOne().value());
    signature.parameters.push_back({argument.getName().str(), std::move(type)});
  }
  return signature;
}

llvm::Type* llvm_type(const Type& type, llvm::LLVMContext& context) {
  if (type.is(ScalarClass::Boolean)) return llvm::Type::getInt1Ty(context);
  llvm::Type* stored = stored_type(type, context);
  if (!type.is_aggregate()) return stored;
  const std::uint64_t align = llvm::MinAlign(type.size, type.align);
  return llvm::StructType::get(context, {llvm::ArrayType::get(aligned_unit(align, context), 0), stored});
}

} // namespace ferrule
