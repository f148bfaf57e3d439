#include "bindings/runtime/loaded_module.hpp"

#include "abi/text.hpp"
#include "bindings/runtime/choice.hpp"

#include <algorithm>

namespace ferrule {
namespace {

/// The newest first. Then code for the chip, which may use all that code for its family does, and then that.
std::tuple<int, bool, bool> preference(Architecture architecture) {
  return {architecture.number, architecture.suffix == 'a', architecture.suffix == 'f'};
}

} // namespace

struct LoadedKernel::OnDevice {
  explicit OnDevice(std::vector<const LaunchPlan*> plans) : bodies(std::move(plans)), code(bodies.size()) {}
  ~OnDevice() {
    for (const std::atomic<DeviceKernel*>& loaded : code) delete loaded;
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

  std::vector<const LaunchPlan*> bodies;
  /// For each of them, null until it is launched.
  std::vector<std::atomic<DeviceKernel*>> code;
  Precedents precedents;
};

LoadedKernel::LoadedKernel(LoadedModule& module, std::span<const Body* const> bodies) : module_(module) {
  plans_.reserve(bodies.size());
  for (const Body* body : bodies) plans_.emplace_back(*body);
  relate(plans_);
  const Contract& first = signature().contract;
  const bool agree = std::ranges::all_of(
      plans_, [&](const LaunchPlan& plan) { return plan.contract.bound_names == first.bound_names; });
  slot_count_ = first.parameters.size() + (agree ? first.bound_names.size() : 0);
}

LoadedKernel::~LoadedKernel() {
  for (const std::atomic<OnDevice*>& state : on_device_) delete state;
}

std::vector<const LaunchPlan*> LoadedKernel::bodies_for(const Device& device) const {
  const DeviceProperties& properties = device.properties();
  std::vector<const LaunchPlan*> best;
  std::vector<std::string> linked;
  bool needs_machine_code = false;
  for (const LaunchPlan& candidate : plans_) {
    const Architecture architecture = candidate.body.architecture;
    if (std::ranges::count(linked, to_string(architecture)) == 0) linked.push_back(to_string(architecture));
    const Image& image = module_.contents().images[candidate.body.image];
    if (image.ptx.empty()) {
      needs_machine_code = true;
      if (properties.place == on_host || !image.architecture.cubin_runs_on(properties.architecture)) continue;
    }
    // An image may be for one chip of those that its body's architecture admits.
    if (!architecture.ptx_runs_on(properties.architecture) || !image.architecture.ptx_runs_on(properties.architecture))
      continue;
    if (!best.empty() && preference(architecture) > preference(best.front()->body.architecture)) best.clear();
    if (best.empty() || architecture == best.front()->body.architecture) best.push_back(&candidate);
  }
  if (!best.empty()) return best;
  const std::string name = quote(readable_name(signature().contract.name));
  if (needs_machine_code && properties.place == on_host)
    throw Error(
        concat("the CPU device cannot run ", name, ": it needs machine code from a cubin, which only a GPU runs"));
  throw Error(concat(name, " was linked for ", join(linked, ", "), ", but ", properties.name, " needs --arch ",
                     to_string(properties.architecture), needs_machine_code ? ", and a cubin for that" : ""));
}

LoadedKernel::OnDevice& LoadedKernel::open_on(const Device& device) {
  const std::scoped_lock lock(module_.mutex_);
  std::atomic<OnDevice*>& state = on_device_[device.properties().place + 1];
  if (state == nullptr) state = new OnDevice(bodies_for(device));
  return *state;
}

DeviceKernel& LoadedKernel::load(OnDevice& state, std::size_t index, Device& device, StreamHandle stream) {
  if (DeviceKernel* loaded = state.code[index].load(std::memory_order_acquire)) return *loaded;
  const std::scoped_lock lock(module_.mutex_);
  if (DeviceKernel* meanwhile = state.code[index]) return *meanwhile;
  const Body& body = state.bodies[index]->body;
  std::shared_ptr<ResidentImage>& image = module_.images_[{device.properties().place, body.image}];
  if (!image) image = device.load({module_.module_, &module_.contents().images[body.image]}, stream);
  return *(state.code[index] = image->code->kernel(body.entry, readable_name(body.contract.name)).release());
}

void LoadedKernel::launch(Device& device, StreamHandle stream, std::span<const Argument> arguments,
                          const LaunchOptions& options) {
  device.raise_faults(stream);
  OnDevice* known = on_device_[device.properties().place + 1].load(std::memory_order_acquire);
  OnDevice& state = known != nullptr ? *known : open_on(device);
  const Precedents::Hold precedents(state.precedents);
  if (Precedent* same = precedents ? precedents->find(arguments, options) : nullptr)
    same->code->launch(stream, same->shape(), same->parameters(), same->uses());
  else
    check_and_launch(state, device, stream, arguments, options, precedents);
}

[[gnu::noinline]] void LoadedKernel::check_and_launch(OnDevice& state, Device& device, StreamHandle stream,
                                                      std::span<const Argument> arguments, const LaunchOptions& options,
                                                      const Precedents::Hold& precedents) {
  const Choice choice(state.bodies, arguments, device.properties(), options);
  const LaunchPlan& chosen = *state.bodies[choice.body];
  const Binding& binding = choice.binding();
  const SmallArray<std::uint64_t> words(chosen.recipe.size());
  const SmallArray<void*> parameters(words.size());
  for (std::size_t step = 0; step < words.size(); ++step)
    parameters[step] = const_cast<void*>(binding.physical_value(chosen.recipe[step], words[step]));
  if (choice.shape.blocks() == 0) return;
  DeviceKernel& code = load(state, choice.body, device, stream);
  if (Precedent* fresh = precedents && choice.is_repeatable
                             ? precedents->add(chosen, arguments, options, binding, choice.shape)
                             : nullptr)
    fresh->code = &code;

  const SmallArray<TensorMap, 8> maps(chosen.tensor_map_count);
  for (std::size_t index = 0, next = 0; next < maps.size(); ++index) {
    const RecipeStep& step = chosen.recipe[index];
    if (!step.is_map()) continue;
    const auto array = binding.map_array(step.value.slot);
    maps[next] = array ? device.backend().map_tensor(*array, step) : TensorMap();
    if (step.kind == RecipeStep::Kind::Descriptor && maps[next].is_usable == 0)
      chosen.refuse(concat(quote(step.value.name),
                           " can have no tensor descriptor: it must not be empty, and its rows must be "
                           "contiguous and start at multiples of 16 bytes"),
                    step.value.slot);
    parameters[index] = &maps[next++];
  }

  // Each launch has its own, so that launches on other streams and in graphs share none.
  const SmallArray<std::optional<DeviceMemory>, 2> scratch(chosen.scratch_count);
  for (std::size_t step = 0, next = 0; next < scratch.size(); ++step) {
    if (chosen.recipe[step].kind != RecipeStep::Kind::Scratch) continue;
    const Integer size = Integer{words[step]} * choice.shape.blocks();
    if (size >> 62 != 0) chosen.refuse(concat("it needs ", to_string(size), " bytes of scratch memory"));
    words[step] = scratch[next++].emplace(device, stream, static_cast<std::uint64_t>(size)).address();
  }
  const SmallArray<MemoryUse> uses(chosen.arrays.size());
  code.launch(stream, choice.shape, parameters.data(), {uses.data(), binding.list_uses(uses.data())});
}

LoadedModule::LoadedModule(Module module) : module_(std::make_shared<const Module>(std::move(module))) {}

LoadedKernel& LoadedModule::kernel(std::string_view name) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = kernels_.find(name); known != kernels_.end()) return known->second;
  return kernels_.try_emplace(std::string(name), *this, module_->kernel(name)).first->second;
}

} // namespace ferrule
