#include "frontends/simt/like_terms.hpp"

#include <llvm/ADT/MapVector.h>

#include <map>

namespace ferrule::simt {
namespace {

using enum Operator;

struct Multiple {
  /// Null for the constant term.
  const Expression* term = nullptr;
  Integer coefficient = 0;
};
/// By the text of each term, in the order of first appearance.
using Sum = llvm::MapVector<std::string, Multiple, std::map<std::string, unsigned>>;

/// The product of such a number and any constant still fits an Integer.
bool fits(Integer number) { return number >= -Integer{INT64_MAX} && number <= INT64_MAX; }

/// Adds `factor * expression` to the sum. Returns whether all coefficients fit.
bool add(Sum& sum, const Expression& expression, Integer factor) {
  if (!fits(factor)) return false;
  const auto& operands = expression.operands;
  if (expression.op == Negate) return add(sum, operands[0], -factor);
  if (expression.op == Add || expression.op == Subtract)
    return add(sum, operands[0], factor) && add(sum, operands[1], expression.op == Add ? factor : -factor);
  if (expression.op == Multiply)
    for (const std::size_t side : {0, 1})
      if (operands[side].op == Constant) return add(sum, operands[1 - side], factor * operands[side].value);
  const bool is_constant = expression.op == Constant;
  Multiple& multiple = sum[is_constant ? "" : to_string(expression)];
  multiple.term = is_constant ? nullptr : &expression;
  multiple.coefficient += is_constant ? factor * expression.value : factor;
  return fits(multiple.coefficient);
}

Expression spell(const Expression* term, Integer coefficient) {
  if (term == nullptr) return Expression::constant(coefficient);
  return coefficient == 1 ? *term : Expression::binary(Multiply, Expression::constant(coefficient), *term);
}

} // namespace

std::optional<Expression> collect_like_terms(const Expression& expression) {
  Sum sum;
  if (!add(sum, expression, 1)) return std::nullopt;
  std::optional<Expression> result;
  for (const auto& [term, coefficient] : llvm::make_second_range(sum)) {
    if (coefficient == 0) continue;
    const bool subtracts = result && coefficient < 0;
    Expression part = spell(term, subtracts ? -coefficient : coefficient);
    result = result ? Expression::binary(subtracts ? Subtract : Add, std::move(*result), std::move(part)) : part;
  }
  return result.value_or(Expression::constant(0));
}

} // namespace ferrule::simt
