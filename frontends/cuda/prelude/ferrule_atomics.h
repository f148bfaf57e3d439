// nvcc's built-in __nv_atomic_* functions. Their order and scope are literals, so all but one arm of each choice folds
// away. They are assembly because LLVM's own atomics lose their order on the way to PTX.
#pragma once

#include <type_traits>

#if __CUDA_ARCH__ >= 900
#define __FERRULE_CLUSTER ".cluster"
#else
#define __FERRULE_CLUSTER ".gpu"
#endif

#define __FERRULE_INLINE static __device__ __forceinline__
#define __FERRULE_ORDERING int __order, int __scope = __NV_THREAD_SCOPE_SYSTEM

// clang-format off
#define __FERRULE_SCOPED(HEAD, TAIL, ...)                                                                      \
  if (__scope <= __NV_THREAD_SCOPE_BLOCK) asm volatile(HEAD ".cta" TAIL : __VA_ARGS__ : "memory");             \
  else if (__scope == __NV_THREAD_SCOPE_CLUSTER) asm volatile(HEAD __FERRULE_CLUSTER TAIL : __VA_ARGS__ : "memory"); \
  else if (__scope == __NV_THREAD_SCOPE_DEVICE) asm volatile(HEAD ".gpu" TAIL : __VA_ARGS__ : "memory");       \
  else asm volatile(HEAD ".sys" TAIL : __VA_ARGS__ : "memory");

__FERRULE_INLINE void __nv_atomic_thread_fence(__FERRULE_ORDERING) {
  if (__order == __NV_ATOMIC_SEQ_CST) { __FERRULE_SCOPED("fence.sc", ";", :) }
  else if (__order != __NV_ATOMIC_RELAXED) { __FERRULE_SCOPED("fence.acq_rel", ";", :) }
}

// PTX spells sequential consistency as a fence before the operation.
#define __FERRULE_ATOM(TAIL, ...)                                                                     \
  if (__order == __NV_ATOMIC_SEQ_CST) __nv_atomic_thread_fence(__order, __scope);                     \
  if (__order == __NV_ATOMIC_RELAXED) { __FERRULE_SCOPED("atom.relaxed", TAIL, __VA_ARGS__) }         \
  else if (__order == __NV_ATOMIC_RELEASE) { __FERRULE_SCOPED("atom.release", TAIL, __VA_ARGS__) }    \
  else if (__order == __NV_ATOMIC_ACQ_REL) { __FERRULE_SCOPED("atom.acq_rel", TAIL, __VA_ARGS__) }    \
  else { __FERRULE_SCOPED("atom.acquire", TAIL, __VA_ARGS__) }

#define __FERRULE_UPDATE(NAME, T, PTX, REGISTER)                                          \
  __FERRULE_INLINE T __ferrule_##NAME(T* __p, T __value, int __order, int __scope) {      \
    T __old;                                                                              \
    __FERRULE_ATOM(PTX " %0, [%1], %2;", "=" REGISTER(__old) : "l"(__p), REGISTER(__value)) \
    return __old;                                                                         \
  }

#define __FERRULE_SWAP(T, PTX, REGISTER)                                                           \
  __FERRULE_INLINE T __ferrule_cas(T* __p, T __expected, T __value, int __order, int __scope) {    \
    T __old;                                                                                       \
    __FERRULE_ATOM(".cas" PTX " %0, [%1], %2, %3;",                                                \
                   "=" REGISTER(__old) : "l"(__p), REGISTER(__expected), REGISTER(__value))        \
    return __old;                                                                                  \
  }

