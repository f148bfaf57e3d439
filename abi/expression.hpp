// The contract language's expressions: exact integers, where overflow is an error.
#pragma once

#include "abi/support/diagnostic.hpp"

#include <array>
#include <optional>
#include <span>
#include <string_view>

namespace ferrule {

/// Wide enough for every i64 and u64. A result outside [-2^63, 2^64) is an overflow.
__extension__ using Integer = __int128;
constexpr Integer min_integer = -(Integer{1} << 63);
constexpr Integer max_integer = (Integer{1} << 64) - 1;
std::string to_string(Integer value);

enum class Operator : std::uint8_t {
  Constant,
  Name,
  SmCount,
  Negate,
  Not,
  Multiply,
  Divide,
  Remainder,
  Add,
  Subtract,
  Less,
  LessEqual,
  Greater,
  GreaterEqual,
  Equal,
  NotEqual,
  And,
  Or,
  Choose,
  Min,
  Max,
  CeilDiv,
  NextPow2,
  Aligned,
  Present,
  Extent,
  Stride,
};

struct InfixInfo {
  Operator op;
  std::string_view spelling;
  int precedence;
};
std::span<const InfixInfo> infix_operators();

struct FunctionInfo {
  Operator op;
  std::string_view name;
  std::size_t arity;
  /// Its first operand names an array.
  bool takes_array = false;
};
std::span<const FunctionInfo> expression_functions();

struct Expression {
  Operator op = Operator::Constant;
  Integer value = 0;
  /// Of a Name. Of a Constant: how it was spelled, if not in digits.
  std::string name;
  /// Of a Name: its index among the contract's parameters, followed by its bound extents.
  std::size_t slot = 0;
  std::vector<Expression> operands;
  Location location;

  static Expression constant(Integer value);
  static Expression binary(Operator op, Expression left, Expression right);
};
std::string to_string(const Expression& expression);

/// What an expression may ask about a launch or a call. Any answer may be unknown.
class Environment {
public:
  virtual ~Environment() = default;
  /// An integer's value, or an array's address.
  virtual std::optional<Integer> value(std::size_t /*slot*/) const { return std::nullopt; }
  virtual std::optional<Integer> extent(std::size_t /*slot*/, std::size_t /*axis*/) const { return std::nullopt; }
  virtual std::optional<Integer> stride(std::size_t /*slot*/, std::size_t /*axis*/) const { return std::nullopt; }
  virtual std::optional<Integer> sm_count() const { return std::nullopt; }
};

/// Nothing if the value depends on something unknown. Throws on overflow and division by zero.
std::optional<Integer> evaluate(const Expression& expression, const Environment& environment = {});

/// Calls `visit` on each Name in `expression`.
template <class Visit> void for_each_name(const Expression& expression, const Visit& visit) {
  if (expression.op == Operator::Name) visit(expression);
  for (const Expression& operand : expression.operands) for_each_name(operand, visit);
}

} // namespace ferrule
