// The grammar of PTX's operands and constant expressions.
#pragma once

#include "frontends/ptx/tokens.hpp"

namespace ferrule::ptx {

constexpr int max_nesting = 256;

class OperandParser {
public:
  explicit OperandParser(Tokens& tokens) : tokens_(tokens) {}

  /// An operand of an instruction. In a call, parentheses make a List instead of grouping.
  Operand parse_operand(bool in_call = false, int depth = 0);
  /// One scalar of an initializer.
  Operand parse_initial_value();
  /// A literal, with no operators.
  std::uint64_t parse_integer();
  std::uint64_t parse_integer_expression();

private:
  /// Integers are signed unless one of them is unsigned, as in C.
  struct Value {
    Operand operand;
    bool is_unsigned = false;
  };

  Value parse_expression(int depth);
  Value parse_infix(int weakest, int depth);
  Value parse_prefix(int depth);
  Value parse_number();
  Value combine(const Token& op, Value left, const Value& right) const;

  Tokens& tokens_;
};

} // namespace ferrule::ptx
