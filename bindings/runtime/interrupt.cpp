#include "bindings/runtime/interrupt.hpp"

#include <atomic>
#include <csignal>

namespace ferrule {
namespace {

std::atomic<Backend*> interruptible = nullptr;
std::atomic<bool> is_taken = false;
struct sigaction earlier_action;

extern "C" void on_interrupt(int signal) {
  if (Backend* backend = interruptible; backend != nullptr && backend->interrupt()) {
    is_taken = true;
    return;
  }
  sigaction(signal, &earlier_action, nullptr);
  static_cast<void>(std::raise(signal));
}

} // namespace

InterruptScope::InterruptScope(Backend& backend) {
  interruptible = &backend;
  is_taken = false;
  struct sigaction action{};
  action.sa_handler = on_interrupt;
  sigaction(SIGINT, &action, &earlier_action);
}

InterruptScope::~InterruptScope() {
  sigaction(SIGINT, &earlier_action, nullptr);
  interruptible = nullptr;
}

bool InterruptScope::took_signal() { return is_taken; }

} // namespace ferrule
