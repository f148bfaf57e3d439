#include "bindings/python/native/cupy_arrays.hpp"

namespace ferrule::python {
namespace {

/// An attribute that is read often, from objects that are mostly of one class. CuPy's are properties, so the search
/// for one need not be repeated.
class Attribute {
public:
  explicit Attribute(const char* name) : name_(PyUnicode_InternFromString(name)) {}

  py::object of(py::handle object) {
    if (const py::handle type = py::type::handle_of(object); !type.is(type_)) [[unlikely]] {
      const py::object found = py::getattr(type, name_, py::none());
      property_ = Py_IS_TYPE(found.ptr(), &PyGetSetDescr_Type) != 0 ? found : py::object();
      type_ = py::reinterpret_borrow<py::object>(type);
    }
    if (!property_) return py::getattr(object, name_);
    const PyGetSetDef& getter = *reinterpret_cast<PyGetSetDescrObject*>(property_.ptr())->d_getset;
    PyObject* value = getter.get(object.ptr(), getter.closure);
    if (value == nullptr) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(value);
  }

private:
  py::handle name_;
  py::object type_;
  py::object property_;
};

/// What is looked up once. The GIL guards it.
struct Cupy {
  Attribute shape{"shape"}, strides{"strides"}, is_dense{"_c_contiguous"}, dtype{"dtype"}, pointer{"data"};
  Attribute address{"ptr"}, memory{"mem"}, gpu{"device_id"};
  Attribute memory_address{"ptr"}, memory_size{"size"}, stream_handle{"ptr"};
  py::object current_stream = py::module_::import("cupy").attr("cuda").attr("get_current_stream");
  /// The legacy default stream or the thread's, by CuPy's settings.
  std::optional<StreamHandle> null_stream;
  /// Null for what is no scalar.
  std::vector<std::pair<py::object, const Type*>> elements;
};
Cupy* cupy = nullptr;

std::int64_t to_integer(py::handle number) {
  const std::int64_t value = PyLong_AsSsize_t(number.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) throw py::error_already_set();
  return value;
}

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
  PyObject* current = PyObject_CallOneArg(cupy->current_stream.ptr(), py::int_(gpu).ptr());
  if (current == nullptr) throw py::error_already_set();
  const std::int64_t handle = to_integer(cupy->stream_handle.of(py::reinterpret_steal<py::object>(current)));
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
  const Type* element = find_element(cupy->dtype.of(value));
  const py::tuple shape = cupy->shape.of(value);
  const std::size_t rank = PyTuple_GET_SIZE(shape.ptr());
  if (element == nullptr || rank > CupyAxes::max_rank) return false;
  // CuPy builds a tuple each time that it is asked for one, so the usual strides are not asked for.
  const py::object strides = cupy->is_dense.of(value).is(py::handle(Py_True)) ? py::object() : cupy->strides.of(value);

  const py::object pointer = cupy->pointer.of(value);
  const std::int64_t address = to_integer(cupy->address.of(pointer));
  const auto width = static_cast<std::int64_t>(element->size);
  Integer begin = address;
  Integer end = begin + width;
  for (std::size_t axis = rank; axis-- > 0;) {
    const std::int64_t extent = axes.shape[axis] = to_integer(PyTuple_GET_ITEM(shape.ptr(), axis));
    const auto step =
        strides ? to_integer(PyTuple_GET_ITEM(strides.ptr(), axis)) : static_cast<std::int64_t>(end - begin);
    if (extent <= 0 || extent > std::int64_t{max_extent} || step % width != 0) return false;
    axes.strides[axis] = step / width;
    (step < 0 ? begin : end) += Integer{step} * (extent - 1);
  }
  const py::object memory = cupy->memory.of(pointer);
  const Integer first = to_integer(cupy->memory_address.of(memory));
  const auto gpu = static_cast<Place>(to_integer(cupy->gpu.of(pointer)));
  if (gpu < 0 || begin < first || end > first + to_integer(cupy->memory_size.of(memory))) return false;

  if (last_residency_.place != gpu) last_residency_ = {gpu, find_stream(value, gpu), true};
  residency = last_residency_;
  argument = Argument::array(gpu, address, *element, {axes.shape.data(), rank});
  argument.strides = axes.strides.data();
  return true;
}

} // namespace ferrule::python
