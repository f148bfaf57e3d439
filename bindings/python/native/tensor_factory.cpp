#include "bindings/python/native/tensor_factory.hpp"

#include "bindings/python/native/torch_library.hpp"
#include "bindings/runtime/device.hpp"

namespace ferrule::python {

std::optional<TensorFactory::Layout> TensorFactory::describe(py::handle tensor) {
  const ArrayClass kind = classify(tensor);
  const TorchLibrary* torch = kind.is_plain_tensor ? TorchLibrary::open(tensor) : nullptr;
  if (torch == nullptr || kind.exchange == nullptr) return std::nullopt;
  Layout layout;
  for (const py::handle extent : tensor.attr("shape")) layout.shape.push_back(extent.cast<std::int64_t>());
  for (const py::handle stride : tensor.attr("stride")()) layout.strides.push_back(stride.cast<std::int64_t>());
  const void* native = native_tensor(tensor);
  const bool has_failed =
      torch->element_type(native, &layout.type) != 0 || torch->device_type(native, &layout.device_type) != 0 ||
      torch->device_index(native, &layout.device_index) != 0 || torch->storage_size(native, &layout.bytes) != 0;
  const std::string device = py::str(tensor.attr("device").attr("type"));
  return has_failed || (device != "cuda" && device != "cpu") ? std::nullopt : std::optional(layout);
}

py::object TensorFactory::make(const Layout& layout) {
  const TorchLibrary& torch = TorchLibrary::opened();
  void* native = nullptr;
  if (torch.allocate(std::ssize(layout.shape), layout.shape.data(), layout.strides.data(), layout.type,
                     layout.device_type, layout.device_index, &native) != 0)
    return {};
  PyObject* tensor = torch.wrap(native);
  torch.release(native);
  if (tensor == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(tensor);
}

/// PyTorch would launch a kernel for it, which costs the host twice as much.
void TensorFactory::clear(py::handle tensor) const {
  if (!layout_) {
    tensor.attr("zero_")();
  } else if (layout_->bytes != 0) {
    Argument array;
    Residency residency;
    Borrower().borrow(*classify(tensor).exchange, tensor, array, residency);
    Device::at(array.place).backend().clear(residency.stream.value_or(nullptr), array.address, layout_->bytes);
  }
}

py::object TensorFactory::call(PyObject* /*positional*/, PyObject* /*keywords*/) {
  py::object tensor = layout_ ? make(*layout_) : py::object();
  if (!tensor) {
    tensor = allocate_();
    if (!layout_) layout_ = describe(tensor);
  }
  if (is_zeroed_) clear(tensor);
  return tensor;
}

} // namespace ferrule::python
