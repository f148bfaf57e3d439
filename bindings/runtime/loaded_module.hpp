// A module on a device.
#pragma once

#include "bindings/runtime/binding.hpp"

namespace ferrule {

/// Its images are loaded when first needed. For one thread at a time.
class LoadedModule {
public:
  /// `device` must outlive it.
  LoadedModule(Module module, Device& device);

  /// The body of a kernel that suits the device best.
  const Body& body(std::string_view kernel) const;

  /// Throws before anything has run if the arguments break the contract. The kernel may still be running on return.
  void launch(std::string_view kernel, std::span<const Argument> arguments, const LaunchOptions& options = {});

private:
  DeviceKernel& kernel_of(const Body& body);
  std::uint64_t scratch_for(const Body& body, std::size_t step, Integer size);

  Module module_;
  Device& device_;
  std::vector<std::unique_ptr<DeviceImage>> images_;
  std::map<const Body*, std::unique_ptr<DeviceKernel>> kernels_;
  std::map<std::pair<const Body*, std::size_t>, std::unique_ptr<Buffer>> scratch_;
};

} // namespace ferrule