// A byte travels in a register of 16 bits.
#define __FERRULE_ACCESS(T, CARRIER, PTX, REGISTER)                                                             \
  __FERRULE_INLINE T __ferrule_load(T* __p, int __order, int __scope) {                                         \
    CARRIER __value;                                                                                            \
    if (__order == __NV_ATOMIC_SEQ_CST) __nv_atomic_thread_fence(__order, __scope);                             \
    if (__order == __NV_ATOMIC_RELAXED) { __FERRULE_SCOPED("ld.relaxed", PTX " %0, [%1];", "=" REGISTER(__value) : "l"(__p)) } \
    else { __FERRULE_SCOPED("ld.acquire", PTX " %0, [%1];", "=" REGISTER(__value) : "l"(__p)) }                 \
    return __value;                                                                                             \
  }                                                                                                             \
  __FERRULE_INLINE void __ferrule_store(T* __p, CARRIER __value, int __order, int __scope) {                    \
    if (__order == __NV_ATOMIC_SEQ_CST) __nv_atomic_thread_fence(__order, __scope);                             \
    if (__order == __NV_ATOMIC_RELAXED || __order == __NV_ATOMIC_SEQ_CST) {                                     \
      __FERRULE_SCOPED("st.relaxed", PTX " [%0], %1;", : "l"(__p), REGISTER(__value))                           \
    } else { __FERRULE_SCOPED("st.release", PTX " [%0], %1;", : "l"(__p), REGISTER(__value)) }                  \
  }

#define __FERRULE_WORD(BITS, SIGNED, UNSIGNED, REGISTER)      \
  __FERRULE_ACCESS(UNSIGNED, UNSIGNED, ".b" BITS, REGISTER)   \
  __FERRULE_SWAP(UNSIGNED, ".b" BITS, REGISTER)               \
  __FERRULE_UPDATE(exch, UNSIGNED, ".exch.b" BITS, REGISTER)  \
  __FERRULE_UPDATE(and, UNSIGNED, ".and.b" BITS, REGISTER) \
  __FERRULE_UPDATE(or, UNSIGNED, ".or.b" BITS, REGISTER)  \
  __FERRULE_UPDATE(xor, UNSIGNED, ".xor.b" BITS, REGISTER) \
  __FERRULE_UPDATE(add, UNSIGNED, ".add.u" BITS, REGISTER)    \
  __FERRULE_UPDATE(min, UNSIGNED, ".min.u" BITS, REGISTER)    \
  __FERRULE_UPDATE(max, UNSIGNED, ".max.u" BITS, REGISTER)    \
  __FERRULE_UPDATE(min, SIGNED, ".min.s" BITS, REGISTER)      \
  __FERRULE_UPDATE(max, SIGNED, ".max.s" BITS, REGISTER)

__FERRULE_WORD("32", int, unsigned, "r")
__FERRULE_WORD("64", long, unsigned long, "l")
__FERRULE_UPDATE(add, float, ".add.f32", "f")
__FERRULE_UPDATE(add, double, ".add.f64", "d")
__FERRULE_SWAP(unsigned short, ".b16", "h")
__FERRULE_ACCESS(unsigned short, unsigned short, ".b16", "h")
__FERRULE_ACCESS(unsigned char, unsigned short, ".b8", "h")
// clang-format on

// The types in which the functions above take a T: as mere bits, as an addend, and as something to compare.
template <class _T> struct __ferrule_atomic {
  template <bool _First, class _A, class _B> using __either = typename std::conditional<_First, _A, _B>::type;
  using __value = typename std::remove_cv<_T>::type;
  using __bits = __either<sizeof(_T) <= 2, __either<sizeof(_T) == 1, unsigned char, unsigned short>,
                          __either<sizeof(_T) == 4, unsigned, unsigned long>>;
  using __addend = __either<std::is_floating_point<_T>::value, __value, __bits>;
  using __ordered = __either<std::is_signed<_T>::value, typename std::make_signed<__bits>::type, __bits>;
};
#define __FERRULE_AS(FORM) typename __ferrule_atomic<_T>::FORM
#define __FERRULE_CAST(FORM, VALUE) __builtin_bit_cast(__FERRULE_AS(FORM), VALUE)

#define __FERRULE_FETCH(NAME, OPERATION, FORM, SIGN)                                                                   \
  template <class _T>                                                                                                  \
  __FERRULE_INLINE __FERRULE_AS(__value)                                                                               \
      __nv_atomic_fetch_##NAME(_T* __p, __FERRULE_AS(__value) __operand, __FERRULE_ORDERING) {                         \
    return __FERRULE_CAST(                                                                                             \
        __value, OPERATION((__FERRULE_AS(FORM)*)__p, SIGN __FERRULE_CAST(FORM, __operand), __order, __scope));         \
  }                                                                                                                    \
  template <class _T>                                                                                                  \
  __FERRULE_INLINE void __nv_atomic_##NAME(_T* __p, __FERRULE_AS(__value) __operand, __FERRULE_ORDERING) {             \
    __nv_atomic_fetch_##NAME(__p, __operand, __order, __scope);                                                        \
  }

