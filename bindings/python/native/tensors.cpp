// The rules are in ferrule._tensors. Asking it costs about as much as a launch, so the usual tensor is recognised by
// calling PyTorch's libraries directly. That can only admit a tensor: any doubt goes to Python, and so does everything
// under a release of PyTorch that lacks one of these functions or lays its objects out in another way.
#include "bindings/python/native/tensors.hpp"

#include <dlfcn.h>

namespace ferrule::python {
namespace {

/// An `at::Tensor` is one pointer, to its `TensorImpl`, and it is the first member of the Python object.
const void* find_native(py::handle value) { return value.ptr() + 1; }
const void* implementation_of(const void* tensor) { return *static_cast<const void* const*>(tensor); }

struct Library {
  int (*storage_size)(const void* tensor, std::int64_t* bytes);
  int (*storage_offset)(const void* tensor, std::int64_t* elements);
  bool (*is_negated)(const void* tensor);
  bool (*is_conjugated)(const void* tensor);
  bool (*is_inference)(const void* tensor);
  bool (*requires_grad)(const void* implementation);
  void (*bump_version)(const void* tensor);
  bool (*is_grad_enabled)();
  bool (*is_inference_enabled)();
  std::int64_t (*dispatch_mode_count)();
  /// Of torch.jit.trace: a `shared_ptr`, whose first word is null outside one.
  const void* const* (*tracing_state)();
  /// The variables of torch.autograd.forward_ad, and the name of the one that is negative outside forward mode.
  py::handle forward_mode;
  py::handle level_name;
};

const Library* open_library(py::handle sample) {
  void* torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  const py::object address = py::getattr(sample, "_cdata", py::none());
  if (torch == nullptr || !address.equal(py::int_(address_of(implementation_of(find_native(sample)))))) return nullptr;
  Library library{};
  bool is_whole = true;
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(torch, name));
    is_whole &= function != nullptr;
  };
  find(library.storage_size, "aoti_torch_get_storage_size");
  find(library.storage_offset, "aoti_torch_get_storage_offset");
  find(library.is_negated, "_ZN2at6native6is_negERKNS_6TensorE");
  find(library.is_conjugated, "_ZN2at6native7is_conjERKNS_6TensorE");
  find(library.is_inference, "_ZN2at6native12is_inferenceERKNS_6TensorE");
  find(library.requires_grad, "_ZNK3c1010TensorImpl13requires_gradEv");
  find(library.bump_version, "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE");
  find(library.is_grad_enabled, "_ZN3c108GradMode10is_enabledEv");
  find(library.is_inference_enabled, "_ZN3c1013InferenceMode10is_enabledEv");
  find(library.dispatch_mode_count, "_ZN3c104impl20TorchDispatchModeTLS9stack_lenEv");
  find(library.tracing_state, "_ZN5torch3jit6tracer15getTracingStateEv");
  library.forward_mode = py::object(py::module_::import("torch.autograd.forward_ad").attr("__dict__")).release();
  library.level_name = PyUnicode_InternFromString("_current_level");
  return is_whole ? new Library(library) : nullptr;
}

/// Not a function-local static, whose initialisation lock would be held while the GIL is released.
const Library* library = nullptr;
bool has_looked_for_library = false;

bool is_in_forward_mode() {
  PyObject* level = PyDict_GetItem(library->forward_mode.ptr(), library->level_name.ptr());
  return level == nullptr || PyLong_CheckExact(level) == 0 || PyLong_AsLong(level) >= 0;
}

bool lies_in_storage(const void* tensor, const Argument& array) {
  std::int64_t bytes = 0;
  std::int64_t offset = 0;
  if (array.strides == nullptr || library->storage_size(tensor, &bytes) != 0 ||
      library->storage_offset(tensor, &offset) != 0)
    return false;
  Integer last = offset;
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    if (array.shape[axis] == 0) return true;
    last += Integer{array.shape[axis] - 1} * array.strides[axis];
  }
  // A storage can state a size and have no address.
  return (last + 1) * array.size <= bytes && array.address != offset * array.size;
}

py::object rule(const char* name) {
  static PyObject* rules = nullptr;
  if (rules == nullptr)
    rules = py::module_::import("ferrule._imports").attr("import_late")("ferrule._tensors").release().ptr();
  return py::handle(rules).attr(name);
}

void refuse_if(const py::object& reason) {
  if (!reason.is_none()) throw Unusable{reason.cast<std::string>()};
}

} // namespace

Tensor::Tensor(py::handle value, bool is_plain) : value_(value), is_plain_(is_plain) {
  if (is_plain && !has_looked_for_library) [[unlikely]] {
    has_looked_for_library = true;
    library = open_library(value);
  }
  native_ = is_plain && library != nullptr ? find_native(value) : nullptr;
}

void Tensor::check_class() const {
  if (!is_plain_) refuse_if(rule("class_problem")(value_));
}

void Tensor::check_memory(const Argument& array) const {
  if (native_ == nullptr || library->is_negated(native_) || library->is_conjugated(native_) ||
      !lies_in_storage(native_, array))
    refuse_if(rule("memory_problem")(value_));
}

bool Tensor::is_outside_autograd() const {
  return native_ != nullptr && !(library->requires_grad(implementation_of(native_)) && library->is_grad_enabled());
}

bool Tensor::needs_no_history() const { return is_outside_autograd() && !is_in_forward_mode(); }

void Tensor::check_write() const {
  if (native_ == nullptr || library->dispatch_mode_count() != 0 || *library->tracing_state() != nullptr)
    refuse_if(rule("tracing_problem")());
  if (!is_outside_autograd() || (library->is_inference(native_) && !library->is_inference_enabled()) ||
      is_in_forward_mode())
    refuse_if(rule("write_problem")(value_));
}

void Tensor::note_write(const std::string& kernel) const {
  if (!is_outside_autograd())
    rule("note_write")(value_, kernel);
  else if (!library->is_inference(native_))
    library->bump_version(native_);
}

} // namespace ferrule::python
