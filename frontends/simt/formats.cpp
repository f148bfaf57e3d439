// printf reads as much memory as its format says, so safe code must give it exactly that.
#include "abi/support/text.hpp"
#include "frontends/simt/admission.hpp"

namespace ferrule::simt {
namespace {

using namespace clang;

const StringLiteral* literal_in(const Expr& expression) {
  const Expr* inner = expression.IgnoreParenImpCasts();
  if (const auto* name = dyn_cast<PredefinedExpr>(inner)) return name->getFunctionName();
  const auto* literal = dyn_cast<StringLiteral>(inner);
  return literal != nullptr && literal->isOrdinary() ? literal : nullptr;
}

bool is_text(const Expr& expression) {
  const auto* choice = dyn_cast<ConditionalOperator>(expression.IgnoreParenImpCasts());
  return choice != nullptr ? is_text(*choice->getTrueExpr()) && is_text(*choice->getFalseExpr())
                           : literal_in(expression) != nullptr;
}

/// What a conversion needs, unless the argument is that.
const char* unmet_need(char conversion, bool is_wide, const Expr& argument, const ASTContext& ast) {
  const QualType type = argument.getType();
  if (conversion == 's') return is_text(argument) && !is_wide ? nullptr : "a string literal";
  if (llvm::StringRef("aAeEfFgG").contains(conversion))
    return type->isSpecificBuiltinType(BuiltinType::Double) ? nullptr : "a float or a double";
  if (type->isIntegralOrEnumerationType() && ast.getTypeSize(type) == (is_wide ? 64 : 32)) return nullptr;
  return is_wide ? "a 64-bit integer" : "a 32-bit integer (an Index takes '%ld')";
}

} // namespace

Objection object_to_printf(const CallExpr& call, const Library& library) {
  const StringLiteral* format = literal_in(*call.getArg(0));
  if (format == nullptr) return "the format of printf must be a string literal";
  llvm::StringRef rest = format->getString().split('\0').first;
  unsigned next = 1;
  while (rest.contains('%')) {
    const llvm::StringRef start = rest.substr(rest.find('%'));
    rest = start.drop_front();
    if (rest.consume_front("%")) continue;
    rest = rest.ltrim("-+ #").ltrim("0123456789");
    if (rest.consume_front(".")) rest = rest.ltrim("0123456789");
    const bool is_wide = rest.consume_front("ll") || rest.consume_front("l");
    if (!is_wide) rest.consume_front("h");
    const char conversion = rest.empty() ? ' ' : rest.front();
    rest = rest.substr(1);
    const std::string shown = quote(start.drop_back(rest.size()));
    if (!llvm::StringRef("cdiouxXsaAeEfFgG").contains(conversion))
      return concat(shown,
                    " is not a conversion that safe code may use; they are %d, %u, %x, %ld, %f, %e, %g, %c and %s");
    if (next == call.getNumArgs()) return concat(shown, " has no argument");
    const Expr& argument = *call.getArg(next++);
    if (const char* need = unmet_need(conversion, is_wide, argument, library.ast))
      return concat(shown, " needs ", need, ", but is given ", library.spell(argument.IgnoreImpCasts()->getType()));
  }
  if (next != call.getNumArgs()) return "printf is given more arguments than its format uses";
  return std::nullopt;
}

} // namespace ferrule::simt
