// A device that this process has opened: its backend, the images on it, and the failed checks that they report.
#pragma once

#include "bindings/runtime/backend.hpp"

#include <atomic>
#include <mutex>

namespace ferrule {

constexpr Place max_gpus = 64;

/// "cpu" or "cuda:1".
std::string spell_place(Place place);
/// Also "cuda". An empty name means the first GPU if there is one, and else the CPU device.
Place parse_place(std::string_view name);

/// An image on a device, which keeps it until nothing else does.
struct ResidentImage {
  std::shared_ptr<const Image> image;
  std::unique_ptr<DeviceImage> code;
  std::optional<std::uint64_t> fault_record;
};

class Device {
public:
  /// Opens it on first use. It stays open, so that no order of destruction at exit can matter.
  static Device& at(Place place);

  Backend& backend() const { return *backend_; }
  const DeviceProperties& properties() const { return properties_; }

  /// `stream` is the one that is about to use it.
  std::shared_ptr<ResidentImage> load(std::shared_ptr<const Image> image, StreamHandle stream);

  /// Throws the failed checks that kernels have recorded, and clears them. Until there is one it costs one load.
  void raise_faults(StreamHandle stream) {
    if (std::atomic_ref(alarm_).load(std::memory_order_relaxed) != 0) [[unlikely]]
      collect_faults(stream);
  }

  /// Waits for the stream, and throws if a kernel has faulted. After a failed check the device stays usable.
  void synchronize(StreamHandle stream);

private:
  explicit Device(std::unique_ptr<Backend> backend);

  void collect_faults(StreamHandle stream);
  void clear_record(std::uint64_t address);
  void unload_unused(StreamHandle stream);

  std::unique_ptr<Backend> backend_;
  DeviceProperties properties_;
  /// A word in host memory, which a kernel sets when a check fails.
  std::uint32_t& alarm_;
  std::mutex mutex_;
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
