// A module on a device.
#pragma once

#include "bindings/runtime/binding.hpp"
#include "bindings/runtime/fault_monitor.hpp"

namespace ferrule {

/// Its images are loaded when first needed. For one thread at a time.
class LoadedModule {
public:
  /// `device` must outlive it.
  LoadedModule(Module module, Device& device);

  /// The body of a kernel that suits the device best.
  const Body& body(std::string_view kernel) const;

  /// Throws before anything has run if the arguments break the contract. The kernel may still be running on return.
  /// Also throws, and launches nothing, if a check has failed in an earlier launch.
  void launch(std::string_view kernel, std::span<const Argument> arguments, const LaunchOptions& options = {});

  /// Waits for the launches so far, and throws if one of them faulted. After a failed check the device stays usable.
  void synchronize();

private:
  void raise_faults();
  DeviceKernel& kernel_of(const Body& body);
  std::uint64_t scratch_for(const Body& body, std::size_t step, Integer size);

  Module module_;
  Device& device_;
  std::vector<std::unique_ptr<DeviceImage>> images_;
  std::vector<FaultMonitor> monitors_;
  std::map<const Body*, std::unique_ptr<DeviceKernel>> kernels_;
  std::map<std::pair<const Body*, std::size_t>, std::unique_ptr<Buffer>> scratch_;
};

} // namespace ferrule
