// A GPU, in its primary context, which CUDA's runtime and the frameworks share.
#include "abi/text.hpp"
#include "bindings/runtime/cuda_driver.hpp"
#include "bindings/runtime/device.hpp"

#include <set>

namespace ferrule {
namespace {

using cuda::driver;
using cuda::Handle;

template <class Failure = EnvironmentError> void check(cuda::Status status, const auto&... what) {
  if (status != cuda::success) throw Failure(concat(what..., ": ", driver().describe(status)));
}

/// Makes a context current, and gives the thread its own back.
class ContextScope {
public:
  explicit ContextScope(Handle context) : pushed_(driver().push_context(context) == cuda::success) {}
  ~ContextScope() {
    if (Handle popped = nullptr; pushed_) driver().pop_context(&popped);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

private:
  bool pushed_;
};

struct Context {
  Handle handle = nullptr;
  /// The kernels launched since the last synchronisation. A fault belongs to one of them.
  std::set<std::string> in_flight;
};

class CudaKernel : public DeviceKernel {
public:
  CudaKernel(Context& context, Handle function, std::string name)
      : context_(context), function_(function), name_(std::move(name)) {}

  void launch(const LaunchShape& shape, void** parameters) override {
    const ContextScope scope(context_.handle);
    if (shape.shared > granted_shared_) {
      check<Error>(driver().set_function_attribute(function_, cuda::attribute::max_dynamic_shared,
                                                   static_cast<int>(shape.shared)),
                   "cannot give ", quote(name_), ' ', shape.shared, " bytes of dynamic shared memory");
      granted_shared_ = shape.shared;
    }
    const cuda::Status status =
        driver().launch(function_, shape.grid[0], shape.grid[1], shape.grid[2], shape.block[0], shape.block[1],
                        shape.block[2], shape.shared, nullptr, parameters, nullptr);
    if (status != cuda::success) check<Error>(status, "cannot launch ", quote(name_));
    context_.in_flight.insert(name_);
  }

private:
  Context& context_;
  Handle function_;
  std::string name_;
  std::uint32_t granted_shared_ = 0;
};

class CudaImage : public DeviceImage {
public:
  CudaImage(Context& context, const Image& image, Architecture device) : context_(context) {
    const ContextScope scope(context.handle);
    // The driver compiles the PTX for a GPU that is newer than the cubin.
    if (image.architecture.cubin_runs_on(device) && driver().load_module(&module_, image.cubin.data()) == cuda::success)
      return;
    check(driver().load_module(&module_, image.ptx.c_str()), "the driver cannot load the code for ",
          to_string(image.architecture));
  }
  ~CudaImage() override {
    const ContextScope scope(context_.handle);
    driver().synchronize();
    driver().unload_module(module_);
  }
  CudaImage(const CudaImage&) = delete;
  CudaImage& operator=(const CudaImage&) = delete;

  std::unique_ptr<DeviceKernel> kernel(const std::string& entry, const std::string& name) override {
    const ContextScope scope(context_.handle);
    Handle function = nullptr;
    check(driver().function(&function, module_, entry.c_str()), "the driver cannot find ", quote(name));
    return std::make_unique<CudaKernel>(context_, function, name);
  }

  std::optional<std::uint64_t> variable(const std::string& name) override {
    const ContextScope scope(context_.handle);
    cuda::Address address = 0;
    const bool is_there = driver().variable(&address, nullptr, module_, name.c_str()) == cuda::success;
    return is_there ? std::optional(address) : std::nullopt;
  }

private:
  Context& context_;
  Handle module_ = nullptr;
};

/// Pinned memory has the same address on the GPU.
class CudaAlarm : public Alarm {
public:
  explicit CudaAlarm(Context& context) : context_(context) {
    const ContextScope scope(context.handle);
    check(driver().allocate_on_host(&memory_, sizeof(std::uint32_t)), "cannot allocate pinned memory");
    attach(static_cast<std::uint32_t*>(memory_), reinterpret_cast<std::uintptr_t>(memory_));
  }
  ~CudaAlarm() override {
    const ContextScope scope(context_.handle);
    driver().synchronize();
    driver().release_on_host(memory_);
  }
  CudaAlarm(const CudaAlarm&) = delete;
  CudaAlarm& operator=(const CudaAlarm&) = delete;

private:
  Context& context_;
  void* memory_ = nullptr;
};

class CudaDevice : public Device {
public:
  explicit CudaDevice(int ordinal) : properties_(cuda_device_properties(ordinal)) {
    check(driver().device(&device_, ordinal), "cannot open cuda:", ordinal);
    check(driver().retain_context(&context_.handle, device_), "cannot open cuda:", ordinal);
  }
  ~CudaDevice() override { driver().release_context(device_); }
  CudaDevice(const CudaDevice&) = delete;
  CudaDevice& operator=(const CudaDevice&) = delete;

