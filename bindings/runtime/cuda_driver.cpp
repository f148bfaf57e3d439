#include "bindings/runtime/cuda_driver.hpp"

#include <dlfcn.h>
#include <mutex>

namespace ferrule::cuda {
namespace {

constinit std::atomic<bool> is_started = false;

Driver open_driver() {
  Driver loaded{};
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    loaded.problem = "NVIDIA's driver is not installed (no libcuda.so.1)";
    return loaded;
  }
  const auto find = [&]<class Function>(Function& function, const char* name, bool is_needed = true) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr && is_needed) loaded.problem = concat("NVIDIA's driver lacks ", name);
  };
  find(loaded.init, "cuInit");
  find(loaded.version, "cuDriverGetVersion");
  find(loaded.error_name, "cuGetErrorName");
  find(loaded.error_text, "cuGetErrorString");
  find(loaded.device_count, "cuDeviceGetCount");
  find(loaded.device, "cuDeviceGet");
  find(loaded.device_name, "cuDeviceGetName");
  find(loaded.device_attribute, "cuDeviceGetAttribute");
  find(loaded.retain_context, "cuDevicePrimaryCtxRetain");
  find(loaded.current_context, "cuCtxGetCurrent");
  find(loaded.context_device, "cuCtxGetDevice");
  find(loaded.push_context, "cuCtxPushCurrent_v2");
  find(loaded.pop_context, "cuCtxPopCurrent_v2");
  find(loaded.synchronize_context, "cuCtxSynchronize");
  find(loaded.context_id, "cuCtxGetId");
  find(loaded.load_module, "cuModuleLoadData");
  find(loaded.unload_module, "cuModuleUnload");
  find(loaded.function, "cuModuleGetFunction");
  find(loaded.variable, "cuModuleGetGlobal_v2");
  find(loaded.function_attribute, "cuFuncGetAttribute");
  find(loaded.set_function_attribute, "cuFuncSetAttribute");
  find(loaded.launch, "cuLaunchKernel");
  find(loaded.launch_with_attributes, "cuLaunchKernelEx");
  find(loaded.create_stream, "cuStreamCreate");
  find(loaded.destroy_stream, "cuStreamDestroy_v2");
  find(loaded.synchronize_stream, "cuStreamSynchronize");
  find(loaded.stream_context, "cuStreamGetCtx");
  find(loaded.stream_id, "cuStreamGetId");
  find(loaded.capture_status, "cuStreamIsCapturing");
  find(loaded.capture_details, "cuStreamGetCaptureInfo_v2");
  find(loaded.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  find(loaded.begin_capture, "cuStreamBeginCapture_v2");
  find(loaded.end_capture, "cuStreamEndCapture");
  find(loaded.instantiate_graph, "cuGraphInstantiateWithFlags");
  find(loaded.launch_graph, "cuGraphLaunch");
  find(loaded.destroy_graph, "cuGraphDestroy");
  find(loaded.destroy_graph_instance, "cuGraphExecDestroy");
  find(loaded.create_event, "cuEventCreate");
  find(loaded.destroy_event, "cuEventDestroy_v2");
  find(loaded.record_event, "cuEventRecord");
  find(loaded.query_event, "cuEventQuery");
  find(loaded.wait_for_event, "cuStreamWaitEvent");
  find(loaded.create_pool, "cuMemPoolCreate");
  find(loaded.set_pool_attribute, "cuMemPoolSetAttribute");
  find(loaded.allocate_from_pool, "cuMemAllocFromPoolAsync");
  find(loaded.release_to_pool, "cuMemFreeAsync");
  find(loaded.allocate, "cuMemAlloc_v2");
  find(loaded.release, "cuMemFree_v2");
  find(loaded.allocate_on_host, "cuMemHostAlloc");
  find(loaded.release_on_host, "cuMemFreeHost");
  find(loaded.pointer_attributes, "cuPointerGetAttributes");
  find(loaded.retain_mapped_memory, "cuMemRetainAllocationHandle");
  find(loaded.release_mapped_memory, "cuMemRelease");
  find(loaded.fill, "cuMemsetD8Async");
  find(loaded.copy, "cuMemcpyAsync");
  find(loaded.encode_tensor_map, "cuTensorMapEncodeTiled", false);
  if (loaded.problem.empty())
    if (const Status status = loaded.init(0); status != success)
      loaded.problem = "NVIDIA's driver does not start: " + loaded.describe(status);
  return loaded;
}

/// Any blocking stream runs after the default stream's earlier work, and before its later work. So a new one can stand
/// in for it without touching the one that is being captured.
Status on_stream_or_proxy(Handle stream, const auto& work) {
  if (!is_blocked_by_capture(stream)) return work(stream);
  Handle proxy = nullptr;
  if (const Status status = driver().create_stream(&proxy, blocking_stream); status != success) return status;
  const Status status = work(proxy);
  driver().destroy_stream(proxy);
  return status;
}

} // namespace

const Driver& load_driver() {
  static constinit std::mutex loading;
  // A child that is forked after this point never tries to take the lock.
  is_started = true;
  const std::scoped_lock lock(loading);
  if (loaded_driver == nullptr) loaded_driver = new Driver(open_driver());
  return *loaded_driver;
}

void disable_driver_after_fork() {
  const Driver* inherited = loaded_driver;
  if (!is_started || (inherited != nullptr && !inherited->problem.empty())) return;
  auto* disabled = new Driver(inherited != nullptr ? *inherited : Driver());
  disabled->problem = "this process was forked from one that had started CUDA; start it with 'spawn', or fork earlier";
  disabled->context_id = [](Handle /*context*/, std::uint64_t* /*id*/) { return not_initialised; };
  loaded_driver = disabled;
}

std::string Driver::describe(Status status) const {
  const char* name = nullptr;
  const char* text = nullptr;
  if (error_name(status, &name) != success || error_text(status, &text) != success)
    return concat("CUDA error ", status);
  return concat(text, " (", name, ')');
}

Event create_event() {
  Handle event = nullptr;
  check(driver().create_event(&event, untimed_event), "cannot create an event");
  return Event(event);
}

std::optional<std::uint64_t> capture_of(Handle stream) {
  int status = 0;
  if (!is_legacy_stream(stream)) check(driver().capture_status(stream, &status), "cannot use this stream");
  if (status == 0) return std::nullopt;
  std::uint64_t id = 0;
  check(driver().capture_details(stream, &status, &id, nullptr, nullptr, nullptr), "cannot use this stream");
  return id;
}

bool is_blocked_by_capture(Handle stream) {
  int status = 0;
  return is_legacy_stream(stream) && driver().capture_status(stream, &status) == would_join_capture;
}

std::optional<std::uint64_t> capture_for_work(Handle stream) {
  if (is_blocked_by_capture(stream))
    throw Error("the default stream cannot be used while a blocking stream is being captured into a graph",
                {{{}, "use another stream, or capture one that is non-blocking"}});
  return capture_of(stream);
}

std::uint64_t stream_id(Handle stream) {
  std::uint64_t id = default_stream_id;
  if (!is_legacy_stream(stream)) check(driver().stream_id(stream, &id), "cannot use this stream");
  return id;
}

Status record_event(Handle event, Handle stream) {
  return on_stream_or_proxy(stream, [&](Handle usable) { return driver().record_event(event, usable); });
}

Status wait_for_event(Handle stream, Handle event) {
  return on_stream_or_proxy(stream, [&](Handle usable) { return driver().wait_for_event(usable, event, 0); });
}

} // namespace ferrule::cuda
