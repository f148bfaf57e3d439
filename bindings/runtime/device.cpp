#include "bindings/runtime/device.hpp"

#include "abi/support/text.hpp"
#include "bindings/runtime/fork.hpp"
#include "bindings/runtime/gpus.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <dlfcn.h>
#include <functional>

namespace ferrule {
namespace {

/// Unloading waits for running kernels, so it is done rarely.
constexpr int max_unused_images = 32;

/// By place, from `on_host`.
constinit std::array<std::atomic<Device*>, 1 + max_gpus> devices{};

std::unique_ptr<Backend> open_cpu() {
  // The program's run path leads to it. It stays loaded: LLVM cannot be unloaded.
  void* plugin = dlopen("libferrule_compiler.so", RTLD_NOW | RTLD_LOCAL);
  void* entry = plugin == nullptr ? nullptr : dlsym(plugin, "ferrule_open_cpu_backend");
  if (entry == nullptr)
    throw EnvironmentError(concat("the CPU device is not available: ", dlerror()),
                           {{{}, "it is in lib/ferrule/ of an installation, which LD_LIBRARY_PATH can name"}});
  Backend* backend =
      reinterpret_cast<Backend* (*)(const char*, std::recursive_mutex*)>(entry)(FERRULE_VERSION, &setup_mutex());
  if (backend == nullptr) throw EnvironmentError("the CPU device that was found belongs to another version of Ferrule");
  return std::unique_ptr<Backend>(backend);
}

bool environment_asks_for_checks() {
  const char* given = std::getenv("FERRULE_CHECKED");
  const std::string_view value = given != nullptr ? given : "";
  if (!value.empty() && value != "0" && value != "1")
    throw EnvironmentError(concat("FERRULE_CHECKED is ", quote(value), ", but must be 0 or 1"));
  return value == "1";
}

} // namespace

std::string spell_place(Place place) { return place == on_host ? "cpu" : concat("cuda:", place); }

Place parse_place(std::string_view name) {
  if (name == "cpu" || (name.empty() && gpu_count() == 0)) return on_host;
  if (name == "cuda" || name.empty()) return 0;
  if (name.starts_with("cuda:")) {
    Place gpu = 0;
    const auto [end, error] = std::from_chars(name.begin() + 5, name.end(), gpu);
    if (error == std::errc() && end == name.end() && gpu >= 0) return gpu;
  }
  throw EnvironmentError(concat("unknown device ", quote(name), ": the devices are cpu, cuda and cuda:N"));
}

Device* Device::last_opened(Place place) {
  if (place < on_host || place >= max_gpus) throw EnvironmentError(concat("there is no cuda:", place));
  return devices[place + 1].load(std::memory_order_acquire);
}

Device& Device::at(Place place) {
  Device* last = last_opened(place);
  if (last != nullptr && last->backend_->is_alive()) return *last;
  static constinit std::recursive_mutex opening_gpu;
  // A forked child is refused here, before a lock that a thread of its parent may have held.
  if (place != on_host) gpu_properties(place);
  const std::scoped_lock lock(place == on_host ? setup_mutex() : opening_gpu);
  std::atomic<Device*>& device = devices[place + 1];
  if (device == last) device = new Device(place == on_host ? open_cpu() : open_gpu(place), last);
  return *device;
}

Device::Device(std::unique_ptr<Backend> backend, const Device* predecessor)
    : backend_(std::move(backend)), properties_(backend_->properties()), predecessor_(predecessor),
      checks_every_launch_(properties_.place == on_host && environment_asks_for_checks()),
      faults_(*backend_, mutex_for(gpu_faults_)) {}

std::recursive_mutex& Device::mutex_for(std::recursive_mutex& on_a_gpu) const {
  return properties_.place == on_host ? setup_mutex() : on_a_gpu;
}

std::shared_ptr<ResidentImage> Device::load(std::shared_ptr<const Image> image, StreamHandle stream) {
  const std::scoped_lock lock(loading_mutex());
  unload_unused(stream);
  return images_.emplace_back(std::make_shared<ResidentImage>(std::move(image), *backend_, faults_));
}

void Device::unload_unused(StreamHandle stream) {
  const auto is_unused = [](const auto& image) { return image.use_count() == 1 && !image->is_in_graph(); };
  if (std::ranges::count_if(images_, is_unused) < max_unused_images || backend_->is_capturing(stream)) return;
  // Only those that were unused before the wait are known to have finished.
  const auto unused = std::ranges::partition(images_, std::not_fn(is_unused));
  if (!backend_->finish_own_work()) return;
  for (const auto& image : unused)
    if (image->records() != nullptr) faults_.remove(*image->records());
  images_.erase(unused.begin(), unused.end());
}

void Device::synchronize(StreamHandle stream) {
  backend_->synchronize(stream);
  if (faults_.has_faults()) faults_.raise_awaited(stream);
}

void Device::restart_after_fork() {
  backend_->restart_after_fork();
  faults_.restart_after_fork();
}

DeviceMemory::~DeviceMemory() {
  try {
    backend_.release(stream_, address_, size_);
  } catch (const Error&) { // NOLINT(bugprone-empty-catch): the device has failed, which its next use reports
  }
}

} // namespace ferrule
