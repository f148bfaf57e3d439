#include "bindings/python/native/torch_operator.hpp"

#include "bindings/runtime/failures.hpp"

namespace ferrule::python {
namespace {

py::object call_with(py::handle function, py::handle positional) {
  PyObject* result = PyObject_Call(function.ptr(), positional.ptr(), nullptr);
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

template <class Word> void append_bytes(std::string& key, Word word) {
  key.append(reinterpret_cast<const char*>(&word), sizeof word);
}

bool is_unknown_to_autograd(py::handle value) {
  const ArrayClass kind = classify(value);
  return !kind.is_tensor || Tensor(value, kind.is_plain_tensor).needs_no_history();
}

} // namespace

OperatorBackend::OperatorBackend(py::object kernel, std::vector<int> input_slots, std::vector<std::size_t> result_slots,
                                 std::vector<std::size_t> size_positions, py::object plan, py::object relaunch)
    : kernel_(std::move(kernel)), launcher_(kernel_.cast<const Launcher&>()), input_slots_(std::move(input_slots)),
      result_slots_(std::move(result_slots)), size_positions_(std::move(size_positions)), plan_(std::move(plan)),
      relaunch_(std::move(relaunch)) {}

py::tuple OperatorBackend::find_plan(PyObject* positional, const Call& inputs) {
  constexpr std::size_t capacity = 4096;
  std::string key;
  key.reserve(128);
  for (const Argument& argument : inputs.arguments) {
    append_bytes(key, argument.kind == Argument::Kind::Array ? std::ssize(argument.shape) : -1);
    if (argument.kind != Argument::Kind::Array) continue;
    append_bytes(key, argument.place);
    append_bytes(key, address_of(argument.type));
    for (const std::int64_t extent : argument.shape) append_bytes(key, extent);
  }
  for (const std::size_t position : size_positions_) {
    PyObject* value = PyTuple_GET_ITEM(positional, position);
    // A device, which may mean "the current one".
    if (PyLong_Check(value) == 0) return call_with(plan_, positional);
    append_bytes(key, PyLong_AsUnsignedLongLongMask(value));
  }
  if (const auto known = plans_.find(key); known != plans_.end()) return known->second;
  const py::tuple plan = call_with(plan_, positional);
  // Freeing a tensor can release the GIL, so the table is in order first.
  const auto forgotten = plans_.size() >= capacity ? std::exchange(plans_, {}) : decltype(plans_)();
  plans_.emplace(std::move(key), plan);
  return plan;
}

py::object OperatorBackend::call(PyObject* positional, PyObject* /*keywords*/) {
  if (PyTuple_GET_SIZE(positional) != std::ssize(input_slots_)) throw py::type_error("the arguments do not match");
  Call call(launcher_.slot_count());
  for (std::size_t position = 0; position < input_slots_.size(); ++position)
    if (input_slots_[position] != no_slot)
      call.operands[input_slots_[position]].value = PyTuple_GET_ITEM(positional, position);
  if (result_slots_.empty()) {
    launcher_.launch(call);
    return py::none();
  }

  launcher_.read(call);
  const py::tuple plan = find_plan(positional, call);
  const py::tuple results(result_slots_.size());
  for (std::size_t index = 0; const std::size_t slot : result_slots_) {
    const py::handle input = call.operands[slot].value;
    const py::object result = input ? plan[index](input) : plan[index]();
    results[index++] = result;
    call.replace(slot, result);
  }
  try {
    launcher_.launch(call);
  } catch (const Error& error) {
    if (!is_refusal(error)) throw;
    relaunch_(py::handle(positional), results);
  }
  return results.size() == 1 ? py::object(results[0]) : py::object(results);
}

AutogradShortcut::AutogradShortcut(py::object backend, py::object leads_to_backend, py::object record)
    : backend_(std::move(backend)), leads_to_backend_(std::move(leads_to_backend)), record_(std::move(record)) {}

/// A set of keys is one word, and pybind11's object starts with a pointer to it. Its own method would take a tenth of
/// the time of a launch.
std::uint64_t AutogradShortcut::bits_of(py::handle keys) {
  const auto peek = [&] { return **reinterpret_cast<const std::uint64_t* const*>(keys.ptr() + 1); };
  const py::handle type = py::type::handle_of(keys);
  if (type.is(keys_type_)) return peek();
  const auto bits = keys.attr("raw_repr")().cast<std::uint64_t>();
  if (std::string_view(Py_TYPE(type.ptr())->tp_name) == "pybind11_type" && peek() == bits)
    keys_type_ = py::reinterpret_borrow<py::object>(type);
  return bits;
}

bool AutogradShortcut::leads_to_backend(py::handle keys) {
  const std::uint64_t bits = bits_of(keys);
  if (const auto known = known_keys_.find(bits); known != known_keys_.end()) return known->second;
  const bool answer = leads_to_backend_(keys).cast<bool>();
  return known_keys_[bits] = answer;
}

py::object AutogradShortcut::call(PyObject* positional, PyObject* /*keywords*/) {
  const auto arguments = py::reinterpret_steal<py::tuple>(PyTuple_GetSlice(positional, 1, PY_SSIZE_T_MAX));
  if (PyTuple_GET_SIZE(positional) == 0 || !leads_to_backend(PyTuple_GET_ITEM(positional, 0)))
    return call_with(record_, positional);
  for (const py::handle value : arguments)
    if (!is_unknown_to_autograd(value)) return call_with(record_, positional);
  return call_with(backend_, arguments);
}

} // namespace ferrule::python
