#include "frontends/simt/admission.hpp"

#include "abi/support/text.hpp"

#include <clang/Basic/Builtins.h>

namespace ferrule::simt {
namespace {

using namespace clang;

constexpr std::int64_t max_local_size = 512 << 10;

constexpr auto admitted_kinds = std::to_array<Stmt::StmtClass>(
    {// Statements
     Stmt::AttributedStmtClass, Stmt::BreakStmtClass, Stmt::CaseStmtClass, Stmt::CompoundStmtClass,
     Stmt::ContinueStmtClass, Stmt::CXXForRangeStmtClass, Stmt::DeclStmtClass, Stmt::DefaultStmtClass,
     Stmt::DoStmtClass, Stmt::ForStmtClass, Stmt::IfStmtClass, Stmt::NullStmtClass, Stmt::ReturnStmtClass,
     Stmt::SwitchStmtClass, Stmt::WhileStmtClass,
     // Literals, and what is known at compile time
     Stmt::CharacterLiteralClass, Stmt::ConceptSpecializationExprClass, Stmt::ConstantExprClass,
     Stmt::CXXBoolLiteralExprClass, Stmt::CXXNoexceptExprClass, Stmt::CXXNullPtrLiteralExprClass,
     Stmt::FloatingLiteralClass, Stmt::IntegerLiteralClass, Stmt::OffsetOfExprClass, Stmt::PredefinedExprClass,
     Stmt::RequiresExprClass, Stmt::SizeOfPackExprClass, Stmt::StringLiteralClass, Stmt::TypeTraitExprClass,
     Stmt::UnaryExprOrTypeTraitExprClass, Stmt::UserDefinedLiteralClass,
     // Names and operators
     Stmt::ArraySubscriptExprClass, Stmt::BinaryOperatorClass, Stmt::CompoundAssignOperatorClass,
     Stmt::ConditionalOperatorClass, Stmt::CXXRewrittenBinaryOperatorClass, Stmt::CXXThisExprClass,
     Stmt::DeclRefExprClass, Stmt::MemberExprClass, Stmt::ParenExprClass, Stmt::PseudoObjectExprClass,
     Stmt::SubstNonTypeTemplateParmExprClass, Stmt::UnaryOperatorClass,
     // Calls and casts
     Stmt::BuiltinBitCastExprClass, Stmt::CallExprClass, Stmt::CStyleCastExprClass, Stmt::CXXFunctionalCastExprClass,
     Stmt::CXXMemberCallExprClass, Stmt::CXXOperatorCallExprClass, Stmt::CXXStaticCastExprClass,
     Stmt::ImplicitCastExprClass,
     // Initialisation
     Stmt::ArrayInitIndexExprClass, Stmt::ArrayInitLoopExprClass, Stmt::CXXBindTemporaryExprClass,
     Stmt::CXXConstructExprClass, Stmt::CXXDefaultArgExprClass, Stmt::CXXDefaultInitExprClass,
     Stmt::CXXInheritedCtorInitExprClass, Stmt::CXXParenListInitExprClass, Stmt::CXXScalarValueInitExprClass,
     Stmt::CXXTemporaryObjectExprClass, Stmt::ExprWithCleanupsClass, Stmt::ImplicitValueInitExprClass,
     Stmt::InitListExprClass, Stmt::LambdaExprClass, Stmt::MaterializeTemporaryExprClass, Stmt::OpaqueValueExprClass});

constexpr auto kind_advice = std::to_array<std::pair<Stmt::StmtClass, const char*>>({
    {Stmt::GCCAsmStmtClass, "inline PTX cannot be checked; put it in FERRULE_UNSAFE { ... }"},
    {Stmt::GotoStmtClass, "'goto' can skip an initialisation; use 'break', 'continue' or a lambda that returns"},
    {Stmt::LabelStmtClass, "safe code has no labels; use 'break', 'continue' or a lambda that returns"},
    {Stmt::CXXNewExprClass, "safe code has no 'new'; use a local variable or an Array"},
    {Stmt::CXXDeleteExprClass, "safe code has no 'delete'; use a local variable or an Array"},
    {Stmt::CXXTryStmtClass, "a GPU has no exceptions; use assert()"},
    {Stmt::CXXThrowExprClass, "a GPU has no exceptions; use assert()"},
    {Stmt::CXXConstCastExprClass, "'const_cast' could write to what other threads read; copy the value instead"},
    {Stmt::CXXReinterpretCastExprClass,
     "'reinterpret_cast' cannot be checked; use std::bit_cast for a value, or load<N>() for a wide access"},
    {Stmt::CXXStdInitializerListExprClass, "std::initializer_list is a pointer; write Array{a, b, c}"},
    {Stmt::CXXPseudoDestructorExprClass, "a variable lives to the end of its scope; do not call its destructor"},
    {Stmt::StmtExprClass, "a statement expression cannot be checked; call a lambda instead"},
});

constexpr auto admitted_casts = std::to_array<CastKind>(
    {CK_ArrayToPointerDecay, CK_BuiltinFnToFnPtr, CK_ConstructorConversion, CK_DerivedToBase, CK_FloatingCast,
     CK_FloatingToBoolean, CK_FloatingToIntegral, CK_FunctionToPointerDecay, CK_IntegralCast, CK_IntegralToBoolean,
     CK_IntegralToFloating, CK_LValueToRValue, CK_LValueToRValueBitCast, CK_NoOp, CK_NullToPointer, CK_PointerToBoolean,
     CK_ToVoid, CK_UncheckedDerivedToBase, CK_UserDefinedConversion});

/// None of these promises the optimiser anything, or names other code.
constexpr auto admitted_attributes = std::to_array<attr::Kind>(
    {attr::AbiTag,     attr::Aligned,      attr::AlwaysInline, attr::Annotate,    attr::Artificial,
     attr::ConstInit,  attr::CUDAConstant, attr::CUDADevice,   attr::CUDAGlobal,  attr::CUDAHost,
     attr::CUDAShared, attr::Deprecated,   attr::EnableIf,     attr::FallThrough, attr::LifetimeBound,
     attr::Likely,     attr::LoopHint,     attr::NoDebug,      attr::NoInline,    attr::NoThrow,
     attr::Unlikely,   attr::Unused,       attr::Used,         attr::Visibility,  attr::WarnUnusedResult});

/// Without their "__builtin_", and without the letters that give the operand's width.
constexpr auto admitted_builtins = std::to_array<llvm::StringRef>({"abs",
                                                                   "as_const",
                                                                   "bitreverse",
                                                                   "bswap",
                                                                   "clz",
                                                                   "copysign",
                                                                   "ctz",
                                                                   "expect",
                                                                   "fabs",
                                                                   "ffs",
                                                                   "fma",
                                                                   "fmax",
                                                                   "fmin",
                                                                   "forward",
                                                                   "huge_val",
                                                                   "inf",
                                                                   "is_constant_evaluated",
                                                                   "isfinite",
                                                                   "isinf",
                                                                   "isnan",
                                                                   "move",
                                                                   "move_if_noexcept",
                                                                   "nan",
                                                                   "nans",
                                                                   "parity",
                                                                   "popcount",
                                                                   "rotateleft",
                                                                   "rotateright",
                                                                   "signbit",
                                                                   "sqrt",
                                                                   "__syncthreads"});

Objection object_to_record(const CXXRecordDecl& record, QualType type, const Library& library) {
  if (!record.hasDefinition()) return std::nullopt;
  if (record.hasFlexibleArrayMember())
    return concat(library.spell(type), " ends in an array without a size; give it one");
  if (record.isDynamicClass())
    return concat(library.spell(type),
                  " has virtual functions or bases, which are reached through pointers; use a template or a switch");
  const auto is_packed = [](const Decl* part) { return part->hasAttr<PackedAttr>(); };
  if (is_packed(&record) || record.hasAttr<MaxFieldAlignmentAttr>() || llvm::any_of(record.fields(), is_packed))
    return concat(library.spell(type), " is packed, so its fields may be misaligned; order the fields by size instead");
  return std::nullopt;
}

bool drops_const(QualType from, QualType to, const ASTContext& ast) {
  if (from->isPointerType() && to->isPointerType())
    return drops_const(from->getPointeeType(), to->getPointeeType(), ast);
  return ast.getBaseElementType(from).isConstQualified() && !ast.getBaseElementType(to).isConstQualified();
}

} // namespace

Objection object_to_kind(const Stmt& statement) {
  if (llvm::is_contained(admitted_kinds, statement.getStmtClass())) return std::nullopt;
  for (const auto& [kind, advice] : kind_advice)
    if (kind == statement.getStmtClass()) return advice;
  return concat("this construct (", statement.getStmtClassName(),
                ") is not part of safe C++; put it in FERRULE_UNSAFE { ... }");
}

Objection object_to_type(QualType type, const Library& library) {
  const ASTContext& ast = library.ast;
  // This spelling of the attribute is a part of the type, and not of the declaration.
  if (const auto* function = type->getAs<FunctionType>(); function != nullptr && function->getNoReturnAttr())
    return "the attribute 'noreturn' makes a promise that nothing checks; remove it";
  if (type->isPlaceholderType() || type->isVoidType() || type->isFunctionType()) return std::nullopt;
  if (type.hasAddressSpace()) return concat(library.spell(type), " names an address space; use Shared or a view");
  if (type->isReferenceType()) return object_to_type(type->getPointeeType(), library);
  if (!type->isIncompleteType() && ast.getTypeInfo(type).AlignRequirement == AlignRequirementKind::RequiredByTypedef)
    return concat(library.spell(type), " claims an alignment that nothing checks; put alignas on a struct instead");
  if (!type->isIncompleteType() && ast.getTypeSizeInChars(type).getQuantity() > max_local_size)
    return concat(library.spell(type), " is larger than the 512 KB that a thread can have; pass a view instead");
  if (any_part(type, [](QualType part, const CXXRecordDecl* /*owner*/) {
        return part->isArrayType() && Library::holds_references(part);
      }))
    return concat(library.spell(type), " has an array of things that hold references; capture by value instead");
  if (const ConstantArrayType* array = ast.getAsConstantArrayType(type))
    return object_to_type(array->getElementType(), library);
  if (type->isArrayType()) return concat("the size of ", library.spell(type), " is not a constant; use a fixed size");
  if (type->isRecordType()) {
    // The functions that the compiler writes reach the members' members, and are not judged.
    Objection objection;
    any_part(type, [&](QualType part, const CXXRecordDecl* /*owner*/) {
      if (const CXXRecordDecl* record = part->getAsCXXRecordDecl())
        objection = object_to_record(*record, part, library);
      return objection.has_value();
    });
    return objection;
  }
  const bool is_number = (type->isBuiltinType() || type->isEnumeralType()) && ast.getTypeSize(type) <= 64 &&
                         !type->isSpecificBuiltinType(BuiltinType::LongDouble);
  if (is_number || type->isPointerType()) return std::nullopt;
  if (type->isMemberPointerType())
    return "a pointer to a member cannot be checked; pass a lambda that picks the member";
  return concat(library.spell(type),
                " is not a type of safe C++; use numbers of up to 64 bits, structs, Array and Pack");
}

Objection object_to_cast(const CastExpr& cast, const Library& library) {
  const QualType from = cast.getSubExpr()->getType();
  const QualType to = cast.getType();
  if (cast.getCastKind() == CK_BaseToDerived)
    return concat("nothing shows that this object is a ", library.spell(to), "; pass the derived type to a template");
  if (!llvm::is_contained(admitted_casts, cast.getCastKind()))
    return concat("a cast from ", library.spell(from), " to ", library.spell(to),
                  " cannot be checked; use std::bit_cast for a value, or FERRULE_UNSAFE { ... }");
  if (cast.getCastKind() == CK_LValueToRValueBitCast && !(library.is_inert(from) && library.is_inert(to)))
    return concat("a bit cast from ", library.spell(from), " to ", library.spell(to),
                  " would forge or expose a borrow");
  if ((cast.isGLValue() || (to->isPointerType() && from->isPointerType())) && drops_const(from, to, library.ast))
    return "this cast drops 'const', so it could write to what other threads read; copy the value instead";
  return std::nullopt;
}

Objection object_to_attribute(const Attr& attribute) {
  const auto* hint = dyn_cast<LoopHintAttr>(&attribute);
  if (hint != nullptr && hint->getOption() != LoopHintAttr::Unroll && hint->getOption() != LoopHintAttr::UnrollCount)
    return "of the hints for loops, safe code may use only '#pragma unroll'";
  if (llvm::is_contained(admitted_attributes, attribute.getKind())) return std::nullopt;
  if (isa<CUDALaunchBoundsAttr>(attribute)) return "give the block's size as FERRULE_KERNEL(block(256))";
  return concat("the attribute ", quote(attribute.getSpelling()), " makes a promise that nothing checks; remove it");
}

Objection object_to_builtin(const FunctionDecl& builtin) {
  llvm::StringRef name = builtin.getName();
  const bool is_clangs = name.consume_front("__builtin_") || name.starts_with("__") || builtin.isInStdNamespace();
  const auto is_form_of = [&](llvm::StringRef stem) {
    return name.starts_with(stem) && name.substr(stem.size()).ltrim("fglb0123456789").empty();
  };
  // Clang compiles std::move and its kin to their argument, however they are declared.
  const QualType result = builtin.getReturnType().getNonReferenceType();
  const QualType argument = builtin.param_empty() ? result : builtin.getParamDecl(0)->getType().getNonReferenceType();
  const ASTContext& ast = builtin.getASTContext();
  const bool is_honest = !builtin.isInStdNamespace() ||
                         (ast.hasSameUnqualifiedType(argument, result) && !drops_const(argument, result, ast));
  if (is_clangs && is_honest && llvm::any_of(admitted_builtins, is_form_of)) return std::nullopt;
  return concat(quote(builtin.getName()),
                " is a built-in function that safe code may not call; put it in FERRULE_UNSAFE { ... }");
}

Objection object_to_global(const VarDecl& variable, const Library& library) {
  const std::string name = Library::spell(variable);
  const QualType type = variable.getType();
  if (variable.hasAttr<CUDASharedAttr>())
    return concat("any thread could write the __shared__ variable ", name,
                  " at any time; declare a Shared<T, N> instead");
  if (!library.is_inert(type)) return concat(name, " outlives what it borrows or calls; make it a local variable");
  const VarDecl* definition = nullptr;
  const bool has_mutable_part = any_part(type, [](QualType part, const CXXRecordDecl* /*owner*/) {
    const CXXRecordDecl* record = part->getAsCXXRecordDecl();
    return record != nullptr && record->hasDefinition() && record->hasMutableFields();
  });
  if (!type.isConstant(library.ast) || has_mutable_part)
    return concat("all threads share the variable ", name,
                  ", so they could race on it; make it constexpr, or pass an Atomic");
  if (variable.getAnyInitializer(definition) == nullptr || !definition->hasConstantInitialization())
    return concat("the value of ", name, " is not known at compile time; make it constexpr, or pass it as a parameter");
  return std::nullopt;
}

} // namespace ferrule::simt
