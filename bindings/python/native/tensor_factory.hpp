// Allocates the results of an operator. From Python, that takes longer than the launch which fills them.
#pragma once

#include "bindings/python/native/arrays.hpp"

namespace ferrule::python {

/// Makes tensors of one shape, strides, type and device.
class TensorFactory {
public:
  /// `allocate` returns such a tensor, uninitialised. It makes the first one, and any that PyTorch's C interface fails
  /// to, so that the errors are PyTorch's own.
  TensorFactory(py::object allocate, bool is_zeroed) : allocate_(std::move(allocate)), is_zeroed_(is_zeroed) {}

  py::object call(PyObject* positional, PyObject* keywords);

private:
  struct Layout {
    std::vector<std::int64_t> shape;
    std::vector<std::int64_t> strides;
    std::int32_t type = 0;
    std::int32_t device_type = 0;
    std::int32_t device_index = 0;
    std::int64_t bytes = 0;
  };

  static std::optional<Layout> describe(py::handle tensor);
  /// Null if it fails.
  static py::object make(const Layout& layout);
  void clear(py::handle tensor) const;

  py::object allocate_;
  bool is_zeroed_;
  std::optional<Layout> layout_;
};

} // namespace ferrule::python
