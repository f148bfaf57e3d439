// libdevice's maths under the C library's names, also in namespace std, and printf.
//
// These are for the device alone. That lets <cmath> declare the host's functions of the same names beside them.
#pragma once

#define FERRULE_MATH(Result, name, parameters, arguments)                                                              \
  namespace ferrule::simt::detail::libdevice {                                                                         \
  extern "C" __device__ Result(float) __nv_##name##f parameters(float);                                                \
  extern "C" __device__ Result(double) __nv_##name parameters(double);                                                 \
  }                                                                                                                    \
  static __device__ inline Result(float) name##f parameters(float) {                                                   \
    return ferrule::simt::detail::libdevice::__nv_##name##f arguments;                                                 \
  }                                                                                                                    \
  static __device__ inline Result(float) name parameters(float) { return name##f arguments; }                          \
  static __device__ inline Result(double) name parameters(double) {                                                    \
    return ferrule::simt::detail::libdevice::__nv_##name arguments;                                                    \
  }                                                                                                                    \
  namespace std {                                                                                                      \
  using ::name, ::name##f;                                                                                             \
  }

// Other arguments go as <cmath> sends them, to double, except that f16 and bf16 go to float.
#define FERRULE_PROMOTED(...)                                                                                          \
  typename ferrule::simt::detail::Promoted<__VA_ARGS__>::Type
#define FERRULE_SAME(T) T
#define FERRULE_INT(T) int
#define FERRULE_ONE(T) (T x)
#define FERRULE_TWO(T) (T x, T y)
#define FERRULE_THREE(T) (T x, T y, T z)
#define FERRULE_SCALED(T) (T x, int y)
#define FERRULE_UNARY(name)                                                                                            \
  FERRULE_MATH(FERRULE_SAME, name, FERRULE_ONE, (x))                                                                   \
  template <class T> static __device__ FERRULE_PROMOTED(T) name(T x) { return name(FERRULE_PROMOTED(T)(x)); }
#define FERRULE_BINARY(name)                                                                                           \
  FERRULE_MATH(FERRULE_SAME, name, FERRULE_TWO, (x, y))                                                                \
  template <class A, class B> static __device__ FERRULE_PROMOTED(A, B) name(A x, B y) {                                \
    return name(FERRULE_PROMOTED(A, B)(x), FERRULE_PROMOTED(A, B)(y));                                                 \
  }
#define FERRULE_FAST(name, parameters, arguments)                                                                      \
  namespace ferrule::simt::detail::libdevice {                                                                         \
  extern "C" __device__ float __nv_fast_##name parameters(float);                                                      \
  }                                                                                                                    \
  static __device__ inline float __##name parameters(float) {                                                          \
    return ferrule::simt::detail::libdevice::__nv_fast_##name arguments;                                               \
  }
