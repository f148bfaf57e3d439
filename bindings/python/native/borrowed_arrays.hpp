// A framework orders the work on an array, and the reuse of its memory, on one stream. It knows nothing of a launch on
// another stream. So this synchronises the two streams, and keeps the array alive until the launch has finished.
#pragma once

#include "bindings/python/native/operand.hpp"
#include "bindings/runtime/device.hpp"

namespace ferrule::python {

/// The arrays of one launch on a GPU. Every function needs the GIL.
class BorrowedArrays {
public:
  /// Makes `stream` wait for the arrays' own streams.
  BorrowedArrays(Device& device, StreamHandle stream, std::span<const Operand> operands);

  /// After the launch: keeps the arrays alive until it is done. With `is_awaited`, their streams wait for it.
  void keep_until_done(bool is_awaited) const;

  /// Drops the references to the arrays whose launches are done.
  static void release_finished();

private:
  /// Calls `visit` once for each other stream that can be ordered with this one.
  void for_each_other_stream(auto visit) const;

  Device& device_;
  StreamHandle stream_;
  std::span<const Operand> operands_;
  /// False if each array is on the launch's stream, in whose order it is also freed.
  bool has_other_streams_;
};

} // namespace ferrule::python
