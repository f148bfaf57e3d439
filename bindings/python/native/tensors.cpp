// The rules are in ferrule._tensors, but the usual tensor is recognised by calling PyTorch's libraries directly. That
// can only admit a tensor: any doubt goes to Python.
#include "bindings/python/native/tensors.hpp"

namespace ferrule::python {
namespace {

bool lies_in_storage(const TorchLibrary& torch, const void* tensor, const Argument& array) {
  std::int64_t bytes = 0;
  std::int64_t offset = 0;
  if (array.strides == nullptr || torch.storage_size(tensor, &bytes) != 0 || torch.storage_offset(tensor, &offset) != 0)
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

Tensor::Tensor(py::handle value, bool is_plain)
    : value_(value), is_plain_(is_plain), torch_(is_plain ? TorchLibrary::open(value) : nullptr),
      native_(native_tensor(value)) {}

void Tensor::check_class() const {
  if (!is_plain_) refuse_if(rule("class_problem")(value_));
}

void Tensor::check_memory(const Argument& array) const {
  if (torch_ == nullptr || torch_->is_negated(native_) || torch_->is_conjugated(native_) ||
      !lies_in_storage(*torch_, native_, array))
    refuse_if(rule("memory_problem")(value_));
}

bool Tensor::is_outside_autograd() const {
  return torch_ != nullptr && !(torch_->requires_grad(implementation_of(native_)) && torch_->is_grad_enabled());
}

bool Tensor::needs_no_history() const { return is_outside_autograd() && !torch_->is_in_forward_mode(); }

void Tensor::check_write() const {
  if (torch_ == nullptr || torch_->dispatch_mode_count() != 0 || *torch_->tracing_state() != nullptr)
    refuse_if(rule("tracing_problem")());
  if (!is_outside_autograd() || (torch_->is_inference(native_) && !torch_->is_inference_enabled()) ||
      torch_->is_in_forward_mode())
    refuse_if(rule("write_problem")(value_));
}

void Tensor::note_write(const std::string& kernel) const {
  if (!is_outside_autograd())
    rule("note_write")(value_, kernel);
  else if (!torch_->is_inference(native_))
    torch_->bump_version(native_);
}

} // namespace ferrule::python
