#include "abi/expression.hpp"

#include "abi/support/text.hpp"

#include <algorithm>

namespace ferrule {
namespace {

using enum Operator;

constexpr std::array<InfixInfo, 13> infixes = {{
    {Or, "||", 1},
    {And, "&&", 2},
    {Equal, "==", 3},
    {NotEqual, "!=", 3},
    {Less, "<", 4},
    {LessEqual, "<=", 4},
    {Greater, ">", 4},
    {GreaterEqual, ">=", 4},
    {Add, "+", 5},
    {Subtract, "-", 5},
    {Multiply, "*", 6},
    {Divide, "/", 6},
    {Remainder, "%", 6},
}};
constexpr int prefix_precedence = 7;

constexpr std::array<FunctionInfo, 8> functions = {{
    {Min, "min", 2},
    {Max, "max", 2},
    {CeilDiv, "ceil_div", 2},
    {NextPow2, "next_pow2", 1},
    {Aligned, "aligned", 2, true},
    {Present, "present", 1, true},
    {Extent, "extent", 2, true},
    {Stride, "stride", 2, true},
}};

std::string spell(const Expression& expression, int context) {
  const auto& operands = expression.operands;
  const auto group = [&](int precedence, const std::string& text) {
    return precedence < context ? "(" + text + ")" : text;
  };
  switch (expression.op) {
  case Constant: return expression.name.empty() ? to_string(expression.value) : expression.name;
  case Name: return expression.name;
  case SmCount: return "device.sm_count";
  case Negate: return "-" + spell(operands[0], prefix_precedence);
  case Not: return "!" + spell(operands[0], prefix_precedence);
  case Choose:
    return group(0, concat(spell(operands[0], 1), " ? ", spell(operands[1], 0), " : ", spell(operands[2], 0)));
  default: break;
  }
  for (const InfixInfo& infix : infixes)
    if (infix.op == expression.op)
      return group(infix.precedence, concat(spell(operands[0], infix.precedence), ' ', infix.spelling, ' ',
                                            spell(operands[1], infix.precedence + 1)));
  return concat(std::ranges::find(functions, expression.op, &FunctionInfo::op)->name, '(',
                join(operands, ", ", [](const Expression& operand) { return spell(operand, 0); }), ')');
}

/// Launches divide, and a division of 128 bits is a call.
Integer quotient(Integer a, Integer b) {
  return (a | b) >> 64 == 0 ? Integer{static_cast<std::uint64_t>(a) / static_cast<std::uint64_t>(b)} : a / b;
}

Integer apply(const Expression& expression, Integer a, Integer b) {
  const Operator op = expression.op;
  if (b == 0 && (op == Divide || op == Remainder || op == CeilDiv || op == Aligned))
    throw Error(expression.location, concat(quote(to_string(expression)), " divides by zero"));
  Integer result = 0;
  switch (op) {
  case Negate: return -a;
  case Not: return Integer{a == 0};
  case Multiply: return __builtin_mul_overflow(a, b, &result) ? max_integer + 1 : result;
  case Divide: return quotient(a, b);
  case Remainder: return a - quotient(a, b) * b;
  case Add: return a + b;
  case Subtract: return a - b;
  case Less: return Integer{a < b};
  case LessEqual: return Integer{a <= b};
  case Greater: return Integer{a > b};
  case GreaterEqual: return Integer{a >= b};
  case Equal: return Integer{a == b};
  case NotEqual: return Integer{a != b};
  case Min: return std::min(a, b);
  case Max: return std::max(a, b);
  case CeilDiv: result = quotient(a, b); return result + Integer{result * b != a && (a < 0) == (b < 0)};
  case Aligned: return Integer{quotient(a, b) * b == a};
  case Present: return Integer{a != 0};
  default: break;
  }
  for (result = 1; result < a;) result *= 2;
  return result;
}

/// `&&` and `||` are decided by either side, even if the other is unknown.
std::optional<Integer> evaluate_logic(const Expression& expression, const Environment& environment) {
  const bool decisive = expression.op == Or;
  bool unknown = false;
  for (const Expression& operand : expression.operands) {
    const auto value = evaluate(operand, environment);
    if (value && (*value != 0) == decisive) return Integer{decisive};
    unknown |= !value;
  }
  return unknown ? std::nullopt : std::optional(Integer{!decisive});
}

} // namespace

std::span<const InfixInfo> infix_operators() { return infixes; }
std::span<const FunctionInfo> expression_functions() { return functions; }

std::string to_string(Integer value) {
  std::string digits;
  for (Integer rest = value; rest != 0 || digits.empty(); rest /= 10)
    digits.insert(digits.begin(), static_cast<char>('0' + std::abs(static_cast<int>(rest % 10))));
  return value < 0 ? "-" + digits : digits;
}

Expression Expression::constant(Integer value) { return {.value = value}; }

Expression Expression::binary(Operator op, Expression left, Expression right) {
  Expression result{.op = op, .location = left.location};
  result.operands.push_back(std::move(left));
  result.operands.push_back(std::move(right));
  return result;
}

std::string to_string(const Expression& expression) { return spell(expression, 0); }

std::optional<Integer> evaluate(const Expression& expression, const Environment& environment) {
  const auto& operands = expression.operands;
  switch (expression.op) {
  case Constant: return expression.value;
  case Name: return environment.value(expression.slot);
  case SmCount: return environment.sm_count();
  case Extent: return environment.extent(operands[0].slot, static_cast<std::size_t>(operands[1].value));
  case Stride: return environment.stride(operands[0].slot, static_cast<std::size_t>(operands[1].value));
  case And:
  case Or: return evaluate_logic(expression, environment);
  default: break;
  }
  const auto first = evaluate(operands[0], environment);
  if (!first) return std::nullopt;
  if (expression.op == Choose) return evaluate(operands[*first != 0 ? 1 : 2], environment);
  const auto second = operands.size() > 1 ? evaluate(operands[1], environment) : first;
  if (!second) return std::nullopt;
  const Integer result = apply(expression, *first, *second);
  if (result < min_integer || result > max_integer)
    throw Error(expression.location, concat(quote(to_string(expression)), " overflows 64 bits"));
  return result;
}

} // namespace ferrule
