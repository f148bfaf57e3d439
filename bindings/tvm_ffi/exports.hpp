// What the functions of a library for tvm-ffi call. embed/tvm_ffi_library.cpp generates those, and links this in.
#pragma once

#include <tvm/ffi/c_api.h>

// They take tvm-ffi's arguments, after the name of a kernel in place of its unused handle, and return its status.
extern "C" {

int ferrule_tvm_ffi_launch(const char* kernel, const TVMFFIAny* arguments, int32_t count, TVMFFIAny* result);
/// The kernel's contract, as its docstring.
int ferrule_tvm_ffi_describe(const char* kernel, const TVMFFIAny* arguments, int32_t count, TVMFFIAny* result);
/// Waits for the GPUs that this library has launched on, and raises their faults. It has no kernel.
int ferrule_tvm_ffi_synchronize(const char* kernel, const TVMFFIAny* arguments, int32_t count, TVMFFIAny* result);
}
