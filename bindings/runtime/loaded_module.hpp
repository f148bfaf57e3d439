// A module whose kernels any thread can launch, on any device. Its code goes to a device when first needed there.
#pragma once

#include "bindings/runtime/bound_arguments.hpp"
#include "bindings/runtime/device.hpp"
#include "bindings/runtime/launch_cache.hpp"

namespace ferrule {

class LoadedModule;

class LoadedKernel {
public:
  LoadedKernel(LoadedModule& module, std::span<const Body* const> bodies);
  ~LoadedKernel();

  /// What the bodies have in common: the parameters, and their names.
  const LaunchPlan& signature() const { return plans_.front(); }
  /// The parameters, and the bound names too if all bodies have the same.
  std::size_t slot_count() const { return slot_count_; }
  std::span<const LaunchPlan> bodies() const { return plans_; }
  /// The contracts of one architecture's bodies, as text.
  std::string print_variants() const;

  /// The variants for the newest architecture that the device runs.
  std::vector<const LaunchPlan*> bodies_for(const Device& device) const;

  /// Throws before anything has run if the arguments break the contract, or if a check has failed in an earlier launch
  /// on this stream. On a GPU the kernel may still be running on return. On the CPU device its fault is thrown here.
  void launch(Device& device, StreamHandle stream, std::span<const Argument> arguments,
              const LaunchOptions& options = {});

private:
  struct OnDevice;

  std::vector<const LaunchPlan*> find_bodies(const Device& device, bool without_descriptor_stores) const;
  OnDevice& open_on(const Device& device);
  ResidentKernel& load(OnDevice& state, const LaunchPlan& plan, Device& device, StreamHandle stream);
  void check_and_launch(OnDevice& state, Device& device, StreamHandle stream, std::span<const Argument> arguments,
                        const LaunchOptions& options, const LaunchCache::TryLock& cache);

  LoadedModule& module_;
  std::vector<LaunchPlan> plans_;
  std::size_t slot_count_;
  /// By place, from `on_host`.
  std::array<std::atomic<OnDevice*>, 1 + max_gpus> on_device_{};
};

class LoadedModule {
public:
  explicit LoadedModule(Module module);

  const Module& contents() const { return *module_; }

  /// Valid while the module lives. Throws, with the names that there are, if there is no such kernel.
  LoadedKernel& kernel(std::string_view name);

private:
  friend class LoadedKernel;

  std::shared_ptr<const Module> module_;
  /// These two change under `setup_mutex`.
  std::map<std::pair<const Device*, std::uint32_t>, std::shared_ptr<ResidentImage>> images_;
  std::map<std::string, LoadedKernel, std::less<>> kernels_;
};

} // namespace ferrule
