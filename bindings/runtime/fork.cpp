#include "bindings/runtime/fork.hpp"

#include "bindings/runtime/cuda_driver.hpp"
#include "bindings/runtime/device.hpp"

#include <pthread.h>

namespace ferrule {
namespace {

void restart_in_child() {
  // Its owner is the parent's thread, which alone could unlock it.
  std::construct_at(&setup_mutex());
  cuda::disable_driver_after_fork();
  if (Device* cpu = Device::last_opened(on_host)) cpu->restart_after_fork();
}

[[gnu::constructor]] void register_fork_handlers() {
  pthread_atfork([] { setup_mutex().lock(); }, [] { setup_mutex().unlock(); }, restart_in_child);
}

} // namespace

std::recursive_mutex& setup_mutex() {
  static constinit std::recursive_mutex mutex;
  return mutex;
}

} // namespace ferrule
