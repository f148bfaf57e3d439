// The CPU device, as the plug-in that the runtime loads.
#include "bindings/cpu/checker.hpp"
#include "bindings/cpu/grid.hpp"
#include "bindings/cpu/program.hpp"

#include <cstdio>
#include <cstring>
#include <mutex>

namespace ferrule::cpu {
namespace {

/// What an sm_80 GPU allows a block.
const std::uint32_t max_shared = baseline_architecture.max_shared();

struct Activity {
  /// The runtime's, which `fork` waits for. It protects `memory`.
  std::recursive_mutex& setup;
  /// Work takes all cores, so it is done one piece at a time. That also orders what conflicts.
  std::mutex turn;
  std::atomic<bool> running = false;
  std::atomic<bool> stop = false;
  /// The allocations, by address.
  std::map<std::uint64_t, std::pair<NamedMemory, std::unique_ptr<Mapping>>> memory;
};

class CpuKernel : public DeviceKernel {
public:
  /// `checked` is its program, if launches are checked.
  CpuKernel(CompiledKernel compiled, const Program* checked, Activity& activity)
      : compiled_(std::move(compiled)), checked_(checked), activity_(activity) {}

  void launch(StreamHandle /*stream*/, const LaunchShape& shape, void** parameters,
              std::span<const MemoryUse> /*uses*/) override {
    const std::scoped_lock turn(activity_.turn);
    activity_.stop = false;
    activity_.running = true;
    const std::unique_ptr<Activity, void (*)(Activity*)> finish(&activity_, [](Activity* activity) {
      activity->running = false;
      static_cast<void>(std::fflush(stdout));
    });
    if (checked_ == nullptr) return run_grid(compiled_, shape, parameters, activity_.stop, activity_.setup);
    std::vector<NamedMemory> memory = checked_->variables();
    {
      const std::scoped_lock lock(activity_.setup);
      for (const auto& [address, allocation] : activity_.memory) memory.push_back(allocation.first);
    }
    Checker checker(std::move(memory), checked_->has_heap());
    CompiledKernel watched = compiled_;
    watched.checker = &checker;
    checker.run(watched.name, [&] {
      activity_.stop = false;
      run_grid(watched, shape, parameters, activity_.stop, activity_.setup);
    });
  }

private:
  CompiledKernel compiled_;
  const Program* checked_;
  Activity& activity_;
};

class CpuImage : public DeviceImage {
public:
  CpuImage(const Image& image, bool is_checked, Activity& activity)
      : program_(image, is_checked), is_checked_(is_checked), activity_(activity) {}

  std::unique_ptr<DeviceKernel> kernel(const std::string& entry, const std::string& name) override {
    return std::make_unique<CpuKernel>(program_.compile(entry, name), is_checked_ ? &program_ : nullptr, activity_);
  }

  std::optional<std::uint64_t> variable(const std::string& name) override { return program_.variable(name); }

private:
  Program program_;
  bool is_checked_;
  Activity& activity_;
};

class CpuBackend : public Backend {
public:
  explicit CpuBackend(std::recursive_mutex& setup) : activity_{.setup = setup} {}

  const DeviceProperties& properties() const override { return properties_; }
  std::unique_ptr<DeviceImage> load(const Image& image) override {
    return std::make_unique<CpuImage>(image, is_checked_, activity_);
  }

  bool check_launches(std::span<const NamedMemory> arrays) override {
    const std::scoped_lock lock(activity_.setup);
    for (const NamedMemory& array : arrays)
      if (const auto found = activity_.memory.find(array.address); found != activity_.memory.end())
        found->second.first = array;
    return is_checked_ = true;
  }

  // An array ends as close to its guard page as its alignment allows.
  std::uint64_t allocate(StreamHandle /*stream*/, std::uint64_t size) override {
    auto mapping = std::make_unique<Mapping>(size);
    const std::uint64_t address = address_of(mapping->end_of(0)) - align_up(size, 256);
    const std::scoped_lock lock(activity_.setup);
    activity_.memory[address] = {NamedMemory{"", address, size}, std::move(mapping)};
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

  void restart_after_fork() override {
    std::construct_at(&activity_.turn);
    activity_.running = false;
    abandon_grid();
  }

  bool interrupt() noexcept override {
    activity_.stop = true;
    return activity_.running;
  }

private:
  DeviceProperties properties_{on_host, "the CPU device", baseline_architecture, static_cast<int>(core_count()),
                               max_shared};
  Activity activity_;
  bool is_checked_ = false;
};

} // namespace
} // namespace ferrule::cpu

/// Null if the runtime is of another version: the interface between the two is private.
extern "C" [[gnu::visibility("default")]] ferrule::Backend* ferrule_open_cpu_backend(const char* version,
                                                                                     std::recursive_mutex* setup) {
  return std::string_view(version) == FERRULE_VERSION ? new ferrule::cpu::CpuBackend(*setup) : nullptr;
}
