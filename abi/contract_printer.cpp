// Contracts back to text. Modules and compiled units store this text, so it must parse to the same contract.
#include "abi/contract.hpp"
#include "abi/support/text.hpp"

#include <algorithm>

namespace ferrule {
namespace {

/// Spells types, and collects a declaration for each struct that it meets.
class TypeSpeller {
public:
  std::string spell(const Type& type) {
    if (type.is(Type::Kind::Pointer)) return "ptr";
    if (type.is(Type::Kind::Struct)) return declare(type);
    if (!type.is(Type::Kind::Array)) return to_string(type);
    std::vector<std::uint64_t> counts;
    const Type* element = &type;
    for (; element->is(Type::Kind::Array); element = element->element.get()) counts.push_back(element->count());
    return concat(spell(*element), '[', join(counts, ", "), ']');
  }

  const std::string& declarations() const { return declarations_; }

private:
  std::string declare(const Type& type) {
    const auto [is_packed, align] = layout_attributes(type);
    std::string body = concat(
        " { ", join(type.fields, ", ", [&](const Field& field) { return field.name + ": " + spell(field.type); }),
        " }");
    if (type.fields.empty()) body = " {}";
    if (is_packed) body += " packed";
    if (align != 0) body += concat(" align ", align);
    // Two files may each have their own struct of one name.
    std::string name = type.name;
    while (bodies_.contains(name) && bodies_[name] != body) name += '_';
    if (bodies_.emplace(name, body).second) declarations_ += concat("struct ", name, body, '\n');
    return name;
  }

  std::map<std::string, std::string> bodies_;
  std::string declarations_;
};

std::string spell_sizes(const std::vector<Size>& sizes, bool flattens = false) {
  const auto spell = [&](const Size& size) {
    return (size ? to_string(*size) : "?") + (flattens && &size == sizes.data() ? "..." : "");
  };
  return concat('[', join(sizes, ", ", spell), ']');
}

std::string spell_list(const std::vector<Expression>& sizes) {
  return join(sizes, ", ", [](const Expression& size) { return to_string(size); });
}

std::string spell_string(std::string_view text) {
  std::string spelled = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') spelled += '\\';
    spelled += letter;
  }
  return spelled + '"';
}

std::string spell_constant(const Constant& constant) {
  if (constant.is_number()) return constant.name + " = " + to_string(constant.value);
  // A struct that no parameter has is not declared, and only a 'from' can have used its name.
  const bool is_quoted = constant.kind == Constant::Kind::String ||
                         (constant.kind == Constant::Kind::Type && !scalar_named(constant.text));
  return constant.name + " = " + (is_quoted ? spell_string(constant.text) : constant.text);
}

std::string spell_parameter(const Parameter& parameter, TypeSpeller& types) {
  std::string text = parameter.name + ": ";
  if (!parameter.array) return text + types.spell(parameter.type);
  const ArraySpec& array = *parameter.array;
  if (array.access) text += concat(to_string(*array.access), ' ');
  text += types.spell(parameter.type) + spell_sizes(array.extents, array.flattens);
  if (!array.strides.empty()) text += " strides " + spell_sizes(array.strides);
  if (array.align != 0) text += concat(" align ", array.align);
  return array.optional ? text + " optional" : text;
}

std::string spell_contract(const Contract& contract, TypeSpeller& types) {
  std::string text = concat(
      contract.is_kernel() ? "kernel " : "device ", contract.name, '(',
      join(contract.parameters, ", ", [&](const Parameter& parameter) { return spell_parameter(parameter, types); }),
      ')');
  if (!contract.result.is(Type::Kind::Void)) text += " -> " + types.spell(contract.result);
  const auto clause = [&](const auto&... parts) { text += concat("\n  ", parts...); };
  for (const Constant& constant : contract.constants) clause("const ", spell_constant(constant));
  for (const Expression& condition : contract.conditions) clause("when ", to_string(condition));
  for (const Expression& preference : contract.preferences) clause("prefer ", to_string(preference));
  if (contract.cost) clause("cost ", to_string(*contract.cost));
  if (!contract.source.empty()) clause("from ", spell_string(contract.source));
  for (const Constant& option : contract.options) clause("option ", spell_constant(option));
  if (const auto& collective = contract.collective)
    clause("collective ", collective->scope == Collective::Scope::Warp ? "warp" : "block",
           collective->block.empty() ? "" : " ", spell_list(collective->block));
  if (!contract.block.empty()) clause("block ", spell_list(contract.block));
  if (!contract.grid.empty()) clause("grid ", spell_list(contract.grid));
  if (!contract.cluster.empty()) clause("cluster ", spell_list(contract.cluster));
  if (contract.is_cooperative) clause("cooperative");
  if (contract.shared) clause("shared ", to_string(*contract.shared));
  for (const Expression& requirement : contract.requirements) clause("requires ", to_string(requirement));
  for (const Assumption& assumption : contract.assumptions) clause("assume ", to_string(assumption));
  for (const auto& [first, second] : contract.inplace) clause("inplace ", first.name, ", ", second.name);
  for (const Trust& trust : contract.trusts)
    clause("trust ", to_string(trust.property), ' ', spell_string(trust.reason));
  if (contract.recipe) clause("recipe ", to_string(*contract.recipe));
  return text + '\n';
}

} // namespace

std::string to_string(const Assumption& assumption) {
  const std::string_view word = assumption_names[static_cast<std::size_t>(assumption.kind)];
  if (!assumption.condition) return concat(word, '(', assumption.array.name, ')');
  return concat(word, '(', join(assumption.elements, ", "), " in ", assumption.array.name, ": ",
                to_string(*assumption.condition), ')');
}

std::string print_contracts(std::span<const Contract> contracts) {
  TypeSpeller types;
  const std::string text =
      join(contracts, "\n", [&](const Contract& contract) { return spell_contract(contract, types); });
  return types.declarations().empty() ? text : types.declarations() + "\n" + text;
}

std::string to_string(const Parameter& parameter) {
  TypeSpeller types;
  return spell_parameter(parameter, types);
}

std::string describe_variant(const Contract& contract) {
  return contract.constants.empty() ? contract.source : join(contract.constants, ", ", spell_constant);
}

std::string to_string(const Recipe& recipe) {
  return join(recipe, ", ", [](const RecipeStep& step) {
    switch (step.kind) {
    case RecipeStep::Kind::Argument: return step.value.name;
    case RecipeStep::Kind::Field: return concat("field(", step.value.name, ", ", step.offset, ')');
    case RecipeStep::Kind::Scratch: return concat("scratch(", to_string(step.value), ')');
    case RecipeStep::Kind::TensorMap: return concat("tensor_map(", step.value.name, ", ", join(step.box, ", "), ')');
    case RecipeStep::Kind::Descriptor:
      return concat("descriptor(", step.value.name, ", ", step.swizzle, ", ", join(step.box, ", "), ')');
    case RecipeStep::Kind::Struct:
      return concat(
          '{',
          join(step.members, ", ",
               [](const RecipeStep& member) { return concat(member.field, ": ", to_string(Recipe{member})); }),
          '}');
    case RecipeStep::Kind::Computed: break;
    }
    return concat(TypeSpeller().spell(step.type), '(', to_string(step.value), ')');
  });
}

} // namespace ferrule
