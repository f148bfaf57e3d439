// What DLPack does not tell of a PyTorch tensor: whether its memory holds its values, and what autograd makes of a
// write.
#pragma once

#include "bindings/python/native/torch_library.hpp"

namespace ferrule::python {

/// Every function needs the GIL.
class Tensor {
public:
  /// `is_plain` is for PyTorch's own two classes, whose behaviour no subclass has changed.
  Tensor(py::handle value, bool is_plain);

  /// Before it is borrowed. Throws Unusable for a subclass that only acts as if it had memory.
  void check_class() const;
  /// `array` is what DLPack made of it. Throws Unusable unless that memory is there, and holds the values.
  void check_memory(const Argument& array) const;
  /// Throws Unusable where PyTorch would refuse an in-place operator, or would record one.
  void check_write() const;
  /// Tells autograd that the kernel has written it.
  void note_write(const std::string& kernel) const;
  /// Whether it is known that autograd would record nothing of an operator that takes it.
  bool needs_no_history() const;

private:
  bool is_outside_autograd() const;

  py::handle value_;
  bool is_plain_;
  /// Null if every question has to go through Python.
  const TorchLibrary* torch_;
  const void* native_;
};

} // namespace ferrule::python
