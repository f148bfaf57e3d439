#include "bindings/runtime/cuda_image.hpp"

namespace ferrule::cuda {
namespace {

class CudaKernel final : public DeviceKernel {
public:
  CudaKernel(Context& context, Handle function, const std::string& name, std::uint32_t max_shared,
             std::atomic<bool>& is_in_graph)
      : context_(context), function_(function), name_(context.keep_name(name)), is_in_graph_(is_in_graph) {
    check(driver().function_attribute(&static_shared_, attribute::static_shared, function), "cannot load ",
          quote(name));
    max_dynamic_shared_ = max_shared - static_shared_;
  }

  void launch(StreamHandle stream, const LaunchShape& shape, void** parameters,
              std::span<const MemoryUse> uses) override {
    const ContextScope scope(context_.handle);
    if (shape.shared > granted_shared_.load(std::memory_order_acquire)) grant_shared(shape.shared);
    const StreamOrder::Submission submission(context_.order, stream, uses);
    if (submission.is_captured()) is_in_graph_ = true;
    const Status status =
        shape.is_cooperative || shape.cluster[0] != 0 || shape.overlaps_launches
            ? launch_with_attributes(stream, shape, parameters)
            : driver().launch(function_, shape.grid[0], shape.grid[1], shape.grid[2], shape.block[0], shape.block[1],
                              shape.block[2], shape.shared, stream, parameters, nullptr);
    if (status != success) check<Error>(status, "cannot launch ", quote(name_));
    context_.last_launched.store(&name_, std::memory_order_release);
  }

private:
  [[gnu::noinline]] Status launch_with_attributes(StreamHandle stream, const LaunchShape& shape,
                                                  void** parameters) const {
    std::array<LaunchAttribute, 4> attributes{};
    unsigned count = 0;
    if (shape.is_cooperative) attributes[count++] = {attribute::cooperative, {1}};
    if (shape.cluster[0] != 0)
      attributes[count++] = {attribute::cluster_shape, {shape.cluster[0], shape.cluster[1], shape.cluster[2]}};
    // A tile kernel's clusters are limited by the bandwidth of their group of SMs, so two should not share one.
    if (shape.cluster[0] != 0 && shape.overlaps_launches)
      attributes[count++] = {attribute::cluster_placement, {spread_clusters}};
    if (shape.overlaps_launches) attributes[count++] = {attribute::programmatic_serialization, {1}};
    if (shape.cluster[0] * shape.cluster[1] * shape.cluster[2] > portable_cluster_blocks)
      driver().set_function_attribute(function_, attribute::allows_large_clusters, 1);
    const LaunchConfiguration launch{shape.grid, shape.block, shape.shared, stream, attributes.data(), count};
    return driver().launch_with_attributes(&launch, function_, parameters, nullptr);
  }

  /// More than 48 KB needs an opt-in.
  void grant_shared(std::uint32_t bytes) {
    if (bytes > max_dynamic_shared_)
      throw Error(concat("cannot launch ", quote(name_), ": beside its ", static_shared_,
                         " bytes of static shared memory it may have ", max_dynamic_shared_, ", but is given ", bytes));
    const std::scoped_lock lock(granting_);
    if (bytes <= granted_shared_) return;
    check<Error>(driver().set_function_attribute(function_, attribute::max_dynamic_shared, static_cast<int>(bytes)),
                 "cannot give ", quote(name_), ' ', bytes, " bytes of dynamic shared memory");
    granted_shared_ = bytes;
  }

  Context& context_;
  Handle function_;
  const std::string& name_;
  /// Its image's.
  std::atomic<bool>& is_in_graph_;
  int static_shared_ = 0;
  std::uint32_t max_dynamic_shared_;
  std::mutex granting_;
  std::atomic<std::uint32_t> granted_shared_ = 0;
};

class CudaImage final : public DeviceImage {
public:
  CudaImage(Context& context, const Image& image, const DeviceProperties& device) : context_(context), device_(device) {
    const HousekeepingScope scope(context.handle);
    // The driver compiles the PTX, if there is any, for a GPU that is newer than the cubin.
    const bool has_ptx = !image.ptx.empty();
    if (has_ptx && image.architecture.cubin_runs_on(device.architecture) &&
        driver().load_module(&module_, image.cubin.data()) == success)
      return;
    check(driver().load_module(&module_, (has_ptx ? image.ptx : image.cubin).c_str()),
          "the driver cannot load the code for ", to_string(image.architecture));
  }
  ~CudaImage() override {
    const HousekeepingScope scope(context_.handle);
    driver().unload_module(module_);
  }
  CudaImage(const CudaImage&) = delete;
  CudaImage& operator=(const CudaImage&) = delete;

  std::unique_ptr<DeviceKernel> kernel(const std::string& entry, const std::string& name) override {
    const HousekeepingScope scope(context_.handle);
    Handle function = nullptr;
    check(driver().function(&function, module_, entry.c_str()), "the driver cannot find ", quote(name));
    return std::make_unique<CudaKernel>(context_, function, name, device_.max_shared, is_in_graph_);
  }

  std::optional<std::uint64_t> variable(const std::string& name) override {
    const HousekeepingScope scope(context_.handle);
    Address address = 0;
    const bool is_there = driver().variable(&address, nullptr, module_, name.c_str()) == success;
    return is_there ? std::optional(address) : std::nullopt;
  }

  bool is_in_graph() const override { return is_in_graph_; }

private:
  Context& context_;
  const DeviceProperties& device_;
  Handle module_ = nullptr;
  std::atomic<bool> is_in_graph_ = false;
};

} // namespace

std::unique_ptr<DeviceImage> load_image(Context& context, const Image& image, const DeviceProperties& device) {
  return std::make_unique<CudaImage>(context, image, device);
}

} // namespace ferrule::cuda
