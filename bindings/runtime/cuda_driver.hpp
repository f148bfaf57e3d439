// The few functions of the CUDA driver that the runtime calls. They are looked up when first needed, so that building
// needs no toolkit and starting needs no driver.
#pragma once

#include "abi/fault.hpp"
#include "abi/support/text.hpp"
#include "bindings/runtime/backend.hpp"

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace ferrule::cuda {

using Status = int;
using Handle = void*;
using Address = std::uint64_t;

constexpr Status success = 0;
constexpr Status not_initialised = 3;
constexpr Status not_ready = 600;
constexpr Status would_join_capture = 906;

/// Whether the GPU has stopped a kernel, after which every call in its context fails in the same way.
constexpr bool is_fault(Status status) {
  return status == 700 || status == 702 || status == 710 || (status >= 714 && status <= 719) || status == 721;
}

namespace attribute {
// Of a device:
constexpr int sm_count = 16;
constexpr int capability_major = 75;
constexpr int capability_minor = 76;
constexpr int max_shared_with_opt_in = 97;
constexpr int has_memory_pools = 115;
// Of a function:
constexpr int static_shared = 1;
constexpr int max_dynamic_shared = 8;
constexpr int allows_large_clusters = 14;
// Of a launch:
constexpr int cooperative = 2;
constexpr int cluster_shape = 4;
constexpr int cluster_placement = 5;
constexpr int programmatic_serialization = 6;
// Of a pointer:
constexpr int memory_type = 2;
constexpr int device_address = 3;
constexpr int host_address = 4;
constexpr int ordinal = 9;
constexpr int range_start = 11;
constexpr int range_size = 12;
constexpr int mapping_size = 18;
constexpr int mapping_start = 19;
// Of a pool:
constexpr int release_threshold = 4;
} // namespace attribute

constexpr unsigned host_memory = 1;
constexpr unsigned device_memory = 2;
constexpr unsigned blocking_stream = 0;
constexpr unsigned non_blocking_stream = 1;
constexpr unsigned untimed_event = 2;
constexpr unsigned portable_and_mapped = 3;
constexpr int relaxed_capture = 2;
constexpr unsigned spread_clusters = 1;

constexpr std::uintptr_t per_thread_stream = 2;
inline bool is_legacy_stream(Handle stream) { return reinterpret_cast<std::uintptr_t>(stream) <= 1; }

/// CUmemPoolProps, for ordinary memory on a GPU.
struct PoolProperties {
  int allocation_type = 1;
  int handle_types = 0;
  int location_type = 1;
  int device = 0;
  std::array<std::uint64_t, 9> unused{};
};
static_assert(sizeof(PoolProperties) == 88);

constexpr unsigned portable_cluster_blocks = 8;

/// CUlaunchAttribute and CUlaunchConfig.
struct LaunchAttribute {
  int id;
  alignas(8) std::array<std::uint32_t, 16> value;
};
struct LaunchConfiguration {
  std::array<std::uint32_t, 3> grid;
  std::array<std::uint32_t, 3> block;
  unsigned shared;
  Handle stream;
  LaunchAttribute* attributes;
  unsigned count;
};
static_assert(sizeof(LaunchAttribute) == 72 && sizeof(LaunchConfiguration) == 56);

struct Driver {
  Status (*init)(unsigned);
  Status (*version)(int*);
  Status (*error_name)(Status, const char**);
  Status (*error_text)(Status, const char**);
  Status (*device_count)(int*);
  Status (*device)(int*, int);
  Status (*device_name)(char*, int, int);
  Status (*device_attribute)(int*, int, int);

  Status (*retain_context)(Handle*, int);
  Status (*current_context)(Handle*);
  Status (*context_device)(int*);
  Status (*push_context)(Handle);
  Status (*pop_context)(Handle*);
  Status (*synchronize_context)();
  Status (*context_id)(Handle, std::uint64_t*);

  Status (*load_module)(Handle*, const void*);
  Status (*unload_module)(Handle);
  Status (*function)(Handle*, Handle, const char*);
  Status (*variable)(Address*, std::size_t*, Handle, const char*);
  Status (*function_attribute)(int*, int, Handle);
  Status (*set_function_attribute)(Handle, int, int);
  Status (*launch)(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**,
                   void**);
  Status (*launch_with_attributes)(const LaunchConfiguration*, Handle, void**, void**);

  Status (*create_stream)(Handle*, unsigned);
  Status (*destroy_stream)(Handle);
  Status (*synchronize_stream)(Handle);
  Status (*stream_context)(Handle, Handle*);
  Status (*stream_id)(Handle, std::uint64_t*);
  Status (*capture_status)(Handle, int*);
  Status (*capture_details)(Handle, int*, std::uint64_t*, Handle*, Handle*, std::size_t*);
  Status (*exchange_capture_mode)(int*);
  Status (*begin_capture)(Handle, int);
  Status (*end_capture)(Handle, Handle*);
  Status (*instantiate_graph)(Handle*, Handle, std::uint64_t);
  Status (*launch_graph)(Handle, Handle);
  Status (*destroy_graph)(Handle);
  Status (*destroy_graph_instance)(Handle);
  Status (*create_event)(Handle*, unsigned);
  Status (*destroy_event)(Handle);
  Status (*record_event)(Handle, Handle);
  Status (*query_event)(Handle);
  Status (*wait_for_event)(Handle, Handle, unsigned);

  Status (*create_pool)(Handle*, const PoolProperties*);
  Status (*set_pool_attribute)(Handle, int, void*);
  Status (*allocate_from_pool)(Address*, std::size_t, Handle, Handle);
  Status (*release_to_pool)(Address, Handle);
  Status (*allocate)(Address*, std::size_t);
  Status (*release)(Address);
  Status (*allocate_on_host)(void**, std::size_t, unsigned);
  Status (*release_on_host)(void*);
  Status (*pointer_attributes)(unsigned, int*, void**, Address);
  Status (*retain_mapped_memory)(std::uint64_t*, Address);
  Status (*release_mapped_memory)(std::uint64_t);
  Status (*fill)(Address, unsigned char, std::size_t, Handle);
  Status (*copy)(Address, Address, std::size_t, Handle);
  /// Null before CUDA 12.0.
  Status (*encode_tensor_map)(void*, int, unsigned, Address, const std::uint64_t*, const std::uint64_t*,
                              const unsigned*, const unsigned*, int, int, int, int);

  /// Empty if the driver is loaded and initialised.
  std::string problem;

  std::string describe(Status status) const;
};

/// Null until it is first needed. It is never destroyed, so that a program's own static objects may use it to the end.
inline constinit std::atomic<const Driver*> loaded_driver = nullptr;
const Driver& load_driver();

inline const Driver& driver() {
  const Driver* loaded = loaded_driver.load(std::memory_order_acquire);
  return loaded != nullptr ? *loaded : load_driver();
}

/// In a forked child: if the parent had started the driver, it has a `problem` from now on, and no context is alive.
void disable_driver_after_fork();

template <class Failure = EnvironmentError> void check(Status status, const auto&... what) {
  if (status == success) [[likely]]
    return;
  if (is_fault(status))
    throw KernelFault(concat(what..., ", since an earlier kernel faulted: ", driver().describe(status)));
  throw Failure(concat(what..., ": ", driver().describe(status)));
}

/// Makes a context current, and gives the thread its own back.
class ContextScope {
public:
  explicit ContextScope(Handle context) {
    Handle current = nullptr;
    driver().current_context(&current);
    pushed_ = current != context && driver().push_context(context) == success;
  }
  ~ContextScope() {
    if (Handle popped = nullptr; pushed_) driver().pop_context(&popped);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

private:
  bool pushed_;
};

/// A ContextScope for work that is no part of any graph, and that CUDA would forbid while one is being captured.
class HousekeepingScope {
public:
  explicit HousekeepingScope(Handle context) : context_(context) { driver().exchange_capture_mode(&mode_); }
  ~HousekeepingScope() { driver().exchange_capture_mode(&mode_); }
  HousekeepingScope(const HousekeepingScope&) = delete;
  HousekeepingScope& operator=(const HousekeepingScope&) = delete;

private:
  ContextScope context_;
  int mode_ = relaxed_capture;
};

struct DestroyEvent {
  void operator()(Handle event) const { driver().destroy_event(event); }
};
using Event = std::unique_ptr<void, DestroyEvent>;

/// In the current context.
Event create_event();

/// The id of the graph capture that a stream is part of.
std::optional<std::uint64_t> capture_of(Handle stream);

/// The default stream waits for all blocking streams. So while any thread captures one of those, whatever the default
/// stream is given ends that capture.
bool is_blocked_by_capture(Handle stream);
/// As `capture_of`, for a stream that is about to be given work. Throws if it is blocked.
std::optional<std::uint64_t> capture_for_work(Handle stream);

/// The stream must not be in a capture, which asking would end.
std::uint64_t stream_id(Handle stream);

/// As the driver's, but these two also work on a stream that is blocked.
Status record_event(Handle event, Handle stream);
Status wait_for_event(Handle stream, Handle event);

} // namespace ferrule::cuda
