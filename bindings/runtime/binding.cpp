#include "bindings/runtime/binding.hpp"

#include "abi/text.hpp"
#include "abi/type_match.hpp"

#include <algorithm>

namespace ferrule {
namespace {

std::string describe(const Argument& argument) {
  if (const auto* integer = std::get_if<Integer>(&argument)) return to_string(*integer);
  if (const auto* real = std::get_if<double>(&argument)) return concat("the float ", *real);
  if (const auto* value = std::get_if<TypedValue>(&argument)) return "a value of type " + to_string(value->type);
  return std::holds_alternative<NoArray>(argument) ? "none" : "an array";
}

/// The first byte that a view touches, and the one after its last.
std::pair<Integer, Integer> byte_range(const ArrayArgument& array) {
  std::pair<Integer, Integer> range = {array.address, Integer{array.address} + array.element.size};
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis)
    (array.strides[axis] < 0 ? range.first : range.second) += Integer{array.strides[axis]} * (array.shape[axis] - 1);
  return range;
}

/// True unless each axis steps over everything that the finer ones span.
bool may_overlap_itself(const ArrayArgument& array) {
  std::vector<std::pair<Integer, Integer>> axes;
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis)
    if (array.shape[axis] > 1) axes.emplace_back(std::abs(array.strides[axis]), array.shape[axis]);
  std::ranges::sort(axes);
  Integer span = array.element.size;
  for (const auto& [step, count] : axes) {
    if (step < span) return true;
    span += step * (count - 1);
  }
  return false;
}

bool same_view(const ArrayArgument& left, const ArrayArgument& right) {
  return left.address == right.address && left.shape == right.shape && left.strides == right.strides &&
         left.element.size == right.element.size;
}

std::vector<std::int64_t> strides_in_elements(const ArrayArgument& array) {
  std::vector<std::int64_t> strides = array.strides;
  for (std::int64_t& stride : strides) stride /= static_cast<std::int64_t>(array.element.size);
  return strides;
}

} // namespace

Binding::Binding(const Body& body, std::span<const Argument> arguments, const DeviceProperties& device)
    : body_(body), contract_(body.contract), arguments_(arguments), device_(device),
      values_(contract_.parameters.size() + contract_.bound_names.size()), sources_(values_.size()),
      arrays_(values_.size()) {
  if (arguments.size() < contract_.parameters.size() || arguments.size() > values_.size())
    refuse(concat("it takes ", plural(contract_.parameters.size(), "argument"), ", but is given ", arguments.size()));
  for (std::size_t slot = 0; slot < arguments.size(); ++slot) {
    const Argument& argument = arguments[slot];
    const Parameter* parameter = slot < contract_.parameters.size() ? &contract_.parameters[slot] : nullptr;
    if (std::holds_alternative<NotGiven>(argument)) continue;
    if (parameter == nullptr || !parameter->array) {
      if (const auto* integer = std::get_if<Integer>(&argument)) values_[slot] = *integer;
      if (parameter == nullptr) continue;
      const std::string bytes = encode(slot);
      if (!parameter->type.is_integer() && !parameter->type.is(ScalarClass::Boolean)) continue;
      values_[slot] = decode_integer(bytes, parameter->type);
    } else if (const auto* array = std::get_if<ArrayArgument>(&argument)) {
      accept_array(slot, *array);
    } else if (std::holds_alternative<NoArray>(argument) && parameter->array->optional) {
      values_[slot] = 0;
    } else {
      refuse(concat(quote(parameter->name), " must be an array, but is given ", describe(argument)), parameter);
    }
  }
  derive_sizes();
}

void Binding::refuse(const std::string& cause, const Parameter* parameter) const {
  std::vector<Note> notes;
  if (parameter != nullptr) notes.push_back({{}, "the contract says " + to_string(*parameter)});
  throw Error(concat("cannot launch ", quote(contract_.name), ": ", cause), std::move(notes));
}

