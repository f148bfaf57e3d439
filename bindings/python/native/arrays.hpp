// A framework's array as an argument, without a copy.
#pragma once

#include "bindings/dlpack/tensor.hpp"

#include <pybind11/pybind11.h>

namespace ferrule::python {

namespace py = pybind11;

/// Where an array is, and how its framework orders the work on it.
struct Residency {
  Place place = on_host;
  /// Work on it comes after the array's last use.
  std::optional<StreamHandle> stream;
  /// Whether the framework's later work on the array, and its freeing, go to that stream too.
  bool is_current = false;
  /// Managed or pinned memory, which a launch on any GPU can use.
  bool is_unified = false;
  /// So can one on the CPU device.
  bool is_host_accessible = false;
  /// It is a NumPy array too, which the program reads and writes on the host without waiting for any stream.
  bool is_host_array = false;
};

/// Which array interface an object has. Numba's managed and mapped arrays have both.
enum class Interface : std::uint8_t { Host, Cuda, Both };

/// CUDA has two handles for its default stream.
inline StreamHandle stream_at(std::uintptr_t handle) {
  return reinterpret_cast<StreamHandle>(handle == 1 ? 0 : handle);
}

/// An array that ferrule._arrays has described.
class ForeignArray {
public:
  /// From either array interface. `strides` count elements.
  ForeignArray(std::uint64_t address, Type element, std::vector<std::int64_t> shape, std::vector<std::int64_t> strides,
               bool is_writable, Interface interface, std::optional<std::uintptr_t> stream, py::object owner);
  /// The capsule stays unconsumed, so it frees the tensor when this lets it go.
  ForeignArray(py::capsule capsule, bool is_writable, std::uintptr_t stream, bool is_current);
  ForeignArray(const ForeignArray&) = delete;
  ForeignArray& operator=(const ForeignArray&) = delete;

  Argument argument;
  Residency residency;

private:
  Type element_;
  std::vector<std::int64_t> shape_;
  std::vector<std::int64_t> strides_;
  py::object owner_;
};

/// What follows from a value's Python class.
struct ArrayClass {
  /// DLPack's table of C functions, if the class has one that can be used.
  const DLPackExchangeAPI* exchange;
  /// Whether it is a subclass of torch.Tensor, and whether it is exactly Tensor or Parameter.
  bool is_tensor;
  bool is_plain_tensor;
  bool is_cupy_array;
};
ArrayClass classify(py::handle value);

/// Borrows the arrays of one launch, and asks their framework for its stream once.
class Borrower {
public:
  /// Makes no Python call. `argument` borrows from the value.
  void borrow(const DLPackExchangeAPI& exchange, py::handle value, Argument& argument, Residency& residency);

private:
  const DLPackExchangeAPI* last_asked_ = nullptr;
  Residency last_residency_;
};

} // namespace ferrule::python
