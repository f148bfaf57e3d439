// A device that this process has opened: its backend, the images on it, and the failed checks that they report.
#pragma once

#include "bindings/runtime/resident_image.hpp"

namespace ferrule {

/// "cpu" or "cuda:1".
std::string spell_place(Place place);
/// Also "cuda". An empty name means the first GPU if there is one, and else the CPU device.
Place parse_place(std::string_view name);

class Device {
public:
  /// Opens it on first use, and again after `cudaDeviceReset`. None is ever destroyed, so that no order of destruction
  /// at exit can matter.
  static Device& at(Place place);
  /// Opens nothing. The result may be null, or have a backend that is no longer alive.
  static Device* last_opened(Place place);

  Backend& backend() const { return *backend_; }
  const DeviceProperties& properties() const { return properties_; }
  FaultRouter& faults() { return faults_; }
  /// Whether it has replaced one that was reset.
  bool follows_reset() const { return predecessor_ != nullptr; }
  /// Whether this is the CPU device, and FERRULE_CHECKED was set when it was opened.
  bool checks_every_launch() const { return checks_every_launch_; }

  /// Held while images and kernels are loaded. A thread that holds `setup_mutex` must not take a GPU's.
  std::recursive_mutex& loading_mutex() { return mutex_for(gpu_loading_); }
  /// `stream` is the one that is about to use it.
  std::shared_ptr<ResidentImage> load(std::shared_ptr<const Image> image, StreamHandle stream);

  /// Waits for the stream, and throws if a kernel has faulted on it. After a failed check the device stays usable.
  void synchronize(StreamHandle stream);

  /// In a forked child.
  void restart_after_fork();

private:
  Device(std::unique_ptr<Backend> backend, const Device* predecessor);

  std::recursive_mutex& mutex_for(std::recursive_mutex& on_a_gpu) const;
  void unload_unused(StreamHandle stream);

  std::unique_ptr<Backend> backend_;
  DeviceProperties properties_;
  const Device* predecessor_;
  bool checks_every_launch_;
  std::recursive_mutex gpu_loading_;
  std::recursive_mutex gpu_faults_;
  FaultRouter faults_;
  std::vector<std::shared_ptr<ResidentImage>> images_;
};

/// Zeroed memory that is allocated and freed in a stream's order.
class DeviceMemory {
public:
  DeviceMemory(Device& device, StreamHandle stream, std::uint64_t size)
      : backend_(device.backend()), stream_(stream), size_(size), address_(backend_.allocate(stream, size)) {}
  ~DeviceMemory();
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;

  std::uint64_t address() const { return address_; }
  std::uint64_t size() const { return size_; }

private:
  Backend& backend_;
  StreamHandle stream_;
  std::uint64_t size_;
  std::uint64_t address_;
};

} // namespace ferrule
