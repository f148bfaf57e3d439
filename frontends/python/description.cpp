#include "frontends/python/description.hpp"

#include "abi/contract_resolver.hpp"
#include "frontends/context/unit_notes.hpp"

namespace ferrule {
namespace {

namespace json = llvm::json;

bool names(const Expression& expression, std::size_t parameter) {
  return expression.op == Operator::Name && expression.slot == parameter;
}

/// Triton specialises a kernel on whether an argument is a multiple of 16, and on whether it is 1.
bool says_multiple_of_16(const Expression& condition, std::size_t parameter) {
  const auto& sides = condition.operands;
  const auto by_16 = [&](const Expression& pair) {
    return names(pair.operands[0], parameter) && evaluate(pair.operands[1]).value_or(1) % 16 == 0;
  };
  if (condition.op == Operator::Aligned) return by_16(condition);
  return condition.op == Operator::Equal && sides[0].op == Operator::Remainder && evaluate(sides[1]) == 0 &&
         by_16(sides[0]);
}

bool says_one(const Expression& condition, std::size_t parameter) {
  return condition.op == Operator::Equal && names(condition.operands[0], parameter) &&
         evaluate(condition.operands[1]) == 1;
}

/// What holds at every launch of this variant, split at each `&&`.
std::vector<const Expression*> facts_of(const Contract& contract) {
  std::vector<const Expression*> facts;
  const auto add = [&](const auto& again, const Expression& condition) -> void {
    if (condition.op != Operator::And) return facts.push_back(&condition);
    for (const Expression& side : condition.operands) again(again, side);
  };
  for (const Expression& condition : llvm::concat<const Expression>(contract.requirements, contract.conditions))
    add(add, condition);
  return facts;
}

/// A number that it is a multiple of at every launch.
std::int64_t divisor_of(const Expression& size, const Contract& contract) {
  constexpr Integer most = 1 << 20;
  Integer divisor = evaluate(size).value_or(1);
  if (size.op == Operator::Multiply)
    divisor = Integer{divisor_of(size.operands[0], contract)} * divisor_of(size.operands[1], contract);
  for (const Expression* fact : facts_of(contract))
    if (const auto& sides = fact->operands; fact->op == Operator::Equal && sides[0].op == Operator::Remainder &&
                                            evaluate(sides[1]) == 0 &&
                                            to_string(sides[0].operands[0]) == to_string(size))
      divisor = std::max(divisor, evaluate(sides[0].operands[1]).value_or(1));
  return divisor >= 1 && divisor <= most ? static_cast<std::int64_t>(divisor) : 1;
}

/// Each as its value, or null, and a divisor.
json::Array describe(const std::vector<Size>& sizes, const Contract& contract) {
  json::Array described;
  for (const Size& size : sizes) {
    const std::optional<Integer> value = size ? evaluate(*size) : std::nullopt;
    described.push_back(json::Array{value ? json::Value(static_cast<std::int64_t>(*value)) : nullptr,
                                    size ? divisor_of(*size, contract) : 1});
  }
  return described;
}

json::Object describe(const Contract& contract, std::size_t slot) {
  const Parameter& parameter = contract.parameters[slot];
  const auto is_known = [&](auto says) {
    return llvm::any_of(facts_of(contract), [&](const Expression* fact) { return says(*fact, slot); });
  };
  json::Object entry{
      {"name", parameter.name},
      {"type", to_json(parameter.type)},
      {"multiple_of_16", (parameter.array && parameter.alignment() >= 16) || is_known(says_multiple_of_16)},
      {"is_one", is_known(says_one)},
      {"sizes_an_array", contract.is_derived(slot)}};
  if (const auto& array = parameter.array) {
    const auto known = [](const Size& size) { return size.has_value(); };
    entry["array"] =
        json::Object{{"rank", array->extents.size()},
                     {"dense", array->strides.empty()},
                     {"shape_known", llvm::all_of(array->extents, known) && llvm::all_of(array->strides, known)},
                     {"extents", describe(array->extents, contract)},
                     {"strides", describe(array->strides, contract)},
                     {"alignment", static_cast<std::int64_t>(parameter.alignment())},
                     {"read_only", array->access == Access::Read},
                     {"absent", is_settled(contract, presence_of(contract, slot)) == false}};
  }
  return entry;
}

json::Object describe(const std::vector<Constant>& constants) {
  constexpr std::array kinds = {"integer", "boolean", "float", "string", "type", "none"};
  json::Object described;
  for (const Constant& constant : constants)
    described[constant.name] = json::Array{kinds.at(static_cast<std::size_t>(constant.kind)), constant.plain_text()};
  return described;
}

} // namespace

Expression presence_of(const Contract& contract, std::size_t parameter) {
  return {.op = Operator::Present, .operands = {contract.name_of(parameter)}, .location = contract.location};
}

json::Value describe_for_python(const Contract& contract) {
  json::Array parameters;
  for (std::size_t slot = 0; slot < contract.parameters.size(); ++slot) parameters.push_back(describe(contract, slot));
  json::Object described{{"name", contract.name},
                         {"function", contract.function_name()},
                         {"symbol", contract.symbol},
                         {"variant", describe_variant(contract)},
                         {"kernel", contract.is_kernel()},
                         {"location", to_json(contract.location)},
                         {"parameters", std::move(parameters)},
                         {"result", to_json(contract.result)},
                         {"constants", describe(contract.constants)},
                         {"options", describe(contract.options)},
                         {"states_cluster", !contract.cluster.empty()},
                         {"states_shared", contract.shared.has_value()}};
  if (const auto block = constant_shape(contract.block))
    described["block"] =
        json::Array(llvm::map_range(*block, [](Integer size) { return static_cast<std::int64_t>(size); }));
  else if (!contract.block.empty())
    described["block"] = json::Array();
  return described;
}

} // namespace ferrule
