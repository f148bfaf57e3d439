#include "bindings/runtime/loaded_module.hpp"

#include "abi/support/text.hpp"
#include "bindings/runtime/assumptions.hpp"
#include "bindings/runtime/body_selection.hpp"
#include "bindings/runtime/fork.hpp"

#include <algorithm>
#include <cstdlib>

namespace ferrule {
namespace {

/// The newest first. Then code for the chip, which may use all that code for its family does, and then that.
std::tuple<int, bool, bool> preference(Architecture architecture) {
  return {architecture.number, architecture.suffix == 'a', architecture.suffix == 'f'};
}

/// The CPU device takes sm_80 code where there is some, so that a module behaves the same whichever GPUs were present
/// when it was linked. Otherwise it stands in for a Hopper.
std::vector<Architecture> architectures_to_try(const DeviceProperties& device) {
  if (device.place != on_host) return {device.architecture};
  constexpr Architecture hopper{90};
  const char* given = std::getenv("FERRULE_CPU_ARCH");
  const std::string_view name = given != nullptr ? given : "";
  if (name.empty() || name == "sm_80") return {baseline_architecture, hopper};
  if (name == "sm_90" || name == "sm_90a") return {hopper};
  throw EnvironmentError(concat("FERRULE_CPU_ARCH is ", quote(name), ", but must be sm_80 or sm_90a"));
}

std::vector<NamedArray> name_arrays(const LaunchPlan& plan, std::span<const Argument> arguments) {
  std::vector<NamedArray> arrays;
  for (const std::uint32_t slot : plan.arrays) {
    const Argument& given = arguments[slot];
    if (given.kind != Argument::Kind::Array) continue;
    arrays.push_back({plan.name_of(slot), given.address, given.size, {given.shape.begin(), given.shape.end()}});
    if (given.strides != nullptr) arrays.back().strides.assign(given.strides, given.strides + given.shape.size());
  }
  return arrays;
}

void check_shape(const LaunchPlan& plan, const LaunchShape& shape, std::span<const std::int64_t, 7> expected) {
  const auto& [grid, block, shared, cluster, is_cooperative, overlaps_launches] = shape;
  const std::array<std::int64_t, 7> own = {grid[0], grid[1], grid[2], block[0], block[1], block[2], shared};
  const auto agrees = [](std::int64_t ours, std::int64_t theirs) { return theirs < 0 || theirs == ours; };
  if (!std::ranges::equal(own, expected, agrees))
    plan.refuse(concat("its contract gives these arguments another launch shape: a grid of ", join(grid, ", "),
                       ", a block of ", join(block, ", "), ", and ", plural(shared, "byte"), " of shared memory"));
}

} // namespace

struct LoadedKernel::OnDevice {
  OnDevice(const LoadedKernel& kernel, const Device& device)
      : device(device), bodies(kernel.bodies_for(device)), without_descriptor_stores(kernel.find_bodies(device, true)),
        code(kernel.plans_.size()) {
    const Architecture architecture = bodies.front()->body.architecture;
    if (properties.place == on_host) properties.max_shared = std::max(properties.max_shared, architecture.max_shared());
  }
  ~OnDevice() {
    for (const std::atomic<ResidentKernel*>& loaded : code) delete loaded;
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

  const Device& device;
  /// The CPU device has as much shared memory as the architecture of these bodies.
  DeviceProperties properties = device.properties();
  std::vector<const LaunchPlan*> bodies;
  /// For the launches in which a store through a descriptor would overrun a row.
  std::vector<const LaunchPlan*> without_descriptor_stores;
  /// For each of the kernel's plans, null until it is launched.
  std::vector<std::atomic<ResidentKernel*>> code;
  LaunchCache launch_cache;
  /// From before the GPU was reset. Another thread may still be finding that out.
  std::unique_ptr<OnDevice> replaced;
};

LoadedKernel::LoadedKernel(LoadedModule& module, std::span<const Body* const> bodies) : module_(module) {
  plans_.reserve(bodies.size());
  for (const Body* body : bodies) plans_.emplace_back(*body, module.contents().images[body->image].ptx);
  for (std::size_t next = 1; next < plans_.size(); ++next)
    plans_[next - 1].has_limits = is_past_limits_of(plans_[next].body, plans_[next - 1].body);
  group_into_families(plans_);
  const Contract& first = signature().contract;
  const bool agree = std::ranges::all_of(
      plans_, [&](const LaunchPlan& plan) { return plan.contract.bound_names == first.bound_names; });
  slot_count_ = first.parameters.size() + (agree ? first.bound_names.size() : 0);
}

LoadedKernel::~LoadedKernel() {
  for (const std::atomic<OnDevice*>& state : on_device_) delete state;
}

std::string LoadedKernel::print_variants() const {
  std::vector<Contract> contracts;
  for (const LaunchPlan& plan : plans_)
    if (plan.body.architecture == signature().body.architecture && !plan.has_limits) contracts.push_back(plan.contract);
  return print_contracts(contracts);
}

std::vector<const LaunchPlan*> LoadedKernel::find_bodies(const Device& device, bool without_descriptor_stores) const {
  const DeviceProperties& properties = device.properties();
  std::vector<const LaunchPlan*> best;
  for (const Architecture chip : architectures_to_try(properties)) {
    for (const LaunchPlan& candidate : plans_) {
      const Architecture architecture = candidate.body.architecture;
      const Image& image = module_.contents().images[candidate.body.image];
      if (without_descriptor_stores && !candidate.descriptor_outputs.empty()) continue;
      if (image.ptx.empty() && (properties.place == on_host || !image.architecture.cubin_runs_on(chip))) continue;
      // An image may be for one chip of those that its body's architecture admits.
      if (!architecture.ptx_runs_on(chip) || !image.architecture.ptx_runs_on(chip)) continue;
      if (!best.empty() && preference(architecture) > preference(best.front()->body.architecture)) best.clear();
      if (best.empty() || architecture == best.front()->body.architecture) best.push_back(&candidate);
    }
    if (!best.empty()) break;
  }
  return best;
}

std::vector<const LaunchPlan*> LoadedKernel::bodies_for(const Device& device) const {
  if (std::vector<const LaunchPlan*> best = find_bodies(device, false); !best.empty()) return best;
  const DeviceProperties& properties = device.properties();
  std::vector<std::string> linked;
  bool needs_machine_code = false;
  for (const LaunchPlan& plan : plans_) {
    const std::string architecture = to_string(plan.body.architecture);
    if (std::ranges::count(linked, architecture) == 0) linked.push_back(architecture);
    needs_machine_code |= module_.contents().images[plan.body.image].ptx.empty();
  }
  const std::string name = quote(readable_name(signature().contract.name));
  if (needs_machine_code && properties.place == on_host)
    throw Error(
        concat("the CPU device cannot run ", name, ": it needs machine code from a cubin, which only a GPU runs"));
  throw Error(concat(name, " was linked for ", join(linked, ", "), ", but ", properties.name, " needs --arch ",
                     to_string(properties.architecture), needs_machine_code ? ", and a cubin for that" : ""));
}

LoadedKernel::OnDevice& LoadedKernel::open_on(const Device& device) {
  const std::scoped_lock lock(setup_mutex());
  std::atomic<OnDevice*>& state = on_device_[device.properties().place + 1];
  if (OnDevice* known = state; known == nullptr || &known->device != &device) {
    auto* fresh = new OnDevice(*this, device);
    fresh->replaced.reset(known);
    state = fresh;
  }
  return *state;
}

ResidentKernel& LoadedKernel::load(OnDevice& state, const LaunchPlan& plan, Device& device, StreamHandle stream) {
  std::atomic<ResidentKernel*>& code = state.code[&plan - plans_.data()];
  if (ResidentKernel* loaded = code.load(std::memory_order_acquire)) return *loaded;
  const std::scoped_lock loading(device.loading_mutex());
  if (ResidentKernel* meanwhile = code) return *meanwhile;
  const Body& body = plan.body;
  std::unique_lock tables(setup_mutex());
  std::shared_ptr<ResidentImage>& image = module_.images_[{&device, body.image}];
  tables.unlock();
  if (!image) image = device.load({module_.module_, &module_.contents().images[body.image]}, stream);
  return *(code = new ResidentKernel(*image, body.entry, readable_name(body.contract.name)));
}

void LoadedKernel::launch(Device& device, StreamHandle stream, std::span<const Argument> arguments,
                          const LaunchOptions& options) {
  if (device.faults().has_faults()) [[unlikely]]
    device.faults().raise_own(stream);
  OnDevice* known = on_device_[device.properties().place + 1].load(std::memory_order_acquire);
  OnDevice& state = known != nullptr && &known->device == &device ? *known : open_on(device);
  const LaunchCache::TryLock cache(state.launch_cache);
  if (LaunchCacheEntry* hit = cache ? cache->find(arguments, options) : nullptr)
    hit->code->launch(stream, hit->shape(), hit->parameters(), hit->uses());
  else
    check_and_launch(state, device, stream, arguments, options, cache);
}

[[gnu::noinline]] void LoadedKernel::check_and_launch(OnDevice& state, Device& device, StreamHandle stream,
                                                      std::span<const Argument> arguments, const LaunchOptions& options,
                                                      const LaunchCache::TryLock& cache) {
  if (options.is_checked && device.properties().place != on_host)
    signature().refuse("a checked launch runs on the CPU device, not on " + spell_place(device.properties().place));
  const bool is_checked = options.is_checked || device.checks_every_launch();
  const BodySelection selection(state.bodies, arguments, state.properties, options, state.without_descriptor_stores);
  const LaunchPlan& chosen = *selection.body;
  const BoundArguments& bound = selection.bound();
  if (options.expected_shape) check_shape(chosen, selection.shape, *options.expected_shape);
  if (is_checked) check_assumptions(chosen, bound, arguments);
  const SmallArray<std::uint64_t> words(chosen.recipe.size());
  const SmallArray<void*> parameters(words.size());
  for (std::size_t step = 0; step < words.size(); ++step)
    parameters[step] = const_cast<void*>(bound.physical_value(chosen.recipe[step], words[step]));
  if (selection.shape.blocks() == 0) return;
  ResidentKernel& code = load(state, chosen, device, stream);
  // The cache holds only unchecked launches, and it compares the options, so a checked launch never finds an entry.
  const bool is_cacheable = cache && selection.is_cacheable && !is_checked;
  if (LaunchCacheEntry* fresh = is_cacheable ? cache->add(chosen, arguments, options, bound, selection.shape) : nullptr)
    fresh->code = &code;

  const SmallArray<TensorMap, 8> maps(chosen.tensor_map_count);
  for (std::size_t index = 0, next = 0; next < maps.size(); ++index) {
    const RecipeStep& step = chosen.recipe[index];
    if (!step.is_map()) continue;
    const auto array = bound.map_array(step.value.slot);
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
    const Integer size = Integer{words[step]} * selection.shape.blocks();
    if (size >> 62 != 0) chosen.refuse(concat("it needs ", to_string(size), " bytes of scratch memory"));
    words[step] = scratch[next++].emplace(device, stream, static_cast<std::uint64_t>(size)).address();
  }
  if (is_checked) return code.launch_checked(selection.shape, parameters.data(), name_arrays(chosen, arguments));
  const SmallArray<MemoryUse> uses(chosen.arrays.size());
  code.launch(stream, selection.shape, parameters.data(), {uses.data(), bound.list_uses(uses.data())});
}

LoadedModule::LoadedModule(Module module) : module_(std::make_shared<const Module>(std::move(module))) {}

LoadedKernel& LoadedModule::kernel(std::string_view name) {
  const std::scoped_lock lock(setup_mutex());
  if (const auto known = kernels_.find(name); known != kernels_.end()) return known->second;
  return kernels_.try_emplace(std::string(name), *this, module_->kernel(name)).first->second;
}

} // namespace ferrule
