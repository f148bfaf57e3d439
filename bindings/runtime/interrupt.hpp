// Ctrl-C while a kernel runs on the CPU device.
#pragma once

#include "bindings/runtime/backend.hpp"

namespace ferrule {

/// While it lives, SIGINT ends a running kernel with an error that names it. One may exist at a time.
class InterruptScope {
public:
  explicit InterruptScope(Backend& backend);
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

  /// Whether the last scope took a signal, which the process's own handler then did not get.
  static bool took_signal();
};

} // namespace ferrule
