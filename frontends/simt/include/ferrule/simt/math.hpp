// libdevice's maths under the C library's names, also in namespace std, and printf.
//
// These are for the device alone. That lets <cmath> declare the host's functions of the same names beside them.
#pragma once
// Only beside a system header's device function does Clang leave a constexpr one of the same signature to the host.
#pragma clang system_header

namespace ferrule::simt::detail {
/// Other arguments go to double, as <cmath> sends them, except that f16 and bf16 go to float.
template <class... Numbers>
  requires(__is_arithmetic(Numbers) && ...)
using Promoted = __type_pack_element<((__is_floating_point(Numbers) && sizeof(Numbers) <= 4) && ...), double, float>;
} // namespace ferrule::simt::detail

#define FERRULE_MATH(name, single, twice)                                                                              \
  __device__ float name##f single asm("__nv_" #name "f");                                                              \
  __device__ float name single asm("__nv_" #name "f");                                                                 \
  __device__ double name twice asm("__nv_" #name);                                                                     \
  namespace std {                                                                                                      \
  using ::name, ::name##f;                                                                                             \
  }
#define FERRULE_UNARY(name)                                                                                            \
  FERRULE_MATH(name, (float), (double))                                                                                \
  template <class T, class P = ferrule::simt::detail::Promoted<T>> __device__ P name(T x) { return name(P(x)); }
#define FERRULE_BINARY(name)                                                                                           \
  FERRULE_MATH(name, (float, float), (double, double))                                                                 \
  template <class A, class B, class P = ferrule::simt::detail::Promoted<A, B>> __device__ P name(A x, B y) {           \
    return name(P(x), P(y));                                                                                           \
  }
#define FERRULE_FAST(name, parameters) __device__ float __##name parameters asm("__nv_fast_" #name);
#define FERRULE_CLASSIFY(name)                                                                                         \
  __device__ inline bool name(float x) { return __builtin_##name(x); }                                                 \
  __device__ inline bool name(double x) { return __builtin_##name(x); }

// clang-format off
FERRULE_UNARY(acos) FERRULE_UNARY(acosh) FERRULE_UNARY(asin) FERRULE_UNARY(asinh) FERRULE_UNARY(atan)
FERRULE_UNARY(atanh) FERRULE_UNARY(cbrt) FERRULE_UNARY(ceil) FERRULE_UNARY(cos) FERRULE_UNARY(cosh)
FERRULE_UNARY(cospi) FERRULE_UNARY(erf) FERRULE_UNARY(erfc) FERRULE_UNARY(erfcinv) FERRULE_UNARY(erfcx)
FERRULE_UNARY(erfinv) FERRULE_UNARY(exp) FERRULE_UNARY(exp10) FERRULE_UNARY(exp2) FERRULE_UNARY(expm1)
FERRULE_UNARY(fabs) FERRULE_UNARY(floor) FERRULE_UNARY(lgamma) FERRULE_UNARY(log) FERRULE_UNARY(log10)
FERRULE_UNARY(log1p) FERRULE_UNARY(log2) FERRULE_UNARY(logb) FERRULE_UNARY(nearbyint) FERRULE_UNARY(normcdf)
FERRULE_UNARY(normcdfinv) FERRULE_UNARY(rcbrt) FERRULE_UNARY(rint) FERRULE_UNARY(round) FERRULE_UNARY(rsqrt)
FERRULE_UNARY(sin) FERRULE_UNARY(sinh) FERRULE_UNARY(sinpi) FERRULE_UNARY(sqrt) FERRULE_UNARY(tan) FERRULE_UNARY(tanh)
FERRULE_UNARY(tgamma) FERRULE_UNARY(trunc)
FERRULE_BINARY(atan2) FERRULE_BINARY(copysign) FERRULE_BINARY(fdim) FERRULE_BINARY(fmax) FERRULE_BINARY(fmin)
FERRULE_BINARY(fmod) FERRULE_BINARY(hypot) FERRULE_BINARY(nextafter) FERRULE_BINARY(pow) FERRULE_BINARY(remainder)
FERRULE_MATH(fma, (float, float, float), (double, double, double))
FERRULE_MATH(ldexp, (float, int), (double, int)) FERRULE_MATH(scalbn, (float, int), (double, int))
FERRULE_FAST(cosf, (float)) FERRULE_FAST(sinf, (float)) FERRULE_FAST(tanf, (float)) FERRULE_FAST(expf, (float))
FERRULE_FAST(logf, (float)) FERRULE_FAST(log2f, (float)) FERRULE_FAST(powf, (float, float))
FERRULE_FAST(fdividef, (float, float))
FERRULE_CLASSIFY(isfinite) FERRULE_CLASSIFY(isinf) FERRULE_CLASSIFY(isnan) FERRULE_CLASSIFY(signbit)

__device__ inline int abs(int x) { return x < 0 ? -x : x; }
// clang-format on
__device__ inline long abs(long x) { return x < 0 ? -x : x; }
__device__ inline long long abs(long long x) { return x < 0 ? -x : x; }
__device__ inline _Float16 abs(_Float16 x) { return __builtin_fabsf(x); }
__device__ inline __bf16 abs(__bf16 x) { return __builtin_fabsf(x); }
__device__ inline float abs(float x) { return __builtin_fabsf(x); }
__device__ inline double abs(double x) { return __builtin_fabs(x); }

__device__ long lroundf(float) asm("__nv_llroundf");
__device__ long lround(double) asm("__nv_llround");
__device__ long lrintf(float) asm("__nv_llrintf");
__device__ long lrint(double) asm("__nv_llrint");
__device__ float __saturatef(float) asm("__nv_saturatef");

/// The checker holds the arguments to the format, which must be a literal.
extern "C" __device__ int printf(const char* format, ...);

namespace std {
using ::abs, ::isfinite, ::isinf, ::isnan, ::printf, ::signbit;
} // namespace std

#undef FERRULE_MATH
#undef FERRULE_UNARY
#undef FERRULE_BINARY
#undef FERRULE_FAST
#undef FERRULE_CLASSIFY

// As the C library spells them, so that it may define them again.
#define INFINITY (__builtin_inff())
#define NAN (__builtin_nanf(""))
