#include "bindings/runtime/resident_image.hpp"

#include "abi/fault.hpp"

namespace ferrule {
namespace {

/// Loading waits for all kernels on the GPU, so a copy cannot be made when a second stream needs it. They are all made
/// at the start, and a large image gets fewer.
constexpr std::size_t max_copies = 8;
constexpr std::size_t min_copies = 2;
constexpr std::size_t bytes_of_all_copies = 4 << 20;

/// Whether kernels could keep something in its variables, which its copies would not share. PTX does not mark a global
/// variable as constant, so only the texts and tables that the tools are known to add are taken to be.
bool may_have_state(const Image& image) {
  constexpr auto stateless = std::to_array<std::string_view>({fault_variable, "ferrule_text_", "__cudart_", "_$_str"});
  const std::string_view ptx = image.ptx;
  constexpr std::string_view space = ".global ";
  for (std::size_t at = ptx.find(space); at != std::string_view::npos; at = ptx.find(space, at + 1)) {
    // In an instruction it is a suffix, and for a parameter it follows `.ptr`.
    const std::string_view before = ptx.substr(0, at);
    if (!(before.empty() || before.ends_with('\n') || before.ends_with(' ') || before.ends_with('\t')) ||
        before.ends_with(".ptr "))
      continue;
    std::string_view name = ptx.substr(at, ptx.find_first_of("[=;", at) - at);
    name = name.substr(0, name.find_last_not_of(' ') + 1);
    name.remove_prefix(name.rfind(' ') + 1);
    if (std::ranges::none_of(stateless, [&](std::string_view start) { return name.starts_with(start); })) return true;
  }
  return ptx.empty();
}

/// To ask the driver for a variable that is not there is an error under compute-sanitizer and cuda-gdb.
bool may_report_faults(const Image& image) {
  return (image.ptx.empty() ? image.cubin : image.ptx).find(fault_variable) != std::string::npos;
}

std::size_t count_copies(const Image& image, const DeviceProperties& device) {
  if (device.place == on_host || may_have_state(image)) return 1;
  // Compiling the PTX again for each copy could take seconds.
  if (!image.architecture.cubin_runs_on(device.architecture) && image.ptx.size() > bytes_of_all_copies / 64)
    return min_copies;
  return std::clamp(bytes_of_all_copies / std::max<std::size_t>(image.cubin.size(), 1), min_copies, max_copies);
}

} // namespace

ResidentImage::ResidentImage(std::shared_ptr<const Image> image, Backend& backend, FaultRouter& faults)
    : image_(std::move(image)), faults_(faults) {
  std::vector<std::uint64_t> records;
  std::size_t wanted = 1;
  while (copies_.size() < wanted) {
    DeviceImage& copy = *copies_.emplace_back(backend.load(*image_));
    const auto record = may_report_faults(*image_) ? copy.variable(std::string(fault_variable)) : std::nullopt;
    if (!record) return;
    if (records.empty()) wanted = count_copies(*image_, backend.properties());
    records.push_back(*record);
  }
  records_ = &faults.add(records);
}

ResidentKernel::ResidentKernel(ResidentImage& image, const std::string& entry, const std::string& name)
    : image_(image) {
  for (const auto& copy : image.copies_) copies_.push_back(copy->kernel(entry, name));
}

void ResidentKernel::launch_checked(const LaunchShape& shape, void** parameters,
                                    std::span<const NamedArray> arrays) const {
  const auto launch_copy = [&](std::size_t copy) { copies_[copy]->launch_checked(shape, parameters, arrays); };
  if (image_.records_ == nullptr) return launch_copy(0);
  image_.faults_.route(*image_.records_, nullptr, launch_copy);
}

} // namespace ferrule