  const DeviceProperties& properties() const override { return properties_; }

  std::unique_ptr<DeviceImage> load(const Image& image) override {
    return std::make_unique<CudaImage>(context_, image, properties_.architecture);
  }

  std::uint64_t allocate(std::uint64_t size) override {
    const ContextScope scope(context_.handle);
    cuda::Address address = 0;
    check(driver().allocate(&address, std::max<std::uint64_t>(size, 1)), "cannot allocate ", size, " bytes on ",
          properties_.name);
    driver().fill(address, 0, size);
    return address;
  }

  void release(std::uint64_t address) noexcept override {
    const ContextScope scope(context_.handle);
    driver().release(address);
  }

  void upload(std::uint64_t to, const void* from, std::uint64_t size) override {
    const ContextScope scope(context_.handle);
    check(driver().upload(to, from, size), "cannot copy to ", properties_.name);
  }

  void download(void* to, std::uint64_t from, std::uint64_t size) override {
    synchronize();
    const ContextScope scope(context_.handle);
    check(driver().download(to, from, size), "cannot copy from ", properties_.name);
  }

  void copy(std::uint64_t to, std::uint64_t from, std::uint64_t size) override {
    const ContextScope scope(context_.handle);
    check(driver().copy(to, from, size), "cannot copy on ", properties_.name);
  }

  std::unique_ptr<Alarm> create_alarm() override { return std::make_unique<CudaAlarm>(context_); }

  void synchronize() override {
    const ContextScope scope(context_.handle);
    const std::string suspects = join(context_.in_flight, " or ", quote);
    context_.in_flight.clear();
    check<Error>(driver().synchronize(), suspects.empty() ? "a kernel" : "kernel " + suspects, " faulted");
  }

private:
  DeviceProperties properties_;
  int device_ = 0;
  Context context_;
};

} // namespace

int cuda_device_count() {
  int count = 0;
  return driver().problem.empty() && driver().device_count(&count) == cuda::success ? count : 0;
}

std::string cuda_driver_status() {
  int version = 0;
  if (!driver().problem.empty() || driver().version(&version) != cuda::success) return driver().problem;
  return concat("CUDA ", version / 1000, '.', version % 1000 / 10);
}

DeviceProperties cuda_device_properties(int ordinal) {
  if (!driver().problem.empty()) throw EnvironmentError("there is no GPU to use: " + driver().problem);
  if (ordinal < 0 || ordinal >= cuda_device_count())
    throw EnvironmentError(
        concat("there is no cuda:", ordinal, ": this machine has ", plural(cuda_device_count(), "GPU")));
  int device = 0;
  std::array<char, 256> name{};
  check(driver().device(&device, ordinal), "cannot open cuda:", ordinal);
  check(driver().device_name(name.data(), name.size() - 1, device), "cannot open cuda:", ordinal);
  const auto ask = [&](int attribute) {
    int value = 0;
    check(driver().device_attribute(&value, attribute, device), "cannot query cuda:", ordinal);
    return value;
  };
  return {name.data(),
          {ask(cuda::attribute::capability_major) * 10 + ask(cuda::attribute::capability_minor)},
          ask(cuda::attribute::sm_count),
          static_cast<std::uint32_t>(ask(cuda::attribute::max_shared_with_opt_in))};
}

std::unique_ptr<Device> open_cuda_device(int ordinal) { return std::make_unique<CudaDevice>(ordinal); }

} // namespace ferrule
