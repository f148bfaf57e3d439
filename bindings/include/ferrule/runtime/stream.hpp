// Errors, devices and streams.
#pragma once

#include "../ferrule.h"

#include <memory>
#include <stdexcept>
#include <string>

/// What cudaStream_t and CUstream point to.
struct CUstream_st; // NOLINT(readability-identifier-naming)

namespace ferrule::inline v1 {

class [[gnu::visibility("default")]] Error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// The module or the arguments are at fault, and nothing has run.
class [[gnu::visibility("default")]] Refusal : public Error {
public:
  using Error::Error;
};

/// A check failed in a kernel, or the device stopped one.
class [[gnu::visibility("default")]] Fault : public Error {
public:
  using Error::Error;
};

namespace internal {

[[noreturn]] inline void raise(ferrule_status status) {
  if (status == FERRULE_REFUSED) throw Refusal(ferrule_last_error());
  if (status == FERRULE_FAULTED) throw Fault(ferrule_last_error());
  throw Error(ferrule_last_error());
}

inline void check(ferrule_status status) {
  if (status != FERRULE_OK) raise(status);
}

/// What a null cudaStream_t means, as the driver's handle. It is a default argument, since one program's files can
/// differ.
struct NullStream {
  uintptr_t handle;
};
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
static constexpr NullStream null_stream{2};
#else
static constexpr NullStream null_stream{0};
#endif

} // namespace internal

class Device {
public:
  /// "cpu", "cuda" or "cuda:N". By default the first GPU if there is one, and else the CPU device.
  explicit Device(const std::string& name = "") { internal::check(ferrule_device_named(name.c_str(), &device_)); }
  explicit Device(ferrule_device device) : device_(device) {}

  static Device cpu() { return Device(ferrule_device{FERRULE_CPU, 0}); }
  static Device cuda(int ordinal = 0) { return Device(ferrule_device{FERRULE_CUDA, ordinal}); }

  bool is_cpu() const { return device_.kind == FERRULE_CPU; }
  std::string name() const { return is_cpu() ? "cpu" : "cuda:" + std::to_string(device_.ordinal); }
  ferrule_device get() const { return device_; }

  bool operator==(const Device& other) const {
    return device_.kind == other.device_.kind && device_.ordinal == other.device_.ordinal;
  }

private:
  ferrule_device device_{};
};

/// Copies refer to the same stream.
class Stream {
public:
  Stream() : Stream(Device()) {}

  /// A new stream, which does not wait for CUDA's default one. It lives as long as a copy or a Buffer needs it.
  explicit Stream(Device device) {
    internal::check(ferrule_stream_create(device.get(), &stream_));
    owner_ = std::shared_ptr<void>(nullptr, [stream = stream_](void*) { ferrule_stream_destroy(stream); });
  }

  /// Borrows a cudaStream_t. Under nvcc's `--default-stream per-thread`, null is the thread's own, as it is for CUDA.
  Stream(CUstream_st* handle, internal::NullStream null = internal::null_stream) {
    internal::check(ferrule_stream_borrow(handle != nullptr ? handle : reinterpret_cast<void*>(null.handle), &stream_));
  }

  Device device() const { return Device(stream_.device); }
  CUstream_st* handle() const { return static_cast<CUstream_st*>(stream_.handle); }
  ferrule_stream get() const { return stream_; }

  /// Throws a Fault if a kernel has faulted on this stream.
  void synchronize() const { internal::check(ferrule_stream_synchronize(stream_)); }

private:
  ferrule_stream stream_{};
  std::shared_ptr<void> owner_;
};

} // namespace ferrule::inline v1