void Binding::accept_array(std::size_t slot, const ArrayArgument& given) {
  const Parameter& parameter = contract_.parameters[slot];
  const std::string name = quote(parameter.name);
  if (const auto detail = find_mismatch(parameter.type, given.element))
    refuse(concat(name, " must hold ", to_string(parameter.type), ", but holds ", to_string(given.element),
                  detail->empty() ? "" : ": ", *detail),
           &parameter);
  ArrayArgument array = given;
  const ArraySpec spec = parameter.array.value_or(ArraySpec());
  // `[?]` says nothing of the shape, so any dense array will do.
  if (spec.extents.size() == 1 && !spec.extents[0] && spec.strides.empty() && array.shape.size() != 1 &&
      array.strides == ArrayArgument::dense(0, array.element, array.shape).strides) {
    const std::int64_t count =
        array.shape.empty() ? 1 : array.shape[0] * array.strides[0] / static_cast<std::int64_t>(array.element.size);
    array.shape = {count};
    array.strides = {static_cast<std::int64_t>(array.element.size)};
  }
  if (array.shape.size() != spec.extents.size())
    refuse(concat(name, " must have ", plural(spec.extents.size(), "dimension"), ", but has shape ",
                  spell_shape(array.shape)),
           &parameter);
  if (std::ranges::any_of(array.strides,
                          [&](std::int64_t step) { return step % static_cast<std::int64_t>(array.element.size) != 0; }))
    refuse(concat("the strides of ", name, " must be whole elements, but are ", spell_shape(array.strides), " bytes"),
           &parameter);
  if (std::ranges::any_of(array.shape, [](std::uint64_t extent) { return extent > max_extent; }))
    refuse(concat("no extent may be above 2^48, but ", name, " has shape ", spell_shape(array.shape)), &parameter);
  values_[slot] = array.address;
  arrays_[slot] = std::move(array);
}

// The stride of an axis with one element is arbitrary, so it counts only if nothing else gives a value.
void Binding::derive_sizes() {
  for (const bool arbitrary : {false, true}) {
    for (std::size_t slot = 0; slot < contract_.parameters.size(); ++slot) {
      const Parameter& parameter = contract_.parameters[slot];
      const auto& array = arrays_[slot];
      if (!array || !parameter.array) continue;
      const auto derive = [&](const Size& size, std::optional<Integer> value) {
        if (!size || size->op != Operator::Name || values_[size->slot]) return;
        values_[size->slot] = value;
        sources_[size->slot] = &parameter;
      };
      for (std::size_t axis = 0; axis < array->shape.size(); ++axis) {
        derive(parameter.array->extents[axis], extent(slot, axis));
        if (!parameter.array->strides.empty() && (arbitrary || (array->shape[axis] > 1 && !array->empty())))
          derive(parameter.array->strides[axis], stride(slot, axis));
      }
    }
  }
}

std::optional<Integer> Binding::extent(std::size_t slot, std::size_t axis) const {
  const auto& array = arrays_[slot];
  return array ? array->shape[axis] : values_[slot];
}

std::optional<Integer> Binding::stride(std::size_t slot, std::size_t axis) const {
  const auto& array = arrays_[slot];
  return array ? array->strides[axis] / static_cast<std::int64_t>(array->element.size) : values_[slot];
}

std::string Binding::explain(const Expression& expression) const {
  std::vector<std::string> facts;
  for_each_name(expression, [&](const Expression& name) {
    const auto& value = values_[name.slot];
    if (!value) return;
    const std::string fact =
        arrays_[name.slot] ? concat(name.name, " is at 0x", std::hex, static_cast<std::uint64_t>(*value))
                           : concat(name.name, " = ", to_string(*value),
                                    sources_[name.slot] != nullptr ? " from " + quote(sources_[name.slot]->name) : "");
    if (std::ranges::find(facts, fact) == facts.end()) facts.push_back(fact);
  });
  return facts.empty() ? "" : concat(" (", join(facts, ", "), ')');
}

