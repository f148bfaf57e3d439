// The frameworks know nothing of a launch on a stream that is not theirs, so this orders it, and holds its arrays.
#pragma once

#include "bindings/python/native/operand.hpp"
#include "bindings/runtime/device.hpp"

namespace ferrule::python {

/// The arrays of one launch on a GPU. Every function needs the GIL.
class Loan {
public:
  /// Makes `stream` wait for the arrays' own streams.
  Loan(Device& device, StreamHandle stream, std::span<const Operand> operands);

  /// After the launch: keeps the arrays until it is done. With `is_awaited` their current streams wait for it.
  void settle(bool is_awaited) const;

  /// Lets go of the arrays whose launches are done.
  static void collect();

private:
  /// Calls `visit` once for each other stream that can be ordered with this one.
  void for_each_other_stream(auto visit) const;

  Device& device_;
  StreamHandle stream_;
  std::span<const Operand> operands_;
  /// False if each array is on the launch's stream, in whose order it is also freed.
  bool has_strangers_;
};

} // namespace ferrule::python
