#include "bindings/runtime/loaded_module.hpp"

#include "abi/fault.hpp"
#include "abi/text.hpp"

#include <cstring>

namespace ferrule {

LoadedModule::LoadedModule(Module module, Device& device)
    : module_(std::move(module)), device_(device), images_(module_.images.size()) {}

const Body& LoadedModule::body(std::string_view kernel) const {
  const DeviceProperties& device = device_.properties();
  const std::vector<Body>& bodies = module_.kernel(kernel).bodies;
  const Body* best = nullptr;
  for (const Body& candidate : bodies)
    if (candidate.architecture.ptx_runs_on(device.architecture) &&
        (best == nullptr || candidate.architecture > best->architecture))
      best = &candidate;
  if (best != nullptr) return *best;
  throw Error(concat(quote(kernel), " was linked for ",
                     join(bodies, ", ", [](const Body& other) { return to_string(other.architecture); }), ", but ",
                     device.name, " needs --arch ", to_string(device.architecture)));
}

DeviceKernel& LoadedModule::kernel_of(const Body& body) {
  std::unique_ptr<DeviceKernel>& kernel = kernels_[&body];
  if (kernel) return *kernel;
  std::unique_ptr<DeviceImage>& image = images_[body.image];
  if (!image) {
    image = device_.load(module_.images[body.image]);
    if (const auto record = image->variable(std::string(fault_variable))) monitors_.emplace_back(device_, *record);
  }
  kernel = image->kernel(body.entry, body.contract.name);
  return *kernel;
}

std::uint64_t LoadedModule::scratch_for(const Body& body, std::size_t step, Integer size) {
  if (size >> 62 != 0)
    throw Error(concat("cannot launch ", quote(body.contract.name), ": it needs ", to_string(size),
                       " bytes of scratch memory"));
  std::unique_ptr<Buffer>& buffer = scratch_[{&body, step}];
  if (!buffer || buffer->size() < size) {
    device_.synchronize();
    buffer = std::make_unique<Buffer>(device_, static_cast<std::uint64_t>(size));
  }
  return buffer->address();
}

void LoadedModule::raise_faults() {
  for (FaultMonitor& monitor : monitors_) monitor.raise_pending();
}

void LoadedModule::synchronize() {
  device_.synchronize();
  raise_faults();
}

void LoadedModule::launch(std::string_view kernel, std::span<const Argument> arguments, const LaunchOptions& options) {
  raise_faults();
  const Body& chosen = body(kernel);
  const Binding binding(chosen, arguments, device_.properties());
  const LaunchShape shape = binding.check(options);
  const Recipe recipe = chosen.contract.effective_recipe();
  std::vector<std::string> values;
  values.reserve(recipe.size());
  for (const RecipeStep& step : recipe) values.push_back(binding.physical_value(step));
  if (shape.blocks() == 0) return;

  std::vector<void*> parameters;
  for (std::size_t index = 0; index < recipe.size(); ++index) {
    parameters.push_back(values[index].data());
    if (recipe[index].kind != RecipeStep::Kind::Scratch) continue;
    std::uint64_t word = 0;
    std::memcpy(&word, parameters.back(), sizeof(word));
    word = scratch_for(chosen, index, Integer{word} * shape.blocks());
    std::memcpy(parameters.back(), &word, sizeof(word));
  }
  kernel_of(chosen).launch(shape, parameters.data());
}

} // namespace ferrule
