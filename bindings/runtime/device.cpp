#include "bindings/runtime/device.hpp"

#include "abi/fault.hpp"
#include "abi/text.hpp"
#include "bindings/runtime/gpus.hpp"

#include <algorithm>
#include <charconv>
#include <dlfcn.h>
#include <functional>

namespace ferrule {
namespace {

/// Unloading waits for the whole device, so it is done rarely.
constexpr int max_unused_images = 32;

std::unique_ptr<Backend> open_cpu() {
  // The program's run path leads to it. It stays loaded: LLVM cannot be unloaded.
  void* plugin = dlopen("libferrule_compiler.so", RTLD_NOW | RTLD_LOCAL);
  void* entry = plugin == nullptr ? nullptr : dlsym(plugin, "ferrule_create_cpu_backend");
  if (entry == nullptr)
    throw EnvironmentError(concat("the CPU device is not available: ", dlerror()),
                           {{{}, "it is in lib/ferrule/ of an installation, which LD_LIBRARY_PATH can name"}});
  Backend* backend = reinterpret_cast<Backend* (*)(const char*)>(entry)(FERRULE_VERSION);
  if (backend == nullptr) throw EnvironmentError("the CPU device that was found belongs to another version of Ferrule");
  return std::unique_ptr<Backend>(backend);
}

Diagnostic describe(const FaultRecord& record, Backend& backend) {
  const auto read_text = [&](std::uint64_t& address) {
    std::string text;
    for (char letter = 0; backend.copy_now(address_of(&letter), address++, 1), letter != 0;) text += letter;
    return text;
  };
  std::uint64_t site = record.site;
  std::uint64_t name = record.kernel;
  const auto number = [&] { return static_cast<std::uint32_t>(std::stoul(read_text(site))); };
  const Location location{read_text(site), number(), number()};
  const std::string kernel = name != 0 ? "kernel " + quote(readable_name(read_text(name))) : "a kernel";
  return {Severity::Error, location, concat(kernel, " faulted: ", describe_fault(record, read_text(site)))};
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

Device& Device::at(Place place) {
  static constinit std::array<std::atomic<Device*>, 1 + max_gpus> devices{};
  static constinit std::mutex opening;
  if (place < on_host || place >= max_gpus) throw EnvironmentError(concat("there is no cuda:", place));
  std::atomic<Device*>& device = devices[place + 1];
  if (Device* open = device.load(std::memory_order_acquire)) return *open;
  const std::scoped_lock lock(opening);
  if (device == nullptr) device = new Device(place == on_host ? open_cpu() : open_gpu(place));
  return *device;
}

Device::Device(std::unique_ptr<Backend> backend)
    : backend_(std::move(backend)), properties_(backend_->properties()),
      alarm_(*static_cast<std::uint32_t*>(backend_->allocate_pinned(sizeof(alarm_)))) {}

std::shared_ptr<ResidentImage> Device::load(std::shared_ptr<const Image> image, StreamHandle stream) {
  const std::scoped_lock lock(mutex_);
  unload_unused(stream);
  auto resident = std::make_shared<ResidentImage>();
  resident->code = backend_->load(*image);
  resident->image = std::move(image);
  resident->fault_record = resident->code->variable(std::string(fault_variable));
  if (resident->fault_record) clear_record(*resident->fault_record);
  return images_.emplace_back(std::move(resident));
}

void Device::unload_unused(StreamHandle stream) {
  const auto is_unused = [](const auto& image) { return image.use_count() == 1; };
  if (std::ranges::count_if(images_, is_unused) < max_unused_images || backend_->is_capturing(stream)) return;
  // Only those that were unused before the wait are known to have finished.
  const auto unused = std::ranges::partition(images_, std::not_fn(is_unused));
  backend_->synchronize_all();
  if (std::atomic_ref(alarm_) == 0) images_.erase(unused.begin(), unused.end());
}

void Device::clear_record(std::uint64_t address) {
  const FaultRecord empty{.alarm = address_of(&alarm_)};
  backend_->copy_now(address, address_of(&empty), sizeof(empty));
}

void Device::collect_faults(StreamHandle stream) {
  // Waiting would end the capture, so the fault is left for later.
  if (backend_->is_capturing(stream)) return;
  const std::scoped_lock lock(mutex_);
  backend_->synchronize_all();
  std::atomic_ref{alarm_} = 0;
  std::vector<Diagnostic> faults;
  for (const auto& image : images_) {
    FaultRecord record;
    if (image->fault_record) backend_->copy_now(address_of(&record), *image->fault_record, sizeof(record));
    if (record.is_taken == 0 || record.site == 0) continue;
    faults.push_back(describe(record, *backend_));
    clear_record(*image->fault_record);
  }
  if (!faults.empty()) throw KernelFault(std::move(faults));
}

void Device::synchronize(StreamHandle stream) {
  backend_->synchronize(stream);
  raise_faults(stream);
}

DeviceMemory::~DeviceMemory() {
  try {
    backend_.release(stream_, address_, size_);
  } catch (const Error&) { // NOLINT(bugprone-empty-catch): the device has failed, which its next use reports
  }
}

} // namespace ferrule
