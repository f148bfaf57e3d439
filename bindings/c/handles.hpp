// The streams and the pinned memory that the C API has given out. `cudaDeviceReset` destroys them, but their owners go
// on, if only to run their destructors, and a handle that is gone must not reach the driver.
#pragma once

#include "bindings/runtime/device.hpp"
#include "bindings/runtime/fork.hpp"

namespace ferrule {

class IssuedHandles {
public:
  void add(void* handle, Device& owner) {
    const std::scoped_lock lock(setup_mutex());
    owners_.emplace(handle, &owner);
  }

  /// Forgets the handle, and returns the device that is to free it, unless that is gone. A new handle can equal an old
  /// one whose owner has yet to give it back. The old one is then forgotten first, so the new one is never freed early.
  Device* remove(void* handle) {
    std::unique_lock lock(setup_mutex());
    // Equal keys stay in the order in which they came.
    const auto oldest = owners_.lower_bound(handle);
    if (oldest == owners_.end() || oldest->first != handle) return nullptr;
    Device* owner = owners_.extract(oldest).mapped();
    lock.unlock();
    return owner->backend().is_alive() ? owner : nullptr;
  }

  /// Whether it was last given out by a device that `present` has replaced.
  bool is_stale(void* handle, const Device& present) const {
    if (!present.follows_reset()) return false;
    const std::scoped_lock lock(setup_mutex());
    const auto [first, last] = owners_.equal_range(handle);
    return first != last && std::prev(last)->second != Device::last_opened(std::prev(last)->second->properties().place);
  }

  /// The driver has given a stale handle's value to something of the program's own.
  void forget_if_stale(void* handle, const Device& present) {
    if (!is_stale(handle, present)) return;
    const std::scoped_lock lock(setup_mutex());
    owners_.erase(handle);
  }

private:
  std::multimap<void*, Device*> owners_;
};

} // namespace ferrule
