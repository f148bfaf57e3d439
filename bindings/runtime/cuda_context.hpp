// A GPU's primary context, which CUDA's runtime and the frameworks share, from one `cudaDeviceReset` to the next.
#pragma once

#include "bindings/runtime/stream_order.hpp"

#include <atomic>

namespace ferrule::cuda {

struct Context {
  explicit Context(Place gpu) : handle(retain(gpu)), order(handle) {
    check(driver().context_id(handle, &id_), "cannot open cuda:", gpu);
  }

  /// False once a reset has destroyed its modules, streams and events, and in a forked child. A reset keeps the handle,
  /// but not the id.
  bool is_alive() const {
    std::uint64_t id = 0;
    const Status status = driver().context_id(handle, &id);
    return status == success ? id == id_ : is_fault(status);
  }

  /// It outlives the kernel.
  const std::string& keep_name(const std::string& name) {
    const std::scoped_lock lock(names_mutex_);
    return *names_.insert(name).first;
  }

  Handle handle;
  StreamOrder order;
  std::atomic<const std::string*> last_launched = nullptr;

private:
  static Handle retain(Place gpu) {
    Handle context = nullptr;
    check(driver().retain_context(&context, gpu), "cannot open cuda:", gpu);
    return context;
  }

  std::uint64_t id_ = 0;
  std::mutex names_mutex_;
  std::set<std::string> names_;
};

} // namespace ferrule::cuda
