#include "bindings/runtime/cuda_driver.hpp"

#include "abi/text.hpp"

#include <dlfcn.h>

namespace ferrule::cuda {
namespace {

Driver load() {
  Driver loaded{};
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    loaded.problem = "NVIDIA's driver is not installed (no libcuda.so.1)";
    return loaded;
  }
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) loaded.problem = concat("NVIDIA's driver lacks ", name);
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
  find(loaded.release_context, "cuDevicePrimaryCtxRelease_v2");
  find(loaded.push_context, "cuCtxPushCurrent_v2");
  find(loaded.pop_context, "cuCtxPopCurrent_v2");
  find(loaded.synchronize, "cuCtxSynchronize");
  find(loaded.load_module, "cuModuleLoadData");
  find(loaded.unload_module, "cuModuleUnload");
  find(loaded.function, "cuModuleGetFunction");
  find(loaded.variable, "cuModuleGetGlobal_v2");
  find(loaded.set_function_attribute, "cuFuncSetAttribute");
  find(loaded.launch, "cuLaunchKernel");
  find(loaded.allocate, "cuMemAlloc_v2");
  find(loaded.release, "cuMemFree_v2");
  find(loaded.allocate_on_host, "cuMemAllocHost_v2");
  find(loaded.release_on_host, "cuMemFreeHost");
  find(loaded.fill, "cuMemsetD8_v2");
  find(loaded.upload, "cuMemcpyHtoD_v2");
  find(loaded.download, "cuMemcpyDtoH_v2");
  find(loaded.copy, "cuMemcpyDtoD_v2");
  if (loaded.problem.empty())
    if (const Status status = loaded.init(0); status != success)
      loaded.problem = "NVIDIA's driver does not start: " + loaded.describe(status);
  return loaded;
}

} // namespace

std::string Driver::describe(Status status) const {
  const char* name = nullptr;
  const char* text = nullptr;
  if (error_name(status, &name) != success || error_text(status, &text) != success)
    return concat("CUDA error ", status);
  return concat(text, " (", name, ')');
}

const Driver& driver() {
  static const Driver loaded = load();
  return loaded;
}

} // namespace ferrule::cuda
