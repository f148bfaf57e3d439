#include "bindings/runtime/device.hpp"

#include "abi/installation.hpp"
#include "abi/text.hpp"

#include <charconv>
#include <dlfcn.h>

namespace ferrule {

std::unique_ptr<Device> open_cpu_device() {
  const std::filesystem::path path = installation_prefix() / "lib/libferrule_cpu.so";
  // It stays loaded: LLVM cannot be unloaded.
  void* plugin = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = plugin == nullptr ? nullptr : dlsym(plugin, "ferrule_create_cpu_device");
  if (entry == nullptr) throw EnvironmentError(concat("the CPU device is not available: ", dlerror()));
  Device* device = reinterpret_cast<Device* (*)(const char*)>(entry)(FERRULE_VERSION);
  if (device == nullptr) throw EnvironmentError(concat(quote(path.string()), " belongs to another version of Ferrule"));
  return std::unique_ptr<Device>(device);
}

std::unique_ptr<Device> open_device(std::string_view name) {
  if (name == "cpu" || (name.empty() && cuda_device_count() == 0)) return open_cpu_device();
  if (name == "cuda" || name.empty()) return open_cuda_device(0);
  if (name.starts_with("cuda:")) {
    int ordinal = 0;
    const auto [end, error] = std::from_chars(name.begin() + 5, name.end(), ordinal);
    if (error == std::errc() && end == name.end()) return open_cuda_device(ordinal);
  }
  throw EnvironmentError(concat("unknown device ", quote(name), ": the devices are cpu, cuda and cuda:N"));
}

} // namespace ferrule
