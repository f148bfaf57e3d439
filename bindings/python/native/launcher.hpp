// A kernel as a Python callable.
#pragma once

#include "bindings/python/native/operand.hpp"
#include "bindings/runtime/loaded_module.hpp"

namespace ferrule::python {

class Launcher {
public:
  Launcher(std::shared_ptr<LoadedModule> module, std::string_view name, const std::optional<std::string>& device,
           std::optional<std::uintptr_t> stream, const LaunchOptions& options);

  const Contract& contract() const { return kernel_.signature().contract; }

  std::span<const LaunchPlan> bodies() const { return kernel_.bodies(); }

  /// `keywords` may be null.
  void call(PyObject* positional, PyObject* keywords) const;

private:
  void assign(PyObject* positional, PyObject* keywords, std::span<Operand> operands) const;
  std::size_t slot_named(std::string_view name) const;
  Place choose_place(std::span<const Operand> operands, std::span<const Argument> arguments) const;
  void run_on_cpu(std::span<const Operand> operands, std::span<Argument> arguments) const;
  void run_on_gpu(Device& device, std::span<const Operand> operands, std::span<const Argument> arguments) const;
  void note_writes(std::span<const Operand> operands) const;

  std::shared_ptr<LoadedModule> module_;
  LoadedKernel& kernel_;
  /// The parameters that are not derived from an array's shape, which the caller passes by position.
  std::vector<std::size_t> positional_slots_;
  /// The arrays that any of its bodies writes.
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
