// FERRULE_CONTRACT("kernel scale(x: mut f32[n], n: i32)") states contracts beside CUDA C++ code, at namespace scope.
// Other compilers ignore it.
#pragma once

#ifdef __FERRULE__
#define FERRULE_CONTRACT(text) static_assert(sizeof(text) != 0, "ferrule.contract")
#else
#define FERRULE_CONTRACT(text) static_assert(true, "")
#endif
