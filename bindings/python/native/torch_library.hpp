// The functions of PyTorch's libraries that a launch calls directly, since asking Python costs as much as the launch.
// Ferrule is not built against PyTorch, so they are found by name in the process.
#pragma once

#include "bindings/python/native/arrays.hpp"

namespace ferrule::python {

/// An `at::Tensor` is one pointer, to its `TensorImpl`, and it is the first member of the Python object.
inline const void* native_tensor(py::handle value) { return value.ptr() + 1; }
inline const void* implementation_of(const void* tensor) { return *static_cast<const void* const*>(tensor); }

/// A function that returns an `int` returns zero if it succeeds.
struct TorchLibrary {
  /// `sample` is of one of PyTorch's own classes. Returns null under a release that lacks one of these functions, or
  /// lays its objects out in another way. It needs the GIL.
  static const TorchLibrary* open(py::handle sample);
  /// After `open` has succeeded.
  static const TorchLibrary& opened();

  bool is_in_forward_mode() const;

  int (*storage_size)(const void* tensor, std::int64_t* bytes);
  int (*storage_offset)(const void* tensor, std::int64_t* elements);
  int (*element_type)(const void* tensor, std::int32_t* type);
  int (*device_type)(const void* tensor, std::int32_t* type);
  int (*device_index)(const void* tensor, std::int32_t* index);
  bool (*is_negated)(const void* tensor);
  bool (*is_conjugated)(const void* tensor);
  bool (*is_inference)(const void* tensor);
  bool (*requires_grad)(const void* implementation);
  void (*bump_version)(const void* tensor);

  int (*allocate)(std::int64_t rank, const std::int64_t* shape, const std::int64_t* strides, std::int32_t type,
                  std::int32_t device_type, std::int32_t device_index, void** tensor);
  /// Gives an allocated tensor its Python object, which outlives `release`.
  PyObject* (*wrap)(const void* tensor);
  int (*release)(void* tensor);

  bool (*is_grad_enabled)();
  bool (*is_inference_enabled)();
  std::int64_t (*dispatch_mode_count)();
  /// Of torch.jit.trace: a `shared_ptr`, whose first word is null outside one.
  const void* const* (*tracing_state)();
  /// The variables of torch.autograd.forward_ad, and the name of the one that is negative outside forward mode.
  py::handle forward_mode;
  py::handle level_name;
};

} // namespace ferrule::python
