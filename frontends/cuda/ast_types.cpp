#include "frontends/cuda/ast_types.hpp"

#include <clang/AST/ASTContext.h>
#include <clang/AST/DeclCXX.h>
#include <clang/AST/RecordLayout.h>
#include <clang/Basic/SourceManager.h>

namespace ferrule {
namespace {

/// CUDA's and PyTorch's headers declare these scalars as structs.
constexpr auto scalar_records = std::to_array<std::pair<llvm::StringRef, Scalar>>({
    {"__half", Scalar::F16},
    {"__nv_bfloat16", Scalar::BF16},
    {"__nv_fp8_e4m3", Scalar::F8E4M3},
    {"__nv_fp8_e5m2", Scalar::F8E5M2},
    {"ferrule::simt::f8e4m3", Scalar::F8E4M3},
    {"ferrule::simt::f8e5m2", Scalar::F8E5M2},
    {"c10::Half", Scalar::F16},
    {"c10::BFloat16", Scalar::BF16},
    {"c10::Float8_e4m3fn", Scalar::F8E4M3},
    {"c10::Float8_e5m2", Scalar::F8E5M2},
});

/// A lambda's fields are named after the variables that they capture.
std::string name_of(const clang::FieldDecl& field) {
  const auto& record = *llvm::cast<clang::CXXRecordDecl>(field.getParent());
  const clang::LambdaCapture* capture = record.isLambda() ? record.getCapture(field.getFieldIndex()) : nullptr;
  return (capture != nullptr && capture->capturesVariable() ? capture->getCapturedVar()->getName() : field.getName())
      .str();
}

class Converter {
public:
  explicit Converter(const clang::ASTContext& context) : context_(context) {}

  Type convert(clang::QualType declared) {
    const clang::QualType type = declared.getCanonicalType();
    if (type->isPointerType() || type->isReferenceType()) return convert_pointer(type->getPointeeType());
    if (type->isIncompleteType() || type->isFunctionType()) return {};
    const auto size = static_cast<std::uint64_t>(context_.getTypeSizeInChars(type).getQuantity());
    Type opaque = Type::bytes(size, context_.getTypeAlignInChars(type).getQuantity());
    if (size > max_type_size) return {};
    if (type->isBooleanType()) return Type::of(Scalar::Bool);
    // Whether plain char and an enumeration are signed is the compiler's choice, not the programmer's.
    if (type->isSpecificBuiltinType(clang::BuiltinType::Char_S) ||
        type->isSpecificBuiltinType(clang::BuiltinType::Char_U) || type->isEnumeralType())
      return Type::signless_integer(size);
    if (const auto scalar = type->isIntegerType() ? integer_scalar(size, type->isSignedIntegerType()) : std::nullopt)
      return Type::of(*scalar);
    if (type->isBFloat16Type()) return Type::of(Scalar::BF16);
    for (const Scalar scalar : {Scalar::F16, Scalar::F32, Scalar::F64})
      if (type->isRealFloatingType() && size == info(scalar).size) return Type::of(scalar);
    if (const auto* array = context_.getAsConstantArrayType(type))
      return Type::array_of(convert(array->getElementType()), array->getZExtSize());
    if (const auto* record = type->getAsCXXRecordDecl()) return convert_record(*record, std::move(opaque));
    return opaque;
  }

private:
  // A struct may point to itself, so the types behind the pointers in a pointee are not followed.
  Type convert_pointer(clang::QualType pointee) {
    const bool follow = pointer_depth_ == 0 || !context_.getBaseElementType(pointee)->isRecordType();
    ++pointer_depth_;
    Type type =
        Type::pointer_to(follow ? convert(pointee) : Type(), context_.getBaseElementType(pointee).isConstQualified());
    --pointer_depth_;
    return type;
  }

  Type convert_record(const clang::CXXRecordDecl& record, Type type) {
    const clang::TypedefNameDecl* alias = record.getTypedefNameForAnonDecl();
    type.name = alias != nullptr ? alias->getName() : record.getName();
    for (const auto& [name, scalar] : scalar_records)
      if (name == type.name || (name.ends_with(type.name) && name == record.getQualifiedNameAsString()))
        return Type::of(scalar);
    if (record.isUnion() || record.isDynamicClass() || record.isEmpty() ||
        llvm::any_of(record.fields(), [](const clang::FieldDecl* field) { return field->isBitField(); }))
      return type;

    type.kind = Type::Kind::Struct;
    const clang::ASTRecordLayout& layout = context_.getASTRecordLayout(&record);
    for (const clang::CXXBaseSpecifier& specifier : record.bases()) {
      const clang::CXXRecordDecl* base = specifier.getType()->getAsCXXRecordDecl();
      if (base->isEmpty()) continue;
      const Type part = convert(specifier.getType());
      for (Field field : part.is(Type::Kind::Struct) ? part.fields : std::vector<Field>{{"", part}}) {
        field.offset += layout.getBaseClassOffset(base).getQuantity();
        type.fields.push_back(field);
      }
    }
    for (const clang::FieldDecl* field : record.fields())
      if (!field->isZeroSize(context_))
        type.fields.push_back(
            {name_of(*field), convert(field->getType()), layout.getFieldOffset(field->getFieldIndex()) / 8});
    return type;
  }

  const clang::ASTContext& context_;
  int pointer_depth_ = 0;
};

} // namespace

Type type_of(clang::QualType type, const clang::ASTContext& context) { return Converter(context).convert(type); }

std::optional<Signature> signature_of(const clang::FunctionDecl& declaration, const llvm::Function& function) {
  if (declaration.getNumParams() != function.arg_size() || function.hasStructRetAttr()) return std::nullopt;
  Converter converter(declaration.getASTContext());
  Signature signature{.depth = Signature::Depth::Source, .result = converter.convert(declaration.getReturnType())};
  if (signature.result.is(Type::Kind::Void) != function.getReturnType()->isVoidTy()) return std::nullopt;
  for (const auto& [parameter, argument] : llvm::zip(declaration.parameters(), function.args())) {
    Type type = converter.convert(parameter->getType());
    const bool by_address = argument.getType()->isPointerTy() && !argument.hasByValAttr();
    if (type.size == 0 || (by_address && parameter->getType()->isRecordType())) return std::nullopt;
    signature.parameters.push_back({parameter->getName().str(), std::move(type)});
  }
  return signature;
}

Location location_of(clang::SourceLocation location, const clang::SourceManager& sources) {
  const clang::PresumedLoc place = sources.getPresumedLoc(sources.getFileLoc(location));
  return place.isValid() ? Location{place.getFilename(), place.getLine(), place.getColumn()} : Location{};
}

} // namespace ferrule
