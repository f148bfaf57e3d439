// CuPy's arrays, read attribute by attribute. Its array interface takes longer to build than a launch does.
#pragma once

#include "bindings/python/native/arrays.hpp"

namespace ferrule::python {

/// Room for the shape and the strides that an argument borrows.
struct CupyAxes {
  static constexpr std::size_t max_rank = 8;

  std::array<std::int64_t, max_rank> shape;
  std::array<std::int64_t, max_rank> strides;
};

/// Reads the arrays of one launch, and asks CuPy for its stream once.
class CupyReader {
public:
  /// It takes the array for its GPU's own memory, which is right for any launch on that GPU. Returns false for an
  /// unusual array, which the array interface then has to describe.
  bool read(py::handle value, CupyAxes& axes, Argument& argument, Residency& residency);

private:
  Residency last_residency_;
};

} // namespace ferrule::python
