// The CPU device, as the plug-in that the runtime loads.
#include "abi/fault.hpp"
#include "bindings/cpu/checker/checker.hpp"
#include "bindings/cpu/grid.hpp"
#include "bindings/cpu/program.hpp"
#include "bindings/cpu/tensor_map.hpp"

#include <cstdio>
#include <cstring>
#include <mutex>

namespace ferrule::cpu {
namespace {

/// What an sm_80 GPU allows a block.
const std::uint32_t max_shared = baseline_architecture.max_shared();

struct Allocation {
  std::uint64_t size;
  std::unique_ptr<Mapping> mapping;
};

struct Activity {
  /// The runtime's, which `fork` waits for. It protects `memory`, and is held while code is compiled.
  std::recursive_mutex& setup;
  /// Work takes all cores, so it is done one piece at a time. That also orders what conflicts.
  std::mutex turn;
  std::atomic<bool> running = false;
  std::atomic<bool> stop = false;
  std::atomic<bool> was_interrupted = false;
  /// By address.
  std::map<std::uint64_t, Allocation> memory;
};

/// While it lives, a kernel runs and can be interrupted.
class Running {
public:
  explicit Running(Activity& activity) : activity_(activity) {
    activity_.stop = false;
    activity_.was_interrupted = false;
    activity_.running = true;
  }
  ~Running() {
    activity_.running = false;
    static_cast<void>(std::fflush(stdout));
  }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;

private:
  Activity& activity_;
};

class CpuImage : public DeviceImage {
public:
  CpuImage(const Image& image, Activity& activity) : image_(image), plain_(image), activity_(activity) {}

  std::unique_ptr<DeviceKernel> kernel(const std::string& entry, const std::string& name) override;
  std::optional<std::uint64_t> variable(const std::string& name) override { return plain_.variable(name); }

  /// The caller holds `Activity::setup`.
  Program& program(bool is_checked) {
    if (is_checked && !checked_) checked_.emplace(image_, &plain_);
    return is_checked ? *checked_ : plain_;
  }

private:
  const Image& image_;
  Program plain_;
  std::optional<Program> checked_;
  Activity& activity_;
};

/// It is compiled with and without checks, each when first launched that way.
class CpuKernel : public DeviceKernel {
public:
  CpuKernel(CpuImage& image, std::string entry, std::string name, Activity& activity)
      : image_(image), entry_(std::move(entry)), name_(std::move(name)), activity_(activity) {}

  void launch(StreamHandle /*stream*/, const LaunchShape& shape, void** parameters,
              std::span<const MemoryUse> /*uses*/) override {
    const std::scoped_lock turn(activity_.turn);
    const CompiledKernel& kernel = compiled(false);
    const Running running(activity_);
    run_grid(kernel, shape, parameters, activity_.stop, activity_.setup);
  }

  void launch_checked(const LaunchShape& shape, void** parameters, std::span<const NamedArray> arrays) override {
    const std::scoped_lock turn(activity_.turn);
    CompiledKernel kernel = compiled(true);
    std::unique_lock setup(activity_.setup);
    const Program& program = image_.program(false);
    LaunchMemory memory(arrays, program.has_heap());
    for (const Program::Variable& each : program.variables()) memory.add_variable(each.name, each.address, each.size);
    for (const auto& [address, allocation] : activity_.memory) memory.add_allocation(address, allocation.size);
    const auto* record =
        reinterpret_cast<const FaultRecord*>(program.variable(std::string(fault_variable)).value_or(0));
    setup.unlock();

    Checker checker(name_, shape, {kernel, shape}, std::move(memory));
    kernel.checker = &checker;
    const Running running(activity_);
    checker.run(record, [&] {
      // A fault in the last pass has set the flag, and an interrupt between two passes must not be lost.
      activity_.stop = false;
      if (activity_.was_interrupted) activity_.stop = true;
      run_grid(kernel, shape, parameters, activity_.stop, activity_.setup);
    });
  }

private:
  const CompiledKernel& compiled(bool is_checked) {
    std::optional<CompiledKernel>& kernel = is_checked ? checked_ : plain_;
    if (kernel) return *kernel;
    const std::scoped_lock setup(activity_.setup);
    return kernel.emplace(image_.program(is_checked).compile(entry_, name_));
  }

  CpuImage& image_;
  std::string entry_;
  std::string name_;
  Activity& activity_;
  /// These two change under `Activity::turn`.
  std::optional<CompiledKernel> plain_;
  std::optional<CompiledKernel> checked_;
};

std::unique_ptr<DeviceKernel> CpuImage::kernel(const std::string& entry, const std::string& name) {
  return std::make_unique<CpuKernel>(*this, entry, name, activity_);
}

class CpuBackend : public Backend {
public:
  explicit CpuBackend(std::recursive_mutex& setup) : activity_{.setup = setup} {}

  const DeviceProperties& properties() const override { return properties_; }
  std::unique_ptr<DeviceImage> load(const Image& image) override {
    return std::make_unique<CpuImage>(image, activity_);
  }

  // An array ends as close to its guard page as its alignment allows.
  std::uint64_t allocate(StreamHandle /*stream*/, std::uint64_t size) override {
    auto mapping = std::make_unique<Mapping>(size);
    const std::uint64_t address = address_of(mapping->end_of(0)) - align_up(size, 256);
    const std::scoped_lock lock(activity_.setup);
    activity_.memory[address] = {size, std::move(mapping)};
    return address;
  }
  void release(StreamHandle /*stream*/, std::uint64_t address, std::uint64_t /*size*/) override {
    synchronize_all();
    const std::scoped_lock lock(activity_.setup);
    if (activity_.memory.erase(address) == 0) throw Error("cannot free memory that the CPU device has not allocated");
  }
  void* allocate_pinned(std::uint64_t size) override { return reinterpret_cast<void*>(allocate(nullptr, size)); }
  void release_pinned(void* address) override { release(nullptr, address_of(address), 0); }

  void copy(StreamHandle /*stream*/, std::uint64_t to, std::uint64_t from, std::uint64_t size) override {
    const std::scoped_lock turn(activity_.turn);
    copy_now(to, from, size);
  }
  void copy_now(std::uint64_t to, std::uint64_t from, std::uint64_t size) override {
    std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<const void*>(from), size);
  }

  void synchronize(StreamHandle /*stream*/) override {}
  void synchronize_all() override { const std::scoped_lock turn(activity_.turn); }

  TensorMap map_tensor(const MappedArray& array, const RecipeStep& step) override {
    return HostTensorMap::encode(array, step);
  }

  void restart_after_fork() override {
    std::construct_at(&activity_.turn);
    activity_.running = false;
    abandon_grid();
  }

  bool interrupt() noexcept override {
    activity_.was_interrupted = true;
    activity_.stop = true;
    return activity_.running;
  }

private:
  DeviceProperties properties_{on_host, "the CPU device", baseline_architecture, static_cast<int>(core_count()),
                               max_shared};
  Activity activity_;
};

} // namespace
} // namespace ferrule::cpu

/// Null if the runtime is of another version: the interface between the two is private.
extern "C" [[gnu::visibility("default")]] ferrule::Backend* ferrule_open_cpu_backend(const char* version,
                                                                                     std::recursive_mutex* setup) {
  return std::string_view(version) == FERRULE_VERSION ? new ferrule::cpu::CpuBackend(*setup) : nullptr;
}
