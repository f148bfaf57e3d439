#include "bindings/python/native/launcher.hpp"

#include "abi/fault.hpp"
#include "abi/support/text.hpp"
#include "bindings/python/native/borrowed_arrays.hpp"
#include "bindings/runtime/failures.hpp"
#include "bindings/runtime/gpus.hpp"
#include "bindings/runtime/interrupt.hpp"

#include <unistd.h>

namespace ferrule::python {
namespace {

/// Whether this thread has launched on a GPU since it last called `synchronize`.
thread_local bool has_launched = false;

/// Releases the GIL. pybind11's `gil_scoped_release` would add measurably to the cost of a launch.
class WithoutGil {
public:
  WithoutGil() = default;
  ~WithoutGil() noexcept(false) { PyEval_RestoreThread(state_); }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

private:
  PyThreadState* state_ = PyEval_SaveThread();
};

/// Refuses the launch if `step` finds that slot's value unusable.
template <class Step> void blame(const LaunchPlan& plan, std::size_t slot, const Step& step) {
  try {
    step();
  } catch (const Unusable& problem) {
    plan.refuse(concat(quote(plan.name_of(slot)), ' ', problem.what()), slot);
  }
}

/// The first array's stream, unless another array's is being captured: then the launch is meant for that graph.
StreamHandle choose_stream(const Device& device, std::span<const Operand> operands) {
  std::optional<StreamHandle> first;
  for (const Operand& operand : operands) {
    const Residency& residency = operand.residency;
    if (residency.place != device.properties().place || !residency.is_current || !residency.stream ||
        residency.stream == first)
      continue;
    if (first && device.backend().is_capturing(*residency.stream)) return *residency.stream;
    if (!first) first = residency.stream;
  }
  return first.value_or(nullptr);
}

/// Managed and pinned memory can be used away from its GPU, whose streams then order nothing, so the host waits for
/// them.
void wait_for_other_gpus(Place place, std::span<const Operand> operands) {
  for (const Operand& operand : operands) {
    const Residency& residency = operand.residency;
    if (!residency.is_unified || residency.place == place) continue;
    const WithoutGil unlocked;
    Backend& backend = Device::at(residency.place).backend();
    backend.synchronize(residency.stream.value_or(nullptr));
    // The default stream waits for all of Numba's, any of which may have the array.
    backend.synchronize(nullptr);
    backend.finish_own_work();
  }
}

/// Python's threads, except this one.
std::vector<pthread_t> other_threads() {
  std::vector<pthread_t> others;
  for (const py::handle thread : py::module_::import("threading").attr("enumerate")())
    if (const py::object id = thread.attr("ident"); !id.is_none() && id.cast<pthread_t>() != pthread_self())
      others.push_back(id.cast<pthread_t>());
  return others;
}

std::unique_ptr<LoadedKernel> select_bodies(LoadedModule& module, std::string_view name,
                                            std::span<const std::size_t> numbers) {
  const std::vector<const Body*> all = module.contents().kernel(name);
  std::vector<const Body*> chosen;
  for (const std::size_t number : numbers) chosen.push_back(all.at(number));
  if (chosen.empty()) throw py::value_error("no body is given");
  return std::make_unique<LoadedKernel>(module, chosen);
}

/// One to three sizes of a grid, or all seven numbers.
std::array<std::int64_t, 7> read_shape(py::handle shape) {
  std::array<std::int64_t, 7> sizes = {1, 1, 1, -1, -1, -1, -1};
  const py::tuple given = py::reinterpret_borrow<py::object>(shape);
  if (given.empty() || (given.size() > 3 && given.size() != sizes.size()))
    throw py::value_error("a grid has one to three sizes");
  for (std::size_t axis = 0; axis < given.size(); ++axis) {
    sizes[axis] = PyLong_AsLongLong(PyTuple_GET_ITEM(given.ptr(), axis));
    if (sizes[axis] >= 0) continue;
    if (PyErr_Occurred() != nullptr) throw py::error_already_set();
    throw py::value_error("a size of the launch is negative");
  }
  return sizes;
}

} // namespace

Launcher::Launcher(std::shared_ptr<LoadedModule> module, std::string_view name, std::span<const std::size_t> bodies,
                   std::vector<int> slots)
    : module_(std::move(module)), name_(name), selection_(select_bodies(*module_, name, bodies)),
      jit_slots_(std::move(slots)), kernel_(*selection_) {
  if (std::ranges::any_of(jit_slots_, [&](int slot) { return slot >= std::ssize(contract().parameters); }))
    throw py::value_error("the kernel has no such parameter");
}

Launcher::Launcher(std::shared_ptr<LoadedModule> module, std::string_view name,
                   const std::optional<std::string>& device, std::optional<std::uintptr_t> stream,
                   const LaunchOptions& options)
    : module_(std::move(module)), name_(name), kernel_(module_->kernel(name)), options_(options) {
  for (std::size_t slot = 0; slot < contract().parameters.size(); ++slot) {
    if (!contract().is_derived(slot)) positional_slots_.push_back(slot);
    const auto writes = [&](const LaunchPlan& body) {
      return body.slots[slot].array != nullptr && body.slots[slot].access != Access::Read;
    };
    if (std::ranges::any_of(bodies(), writes)) written_slots_.push_back(slot);
  }
  if (device) place_ = parse_place(*device);
  if (options.is_checked) {
    if (stream || place_.value_or(on_host) != on_host)
      kernel_.signature().refuse("a checked launch runs on the CPU device, " +
                                 (stream ? "which has no streams" : "not on " + spell_place(*place_)));
    place_ = on_host;
  }
  if (!stream) return;
  stream_ = stream_at(*stream);
  // Each GPU has default streams of its own, under the same handles.
  const std::optional<Place> owner = *stream > 2 ? std::optional(gpu_of_stream(*stream_)) : std::nullopt;
  if (place_ && (place_ == on_host || (owner && owner != place_)))
    kernel_.signature().refuse(concat("the stream does not belong to ", spell_place(*place_)));
  if (owner) place_ = owner;
}

std::size_t Launcher::slot_named(std::string_view name) const {
  const LaunchPlan& plan = kernel_.signature();
  // A parameter that is a keyword of Python's can be given with '_' after it.
  for (const std::string_view wanted : {name, name.substr(0, name.size() - (name.ends_with('_') ? 1 : 0))})
    for (std::size_t slot = 0; slot < kernel_.slot_count(); ++slot)
      if (plan.name_of(slot) == wanted) return slot;
  std::vector<std::string> names;
  names.reserve(plan.contract.parameters.size());
  for (const Parameter& parameter : plan.contract.parameters) names.push_back(parameter.name);
  const bool is_option = name == "stream" || name == "device" || name == "grid" || name == "block" ||
                         name == "shared" || name == "checked";
  plan.refuse(concat("it has no parameter ", quote(name),
                     is_option ? concat("; write .on(", name, "=...)") : spelling_hint(name, names)));
}

void Launcher::assign(PyObject* positional, PyObject* keywords, std::span<Operand> operands) const {
  const LaunchPlan& plan = kernel_.signature();
  const auto count = static_cast<std::size_t>(PyTuple_GET_SIZE(positional));
  if (count > positional_slots_.size())
    plan.refuse(concat("it takes ", plural(positional_slots_.size(), "argument"), " (",
                       join(positional_slots_, ", ", [&](std::size_t slot) { return plan.name_of(slot); }),
                       "), but is given ", count,
                       positional_slots_.size() < plan.contract.parameters.size()
                           ? "; a size that an array tells can be given only by name"
                           : ""));
  for (std::size_t index = 0; index < count; ++index)
    operands[positional_slots_[index]].value = PyTuple_GET_ITEM(positional, index);
  if (keywords == nullptr) return;
  for (const auto& [name, value] : py::reinterpret_borrow<py::dict>(keywords)) {
    const std::size_t slot = slot_named(name.cast<std::string_view>());
    if (operands[slot].value) plan.refuse(quote(plan.name_of(slot)) + " is given twice");
    operands[slot].value = value;
  }
}

/// A GPU if any array is on one, so that a refusal names the array that was left on the host.
Place Launcher::choose_place(std::span<const Operand> operands, std::span<const Argument> arguments) const {
  if (place_) return *place_;
  for (const Operand& operand : operands)
    if (operand.residency.place != on_host && !operand.residency.is_unified) return operand.residency.place;
  if (stream_) return gpu_of_stream(*stream_);
  const bool has_host_array = std::ranges::any_of(
      arguments, [](const Argument& given) { return given.kind == Argument::Kind::Array && given.place == on_host; });
  // A managed or mapped NumPy array goes where the others are.
  for (const Operand& operand : operands)
    if (operand.residency.is_unified && !(has_host_array && operand.residency.is_host_array))
      return operand.residency.place;
  return has_host_array ? on_host : parse_place("");
}

void Launcher::note_writes(std::span<const Operand> operands) const {
  for (const std::size_t slot : written_slots_)
    if (const std::optional<Tensor>& tensor = operands[slot].tensor) tensor->note_write(contract().name);
}

void Launcher::run_on_cpu(std::span<const Operand> operands, std::span<Argument> arguments,
                          const LaunchOptions& options) const {
  for (std::size_t slot = 0; slot < operands.size(); ++slot) {
    const Residency& residency = operands[slot].residency;
    if (residency.is_host_accessible) arguments[slot].place = on_host;
    if (options_.is_checked && residency.place != on_host && !residency.is_host_accessible)
      kernel_.signature().refuse(concat("a checked launch runs on the CPU device, but ",
                                        quote(kernel_.signature().name_of(slot)), " is on ",
                                        spell_place(residency.place), "; copy it to the host"),
                                 slot);
  }
  // Python handles signals on its first thread alone.
  const bool takes_signals = gettid() == getpid();
  std::exception_ptr failure;
  bool has_run = true;
  bool was_interrupted = false;
  {
    const WithoutGil unlocked;
    Device& device = Device::at(on_host);
    std::optional<InterruptScope> interruptible;
    if (takes_signals) interruptible.emplace(device.backend());
    try {
      kernel_.launch(device, nullptr, arguments, options);
    } catch (const Error& error) {
      failure = std::current_exception();
      has_run = dynamic_cast<const KernelFault*>(&error) != nullptr;
    }
    was_interrupted = takes_signals && InterruptScope::took_signal();
  }
  if (has_run) note_writes(operands);
  if (was_interrupted) PyErr_SetInterrupt();
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  if (failure) std::rethrow_exception(failure);
}

void Launcher::run_on_gpu(Device& device, std::span<const Operand> operands, std::span<const Argument> arguments,
                          const LaunchOptions& options) const {
  const StreamHandle stream = stream_ ? *stream_ : choose_stream(device, operands);
  const BorrowedArrays borrowed(device, stream, operands);
  {
    const WithoutGil unlocked;
    kernel_.launch(device, stream, arguments, options);
  }
  has_launched = true;
  // A caller who names a stream expects concurrency, so neither the arrays' streams nor the host wait for the launch.
  borrowed.keep_until_done(!stream_);
  note_writes(operands);
  const auto is_host_array = [](const Operand& operand) { return operand.residency.is_host_array; };
  if (stream_ || std::ranges::none_of(operands, is_host_array) || device.backend().is_capturing(stream)) return;
  const WithoutGil unlocked;
  device.synchronize(stream);
}

py::object Launcher::call(PyObject* positional, PyObject* keywords) const {
  if (selection_) return call_for_jit(positional);
  Call call(kernel_.slot_count());
  assign(positional, keywords, call.operands);
  launch(call);
  return py::none();
}

py::object Launcher::call_for_jit(PyObject* positional) const {
  if (PyTuple_GET_SIZE(positional) != 1 + std::ssize(jit_slots_)) throw py::type_error("the arguments do not match");
  const LaunchPlan& plan = kernel_.signature();
  Call call(kernel_.slot_count());
  for (std::size_t index = 0; index < jit_slots_.size(); ++index) {
    if (jit_slots_[index] < 0) continue;
    const auto slot = static_cast<std::size_t>(jit_slots_[index]);
    PyObject* value = PyTuple_GET_ITEM(positional, index + 1);
    // The JIT would compile other code for it.
    if (PyLong_Check(value) != 0 && plan.slots[slot].type->is(ScalarClass::Float))
      return py::str(concat(quote(plan.name_of(slot)), " is an integer, but was a float"));
    call.operands[slot].value = value;
  }
  try {
    launch(call, {.expected_shape = read_shape(PyTuple_GET_ITEM(positional, 0))});
  } catch (const Error& error) {
    if (!is_refusal(error)) throw;
    return py::bytes(error.diagnostics().front().headline).attr("decode")("utf-8", "backslashreplace");
  }
  return py::none();
}

void Launcher::read(Call& call) const {
  const LaunchPlan& plan = kernel_.signature();
  for (std::size_t slot = 0; slot < call.operands.size(); ++slot)
    if (Operand& operand = call.operands[slot]; operand.value && call.arguments[slot].kind == Argument::Kind::NotGiven)
      blame(plan, slot, [&] { operand.read(plan.slots[slot], call.arguments[slot], call.borrower, call.cupy); });
}

/// A CuPy array may be in managed memory. That matters only if the launch and its arrays are not all in one place.
Place Launcher::settle_place(Call& call) const {
  const Place place = choose_place(call.operands, call.arguments);
  const auto is_elsewhere = [&](const Argument& given) {
    return given.kind == Argument::Kind::Array && given.place != place;
  };
  if (std::ranges::none_of(call.arguments, is_elsewhere)) return place;
  const LaunchPlan& plan = kernel_.signature();
  for (std::size_t slot = 0; slot < call.operands.size(); ++slot)
    if (Operand& operand = call.operands[slot]; std::exchange(operand.is_from_cupy, false))
      blame(plan, slot, [&] { operand.read_description(plan.slots[slot], call.arguments[slot]); });
  return choose_place(call.operands, call.arguments);
}

void Launcher::launch(Call& call, const LaunchOptions& options) const {
  read(call);
  const std::span<const Operand> operands = call.operands;
  const std::span<Argument> arguments = call.arguments;
  for (const std::size_t slot : written_slots_)
    if (const std::optional<Tensor>& tensor = operands[slot].tensor)
      blame(kernel_.signature(), slot, [&] { tensor->check_write(); });

  const Place place = settle_place(call);
  wait_for_other_gpus(place, operands);
  if (place == on_host)
    run_on_cpu(operands, arguments, options);
  else
    run_on_gpu(Device::at(place), operands, arguments, options);
}

void synchronize() {
  // A thread that has launched nothing is waiting for the others' work, and wants to hear of their faults.
  const bool takes_all = !std::exchange(has_launched, false);
  for (Place gpu = 0; gpu < max_gpus; ++gpu) {
    Device* device = Device::last_opened(gpu);
    if (device == nullptr || !device->backend().is_alive()) continue;
    {
      const WithoutGil unlocked;
      device->backend().synchronize_all();
    }
    if (!device->faults().has_faults()) continue;
    const std::vector<pthread_t> others = takes_all ? std::vector<pthread_t>() : other_threads();
    const WithoutGil unlocked;
    device->faults().raise_if([&](const LaunchSource& source) {
      return source.has_thread(pthread_self()) ||
             std::ranges::none_of(others, [&](pthread_t other) { return source.has_thread(other); });
    });
  }
  BorrowedArrays::release_finished();
}

void synchronize_stream(std::uintptr_t stream) {
  {
    const WithoutGil unlocked;
    Device::at(gpu_of_stream(stream_at(stream))).synchronize(stream_at(stream));
  }
  BorrowedArrays::release_finished();
}

} // namespace ferrule::python