#define FERRULE_CLASSIFY(name)                                                                                         \
  static __device__ inline bool name(float x) { return __builtin_##name(x); }                                          \
  static __device__ inline bool name(double x) { return __builtin_##name(x); }                                         \
  namespace std {                                                                                                      \
  using ::name;                                                                                                        \
  }

namespace ferrule::simt::detail {
template <class... Numbers> struct Promoted {};
template <class... Numbers>
  requires(__is_arithmetic(Numbers) && ...)
struct Promoted<Numbers...> {
  static constexpr bool is_narrow = ((__is_floating_point(Numbers) && sizeof(Numbers) <= 4) && ...);
  using Type = __type_pack_element<is_narrow ? 0 : 1, float, double>;
};
} // namespace ferrule::simt::detail

// clang-format off
FERRULE_UNARY(acos) FERRULE_UNARY(acosh) FERRULE_UNARY(asin) FERRULE_UNARY(asinh) FERRULE_UNARY(atan)
FERRULE_UNARY(atanh) FERRULE_UNARY(cbrt) FERRULE_UNARY(ceil) FERRULE_UNARY(cos) FERRULE_UNARY(cosh)
FERRULE_UNARY(cospi) FERRULE_UNARY(erf) FERRULE_UNARY(erfc) FERRULE_UNARY(erfcinv) FERRULE_UNARY(erfcx)
FERRULE_UNARY(erfinv) FERRULE_UNARY(exp) FERRULE_UNARY(exp10) FERRULE_UNARY(exp2) FERRULE_UNARY(expm1)
FERRULE_UNARY(fabs) FERRULE_UNARY(floor) FERRULE_UNARY(j0) FERRULE_UNARY(j1) FERRULE_UNARY(lgamma) FERRULE_UNARY(log)
FERRULE_UNARY(log10) FERRULE_UNARY(log1p) FERRULE_UNARY(log2) FERRULE_UNARY(logb) FERRULE_UNARY(nearbyint)
FERRULE_UNARY(normcdf) FERRULE_UNARY(normcdfinv) FERRULE_UNARY(rcbrt) FERRULE_UNARY(rint) FERRULE_UNARY(round)
FERRULE_UNARY(rsqrt) FERRULE_UNARY(sin) FERRULE_UNARY(sinh) FERRULE_UNARY(sinpi) FERRULE_UNARY(sqrt) FERRULE_UNARY(tan)
FERRULE_UNARY(tanh) FERRULE_UNARY(tgamma) FERRULE_UNARY(trunc)
FERRULE_BINARY(atan2) FERRULE_BINARY(copysign) FERRULE_BINARY(fdim) FERRULE_BINARY(fmax) FERRULE_BINARY(fmin)
FERRULE_BINARY(fmod) FERRULE_BINARY(hypot) FERRULE_BINARY(nextafter) FERRULE_BINARY(pow) FERRULE_BINARY(remainder)
FERRULE_BINARY(rhypot)
FERRULE_MATH(FERRULE_SAME, fma, FERRULE_THREE, (x, y, z))
FERRULE_MATH(FERRULE_SAME, ldexp, FERRULE_SCALED, (x, y))
FERRULE_MATH(FERRULE_SAME, scalbn, FERRULE_SCALED, (x, y))
FERRULE_MATH(FERRULE_INT, ilogb, FERRULE_ONE, (x))
FERRULE_FAST(cosf, FERRULE_ONE, (x)) FERRULE_FAST(sinf, FERRULE_ONE, (x)) FERRULE_FAST(tanf, FERRULE_ONE, (x))
FERRULE_FAST(expf, FERRULE_ONE, (x)) FERRULE_FAST(logf, FERRULE_ONE, (x)) FERRULE_FAST(log2f, FERRULE_ONE, (x))
FERRULE_FAST(powf, FERRULE_TWO, (x, y)) FERRULE_FAST(fdividef, FERRULE_TWO, (x, y))
FERRULE_CLASSIFY(isfinite) FERRULE_CLASSIFY(isinf) FERRULE_CLASSIFY(isnan) FERRULE_CLASSIFY(signbit)

static __device__ inline int abs(int x) { return x < 0 ? -x : x; }
// clang-format on
static __device__ inline long abs(long x) { return x < 0 ? -x : x; }
static __device__ inline long long abs(long long x) { return x < 0 ? -x : x; }
static __device__ inline float abs(float x) { return __builtin_fabsf(x); }
static __device__ inline double abs(double x) { return __builtin_fabs(x); }

/// The checker holds the arguments to the format, which must be a literal.
extern "C" __device__ int printf(const char* format, ...);

namespace std {
using ::abs, ::printf;
} // namespace std

#undef FERRULE_MATH
#undef FERRULE_PROMOTED
#undef FERRULE_SAME
#undef FERRULE_INT
#undef FERRULE_ONE
#undef FERRULE_TWO
#undef FERRULE_THREE
#undef FERRULE_SCALED
#undef FERRULE_UNARY
#undef FERRULE_BINARY
#undef FERRULE_FAST
#undef FERRULE_CLASSIFY

// As the C library spells them, so that it may define them again.
#define INFINITY (__builtin_inff())
#define NAN (__builtin_nanf(""))
