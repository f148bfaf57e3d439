// Any Python value as an argument.
#pragma once

#include "bindings/python/native/tensors.hpp"
#include "bindings/runtime/launch_plan.hpp"

namespace ferrule::python {

struct Operand {
  /// Null where none is given.
  py::handle value;
  /// What the argument borrows from, if that is not the value.
  py::object description;
  Residency residency;
  /// If the value is PyTorch's.
  std::optional<Tensor> tensor;

  /// Throws Unusable for what no contract could take. Whether this one does is for the launch to check.
  void read(const LaunchPlan::Slot& slot, Argument& argument, Borrower& borrower);

private:
  /// Returns false if the value turns out to be a number.
  bool read_description(const LaunchPlan::Slot& slot, Argument& argument);
};

} // namespace ferrule::python
