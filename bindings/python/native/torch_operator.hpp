// What PyTorch's dispatcher calls for a kernel's operator. ferrule._torch registers these, and has the rules. They
// exist so that the usual call runs no Python code, which would cost more than the launch.
#pragma once

#include "bindings/python/native/launcher.hpp"

#include <unordered_map>

namespace ferrule::python {

/// Runs the operator on real tensors: it makes the results, if there are any, and launches.
class OperatorBackend {
public:
  /// An input that the launch is not given, such as the size of a result.
  static constexpr int no_slot = -1;

  /// `plan` takes the operator's arguments, and returns a function for each result, which makes it. That of a result
  /// which is also an input takes the input. The plan may depend on the types, shapes and places of the tensors, and
  /// on the values at `size_positions`. `relaunch` takes the arguments and the results of a launch that was refused.
  OperatorBackend(py::object kernel, std::vector<int> input_slots, std::vector<std::size_t> result_slots,
                  std::vector<std::size_t> size_positions, py::object plan, py::object relaunch);

  py::object call(PyObject* positional, PyObject* keywords);

private:
  py::tuple find_plan(PyObject* positional, const Call& inputs);

  py::object kernel_;
  const Launcher& launcher_;
  std::vector<int> input_slots_;
  std::vector<std::size_t> result_slots_;
  std::vector<std::size_t> size_positions_;
  py::object plan_;
  py::object relaunch_;
  /// By the bytes of what they depend on.
  std::unordered_map<std::string, py::tuple> plans_;
};

/// The operator's kernel for autograd. Where there is nothing to record, it calls the backend itself.
class AutogradShortcut {
public:
  /// `leads_to_backend` tells whether the dispatcher would go from a set of keys straight to `backend`. `record` takes
  /// every other call.
  AutogradShortcut(py::object backend, py::object leads_to_backend, py::object record);

  /// The first argument is the set of dispatch keys.
  py::object call(PyObject* positional, PyObject* keywords);

private:
  std::uint64_t bits_of(py::handle keys);
  bool leads_to_backend(py::handle keys);

  py::object backend_;
  py::object leads_to_backend_;
  py::object record_;
  /// The class of the sets, once it is known that their bits can be read directly.
  py::object keys_type_;
  std::unordered_map<std::uint64_t, bool> known_keys_;
};

} // namespace ferrule::python
