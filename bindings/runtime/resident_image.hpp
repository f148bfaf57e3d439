// An image on a device, and its kernels there.
#pragma once

#include "bindings/runtime/fault_router.hpp"

namespace ferrule {

/// The device keeps it until nothing else does, and for good once a graph may hold one of its kernels.
class ResidentImage {
public:
  ResidentImage(std::shared_ptr<const Image> image, Backend& backend, FaultRouter& faults);

  /// Null if its kernels have no checks.
  const FaultRouter::Records* records() const { return records_; }
  bool is_in_graph() const { return std::ranges::any_of(copies_, &DeviceImage::is_in_graph); }

private:
  friend class ResidentKernel;

  std::shared_ptr<const Image> image_;
  /// Several, where that lets `faults_` tell streams apart.
  std::vector<std::unique_ptr<DeviceImage>> copies_;
  FaultRouter& faults_;
  FaultRouter::Records* records_ = nullptr;
};

class ResidentKernel {
public:
  /// It must not outlive the image. Errors call it `name`.
  ResidentKernel(ResidentImage& image, const std::string& entry, const std::string& name);

  /// `parameters` points to each physical parameter. On a GPU the kernel may still be running on return.
  void launch(StreamHandle stream, const LaunchShape& shape, void** parameters, std::span<const MemoryUse> uses) const {
    const auto launch_copy = [&](std::size_t copy) { copies_[copy]->launch(stream, shape, parameters, uses); };
    if (image_.records_ == nullptr) return launch_copy(0);
    image_.faults_.route(*image_.records_, stream, launch_copy);
  }

  void launch_checked(const LaunchShape& shape, void** parameters, std::span<const NamedArray> arrays) const;

private:
  ResidentImage& image_;
  std::vector<std::unique_ptr<DeviceKernel>> copies_;
};

} // namespace ferrule
