// Arithmetic, structs and assignments. Numbers are exact, whatever their types, and a pointer is one with its pointee.
#include "abi/support/text.hpp"
#include "frontends/cuda/launches/interpreter.hpp"

#include <clang/AST/ASTContext.h>
#include <clang/AST/Attr.h>
#include <clang/Basic/SourceManager.h>
#include <clang/Lex/Lexer.h>
#include <llvm/ADT/TypeSwitch.h>

namespace ferrule::host {
namespace {

constexpr auto operators = std::to_array<std::pair<clang::BinaryOperatorKind, Operator>>({
    {clang::BO_Mul, Operator::Multiply},
    {clang::BO_Div, Operator::Divide},
    {clang::BO_Rem, Operator::Remainder},
    {clang::BO_Add, Operator::Add},
    {clang::BO_Sub, Operator::Subtract},
    {clang::BO_LT, Operator::Less},
    {clang::BO_LE, Operator::LessEqual},
    {clang::BO_GT, Operator::Greater},
    {clang::BO_GE, Operator::GreaterEqual},
    {clang::BO_EQ, Operator::Equal},
    {clang::BO_NE, Operator::NotEqual},
    {clang::BO_LAnd, Operator::And},
    {clang::BO_LOr, Operator::Or},
});

bool is_power_of_two(Integer number) { return number > 0 && (number & (number - 1)) == 0; }

/// N, of `#define N 1024`. Empty unless a macro's body starts with the expression.
std::string macro_of(const clang::Expr& expression, const clang::ASTContext& context) {
  const clang::SourceManager& sources = context.getSourceManager();
  const clang::SourceLocation start = expression.getBeginLoc();
  if (!sources.isMacroBodyExpansion(start) || !sources.isAtStartOfImmediateMacroExpansion(start)) return "";
  return clang::Lexer::getImmediateMacroName(start, sources, context.getLangOpts()).str();
}

/// What a node that only wraps an expression stands for. Null for any other.
const clang::Expr* unwrapped(const clang::Expr* expression) {
  return llvm::TypeSwitch<const clang::Expr*, const clang::Expr*>(expression)
      .Case<clang::ParenExpr, clang::FullExpr, clang::MaterializeTemporaryExpr, clang::CXXBindTemporaryExpr,
            clang::CXXStdInitializerListExpr>([](const auto* outer) { return outer->getSubExpr(); })
      .Case<clang::CXXDefaultArgExpr, clang::CXXDefaultInitExpr>([](const auto* outer) { return outer->getExpr(); })
      .Case([](const clang::SubstNonTypeTemplateParmExpr* outer) { return outer->getReplacement(); })
      .Default([](const clang::Expr*) { return nullptr; });
}

} // namespace

Value Interpreter::value_of(const clang::Expr* expression) {
  if (expression == nullptr || expression->isInstantiationDependent() || --steps_left_ < 0) return values_.fresh();
  if (const clang::Expr* inner = unwrapped(expression);
      inner != nullptr || llvm::isa<clang::IntegerLiteral>(expression)) {
    const Value value = inner != nullptr ? value_of(inner) : as_constant(*expression);
    const std::optional<Integer> number = value->constant();
    const std::string macro = number ? macro_of(*expression, context_) : "";
    return number && !macro.empty() ? values_.named_constant(macro, *number) : value;
  }
  return llvm::TypeSwitch<const clang::Expr*, Value>(expression)
      .Case<clang::DeclRefExpr, clang::CastExpr, clang::UnaryOperator, clang::BinaryOperator,
            clang::ConditionalOperator, clang::MemberExpr, clang::InitListExpr, clang::CXXConstructExpr,
            clang::CallExpr>([&](const auto* node) { return value_of(*node); })
      .Case([&](const clang::ArraySubscriptExpr* element) {
        const Value array = value_of(element->getBase());
        return values_.member(array, value_of(element->getIdx())->key);
      })
      .Case([&](const clang::FloatingLiteral* literal) {
        const llvm::APFloat number = literal->getValue();
        return number.isInteger() ? values_.constant(static_cast<Integer>(literal->getValueAsApproximateDouble()))
                                  : values_.fresh();
      })
      .Case<clang::CXXNullPtrLiteralExpr, clang::GNUNullExpr, clang::ImplicitValueInitExpr>(
          [&](const auto*) { return values_.constant(0); })
      .Case([&](const clang::CXXThisExpr*) {
        const Value object = is_constructing() ? state_.variables.lookup(call_stack_.back()) : nullptr;
        return object != nullptr ? object : values_.unknown("this");
      })
      .Case([&](const clang::CXXThrowExpr*) {
        state_.is_reached = false;
        return values_.fresh();
      })
      .Case([&](const clang::StmtExpr* block) {
        execute(block->getSubStmt());
        return values_.fresh();
      })
      .Default([&](const clang::Expr* other) {
        const Value number = as_constant(*other);
        return number != nullptr ? number : values_.fresh();
      });
}

/// Null if it is none.
Value Interpreter::as_constant(const clang::Expr& expression) {
  clang::Expr::EvalResult result;
  if (expression.isValueDependent() || !expression.EvaluateAsInt(result, context_)) return nullptr;
  const llvm::APSInt& number = result.Val.getInt();
  if (number.getBitWidth() > 64) return values_.fresh();
  return values_.constant(number.isSigned() ? Integer{number.getSExtValue()} : Integer{number.getZExtValue()});
}

Value Interpreter::value_of(const clang::DeclRefExpr& reference) {
  const clang::ValueDecl* declaration = reference.getDecl();
  if (const Value known = state_.variables.lookup(declaration);
      known != nullptr && !llvm::isa<clang::FunctionDecl>(declaration))
    return known;
  if (const auto* function = llvm::dyn_cast<clang::FunctionDecl>(declaration);
      function != nullptr && function->hasAttr<clang::CUDAGlobalAttr>())
    return values_.kernel(*function);
  const auto* variable = llvm::dyn_cast<clang::VarDecl>(declaration);
  Value value = as_constant(reference);
  if (variable == nullptr) return value != nullptr ? value : values_.fresh();
  if (value == nullptr) {
    // An initialiser may name its own variable.
    value = state_.variables[variable] = values_.unknown(concat('#', variable->getID()));
    if (variable->getType().isConstQualified() && variable->hasInit()) value = value_of(variable->getInit());
  }
  set(*variable, value);
  return state_.variables[variable];
}

Value Interpreter::value_of(const clang::CastExpr& cast) {
  if (cast.getCastKind() == clang::CK_NullToPointer) return values_.constant(0);
  const Value value = value_of(cast.getSubExpr());
  // `__builtin_expect(!!(x), 0)` takes a condition through a long.
  const Operator op = value->expression.op;
  const bool is_condition = op == Operator::Not || (op >= Operator::Less && op <= Operator::Or);
  if (cast.getCastKind() != clang::CK_IntegralToBoolean || is_condition) return value;
  return values_.apply(Operator::NotEqual, {value, values_.constant(0)});
}

Value Interpreter::value_of(const clang::UnaryOperator& operation) {
  const Value value = value_of(operation.getSubExpr());
  if (operation.isIncrementDecrementOp()) {
    const Operator op = operation.isIncrementOp() ? Operator::Add : Operator::Subtract;
    const Value after = assign(operation.getSubExpr(), values_.apply(op, {value, values_.constant(1)}));
    return operation.isPrefix() ? after : value;
  }
  switch (operation.getOpcode()) {
  case clang::UO_Minus: return values_.apply(Operator::Negate, {value});
  case clang::UO_Not: return values_.apply(Operator::Subtract, {values_.constant(-1), value});
  case clang::UO_LNot: return values_.negation(value);
  default: return value;
  }
}

Value Interpreter::value_of(const clang::BinaryOperator& operation) {
  const clang::BinaryOperatorKind op = operation.getOpcode();
  const Value left = value_of(operation.getLHS());
  const bool is_reached = state_.is_reached;
  const Value right = value_of(operation.getRHS());
  if (operation.isLogicalOp() && is_reached && !state_.is_reached) {
    // As in `ok || (abort(), 0)`.
    state_.is_reached = true;
    state_.conditions.push_back(op == clang::BO_LOr ? left : values_.negation(left));
  }
  if (op == clang::BO_Comma) return right;
  if (op == clang::BO_Assign) return assign(operation.getLHS(), right);
  if (!operation.isCompoundAssignmentOp()) return compute(op, left, right);
  return assign(operation.getLHS(), compute(clang::BinaryOperator::getOpForCompoundAssignment(op), left, right));
}

Value Interpreter::compute(clang::BinaryOperatorKind op, Value left, Value right) {
  // `assert(n > 0 && "message")`, and tests of a template's arguments.
  if (clang::BinaryOperator::isLogicalOp(op))
    for (const auto& [one, other] : {std::pair(left, right), {right, left}})
      if (one->constant()) return (one->constant() != 0) == (op == clang::BO_LOr) ? one : other;
  for (const auto& [kind, meaning] : operators)
    if (kind == op) return values_.apply(meaning, {left, right});
  if (const std::optional<Integer> number = values_.known_value(right->expression)) {
    if (clang::BinaryOperator::isShiftOp(op) && *number >= 0 && *number < 64)
      return values_.apply(op == clang::BO_Shl ? Operator::Multiply : Operator::Divide,
                           {left, values_.constant(Integer{1} << *number)});
    if (op == clang::BO_And && is_power_of_two(*number + 1))
      return values_.apply(Operator::Remainder, {left, values_.constant(*number + 1)});
    if (const Value step = values_.constant(-*number); op == clang::BO_And && is_power_of_two(-*number))
      return values_.apply(Operator::Multiply, {values_.apply(Operator::Divide, {left, step}), step});
  }
  return values_.unknown(concat('(', left->key, ')', clang::BinaryOperator::getOpcodeStr(op).str(), right->key));
}

Value Interpreter::value_of(const clang::ConditionalOperator& choice) {
  const Value condition = value_of(choice.getCond());
  // `n < 256 ? n : 256` is kept whole even where n is a named constant.
  if (!choice.getType()->isVoidType() && !condition->constant()) {
    const Value first = value_of(choice.getTrueExpr());
    return values_.choose(condition, first, value_of(choice.getFalseExpr()));
  }
  Value result = values_.fresh();
  branch(
      condition, [&] { result = value_of(choice.getTrueExpr()); }, [&] { result = value_of(choice.getFalseExpr()); });
  return result;
}

Value Interpreter::value_of(const clang::MemberExpr& access) {
  if (const Value number = as_constant(access)) return number;
  const std::string name = access.getMemberDecl()->getNameAsString();
  // Of a cudaDeviceProp.
  if (name == "multiProcessorCount") return values_.number_of_sms();
  if (name == "warpSize") return values_.constant(32);
  return values_.member(value_of(access.getBase()), name);
}

Value Interpreter::value_of(const clang::InitListExpr& list) {
  const clang::RecordDecl* record = list.getType()->getAsRecordDecl();
  if (list.getNumInits() == 1 && (list.isTransparent() || list.getType()->isScalarType()))
    return value_of(list.getInit(0));
  if (list.getType()->isScalarType()) return values_.constant(0);
  Value object = values_.fresh();
  if (record == nullptr)
    for (const auto& [index, element] : llvm::enumerate(list.inits()))
      object = values_.with_member(object, std::to_string(index), value_of(element));
  else
    for (const auto& [field, element] : llvm::zip(record->fields(), list.inits()))
      object = values_.with_member(object, field->getNameAsString(), value_of(element));
  return object;
}

Value Interpreter::value_of(const clang::CXXConstructExpr& construction) {
  std::vector<Value> arguments;
  for (const clang::Expr* argument : construction.arguments()) arguments.push_back(value_of(argument));
  const clang::CXXConstructorDecl* constructor = construction.getConstructor();
  if (constructor->isCopyOrMoveConstructor()) return arguments.front();
  const clang::FunctionDecl* definition = constructor->getDefinition();
  const bool is_plain = definition != nullptr && constructor->getParent()->hasTrivialDestructor() &&
                        !llvm::is_contained(call_stack_, definition);
  return is_plain ? run_in_place(*definition, arguments) : values_.fresh();
}

Value Interpreter::assign(const clang::Expr* target, Value value) {
  target = target->IgnoreParenImpCasts();
  if (const auto* reference = llvm::dyn_cast<clang::DeclRefExpr>(target)) set(*reference->getDecl(), value);
  if (llvm::isa<clang::CXXThisExpr>(target) && is_constructing()) state_.variables[call_stack_.back()] = value;
  if (const auto* access = llvm::dyn_cast<clang::MemberExpr>(target))
    assign(access->getBase(),
           values_.with_member(value_of(access->getBase()), access->getMemberDecl()->getNameAsString(), value));
  if (const auto* element = llvm::dyn_cast<clang::ArraySubscriptExpr>(target)) {
    const Value array = value_of(element->getBase());
    assign(element->getBase(), values_.with_member(array, value_of(element->getIdx())->key, value));
  }
  return value;
}

} // namespace ferrule::host