Integer Binding::require(const Expression& expression) const {
  std::optional<Integer> result;
  try {
    result = evaluate(expression, *this);
  } catch (const Error& error) {
    refuse(error.diagnostics().front().headline + explain(expression));
  }
  if (result) return *result;
  for_each_name(expression, [&](const Expression& name) {
    if (!values_[name.slot]) refuse(concat(quote(name.name), " is not given, and no given array tells it"));
  });
  refuse(quote(to_string(expression)) + " has no value");
}

std::vector<std::int64_t> Binding::required_shape(std::size_t parameter) const {
  const Parameter& array = contract_.parameters[parameter];
  std::vector<std::int64_t> shape;
  Integer bytes = array.type.size;
  for (const Size& size : array.array.value_or(ArraySpec()).extents) {
    if (!size)
      refuse(concat(quote(array.name), " must be given, because the contract does not say how large it is"), &array);
    const Integer count = require(*size);
    bytes *= std::max<Integer>(count, 1);
    if (count < 0 || bytes >> 62 != 0)
      refuse(concat(quote(array.name), " cannot have an extent of ", to_string(count), explain(*size)), &array);
    shape.push_back(static_cast<std::int64_t>(count));
  }
  return shape;
}

void Binding::check_layout(const Parameter& parameter, const ArraySpec& spec, const ArrayArgument& array) const {
  const std::string name = quote(parameter.name);
  for (std::size_t axis = 0; axis < spec.extents.size(); ++axis)
    if (const Size& size = spec.extents[axis]; size && require(*size) != array.shape[axis])
      refuse(concat(name, " must have extent ", to_string(require(*size)), " on axis ", axis, explain(*size),
                    ", but has shape ", spell_shape(array.shape)),
             &parameter);
  if (parameter.access() != Access::Read && !array.writable)
    refuse(name + " is written, but the array is read-only", &parameter);
  if (array.empty()) return;

  const std::vector<std::int64_t> given = strides_in_elements(array);
  std::vector<std::int64_t> needed = strides_in_elements(ArrayArgument::dense(0, array.element, array.shape));
  for (std::size_t axis = 0; axis < needed.size(); ++axis) {
    if (!spec.strides.empty()) needed[axis] = given[axis];
    if (const Size size = spec.strides.empty() ? Size() : spec.strides[axis])
      needed[axis] = static_cast<std::int64_t>(require(*size));
  }
  for (std::size_t axis = 0; axis < needed.size(); ++axis)
    if (array.shape[axis] > 1 && needed[axis] != given[axis])
      refuse(concat(name, " must have strides ", spell_shape(needed), ", but has ", spell_shape(given)), &parameter);
  if (array.address % parameter.alignment() != 0)
    refuse(concat(name, " must be aligned to ", parameter.alignment(), " bytes, but is at 0x", std::hex, array.address),
           &parameter);
  const Access access = parameter.access();
  if ((access == Access::Write || access == Access::Mut) && may_overlap_itself(array))
    refuse(concat(name, " is written, but its strides ", spell_shape(given), " make its elements overlap"), &parameter);
}

void Binding::check_overlap() const {
  for (std::size_t first = 0; first < contract_.parameters.size(); ++first) {
    for (std::size_t second = first + 1; second < contract_.parameters.size(); ++second) {
      const auto& left = arrays_[first];
      const auto& right = arrays_[second];
      if (!left || !right || left->empty() || right->empty()) continue;
      const Access ours = contract_.parameters[first].access();
      if (may_share(ours, contract_.parameters[second].access())) continue;
      if (byte_range(*left).second <= byte_range(*right).first || byte_range(*right).second <= byte_range(*left).first)
        continue;
      if (contract_.allows_inplace(first, second) && same_view(*left, *right)) continue;
      const Parameter& written = contract_.parameters[ours == Access::Read ? second : first];
      refuse(concat(quote(contract_.parameters[first].name), " and ", quote(contract_.parameters[second].name),
                    " overlap, and ", quote(written.name), " is written"),
             &written);
    }
  }
}

