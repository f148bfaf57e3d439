#include "abi/contract.hpp"

#include "abi/support/text.hpp"

#include <algorithm>

namespace ferrule {

Type Parameter::passed_type() const {
  if (!array) return type;
  Type pointer = Type::pointer_to(type, array->access == Access::Read);
  pointer.promised_align = alignment();
  return pointer;
}

std::optional<std::size_t> Contract::find_parameter(std::string_view wanted) const {
  for (std::size_t index = 0; index < parameters.size(); ++index)
    if (parameters[index].name == wanted) return index;
  return std::nullopt;
}

Expression Contract::name_of(std::size_t parameter) const {
  return {.op = Operator::Name, .name = parameters[parameter].name, .slot = parameter};
}

bool Contract::is_derived(std::size_t parameter) const {
  const auto names_it = [&](const Size& size) { return size && size->op == Operator::Name && size->slot == parameter; };
  return std::ranges::any_of(parameters, [&](const Parameter& other) {
    return other.array &&
           (std::ranges::any_of(other.array->extents, names_it) || std::ranges::any_of(other.array->strides, names_it));
  });
}

bool Contract::allows_inplace(std::size_t first, std::size_t second) const {
  return std::ranges::any_of(
      inplace, [&](const auto& pair) { return std::minmax(pair[0].slot, pair[1].slot) == std::minmax(first, second); });
}

std::string Constant::plain_text() const {
  if (!is_number()) return text;
  const Integer number = evaluate(value).value_or(0);
  return kind == Kind::Integer ? to_string(number) : concat(std::boolalpha, number != 0);
}

const Constant* Contract::find_option(std::string_view wanted) const {
  const auto found = std::ranges::find(options, wanted, &Constant::name);
  return found == options.end() ? nullptr : &*found;
}

const Trust* Contract::find_trust(Property property) const {
  const auto found = std::ranges::find(trusts, property, &Trust::property);
  return found == trusts.end() ? nullptr : &*found;
}

Recipe Contract::effective_recipe() const {
  if (recipe) return *recipe;
  Recipe steps;
  for (std::size_t index = 0; index < parameters.size(); ++index)
    steps.push_back({.value = name_of(index), .type = parameters[index].passed_type()});
  return steps;
}

bool take_same_arguments(const Contract& first, const Contract& second) {
  if (first.kind != second.kind || first.parameters.size() != second.parameters.size()) return false;
  for (std::size_t slot = 0; slot < first.parameters.size(); ++slot)
    if (first.parameters[slot].name != second.parameters[slot].name ||
        first.is_derived(slot) != second.is_derived(slot) ||
        first.parameters[slot].array.has_value() != second.parameters[slot].array.has_value())
      return false;
  return true;
}

Size stride_of(const ArraySpec& array, std::size_t axis) {
  if (!array.strides.empty()) return array.strides[axis];
  Expression product = Expression::constant(1);
  for (std::size_t inner = axis + 1; inner < array.extents.size(); ++inner) {
    const Size& extent = array.extents[inner];
    if (!extent) return std::nullopt;
    product = Expression::binary(Operator::Multiply, std::move(product), *extent);
  }
  return product;
}

std::span<const Integer> significant_sizes(const Shape& shape) {
  std::span<const Integer> sizes = shape;
  while (sizes.size() > 1 && sizes.back() == 1) sizes = sizes.first(sizes.size() - 1);
  return sizes;
}

std::string spell_shape(const Shape& shape, std::string_view separator) {
  return join(significant_sizes(shape), separator, [](Integer size) { return to_string(size); });
}

std::optional<Shape> constant_shape(const std::vector<Expression>& sizes) {
  if (sizes.empty()) return std::nullopt;
  Shape shape = {1, 1, 1};
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    const auto size = evaluate(sizes[axis]);
    if (!size) return std::nullopt;
    shape[axis] = *size;
  }
  return shape;
}

} // namespace ferrule
