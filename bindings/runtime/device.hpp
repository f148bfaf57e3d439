// Something that runs a module's code: a GPU through the CUDA driver, or the CPU device.
#pragma once

#include "abi/module.hpp"

#include <memory>

namespace ferrule {

struct LaunchShape {
  std::array<std::uint32_t, 3> grid = {1, 1, 1};
  std::array<std::uint32_t, 3> block = {1, 1, 1};
  /// Dynamic shared memory, in bytes.
  std::uint32_t shared = 0;

  std::uint64_t blocks() const { return std::uint64_t{grid[0]} * grid[1] * grid[2]; }
  std::uint32_t threads_per_block() const { return block[0] * block[1] * block[2]; }
};

struct DeviceProperties {
  std::string name;
  Architecture architecture;
  int sm_count = 1;
  /// For one block, static and dynamic together.
  std::uint32_t max_shared = 0;
};

class DeviceKernel {
public:
  virtual ~DeviceKernel() = default;
  /// `parameters` points to each physical parameter. The kernel may still be running on return.
  virtual void launch(const LaunchShape& shape, void** parameters) = 0;
};

class DeviceImage {
public:
  virtual ~DeviceImage() = default;
  /// It must not outlive the image. Errors call it `name`.
  virtual std::unique_ptr<DeviceKernel> kernel(const std::string& entry, const std::string& name) = 0;
  /// The address of one of its variables, if it has that.
  virtual std::optional<std::uint64_t> variable(const std::string& name) = 0;
};

/// A word in host memory that a kernel can set, and that the host reads without asking the device.
class Alarm {
public:
  virtual ~Alarm() = default;

  std::uint64_t device_address() const { return device_address_; }
  bool is_set() const { return *word_ != 0; }
  void clear() { *word_ = 0; }

protected:
  void attach(std::uint32_t* word, std::uint64_t device_address) {
    word_ = word;
    device_address_ = device_address;
  }

private:
  volatile std::uint32_t* word_ = nullptr;
  std::uint64_t device_address_ = 0;
};

class Device {
public:
  virtual ~Device() = default;

  virtual const DeviceProperties& properties() const = 0;
  /// `image` and this device must outlive the result.
  virtual std::unique_ptr<DeviceImage> load(const Image& image) = 0;

  /// Zeroed, and aligned to 256 bytes.
  virtual std::uint64_t allocate(std::uint64_t size) = 0;
  virtual void release(std::uint64_t address) noexcept = 0;
  virtual void upload(std::uint64_t to, const void* from, std::uint64_t size) = 0;
  virtual void download(void* to, std::uint64_t from, std::uint64_t size) = 0;

  /// In order with the launches.
  virtual void copy(std::uint64_t to, std::uint64_t from, std::uint64_t size) = 0;

  virtual std::unique_ptr<Alarm> create_alarm() = 0;

  /// Waits for the launches so far, and throws if one of them faulted.
  virtual void synchronize() = 0;
  /// Asks the running kernel to stop, and returns whether one will. Safe in a signal handler.
  virtual bool interrupt() noexcept { return false; }
};

/// Memory on a device, which must outlive it.
class Buffer {
public:
  Buffer(Device& device, std::uint64_t size) : device_(device), size_(size), address_(device.allocate(size)) {}
  ~Buffer() { device_.release(address_); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  std::uint64_t address() const { return address_; }
  std::uint64_t size() const { return size_; }

private:
  Device& device_;
  std::uint64_t size_;
  std::uint64_t address_;
};

/// Zero without a driver.
int cuda_device_count();
/// "13.0", or why there is no usable driver.
std::string cuda_driver_status();
DeviceProperties cuda_device_properties(int ordinal);
std::unique_ptr<Device> open_cuda_device(int ordinal);

/// Loads the plug-in, which brings LLVM with it.
std::unique_ptr<Device> open_cpu_device();

/// "cpu", "cuda" or "cuda:N". An empty name means the first GPU if there is one, and else the CPU device.
std::unique_ptr<Device> open_device(std::string_view name);

} // namespace ferrule