std::array<std::uint32_t, 3> Binding::launch_sizes(std::string_view clause, const std::vector<Expression>& sizes,
                                                   std::optional<Integer> given, Integer lowest,
                                                   const std::array<Integer, 3>& highest) const {
  if (sizes.empty() && !given)
    refuse(concat("its contract has no ", quote(clause), " clause, so the caller must give that size"));
  std::array<std::uint32_t, 3> result = {1, 1, 1};
  for (std::size_t axis = 0; axis < std::max<std::size_t>(sizes.size(), 1); ++axis) {
    const Expression size = sizes.empty() ? Expression::constant(given.value_or(0)) : sizes[axis];
    const Integer value = require(size);
    if (given && (given != value || axis != 0))
      refuse(concat("its contract has a ", quote(clause), " clause, and the caller gives another size"));
    if (value < lowest || value > highest[axis])
      refuse(concat("the ", clause, " size must be from ", to_string(lowest), " to ", to_string(highest[axis]),
                    ", but is ", to_string(value), explain(size)));
    result[axis] = static_cast<std::uint32_t>(value);
  }
  return result;
}

LaunchShape Binding::check(const LaunchOptions& options) const {
  for (std::size_t slot = 0; slot < contract_.parameters.size(); ++slot)
    if (const Parameter& parameter = contract_.parameters[slot];
        std::holds_alternative<NotGiven>(arguments_[slot]) && !values_[slot])
      refuse(quote(parameter.name) + " is not given", &parameter);
  for (std::size_t slot = 0; slot < contract_.parameters.size(); ++slot) {
    const Parameter& parameter = contract_.parameters[slot];
    if (const auto& array = arrays_[slot]; array && parameter.array) check_layout(parameter, *parameter.array, *array);
    if (sources_[slot] != nullptr) encode(slot);
  }
  check_overlap();
  for (const Expression& requirement : contract_.requirements)
    if (require(requirement) == 0) refuse(concat("it requires ", to_string(requirement), explain(requirement)));

  LaunchShape shape{launch_sizes("grid", contract_.grid, options.grid, 0, max_grid_shape),
                    launch_sizes("block", contract_.block, options.block, 1, max_block_shape)};
  if (shape.threads_per_block() > max_block_threads)
    refuse(concat("a block has at most ", max_block_threads, " threads, but this one would have ",
                  shape.threads_per_block()));
  if (shape.blocks() > max_grid_blocks)
    refuse(concat("a grid has at most 2^48 blocks, but this one would have ", shape.blocks()));
  if (contract_.shared || options.shared || body_.uses_dynamic_shared)
    shape.shared = launch_sizes("shared", contract_.shared ? std::vector{*contract_.shared} : std::vector<Expression>(),
                                options.shared, 0, {device_.max_shared})[0];
  return shape;
}

std::string Binding::encode(std::size_t slot) const {
  const Parameter& parameter = contract_.parameters[slot];
  const Type type = parameter.passed_type();
  const auto& derived = values_[slot];
  const Argument argument = derived ? Argument(*derived) : arguments_[slot];
  if (auto bytes = encode_scalar(argument, unwrap(type))) return std::move(*bytes);
  const auto* typed = std::get_if<TypedValue>(&argument);
  const auto detail = typed != nullptr ? find_mismatch(type, typed->type) : "";
  if (!detail) return typed->bytes;
  const std::string origin = sources_[slot] != nullptr ? " by the shape of " + quote(sources_[slot]->name) : "";
  refuse(concat(quote(parameter.name), " must fit ", to_string(type), ", but is given ", describe(argument), origin,
                detail->empty() ? "" : ": ", *detail));
}

std::string Binding::physical_value(const RecipeStep& step) const {
  if (step.kind == RecipeStep::Kind::Argument) return encode(step.value.slot);
  if (step.kind == RecipeStep::Kind::Field) return encode(step.value.slot).substr(step.offset, step.type.size);
  const Integer number = require(step.value);
  if (auto bytes = encode_scalar(number, step.type)) return std::move(*bytes);
  refuse(concat(quote(to_string(step.value)), " must fit ", to_string(step.type), ", but is ", to_string(number)));
}

} // namespace ferrule
