// The CPU device, as the plug-in that the runtime loads.
#include "bindings/cpu/grid.hpp"
#include "bindings/cpu/program.hpp"

#include <cstdio>
#include <cstring>

namespace ferrule::cpu {
namespace {

/// What an sm_80 GPU allows a block.
constexpr std::uint32_t max_shared = 163 << 10;

struct Activity {
  std::atomic<bool> running = false;
  std::atomic<bool> stop = false;
};

class CpuKernel : public DeviceKernel {
public:
  CpuKernel(CompiledKernel compiled, Activity& activity) : compiled_(std::move(compiled)), activity_(activity) {}

  void launch(const LaunchShape& shape, void** parameters) override {
    activity_.stop = false;
    activity_.running = true;
    const std::unique_ptr<Activity, void (*)(Activity*)> finish(&activity_, [](Activity* activity) {
      activity->running = false;
      static_cast<void>(std::fflush(stdout));
    });
    run_grid(compiled_, shape, parameters, activity_.stop);
  }

private:
  CompiledKernel compiled_;
  Activity& activity_;
};

class CpuImage : public DeviceImage {
public:
  CpuImage(const Image& image, Activity& activity) : program_(image), activity_(activity) {}

  std::unique_ptr<DeviceKernel> kernel(const std::string& entry, const std::string& name) override {
    return std::make_unique<CpuKernel>(program_.compile(entry, name), activity_);
  }

  std::optional<std::uint64_t> variable(const std::string& name) override { return program_.variable(name); }

private:
  Program program_;
  Activity& activity_;
};

class CpuAlarm : public Alarm {
public:
  CpuAlarm() { attach(&word_, reinterpret_cast<std::uintptr_t>(&word_)); }

private:
  std::uint32_t word_ = 0;
};

void* host_address(std::uint64_t address) { return reinterpret_cast<void*>(address); }

class CpuDevice : public Device {
public:
  const DeviceProperties& properties() const override { return properties_; }
  std::unique_ptr<DeviceImage> load(const Image& image) override {
    return std::make_unique<CpuImage>(image, activity_);
  }

  // An array ends as close to its guard page as its alignment allows.
  std::uint64_t allocate(std::uint64_t size) override {
    auto mapping = std::make_unique<Mapping>(size);
    const std::uint64_t address = reinterpret_cast<std::uintptr_t>(mapping->end_of(0)) - align_up(size, 256);
    allocations_[address] = std::move(mapping);
    return address;
  }
  void release(std::uint64_t address) noexcept override { allocations_.erase(address); }
  void upload(std::uint64_t to, const void* from, std::uint64_t size) override {
    std::memcpy(host_address(to), from, size);
  }
  void download(void* to, std::uint64_t from, std::uint64_t size) override {
    std::memcpy(to, host_address(from), size);
  }

  void copy(std::uint64_t to, std::uint64_t from, std::uint64_t size) override { upload(to, host_address(from), size); }

  std::unique_ptr<Alarm> create_alarm() override { return std::make_unique<CpuAlarm>(); }

  /// A launch has ended when it returns.
  void synchronize() override {}

  bool interrupt() noexcept override {
    activity_.stop = true;
    return activity_.running;
  }

private:
  DeviceProperties properties_{"the CPU device", baseline_architecture, static_cast<int>(core_count()), max_shared};
  Activity activity_;
  std::map<std::uint64_t, std::unique_ptr<Mapping>> allocations_;
};

} // namespace
} // namespace ferrule::cpu

/// Null if the runtime is of another version: the interface between the two is private.
extern "C" __attribute__((visibility("default"))) ferrule::Device* ferrule_create_cpu_device(const char* version) {
  return std::string_view(version) == FERRULE_VERSION ? new ferrule::cpu::CpuDevice() : nullptr;
}
