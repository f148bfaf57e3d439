#include "frontends/ptx/operand_parser.hpp"

#include "abi/support/text.hpp"

#include <algorithm>
#include <bit>
#include <charconv>

namespace ferrule::ptx {
namespace {

using Kind = Operand::Kind;
__extension__ using Wide = __int128;

/// Whether an operator works on signed or unsigned numbers, and which it gives.
enum class Typing : std::uint8_t {
  /// Unsigned if either operand is.
  Common,
  /// It works on those, and gives a signed 0 or 1.
  Truth,
  /// As its left operand.
  Left,
  Unsigned,
};

struct Infix {
  std::string_view spelling;
  int precedence;
  Typing typing;
  Wide (*apply)(Wide, Wide);
};

// Operands are widened first, so one function serves both the signed and the unsigned case.
constexpr auto infixes = std::to_array<Infix>({
    {"||", 1, Typing::Truth, [](Wide a, Wide b) { return Wide{a != 0 || b != 0}; }},
    {"&&", 2, Typing::Truth, [](Wide a, Wide b) { return Wide{a != 0 && b != 0}; }},
    {"|", 3, Typing::Common, [](Wide a, Wide b) { return a | b; }},
    {"^", 4, Typing::Common, [](Wide a, Wide b) { return a ^ b; }},
    {"&", 5, Typing::Common, [](Wide a, Wide b) { return a & b; }},
    {"==", 6, Typing::Truth, [](Wide a, Wide b) { return Wide{a == b}; }},
    {"!=", 6, Typing::Truth, [](Wide a, Wide b) { return Wide{a != b}; }},
    {"<", 7, Typing::Truth, [](Wide a, Wide b) { return Wide{a < b}; }},
    {">", 7, Typing::Truth, [](Wide a, Wide b) { return Wide{a > b}; }},
    {"<=", 7, Typing::Truth, [](Wide a, Wide b) { return Wide{a <= b}; }},
    {">=", 7, Typing::Truth, [](Wide a, Wide b) { return Wide{a >= b}; }},
    {"<<", 8, Typing::Left, [](Wide a, Wide b) { return a << (b & 63); }},
    {">>", 8, Typing::Left, [](Wide a, Wide b) { return a >> (b & 63); }},
    {"+", 9, Typing::Common, [](Wide a, Wide b) { return a + b; }},
    {"-", 9, Typing::Common, [](Wide a, Wide b) { return a - b; }},
    {"*", 10, Typing::Common,
     [](Wide a, Wide b) { return Wide{static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b)}; }},
    {"/", 10, Typing::Common, [](Wide a, Wide b) { return a / b; }},
    {"%", 10, Typing::Unsigned, [](Wide a, Wide b) { return a % b; }},
});

Operand float64(double value) { return {.kind = Kind::Float64, .value = std::bit_cast<std::uint64_t>(value)}; }

} // namespace

Operand OperandParser::parse_operand(bool in_call, int depth) {
  const Position position = tokens_.peek().position;
  if (depth > max_nesting) tokens_.fail(position, concat("an operand nests at most ", max_nesting, " deep"));
  const auto parse_group = [&](Kind kind, std::string_view close) {
    Operand group{.kind = kind};
    if (kind != Kind::List || !tokens_.at(close)) {
      do group.parts.push_back(parse_operand(false, depth + 1));
      while (tokens_.accept(","));
    }
    tokens_.expect(close);
    return group;
  };
  if (tokens_.accept("[")) return parse_group(Kind::Address, "]");
  if (in_call && tokens_.accept("(")) return parse_group(Kind::List, ")");
  Operand operand = tokens_.accept("{") ? parse_group(Kind::Vector, "}") : parse_expression(depth).operand;
  if (!tokens_.accept("|")) return operand;
  return {.kind = Kind::Pair, .parts = {std::move(operand), parse_prefix(depth).operand}};
}

Operand OperandParser::parse_initial_value() {
  if (!tokens_.at(Token::Kind::Number) || !tokens_.at("(", 1)) return parse_expression(0).operand;
  const std::uint64_t mask = parse_integer();
  Operand value = parse_prefix(0).operand;
  if (value.kind == Kind::Name)
    value.mask = mask;
  else
    value.value = mask == 0 ? 0 : (value.value & mask) >> std::countr_zero(mask);
  return value;
}

std::uint64_t OperandParser::parse_integer() {
  const Token& token = tokens_.peek();
  if (token.kind != Token::Kind::Number) tokens_.fail_expecting("an integer");
  const Operand number = parse_number().operand;
  if (number.kind != Kind::Integer) tokens_.fail(token.position, quote(token.text) + " is not an integer");
  return number.value;
}

std::uint64_t OperandParser::parse_integer_expression() {
  const Position position = tokens_.peek().position;
  const Operand number = parse_expression(0).operand;
  if (number.kind != Kind::Integer) tokens_.fail(position, "expected a constant integer");
  return number.value;
}

OperandParser::Value OperandParser::parse_expression(int depth) {
  Value condition = parse_infix(1, depth);
  if (condition.operand.kind != Kind::Integer || !tokens_.accept("?")) return condition;
  const Value chosen = parse_expression(depth + 1);
  tokens_.expect(":");
  const Value other = parse_expression(depth + 1);
  // To ptxas the result has the type of the operand that is chosen, though the ISA gives the two a common type.
  return condition.operand.value != 0 ? chosen : other;
}

