// AddressSanitizer must be told when a thread moves to another stack. Without it, these do nothing.
#pragma once

#include <cstddef>
#include <span>

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define FERRULE_HAS_ASAN
#include <sanitizer/common_interface_defs.h>
// NOLINTNEXTLINE: the runtime exports it, and no header declares it
extern "C" void __asan_allocas_unpoison(const void* top, const void* bottom);
#endif
#endif

namespace ferrule::cpu {

using Stack = std::span<const std::byte>;

inline void before_switch_to([[maybe_unused]] Stack stack) {
#ifdef FERRULE_HAS_ASAN
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, stack.data(), stack.size());
#endif
}

/// Returns the stack that the thread has come from.
inline Stack after_switch() {
  const void* bottom = nullptr;
  std::size_t size = 0;
#ifdef FERRULE_HAS_ASAN
  __sanitizer_finish_switch_fiber(nullptr, &bottom, &size);
#endif
  return {static_cast<const std::byte*>(bottom), size};
}

/// Of a fiber that will not go on. The red zones of its frames would be in the way of the next one on that stack.
inline void forget_frames([[maybe_unused]] const void* stack_pointer, [[maybe_unused]] const void* stack_end) {
#ifdef FERRULE_HAS_ASAN
  __asan_allocas_unpoison(stack_pointer, stack_end);
#endif
}

} // namespace ferrule::cpu
