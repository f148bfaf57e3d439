// What runs a module's code: a GPU through the CUDA driver, or the CPU plug-in. Any thread may call any of it.
#pragma once

#include "abi/module.hpp"
#include "abi/tensor_map.hpp"

#include <algorithm>
#include <functional>
#include <memory>

namespace ferrule {

/// A GPU's ordinal, or `on_host`.
using Place = int;
constexpr Place on_host = -1;
constexpr Place max_gpus = 64;

/// A CUstream. Null is the default stream, and the only one that the CPU device has.
using StreamHandle = void*;

/// Unlike a handle, it is never used for another stream, and it tells the threads' own default streams apart.
using StreamId = std::uint64_t;
constexpr StreamId default_stream_id = ~StreamId{0};
/// Stands for every stream whose work goes into a graph.
constexpr StreamId captured_streams = default_stream_id - 1;

struct LaunchShape {
  std::array<std::uint32_t, 3> grid = {1, 1, 1};
  std::array<std::uint32_t, 3> block = {1, 1, 1};
  /// Dynamic shared memory, in bytes.
  std::uint32_t shared = 0;
  /// All zeros without clusters.
  std::array<std::uint32_t, 3> cluster = {};
  /// Its blocks must all run at once.
  bool is_cooperative = false;
  /// As in Body.
  bool overlaps_launches = false;

  std::uint64_t blocks() const { return std::uint64_t{grid[0]} * grid[1] * grid[2]; }
  std::uint32_t threads_per_block() const { return block[0] * block[1] * block[2]; }
};

/// Bytes that a piece of work touches. Work on another stream that conflicts with it must wait for it.
struct MemoryUse {
  std::uint64_t begin;
  std::uint64_t end;
  bool is_written;
};

/// An array as a tensor map describes it to TMA: the last axis first, and strides in bytes.
struct MappedArray {
  std::uint64_t address;
  const Type* element;
  std::uint32_t rank;
  std::array<std::uint64_t, max_tensor_map_rank> extents;
  std::array<std::uint64_t, max_tensor_map_rank> strides;
};

/// An array argument, as a checked launch needs it for its bounds and its errors.
struct NamedArray {
  std::string name;
  /// Of the element whose indices are all zero.
  std::uint64_t address;
  std::uint64_t element_size;
  std::vector<std::int64_t> shape;
  /// In elements. Empty means dense and row-major.
  std::vector<std::int64_t> strides;
};

struct DeviceProperties {
  Place place = on_host;
  std::string name;
  Architecture architecture;
  int sm_count = 1;
  /// For one block, static and dynamic together.
  std::uint32_t max_shared = 0;
};

class DeviceKernel {
public:
  virtual ~DeviceKernel() = default;
  /// `parameters` points to each physical parameter. The kernel may still be running on return.
  virtual void launch(StreamHandle stream, const LaunchShape& shape, void** parameters,
                      std::span<const MemoryUse> uses) = 0;
  /// Runs it to its end, and throws KernelFault for a stray access or a race. Only the CPU device can.
  virtual void launch_checked(const LaunchShape& /*shape*/, void** /*parameters*/,
                              std::span<const NamedArray> /*arrays*/) {
    throw Error("a checked launch needs the CPU device");
  }
};

class DeviceImage {
public:
  virtual ~DeviceImage() = default;
  /// It must not outlive the image. Errors call it `name`.
  virtual std::unique_ptr<DeviceKernel> kernel(const std::string& entry, const std::string& name) = 0;
  /// The address of one of its variables, if it has that.
  virtual std::optional<std::uint64_t> variable(const std::string& name) = 0;
  /// Whether a launch of one of its kernels was captured. That graph can be replayed at any time.
  virtual bool is_in_graph() const { return false; }
};

/// Tells when the work that was in a stream at `record_completion` has finished.
class CompletionEvent {
public:
  virtual ~CompletionEvent() = default;
  virtual bool is_complete() = 0;
};

/// A function that takes a stream runs in that stream's order, and after conflicting work on other streams.
class Backend {
public:
  virtual ~Backend() = default;

  /// Returns what does again the work that `enqueue` gives the stream, without the host's part of it where that can be.
  virtual std::function<void()> record(StreamHandle /*stream*/, const std::function<void()>& enqueue) {
    return enqueue;
  }

  virtual const DeviceProperties& properties() const = 0;
  /// False once `cudaDeviceReset` or `fork` has taken its context away. Then only `release` may be called.
  virtual bool is_alive() const { return true; }
  /// `image` must outlive the result.
  virtual std::unique_ptr<DeviceImage> load(const Image& image) = 0;

  /// Zeroed, and aligned to 256 bytes.
  virtual std::uint64_t allocate(StreamHandle stream, std::uint64_t size) = 0;
  virtual void release(StreamHandle stream, std::uint64_t address, std::uint64_t size) = 0;
  /// Either side may be in host memory.
  virtual void copy(StreamHandle stream, std::uint64_t to, std::uint64_t from, std::uint64_t size) = 0;
  /// Zeroes memory that a framework has just allocated for the stream, which no other work can conflict with.
  virtual void clear(StreamHandle /*stream*/, std::uint64_t address, std::uint64_t size) {
    std::fill_n(reinterpret_cast<char*>(address), size, 0);
  }
  /// In no stream's order, and done on return.
  virtual void copy_now(std::uint64_t to, std::uint64_t from, std::uint64_t size) = 0;

  /// Zeroed host memory that this device reaches at the same address.
  virtual void* allocate_pinned(std::uint64_t size) = 0;
  virtual void release_pinned(void* address) = 0;

  /// These two wait, and throw if the hardware has stopped a kernel. The second ends any graph capture on the device.
  virtual void synchronize(StreamHandle stream) = 0;
  virtual void synchronize_all() = 0;

  /// The result has `is_usable` zero if the device has no TMA, or if the array breaks TMA's rules.
  virtual TensorMap map_tensor(const MappedArray& /*array*/, const RecipeStep& /*step*/) { return {}; }

  // The defaults suit a device whose work has ended when the call returns.
  /// Waits for the work that this backend has submitted to any stream. Returns false if a graph capture on one of them
  /// made it impossible to wait for that stream.
  virtual bool finish_own_work() { return true; }
  virtual StreamId identify(StreamHandle /*stream*/) { return default_stream_id; }
  /// Whether this backend's work on the stream is known to be done. The stream may have been destroyed.
  virtual bool has_finished(StreamId /*stream*/) { return true; }
  /// Whether a conflict has made the stream wait for all of this backend's work on the other.
  virtual bool has_awaited(StreamId /*stream*/, StreamId /*other*/) { return true; }
  virtual StreamHandle create_stream() { return nullptr; }
  virtual void destroy_stream(StreamHandle /*stream*/) {}
  /// Whether its work goes into a CUDA graph, and does not run.
  virtual bool is_capturing(StreamHandle /*stream*/) { return false; }
  /// Makes `later` wait for the work that is now in `earlier`.
  virtual void order(StreamHandle /*earlier*/, StreamHandle /*later*/) {}
  /// Null if there is nothing to wait for.
  virtual std::unique_ptr<CompletionEvent> record_completion(StreamHandle /*stream*/) { return nullptr; }

  /// In a forked child: forgets the kernel that another thread was running.
  virtual void restart_after_fork() {}

  /// Asks the running kernel to stop, and returns whether one will. Safe in a signal handler.
  virtual bool interrupt() noexcept { return false; }
};

inline std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

} // namespace ferrule
