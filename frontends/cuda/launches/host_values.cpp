#include "frontends/cuda/launches/host_values.hpp"

#include "abi/support/text.hpp"

#include <llvm/ADT/STLExtras.h>

namespace ferrule::host {
namespace {

/// Nobody would want a longer expression in a contract, so it becomes an unknown of its own.
constexpr std::size_t max_key_length = 200;

constexpr auto opposites = std::to_array<std::pair<Operator, Operator>>({
    {Operator::Equal, Operator::NotEqual},
    {Operator::Less, Operator::GreaterEqual},
    {Operator::Greater, Operator::LessEqual},
});

} // namespace

Value Values::make(Expression expression) {
  std::string key = to_string(expression);
  if (key.size() > max_key_length) return unknown(key);
  return &nodes_.emplace_back(std::move(expression), std::move(key));
}

Value Values::unknown(const std::string& origin) {
  if (const auto known = unknowns_.find(origin); known != unknowns_.end()) return known->second;
  const std::size_t slot = constants_.size();
  constants_.emplace_back();
  return unknowns_[origin] = make({.op = Operator::Name, .name = concat('$', slot), .slot = slot});
}

Value Values::named_constant(const std::string& name, Integer number) {
  const Value result = unknown(concat(name, " = ", to_string(number)));
  constants_[result->expression.slot] = number;
  return result;
}

Value Values::kernel(const clang::FunctionDecl& function) {
  Node node = *fresh();
  node.kernels = {&function};
  return &nodes_.emplace_back(std::move(node));
}

Value Values::apply(Operator op, std::initializer_list<Value> operands) {
  Expression expression{.op = op};
  for (const Value operand : operands) expression.operands.push_back(operand->expression);
  if (!llvm::all_of(operands, std::mem_fn(&Node::constant))) return make(std::move(expression));
  const std::optional<Integer> result = known_value(expression);
  return result ? constant(*result) : fresh();
}

Value Values::negation(Value condition) {
  Expression expression = condition->expression;
  if (expression.op == Operator::Not) return make(expression.operands.front());
  if (expression.op == Operator::Or)
    return apply(Operator::And, {negation(make(expression.operands[0])), negation(make(expression.operands[1]))});
  for (const auto& [one, other] : opposites) {
    if (expression.op != one && expression.op != other) continue;
    expression.op = expression.op == one ? other : one;
    return make(std::move(expression));
  }
  return apply(Operator::Not, {condition});
}

Value Values::choose(Value condition, Value first, Value second) {
  if (first == second) return first;
  if (condition != nullptr && condition->constant()) return condition->constant() != 0 ? first : second;
  Node node = *(first->key == second->key ? first
                : condition != nullptr    ? apply(Operator::Choose, {condition, first, second})
                                          : fresh());
  for (const auto& [name, one] : first->members)
    if (const auto other = second->members.find(name); other != second->members.end())
      node.members[name] = choose(condition, one, other->second);
  node.kernels = first->kernels;
  for (const clang::FunctionDecl* function : second->kernels)
    if (!llvm::is_contained(node.kernels, function)) node.kernels.push_back(function);
  return &nodes_.emplace_back(std::move(node));
}

Value Values::member(Value object, const std::string& name) {
  if (const auto known = object->members.find(name); known != object->members.end()) return known->second;
  const Value result = unknown(concat('(', object->key, ").", name));
  member_names_.try_emplace(result->key, name);
  return result;
}

Value Values::with_member(Value object, const std::string& name, Value member) {
  Node& node = nodes_.emplace_back(*object);
  node.members[name] = member;
  return &node;
}

std::string Values::name_of(const Expression& expression) const {
  const std::string key = to_string(expression);
  for (const auto* names : {&names_, &member_names_})
    if (const auto found = names->find(key); found != names->end()) return found->second;
  return "";
}

std::optional<Integer> Values::known_value(const Expression& expression) const {
  try {
    return evaluate(expression, *this);
  } catch (const Error&) {
    return std::nullopt;
  }
}

} // namespace ferrule::host