OperandParser::Value OperandParser::parse_infix(int weakest, int depth) {
  Value left = parse_prefix(depth);
  while (tokens_.at(Token::Kind::Punctuation)) {
    const auto* infix = std::ranges::find(infixes, tokens_.peek().text, &Infix::spelling);
    if (infix == infixes.end() || infix->precedence < weakest) break;
    // Between two registers, '|' makes a Pair.
    if (infix->spelling == "|" && left.operand.kind != Kind::Integer) break;
    const Token& op = tokens_.take();
    left = combine(op, std::move(left), parse_infix(infix->precedence + 1, depth));
  }
  return left;
}

OperandParser::Value OperandParser::combine(const Token& op, Value left, const Value& right) const {
  Operand& first = left.operand;
  const Operand& second = right.operand;
  if (first.kind == Kind::Float64 && second.kind == Kind::Float64) {
    const auto a = std::bit_cast<double>(first.value);
    const auto b = std::bit_cast<double>(second.value);
    if (op.text == "+" || op.text == "-") return {float64(op.text == "+" ? a + b : a - b)};
    if (op.text == "*" || op.text == "/") return {float64(op.text == "*" ? a * b : a / b)};
  }
  const bool offsets_name = first.kind == Kind::Name && (op.text == "+" || op.text == "-");
  if (second.kind != Kind::Integer || (first.kind != Kind::Integer && !offsets_name))
    tokens_.fail(op.position, concat(quote(op.text), " works on constants, or adds one to a name"));
  if (second.value == 0 && (op.text == "/" || op.text == "%")) tokens_.fail(op.position, "division by zero");
  const Infix& infix = *std::ranges::find(infixes, op.text, &Infix::spelling);
  left.is_unsigned |= infix.typing == Typing::Unsigned || (right.is_unsigned && infix.typing != Typing::Left);
  const auto widen = [&](std::uint64_t bits) {
    return left.is_unsigned ? Wide{bits} : Wide{static_cast<std::int64_t>(bits)};
  };
  first.value = static_cast<std::uint64_t>(infix.apply(widen(first.value), widen(second.value)));
  left.is_unsigned &= infix.typing != Typing::Truth;
  return left;
}

OperandParser::Value OperandParser::parse_prefix(int depth) {
  const Token& token = tokens_.peek();
  if (depth > max_nesting) tokens_.fail(token.position, concat("an operand nests at most ", max_nesting, " deep"));
  if (token.kind == Token::Kind::Number) return parse_number();
  if (tokens_.at("(") && (tokens_.at(".s64", 1) || tokens_.at(".u64", 1))) {
    tokens_.take();
    const bool is_unsigned = tokens_.take().text == ".u64";
    tokens_.expect(")");
    return {parse_prefix(depth + 1).operand, is_unsigned};
  }
  const bool generic = tokens_.at("(", 1) && tokens_.accept("generic");
  if (tokens_.accept("(")) {
    Value inner = parse_expression(depth + 1);
    tokens_.expect(")");
    inner.operand.generic |= generic;
    return inner;
  }
  if (tokens_.accept("_")) return {{.kind = Kind::Sink}};
  if (tokens_.accept("WARP_SZ")) return {{.value = 32}};
  if (token.kind == Token::Kind::Word) return {{.kind = Kind::Name, .name = std::string(tokens_.take().text)}};
  if (!tokens_.at("+") && !tokens_.at("-") && !tokens_.at("!") && !tokens_.at("~"))
    tokens_.fail_expecting("an operand");

  const char sign = tokens_.take().text[0];
  Value result = parse_prefix(depth + 1);
  Operand& operand = result.operand;
  if (sign == '+') return result;
  if (sign != '-') result.is_unsigned = sign == '~';
  if (operand.kind == Kind::Integer && sign == '!')
    operand.value = operand.value == 0 ? 1 : 0;
  else if (operand.kind == Kind::Integer)
    operand.value = sign == '-' ? -operand.value : ~operand.value;
  else if (sign == '-' && (operand.kind == Kind::Float32 || operand.kind == Kind::Float64))
    operand.value ^= std::uint64_t{1} << (operand.kind == Kind::Float32 ? 31 : 63);
  else if (sign == '!' && operand.kind == Kind::Name)
    operand.negated = !operand.negated;
  else
    tokens_.fail(token.position, quote(token.text) + " cannot stand before this operand");
  return result;
}

OperandParser::Value OperandParser::parse_number() {
  const Token& token = tokens_.take();
  std::string_view digits = token.text;
  const auto convert = [&](auto& number, auto... base) {
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number, base...);
    if (error != std::errc() || end != digits.end())
      tokens_.fail(token.position, quote(token.text) + " is not a valid number");
  };
  const int prefix = digits.size() > 2 && digits[0] == '0' ? std::tolower(digits[1]) : 0;
  Value result;
  int base = digits[0] == '0' ? 8 : 10;
  if (prefix == 'x' || prefix == 'f' || prefix == 'd' || prefix == 'b') {
    digits.remove_prefix(2);
    base = prefix == 'b' ? 2 : 16;
    if (prefix == 'f') result.operand.kind = Kind::Float32;
    if (prefix == 'd') result.operand.kind = Kind::Float64;
  } else if (digits.find_first_of(".eE") != std::string_view::npos) {
    double value = 0;
    convert(value);
    return {float64(value)};
  }
  result.is_unsigned = digits.ends_with('U');
  if (result.is_unsigned) digits.remove_suffix(1);
  convert(result.operand.value, base);
  if (prefix == 'f' && result.operand.value >> 32 != 0)
    tokens_.fail(token.position, quote(token.text) + " has more than 32 bits");
  result.is_unsigned |= result.operand.value >> 63 != 0;
  return result;
}

} // namespace ferrule::ptx
