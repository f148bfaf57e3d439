#include "bindings/python/native/signatures.hpp"

#include "abi/support/text.hpp"

namespace ferrule::python {
namespace {

using namespace pybind11::literals;

std::string_view spell(Operator op) {
  for (const InfixInfo& infix : infix_operators())
    if (infix.op == op) return infix.spelling;
  for (const FunctionInfo& function : expression_functions())
    if (function.op == op) return function.name;
  return op == Operator::Negate ? "negate" : op == Operator::Not ? "!" : op == Operator::Choose ? "?:" : "sm_count";
}

py::object to_python(const Expression& expression) {
  if (expression.op == Operator::Constant) return py::int_(py::str(to_string(expression.value)));
  if (expression.op == Operator::Name) return py::str(expression.name);
  py::list parts;
  parts.append(spell(expression.op));
  for (const Expression& operand : expression.operands) parts.append(to_python(operand));
  return py::tuple(parts);
}

py::object to_python(const Size& size) { return size ? to_python(*size) : py::none(); }

template <class Item> py::tuple to_python(const std::vector<Item>& items) {
  py::list list;
  for (const Item& item : items) list.append(to_python(item));
  return list;
}

} // namespace

py::list list_parameters(const Launcher& launcher) {
  const Contract& contract = launcher.contract();
  py::list parameters;
  for (std::size_t slot = 0; const Parameter& parameter : contract.parameters) {
    std::vector<std::string> texts;
    bool is_written = false;
    bool is_optional = false;
    for (const LaunchPlan& body : launcher.bodies()) {
      const Parameter& own = body.contract.parameters[slot];
      std::string text = to_string(own).substr(own.name.size() + 2);
      if (std::ranges::count(texts, text) == 0) texts.push_back(std::move(text));
      is_written |= own.access() != Access::Read;
      is_optional |= own.array && own.array->optional;
    }
    parameters.append(py::dict("name"_a = parameter.name, "text"_a = join(texts, " | "),
                               "element"_a = to_string(parameter.type), "is_array"_a = parameter.array.has_value(),
                               "is_written"_a = is_written, "is_optional"_a = is_optional,
                               "is_derived"_a = contract.is_derived(slot++)));
  }
  return parameters;
}

py::list list_bodies(const Launcher& launcher) {
  py::list bodies;
  for (const LaunchPlan& body : launcher.bodies()) {
    if (body.has_limits) continue;
    const py::dict arrays;
    for (const std::uint32_t slot : body.arrays) {
      const LaunchPlan::Slot& array = body.slots[slot];
      const py::object element =
          array.type->is(Type::Kind::Scalar) ? py::object(py::str(to_string(*array.type))) : py::none();
      arrays[py::str(body.name_of(slot))] = py::dict(
          "element"_a = element, "access"_a = to_string(array.access), "extents"_a = to_python(array.array->extents),
          "strides"_a = to_python(array.array->strides), "flattens"_a = array.array->flattens);
    }
    bodies.append(py::make_tuple(arrays, to_python(body.contract.conditions) + to_python(body.contract.requirements)));
  }
  return bodies;
}

} // namespace ferrule::python