__FERRULE_FETCH(add, __ferrule_add, __addend, +)
__FERRULE_FETCH(sub, __ferrule_add, __addend, -)
__FERRULE_FETCH(and, __ferrule_and, __bits, +)
__FERRULE_FETCH(or, __ferrule_or, __bits, +)
__FERRULE_FETCH(xor, __ferrule_xor, __bits, +)
__FERRULE_FETCH(min, __ferrule_min, __ordered, +)
__FERRULE_FETCH(max, __ferrule_max, __ordered, +)

template <class _T> __FERRULE_INLINE __FERRULE_AS(__value) __nv_atomic_load_n(_T* __p, __FERRULE_ORDERING) {
  return __FERRULE_CAST(__value, __ferrule_load((__FERRULE_AS(__bits)*)__p, __order, __scope));
}
template <class _T>
__FERRULE_INLINE void __nv_atomic_store_n(_T* __p, __FERRULE_AS(__value) __new, __FERRULE_ORDERING) {
  __ferrule_store((__FERRULE_AS(__bits)*)__p, __FERRULE_CAST(__bits, __new), __order, __scope);
}
template <class _T>
__FERRULE_INLINE __FERRULE_AS(__value)
    __nv_atomic_exchange_n(_T* __p, __FERRULE_AS(__value) __new, __FERRULE_ORDERING) {
  return __FERRULE_CAST(__value,
                        __ferrule_exch((__FERRULE_AS(__bits)*)__p, __FERRULE_CAST(__bits, __new), __order, __scope));
}
template <class _T>
__FERRULE_INLINE bool __nv_atomic_compare_exchange_n(_T* __p, __FERRULE_AS(__value) * __expected,
                                                     __FERRULE_AS(__value) __new, bool /*weak*/, int __success,
                                                     int __failure, int __scope = __NV_THREAD_SCOPE_SYSTEM) {
  // One instruction serves both outcomes, so it takes an order that is as strong as both.
  const int __stronger = __success > __failure ? __success : __failure;
  const int __order =
      __stronger == __NV_ATOMIC_RELEASE && __failure != __NV_ATOMIC_RELAXED ? __NV_ATOMIC_ACQ_REL : __stronger;
  const auto __wanted = __FERRULE_CAST(__bits, *__expected);
  const auto __found =
      __ferrule_cas((__FERRULE_AS(__bits)*)__p, __wanted, __FERRULE_CAST(__bits, __new), __order, __scope);
  if (__found != __wanted) *__expected = __FERRULE_CAST(__value, __found);
  return __found == __wanted;
}

// The same, with values behind pointers.
template <class _T> __FERRULE_INLINE void __nv_atomic_load(_T* __p, __FERRULE_AS(__value) * __old, __FERRULE_ORDERING) {
  *__old = __nv_atomic_load_n(__p, __order, __scope);
}
template <class _T>
__FERRULE_INLINE void __nv_atomic_store(_T* __p, const __FERRULE_AS(__value) * __new, __FERRULE_ORDERING) {
  __nv_atomic_store_n(__p, *__new, __order, __scope);
}
template <class _T>
__FERRULE_INLINE void __nv_atomic_exchange(_T* __p, const __FERRULE_AS(__value) * __new, __FERRULE_AS(__value) * __old,
                                           __FERRULE_ORDERING) {
  *__old = __nv_atomic_exchange_n(__p, *__new, __order, __scope);
}
template <class _T>
__FERRULE_INLINE bool __nv_atomic_compare_exchange(_T* __p, __FERRULE_AS(__value) * __expected,
                                                   const __FERRULE_AS(__value) * __new, bool __weak, int __success,
                                                   int __failure, int __scope = __NV_THREAD_SCOPE_SYSTEM) {
  return __nv_atomic_compare_exchange_n(__p, __expected, *__new, __weak, __success, __failure, __scope);
}
