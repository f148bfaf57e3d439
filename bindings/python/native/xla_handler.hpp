// The custom call through which XLA launches a kernel. It runs on XLA's threads, without Python.
//
// All kernels share one handler. ferrule._jax gives each call one attribute, an array of i64: the kernel's number,
// and then for each argument its slot, its `Source` and one more word. That word is a number's bits, or the index of a
// buffer. XLA's buffers are row-major, so the kernel's array is a transposition: for each of a buffer's axes, a further
// word says which of the array's it is.
#pragma once

#include "bindings/python/native/launcher.hpp"

namespace ferrule::python {

enum class Source : std::uint8_t { None, Signed, Unsigned, Real, Operand, Result, ScalarOperand };

/// From then on a call can name the kernel by `number`. It stays loaded, since a compiled program may outlive it.
void register_for_xla(std::int64_t number, const Launcher& launcher);

/// What `jax.ffi.register_ffi_target` takes, for the CPU or for CUDA.
py::capsule xla_handler(bool is_for_gpu);

} // namespace ferrule::python
