#include "bindings/python/native/operand.hpp"

#include "abi/support/text.hpp"

#include <cstring>

namespace ferrule::python {
namespace {

py::object describe_value(py::handle value) {
  static const py::handle describe = py::object(py::module_::import("ferrule._arrays").attr("describe")).release();
  return describe(value);
}

/// Returns whether it is an int or a float.
bool read_number(py::handle value, const Type& type, Argument& argument) {
  if (PyFloat_CheckExact(value.ptr()) != 0) {
    argument = Argument::of(PyFloat_AS_DOUBLE(value.ptr()));
    return true;
  }
  if (PyLong_Check(value.ptr()) == 0) return false;
  int overflow = 0;
  argument = Argument::of(Integer{PyLong_AsLongLongAndOverflow(value.ptr(), &overflow)});
  if (overflow == 0) return true;
  argument = type.is(ScalarClass::Float) ? Argument::of(PyLong_AsDouble(value.ptr()))
                                         : Argument::of(Integer{PyLong_AsUnsignedLongLong(value.ptr())});
  if (PyErr_Occurred() == nullptr) return true;
  PyErr_Clear();
  throw Unusable{concat("must fit ", to_string(type), ", but is given an integer of ",
                        value.attr("bit_length")().cast<long>(), " bits")};
}

bool is_sequence(py::handle value) { return py::isinstance<py::tuple>(value) || py::isinstance<py::list>(value); }

/// Writes a struct from a dict, or a struct or an array from a sequence. `path` leads from the parameter to this part.
void pack(py::handle value, const Type& type, const std::string& path, char* bytes) {
  const auto refuse = [&](const std::string& need) {
    throw Unusable{concat("must have ", need, path.empty() ? "" : " at " + quote(path), ", but is given ",
                          std::string(py::repr(value)))};
  };
  if (!type.is_aggregate()) {
    Argument number;
    if (!read_number(value, type, number)) read_number(describe_value(value), type, number);
    const auto bits = encode_scalar(number, type);
    if (!bits) refuse(to_string(type));
    std::memcpy(bytes, &*bits, type.size);
  } else if (type.is(Type::Kind::Struct)) {
    const bool has_names = py::isinstance<py::dict>(value);
    const auto is_given = [&](const Field& field) { return !has_names || value.contains(field.name); };
    if ((!has_names && !is_sequence(value)) || py::len(value) != type.fields.size() ||
        !std::ranges::all_of(type.fields, is_given))
      refuse("the fields " + join(type.fields, ", ", [](const Field& field) { return field.name; }));
    for (std::size_t index = 0; const Field& field : type.fields) {
      const py::object key = has_names ? py::object(py::str(field.name)) : py::int_(index++);
      pack(py::object(value[key]), field.type, path.empty() ? field.name : concat(path, '.', field.name),
           bytes + field.offset);
    }
  } else {
    if (!type.is(Type::Kind::Array) || !is_sequence(value) || py::len(value) != type.count()) refuse(to_string(type));
    for (std::size_t index = 0; index < type.count(); ++index)
      pack(py::object(value[py::int_(index)]), *type.element, concat(path, '[', index, ']'),
           bytes + index * type.element->size);
  }
}

/// A host array without dimensions is a number, or one of NumPy's and ctypes' structs.
void take_as_value(py::handle value, const LaunchPlan::Slot& slot, Argument& argument) {
  if (slot.array != nullptr || !argument.shape.empty() || argument.place != on_host) return;
  argument.kind = Argument::Kind::Bytes;
  if (!argument.type->is_aggregate() && py::hasattr(value, "item"))
    read_number(value.attr("item")(), *slot.type, argument);
}

} // namespace

void Operand::read(const LaunchPlan::Slot& slot, Argument& argument, Borrower& borrower, CupyReader& cupy) {
  if (read_number(value, *slot.type, argument)) return;
  if (value.is_none()) {
    argument.kind = Argument::Kind::None;
    return;
  }
  if (slot.array == nullptr && slot.parameter != nullptr && slot.parameter->type.is_aggregate() &&
      (is_sequence(value) || py::isinstance<py::dict>(value))) {
    std::string bytes(slot.parameter->type.size, 0);
    pack(value, slot.parameter->type, "", bytes.data());
    description = py::bytes(bytes);
    argument = Argument::bytes(*slot.type, PyBytes_AS_STRING(description.ptr()));
    return;
  }

  const ArrayClass kind = classify(value);
  is_from_cupy = kind.is_cupy_array && cupy.read(value, cupy_axes, argument, residency);
  if (is_from_cupy) return;
  if (kind.is_tensor) tensor.emplace(value, kind.is_plain_tensor).check_class();
  if (kind.exchange != nullptr)
    borrower.borrow(*kind.exchange, value, argument, residency);
  else if (!read_description(slot, argument))
    return;
  if (tensor) tensor->check_memory(argument);
  take_as_value(value, slot, argument);
}

bool Operand::read_description(const LaunchPlan::Slot& slot, Argument& argument) {
  description = describe_value(value);
  if (read_number(description, *slot.type, argument)) return false;
  if (py::isinstance<py::str>(description)) throw Unusable{description.cast<std::string>()};
  if (description.is_none())
    throw Unusable{concat("must be ", slot.array != nullptr ? "an array" : to_string(*slot.type),
                          ", but is given a value of type ", quote(Py_TYPE(value.ptr())->tp_name))};
  const auto& array = description.cast<const ForeignArray&>();
  argument = array.argument;
  residency = array.residency;
  return true;
}

} // namespace ferrule::python
