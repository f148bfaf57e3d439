// CUDA's own functions, for unsafe blocks. Whatever is missing here is a line of inline PTX away.
#pragma once

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): CUDA's names
#define FERRULE_ATOMIC(name, builtin)                                                                                  \
  template <class T, class Value> FERRULE_RAW __device__ T name(T* address, Value value) {                             \
    return builtin(address, T(value), __ATOMIC_RELAXED);                                                               \
  }
FERRULE_ATOMIC(atomicAdd, __atomic_fetch_add)
FERRULE_ATOMIC(atomicSub, __atomic_fetch_sub)
FERRULE_ATOMIC(atomicMin, __atomic_fetch_min)
FERRULE_ATOMIC(atomicMax, __atomic_fetch_max)
FERRULE_ATOMIC(atomicAnd, __atomic_fetch_and)
FERRULE_ATOMIC(atomicOr, __atomic_fetch_or)
FERRULE_ATOMIC(atomicXor, __atomic_fetch_xor)
FERRULE_ATOMIC(atomicExch, __atomic_exchange_n)
#undef FERRULE_ATOMIC

template <class T, class A, class B> FERRULE_RAW __device__ T atomicCAS(T* address, A expected, B desired) {
  T seen = expected;
  __atomic_compare_exchange_n(address, &seen, T(desired), false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return seen;
}

#define FERRULE_SHUFFLE(name, mode, last)                                                                              \
  template <class T>                                                                                                   \
    requires(sizeof(T) == 4)                                                                                           \
  FERRULE_RAW __device__ T name(unsigned mask, T value, int lane, int width = 32) {                                    \
    const int word = __builtin_bit_cast(int, value);                                                                   \
    return __builtin_bit_cast(T, __nvvm_shfl_sync_##mode##_i32(mask, word, lane, (32 - width) << 8 | (last)));         \
  }
FERRULE_SHUFFLE(__shfl_sync, idx, 31)
FERRULE_SHUFFLE(__shfl_up_sync, up, 0)
FERRULE_SHUFFLE(__shfl_down_sync, down, 31)
FERRULE_SHUFFLE(__shfl_xor_sync, bfly, 31)
#undef FERRULE_SHUFFLE

FERRULE_RAW __device__ inline unsigned __ballot_sync(unsigned mask, bool vote) {
  return __nvvm_vote_ballot_sync(mask, vote);
}
FERRULE_RAW __device__ inline bool __any_sync(unsigned mask, bool vote) { return __nvvm_vote_any_sync(mask, vote); }
FERRULE_RAW __device__ inline bool __all_sync(unsigned mask, bool vote) { return __nvvm_vote_all_sync(mask, vote); }
FERRULE_RAW __device__ inline unsigned __activemask() { return __nvvm_activemask(); }
FERRULE_RAW __device__ inline void __syncwarp(unsigned mask = ~0U) { __nvvm_bar_warp_sync(mask); }
FERRULE_RAW __device__ inline void __threadfence_block() { __nvvm_membar_cta(); }
FERRULE_RAW __device__ inline void __threadfence() { __nvvm_membar_gl(); }
FERRULE_RAW __device__ inline void __threadfence_system() { __nvvm_membar_sys(); }
FERRULE_RAW __device__ inline void __trap() { __builtin_trap(); }
template <class T> FERRULE_RAW __device__ T __ldg(const T* address) { return *address; }

extern "C" FERRULE_RAW __device__ void* malloc(__SIZE_TYPE__ size);
extern "C" FERRULE_RAW __device__ void free(void* address);

// These touch no memory, so safe code may use them too.
__device__ inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
__device__ inline int __clz(unsigned bits) { return bits == 0 ? 32 : __builtin_clz(bits); }
__device__ inline int __ffs(int bits) { return __builtin_ffs(bits); }
__device__ inline unsigned __brev(unsigned bits) { return __builtin_bitreverse32(bits); }
__device__ inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
__device__ inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
__device__ inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
__device__ inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
