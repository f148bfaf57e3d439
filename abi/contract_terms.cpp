#include "abi/contract_terms.hpp"

#include "abi/support/text.hpp"

#include <algorithm>
#include <utility>

namespace ferrule {
namespace {

using Token = ContractToken;
using Kind = Token::Kind;

bool is_truth(const Expression& value, std::span<const Constant> earlier) {
  using enum Operator;
  if (value.op != Name)
    return value.op == Not || (value.op >= Less && value.op <= Or) || value.op == Aligned || value.op == Present;
  const auto same = std::ranges::find(earlier, value.name, &ferrule::Constant::name);
  return same != earlier.end() ? same->kind == ferrule::Constant::Kind::Boolean
                               : value.name == "true" || value.name == "false";
}

} // namespace

void Allowance::require(std::size_t amount, const Location& location) {
  is_exceeded_ |= amount > limit_ - spent_;
  if (is_exceeded_)
    throw Error(location, concat("contracts have at most ", limit_,
                                 " tokens and fields, with each variant and each use of a struct spelled out"));
}

void Allowance::spend(std::size_t amount, const Location& location) {
  require(amount, location);
  spent_ += amount;
}

TypeMeasure measure(const Type& type) {
  TypeMeasure whole{.fields = type.fields.size(), .cost = Allowance::cost_of(type.name)};
  const auto add = [&](const Type& part, std::string_view name) {
    const TypeMeasure inner = measure(part);
    whole.fields += inner.fields;
    whole.depth = std::max(whole.depth, inner.depth + 1);
    whole.cost += inner.cost + 1 + Allowance::cost_of(name);
  };
  if (type.is(Type::Kind::Array)) add(*type.element, "");
  for (const Field& field : type.fields) add(field.type, field.name);
  return whole;
}

std::optional<Type> TermParser::find_type(const std::string& name) const {
  if (const auto scalar = scalar_named(name)) return Type::of(*scalar);
  if (name == "ptr") return Type::pointer_to({});
  for (const StructTable* table : {&aliases_, static_cast<const StructTable*>(&structs_)}) {
    const auto found = table->find(name);
    if (found == table->end()) continue;
    allowance_.spend(measure(found->second).cost, tokens_.peek().location);
    return found->second;
  }
  return std::nullopt;
}

Type TermParser::parse_type() {
  const Token& name = tokens_.expect(Kind::Word, "a type");
  if (auto type = find_type(name.text)) return std::move(*type);
  static const std::map<std::string_view, std::string_view> familiar = {
      {"float", "f32"},   {"double", "f64"},  {"half", "f16"},  {"int", "i32"},   {"unsigned", "u32"},
      {"float32", "f32"}, {"float64", "f64"}, {"int32", "i32"}, {"int64", "i64"}, {"size_t", "u64"}};
  std::vector<std::string> known(access_names.begin(), access_names.end());
  for (const ScalarInfo& scalar : all_scalars()) known.emplace_back(scalar.name);
  for (const auto& entry : structs_) known.push_back(entry.first);
  const auto ours = familiar.find(name.text);
  throw Error(name.location,
              concat("unknown type ", quote(name.text),
                     ours != familiar.end() ? "; write " + quote(ours->second) : spelling_hint(name.text, known)));
}

std::vector<Size> TermParser::parse_sizes(bool* flattens) {
  const Location location = tokens_.peek().location;
  tokens_.expect("[");
  std::vector<Size> sizes = parse_list([&] {
    Size size = tokens_.accept("?") ? Size() : Size(parse_expression());
    if (bool* mark = std::exchange(flattens, nullptr)) *mark = tokens_.accept("...");
    if (tokens_.at("...")) throw Error(tokens_.peek().location, "only an array's first extent can stand for several");
    return size;
  });
  if (!tokens_.accept("]")) tokens_.fail_expecting("',' or ']'");
  if (sizes.size() > max_rank) throw Error(location, concat("an array has at most ", max_rank, " dimensions"));
  return sizes;
}

Constant TermParser::parse_value(const std::string& name, std::span<const Constant> earlier) {
  const Token& first = tokens_.peek();
  const auto literal = [&](Constant::Kind kind, std::string text) {
    allowance_.spend(Allowance::cost_of(name) + Allowance::cost_of(text), tokens_.take().location);
    return Constant{name, {.location = first.location}, kind, std::move(text)};
  };
  if (first.kind == Kind::String) return literal(Constant::Kind::String, first.text);
  if (first.kind == Kind::Real) return literal(Constant::Kind::Float, first.text);
  if (tokens_.at("-") && tokens_.peek(1).kind == Kind::Real) {
    tokens_.take();
    return literal(Constant::Kind::Float, "-" + tokens_.peek().text);
  }
  if (first.kind == Kind::Word && (tokens_.peek(1).kind == Kind::LineEnd || tokens_.at(",", 1) || tokens_.at(")", 1))) {
    const auto same = std::ranges::find(earlier, first.text, &Constant::name);
    if (same != earlier.end() && !same->is_number()) return literal(same->kind, same->text);
    if (same == earlier.end() && first.text == "none") return literal(Constant::Kind::None, first.text);
    if (same == earlier.end() && find_type(first.text)) return literal(Constant::Kind::Type, first.text);
  }
  Expression value = parse_expression();
  const auto kind = is_truth(value, earlier) ? Constant::Kind::Boolean : Constant::Kind::Integer;
  return {name, std::move(value), kind};
}

Expression TermParser::parse_name() {
  const Token& name = tokens_.expect(Kind::Word, "a name");
  return {.op = Operator::Name, .name = name.text, .location = name.location};
}

Expression TermParser::parse_expression() {
  Expression condition = parse_infix(1);
  if (!tokens_.accept("?")) return condition;
  Expression choice = Expression::binary(Operator::Choose, std::move(condition), parse_expression());
  tokens_.expect(":");
  choice.operands.push_back(parse_expression());
  return choice;
}

Expression TermParser::parse_infix(int weakest) {
  Expression left = parse_operand();
  while (true) {
    const auto infix =
        std::ranges::find_if(infix_operators(), [&](const InfixInfo& entry) { return tokens_.at(entry.spelling); });
    if (infix == infix_operators().end() || infix->precedence < weakest) return left;
    tokens_.take();
    left = Expression::binary(infix->op, std::move(left), parse_infix(infix->precedence + 1));
  }
}

Expression TermParser::parse_operand() {
  Expression result{.location = tokens_.peek().location};
  if (++operators_ > max_operands)
    throw Error(result.location, concat("a line has at most ", max_operands, " operands"));
  if (tokens_.at("-") || tokens_.at("!")) {
    result.op = tokens_.take().text == "-" ? Operator::Negate : Operator::Not;
    result.operands.push_back(parse_operand());
  } else if (tokens_.accept("(")) {
    result = parse_expression();
    tokens_.expect(")");
  } else if (tokens_.at(Kind::Number)) {
    result.value = tokens_.take().value;
  } else if (tokens_.at(Kind::Real)) {
    throw Error(result.location, quote(tokens_.peek().text) + " is not an integer");
  } else if (!tokens_.at(Kind::Word)) {
    tokens_.fail_expecting("an expression");
  } else if (tokens_.at("device") && tokens_.at(".", 1)) {
    for (const char* part : {"device", ".", "sm_count"}) tokens_.expect(part);
    result.op = Operator::SmCount;
  } else if (tokens_.at("(", 1)) {
    parse_call(result);
  } else {
    result = parse_name();
  }
  return result;
}

void TermParser::parse_call(Expression& call) {
  const std::string name = tokens_.take().text;
  tokens_.expect("(");
  if (name == "sizeof") {
    const Type type = parse_type();
    call.value = type.size;
    // A printed contract declares only the structs of its parameters, so others print as their size.
    if (!type.is(Type::Kind::Struct))
      call.name = concat("sizeof(", type.is(Type::Kind::Pointer) ? "ptr" : to_string(type), ")");
    tokens_.expect(")");
    return;
  }
  const auto function = std::ranges::find(expression_functions(), name, &FunctionInfo::name);
  if (function == expression_functions().end()) {
    std::vector<std::string> known = {"sizeof"};
    for (const FunctionInfo& other : expression_functions()) known.emplace_back(other.name);
    throw Error(call.location, concat("unknown function ", quote(name), spelling_hint(name, known)));
  }
  call.op = function->op;
  call.operands = parse_list([&] { return parse_expression(); });
  tokens_.expect(")");
  if (call.operands.size() != function->arity)
    throw Error(call.location, concat(quote(name), " takes ", plural(function->arity, "argument")));
}

} // namespace ferrule
