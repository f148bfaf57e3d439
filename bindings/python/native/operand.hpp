// Any Python value as an argument.
#pragma once

#include "bindings/python/native/cupy_arrays.hpp"
#include "bindings/python/native/tensors.hpp"
#include "bindings/runtime/launch_plan.hpp"
#include "bindings/runtime/small_array.hpp"

namespace ferrule::python {

struct Operand {
  /// Null where none is given.
  py::handle value;
  /// What the argument borrows from, if that is not the value.
  py::object description;
  Residency residency;
  /// If the value is PyTorch's.
  std::optional<Tensor> tensor;
  /// Whether `CupyReader` has read it, and so nothing is known of how other devices reach it.
  bool is_from_cupy = false;
  CupyAxes cupy_axes;

  /// Throws Unusable for what no contract could take. Whether this one does is for the launch to check.
  void read(const LaunchPlan::Slot& slot, Argument& argument, Borrower& borrower, CupyReader& cupy);
  /// The slow way, which suits any array. Returns false if the value turns out to be a number.
  bool read_description(const LaunchPlan::Slot& slot, Argument& argument);
};

/// The values of one launch, by slot, and the arguments that have been read from them.
struct Call {
  explicit Call(std::size_t slot_count) : operands(slot_count), arguments(slot_count) {}

  void replace(std::size_t slot, py::handle value) {
    operands[slot] = {.value = value};
    arguments[slot] = {};
  }

  SmallArray<Operand> operands;
  SmallArray<Argument> arguments;
  Borrower borrower;
  CupyReader cupy;
};

} // namespace ferrule::python
