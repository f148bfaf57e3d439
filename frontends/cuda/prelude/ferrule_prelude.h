// What every CUDA C++ input starts with: Clang's wrapper of the toolkit's headers, and what nvcc has beyond that.
// It must stay C++11, and every name that it makes up is a reserved one.
#pragma once

// Clang's operator new calls these, and the C++ library includes it before Clang has declared them. They must
// come after <cstdlib>, which is therefore included as Clang's wrapper would include it.
// clang-format off
#include <__clang_cuda_math_forward_declares.h>
#define __CUDACC__
#include <cstdlib>
#undef __CUDACC__
// clang-format on
extern "C" __attribute__((device, nothrow, malloc)) void* malloc(__SIZE_TYPE__);
extern "C" __attribute__((device, nothrow)) void free(void*);

// Before sm_90, __vimax3_u32 and its like call these. Clang's wrapper declares them too late, and they compare as int.
static inline __attribute__((device)) unsigned min(unsigned, unsigned);
static inline __attribute__((device)) unsigned max(unsigned, unsigned);

// Cooperative groups offer clusters to a compiler other than nvcc only if it says so.
#define _CG_CLUSTER_INTRINSICS_AVAILABLE

// Clang has some overloads of these and lacks others. They step aside for the toolkit's own.
#define __ldcg __clang_ldcg
#define __ldcs __clang_ldcs
#define __ldcv __clang_ldcv
#define __stwt __clang_stwt
#include <__clang_cuda_runtime_wrapper.h>
#undef __ldcg
#undef __ldcs
#undef __ldcv
#undef __stwt
// The wrapper leaves this defined, and nvcc does not have it.
#undef __USE_FAST_MATH__

// Of these, Clang's are the better ones, since the optimiser understands them.
#define __ldg __toolkit_ldg
#define __funnelshift_l __toolkit_funnelshift_l
#define __funnelshift_lc __toolkit_funnelshift_lc
#define __funnelshift_r __toolkit_funnelshift_r
#define __funnelshift_rc __toolkit_funnelshift_rc
#undef __SM_32_INTRINSICS_HPP__
#include <sm_32_intrinsics.hpp>
#undef __ldg
#undef __funnelshift_l
#undef __funnelshift_lc
#undef __funnelshift_r
#undef __funnelshift_rc

// nvcc includes these unasked.
#include <assert.h>
#include <math.h>
#include <new>
#include <stdio.h>
#include <time.h>

#include "ferrule_host_math.h"

enum {
  __NV_ATOMIC_RELAXED,
  __NV_ATOMIC_CONSUME,
  __NV_ATOMIC_ACQUIRE,
  __NV_ATOMIC_RELEASE,
  __NV_ATOMIC_ACQ_REL,
  __NV_ATOMIC_SEQ_CST
};
enum {
  __NV_THREAD_SCOPE_THREAD,
  __NV_THREAD_SCOPE_BLOCK,
  __NV_THREAD_SCOPE_CLUSTER,
  __NV_THREAD_SCOPE_DEVICE,
  __NV_THREAD_SCOPE_SYSTEM
};

#ifdef __FERRULE_ATOMICS__
#include "ferrule_atomics.h"
#endif

// The host program is not part of a module, so to its kernels a managed variable is a device variable.
#undef __managed__
#define __managed__ __attribute__((device))

#ifdef __FERRULE_SHARED_OBJECTS__
#undef __shared__
#define __shared__ __attribute__((shared, ferrule_unconstructed))
#endif

// Clang would ignore these. The first two become attributes of the kernel's IR.
#undef __maxnreg__
#define __maxnreg__(...) __attribute__((annotate("nvvm.maxnreg", __VA_ARGS__)))
#undef __cluster_dims__
#define __cluster_dims__(...) __attribute__((annotate("nvvm.cluster_dim", ##__VA_ARGS__)))
#undef __block_size__
#define __block_size__(...) _Pragma("GCC error \"Clang has no __block_size__\"")

static __device__ __forceinline__ float __tanhf(float __x) {
  float __result;
  asm("tanh.approx.f32 %0, %1;" : "=f"(__result) : "f"(__x));
  return __result;
}

#if __CUDA_ARCH__ >= 800
static __device__ __forceinline__ int __reduce_add_sync(unsigned __mask, int __value) {
  return static_cast<int>(__reduce_add_sync(__mask, static_cast<unsigned>(__value)));
}
#endif

// Clang declares these, and defines neither. The tag is ignored.
static __device__ __forceinline__ double nan(const char*) { return __builtin_nan(""); }
static __device__ __forceinline__ float nanf(const char*) { return __builtin_nanf(""); }

// The toolkit's headers call these, and nvcc has them built in.
extern "C" {
inline __device__ unsigned short __nv_bswap16_impl(unsigned short __x) { return __builtin_bswap16(__x); }
inline __device__ unsigned __nv_bswap32_impl(unsigned __x) { return __builtin_bswap32(__x); }
inline __device__ unsigned long long __nv_bswap64_impl(unsigned long long __x) { return __builtin_bswap64(__x); }
}

// The table of an abstract class refers to it.
extern "C" inline __device__ __attribute__((used)) void __cxa_pure_virtual() { __builtin_trap(); }
