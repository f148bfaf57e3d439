// Which C++ types stand for the contract language's.
#pragma once

#include "../ferrule.h"

#include <bit>
#include <type_traits>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's names
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace ferrule::inline v1 {

// Storage for the floats that C++20 lacks. An array of CUDA's or the compiler's own type can be passed for each.
struct F16 {
  uint16_t bits;
};
struct BF16 {
  uint16_t bits;
};
struct F8E4M3 {
  uint8_t bits;
};
struct F8E5M2 {
  uint8_t bits;
};

namespace internal {

template <class T, class... Others> constexpr bool is_one_of = (std::is_same_v<T, Others> || ...);

/// Whether plain char and an enumeration are signed is the compiler's choice, so they go by size, as structs do.
template <class Element> consteval uint8_t code_of() {
  using T = std::remove_cv_t<Element>;
  if (std::is_same_v<T, bool>) return FERRULE_BOOL;
  if (std::is_integral_v<T> && !std::is_same_v<T, char> && sizeof(T) <= 8)
    return (std::is_signed_v<T> ? FERRULE_I8 : FERRULE_U8) + std::countr_zero(sizeof(T));
  if (std::is_same_v<T, float>) return FERRULE_F32;
  if (std::is_same_v<T, double>) return FERRULE_F64;
  if (is_one_of<T, F16, __half>) return FERRULE_F16;
  if (is_one_of<T, BF16, __nv_bfloat16>) return FERRULE_BF16;
  if (is_one_of<T, F8E4M3, __nv_fp8_e4m3>) return FERRULE_F8E4M3;
  if (is_one_of<T, F8E5M2, __nv_fp8_e5m2>) return FERRULE_F8E5M2;
#if defined(__FLT16_MANT_DIG__) && !defined(__NVCC__)
  if (std::is_same_v<T, _Float16>) return FERRULE_F16;
#endif
#if defined(__FERRULE__) || (defined(__BFLT16_MANT_DIG__) && !defined(__NVCC__))
  if (std::is_same_v<T, __bf16>) return FERRULE_BF16;
#endif
  return FERRULE_STRUCT;
}

template <class T> constexpr uint8_t code = code_of<T>();

/// Whether elements of type From may be seen as To: the same scalar by another name, and no less const.
template <class From, class To>
concept LendsAs = (std::is_const_v<To> || !std::is_const_v<From>) &&
                  (std::is_same_v<const From, const To> || (code<From> == code<To> && code<To> != FERRULE_STRUCT));

} // namespace internal
} // namespace ferrule::inline v1
