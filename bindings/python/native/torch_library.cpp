#include "bindings/python/native/torch_library.hpp"

#include <dlfcn.h>

namespace ferrule::python {
namespace {

const TorchLibrary* open_library(py::handle sample) {
  void* torch = dlopen("libtorch_python.so", RTLD_LAZY | RTLD_NOLOAD);
  const py::object address = py::getattr(sample, "_cdata", py::none());
  if (torch == nullptr || !address.equal(py::int_(address_of(implementation_of(native_tensor(sample))))))
    return nullptr;
  TorchLibrary library{};
  bool is_whole = true;
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(torch, name));
    is_whole &= function != nullptr;
  };
  find(library.storage_size, "aoti_torch_get_storage_size");
  find(library.storage_offset, "aoti_torch_get_storage_offset");
  find(library.element_type, "aoti_torch_get_dtype");
  find(library.device_type, "aoti_torch_get_device_type");
  find(library.device_index, "aoti_torch_get_device_index");
  find(library.is_negated, "_ZN2at6native6is_negERKNS_6TensorE");
  find(library.is_conjugated, "_ZN2at6native7is_conjERKNS_6TensorE");
  find(library.is_inference, "_ZN2at6native12is_inferenceERKNS_6TensorE");
  find(library.requires_grad, "_ZNK3c1010TensorImpl13requires_gradEv");
  find(library.bump_version, "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE");
  find(library.allocate, "aoti_torch_empty_strided");
  find(library.wrap, "_Z16THPVariable_WrapRKN2at10TensorBaseE");
  find(library.release, "aoti_torch_delete_tensor_object");
  find(library.is_grad_enabled, "_ZN3c108GradMode10is_enabledEv");
  find(library.is_inference_enabled, "_ZN3c1013InferenceMode10is_enabledEv");
  find(library.dispatch_mode_count, "_ZN3c104impl20TorchDispatchModeTLS9stack_lenEv");
  find(library.tracing_state, "_ZN5torch3jit6tracer15getTracingStateEv");
  library.forward_mode = py::object(py::module_::import("torch.autograd.forward_ad").attr("__dict__")).release();
  library.level_name = PyUnicode_InternFromString("_current_level");
  return is_whole ? new TorchLibrary(library) : nullptr;
}

/// Not a function-local static, whose initialisation lock would be held while the GIL is released.
const TorchLibrary* library = nullptr;
bool has_looked_for_library = false;

} // namespace

const TorchLibrary* TorchLibrary::open(py::handle sample) {
  if (!std::exchange(has_looked_for_library, true)) [[unlikely]]
    library = open_library(sample);
  return library;
}

const TorchLibrary& TorchLibrary::opened() { return *library; }

bool TorchLibrary::is_in_forward_mode() const {
  PyObject* level = PyDict_GetItem(forward_mode.ptr(), level_name.ptr());
  return level == nullptr || PyLong_CheckExact(level) == 0 || PyLong_AsLong(level) >= 0;
}

} // namespace ferrule::python
