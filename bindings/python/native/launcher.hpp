// A kernel as a Python callable.
#pragma once

#include "bindings/python/native/operand.hpp"
#include "bindings/runtime/loaded_module.hpp"

namespace ferrule::python {

class Launcher {
public:
  Launcher(std::shared_ptr<LoadedModule> module, std::string_view name, const std::optional<std::string>& device,
           std::optional<std::uintptr_t> stream, const LaunchOptions& options);

  /// One that stands in for a JIT's launcher, with only some `bodies` of the kernel. A call gives the launch's shape,
  /// and then an argument for each of the `slots`. Those at -1 are ignored.
  Launcher(std::shared_ptr<LoadedModule> module, std::string_view name, std::span<const std::size_t> bodies,
           std::vector<int> slots);

  const Contract& contract() const { return kernel_.signature().contract; }

  std::span<const LaunchPlan> bodies() const { return kernel_.bodies(); }

  std::size_t slot_count() const { return kernel_.slot_count(); }
  std::size_t slot_named(std::string_view name) const;
  std::string print_variants() const { return kernel_.print_variants(); }
  const std::shared_ptr<LoadedModule>& module() const { return module_; }
  const std::string& name() const { return name_; }
  const LaunchOptions& options() const { return options_; }

  /// Reads the values that have not been read yet, as a launch would.
  void read(Call& call) const;
  void launch(Call& call) const { launch(call, options_); }

  /// `keywords` may be null. One that stands in for a JIT returns why it has refused a launch, and does not throw that.
  py::object call(PyObject* positional, PyObject* keywords) const;

private:
  py::object call_for_jit(PyObject* positional) const;
  void launch(Call& call, const LaunchOptions& options) const;
  Place settle_place(Call& call) const;
  void assign(PyObject* positional, PyObject* keywords, std::span<Operand> operands) const;
  Place choose_place(std::span<const Operand> operands, std::span<const Argument> arguments) const;
  void run_on_cpu(std::span<const Operand> operands, std::span<Argument> arguments, const LaunchOptions& options) const;
  void run_on_gpu(Device& device, std::span<const Operand> operands, std::span<const Argument> arguments,
                  const LaunchOptions& options) const;
  void note_writes(std::span<const Operand> operands) const;

  std::shared_ptr<LoadedModule> module_;
  std::string name_;
  /// Of one that stands in for a JIT.
  std::unique_ptr<LoadedKernel> selection_;
  std::vector<int> jit_slots_;
  LoadedKernel& kernel_;
  /// The parameters that are not derived from an array's shape, which the caller passes by position.
  std::vector<std::size_t> positional_slots_;
  /// The arrays that any of its bodies writes. A JIT does not tell autograd of a write, so for one there are none.
  std::vector<std::size_t> written_slots_;
  std::optional<Place> place_;
  std::optional<StreamHandle> stream_;
  LaunchOptions options_;
};

/// Waits for each GPU that a kernel was launched on, and throws the faults that are not another thread's to raise.
void synchronize();
/// Waits for one stream, and throws its faults.
void synchronize_stream(std::uintptr_t stream);

} // namespace ferrule::python
