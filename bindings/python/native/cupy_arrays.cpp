#include "bindings/python/native/cupy_arrays.hpp"

namespace ferrule::python {
namespace {

py::handle intern(const char* name) { return PyUnicode_InternFromString(name); }

/// What is looked up once. The GIL guards it.
struct Cupy {
  py::handle data = intern("data"), mem = intern("mem"), ptr = intern("ptr"), size = intern("size");
  py::handle shape = intern("shape"), strides = intern("strides"), dtype = intern("dtype");
  py::handle device_id = intern("device_id");
  py::object current_stream = py::module_::import("cupy").attr("cuda").attr("get_current_stream");
  /// The legacy default stream or the thread's, by CuPy's settings.
  std::optional<StreamHandle> null_stream;
  /// Null for what is no scalar.
  std::vector<std::pair<py::object, const Type*>> elements;
};
Cupy* cupy = nullptr;

std::int64_t to_integer(py::handle number) {
  const std::int64_t value = PyLong_AsLongLong(number.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) throw py::error_already_set();
  return value;
}

std::int64_t integer_at(py::handle object, py::handle name) { return to_integer(py::getattr(object, name)); }

const Type* find_element(const py::object& dtype) {
  constexpr std::size_t capacity = 64;
  for (const auto& [known, type] : cupy->elements)
    if (known.is(dtype)) return type;
  if (cupy->elements.size() >= capacity) cupy->elements.clear();
  const py::object name = py::module_::import("ferrule._arrays").attr("scalar_name")(dtype);
  const std::optional<Scalar> scalar = name.is_none() ? std::nullopt : scalar_named(name.cast<std::string>());
  return cupy->elements.emplace_back(dtype, scalar ? &scalar_type(*scalar) : nullptr).second;
}

StreamHandle find_stream(py::handle array, Place gpu) {
  const std::int64_t handle = integer_at(cupy->current_stream(gpu), cupy->ptr);
  if (handle != 0) return stream_at(handle);
  if (cupy->null_stream) return *cupy->null_stream;
  const py::object named = array.attr("__cuda_array_interface__").attr("get")("stream");
  // The interface names the stream of the current GPU, which may be another one.
  const bool is_per_thread = named.equal(py::int_(2));
  const StreamHandle stream = stream_at(is_per_thread ? 2 : 0);
  if (is_per_thread || named.equal(py::int_(1))) cupy->null_stream = stream;
  return stream;
}

} // namespace

bool CupyReader::read(py::handle value, CupyAxes& axes, Argument& argument, Residency& residency) {
  if (cupy == nullptr) cupy = new Cupy;
  const Type* element = find_element(py::getattr(value, cupy->dtype));
  const py::tuple shape = py::getattr(value, cupy->shape);
  const py::tuple strides = py::getattr(value, cupy->strides);
  const std::size_t rank = shape.size();
  if (element == nullptr || rank > CupyAxes::max_rank || strides.size() != rank) return false;

  const py::object pointer = py::getattr(value, cupy->data);
  const std::int64_t address = integer_at(pointer, cupy->ptr);
  const auto width = static_cast<std::int64_t>(element->size);
  Integer begin = address;
  Integer end = begin + width;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const std::int64_t extent = axes.shape[axis] = to_integer(PyTuple_GET_ITEM(shape.ptr(), axis));
    const std::int64_t step = to_integer(PyTuple_GET_ITEM(strides.ptr(), axis));
    if (extent <= 0 || extent > std::int64_t{max_extent} || step % width != 0) return false;
    axes.strides[axis] = step / width;
    (step < 0 ? begin : end) += Integer{step} * (extent - 1);
  }
  const py::object memory = py::getattr(pointer, cupy->mem);
  const Integer first = integer_at(memory, cupy->ptr);
  const auto gpu = static_cast<Place>(integer_at(pointer, cupy->device_id));
  if (gpu < 0 || begin < first || end > first + integer_at(memory, cupy->size)) return false;

  if (last_residency_.place != gpu) last_residency_ = {gpu, find_stream(value, gpu), true};
  residency = last_residency_;
  argument = Argument::array(gpu, address, *element, {axes.shape.data(), rank});
  argument.strides = axes.strides.data();
  return true;
}

} // namespace ferrule::python
