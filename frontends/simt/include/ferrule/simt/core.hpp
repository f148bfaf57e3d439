// Scalar types, the checks that everything else is built on, and what the macros expand to.
#pragma once

using size_t = __SIZE_TYPE__;
using int8_t = __INT8_TYPE__;
using int16_t = __INT16_TYPE__;
using int32_t = __INT32_TYPE__;
using int64_t = __INT64_TYPE__;
using uint8_t = __UINT8_TYPE__;
using uint16_t = __UINT16_TYPE__;
using uint32_t = __UINT32_TYPE__;
using uint64_t = __UINT64_TYPE__;

namespace ferrule::simt {

using f16 = _Float16;
using bf16 = __bf16;

/// Indices and extents. Signed, so that the element before the first is out of range and not a huge index.
using Index = int64_t;

/// What memory that threads share may hold, and what one thread may send to another. It must borrow nothing, which
/// no trait can tell: the checker sees to that in the templates that are marked FERRULE_SHARES.
template <class T>
concept Plain =
    __is_trivially_copyable(T) && __is_trivially_constructible(T, const T&) && __is_trivially_assignable(T&, const T&);

namespace detail {

/// As in abi/fault.hpp.
enum class Fault : uint8_t { Index = 0, Range = 1, Assertion = 2, Requirement = 3 };

// The frontend gives these their meaning, once everything is inlined.
void report(int kind, Index first, Index second, const char* text) asm("ferrule.fault");
void* guard(const void* address, bool is_valid, size_t size) asm("ferrule.guard");
__attribute__((const)) void* mask(const void* address) asm("ferrule.masked");
/// For the verifier: so many bytes must be there.
void spans(const void* address, size_t bytes) asm("ferrule.spans");

inline void fault(Fault kind, Index first, Index second, const char* text = nullptr) {
  report(int(kind), first, second, text);
}

/// Unless `is_valid`, a store through the result does nothing and a load gives zero.
template <class T> T* guarded(T* address, bool is_valid) {
  return static_cast<T*>(detail::guard(address, is_valid, sizeof(T)));
}

/// Tells the verifier that the accesses through the result are tested against a view's extents, and for alignment.
template <class T> T* masked(T* address) { return static_cast<T*>(detail::mask(address)); }

/// A copy of an element that other threads may read too. Only its bytes are copied: a user's constructor would get the
/// element itself, and could write to a `mutable` member.
template <class T> T read_shared(const T* address) {
  if constexpr (__is_class(T) || __is_union(T))
    return __builtin_bit_cast(T, *address);
  else
    return *address;
}

constexpr bool is_below(Index index, Index extent) { return uint64_t(index) < uint64_t(extent); }

inline bool check_index(Index index, Index extent) {
  if (is_below(index, extent)) return true;
  fault(Fault::Index, index, extent);
  return false;
}

inline bool check_range(Index start, Index count, Index extent) {
  if (start >= 0 && count >= 0 && count <= extent && start <= extent - count) return true;
  fault(Fault::Range, start < 0 || start > extent ? start : start + count - 1, extent);
  return false;
}

/// The checker wraps each index into a built-in array in this, and the frontend guards the access.
constexpr Index subscript(Index index, Index extent) asm("ferrule.subscript");
constexpr Index subscript(Index index, Index /*extent*/) { return index; }

/// The checker wraps the condition of each loop in this, and the frontend makes it false after a failed check.
constexpr bool loop_condition(bool holds) asm("ferrule.loop_condition");
constexpr bool loop_condition(bool holds) { return holds; }

template <bool Condition, class Then, class Else> struct Choice {
  using Type = Then;
};
template <class Then, class Else> struct Choice<false, Then, Else> {
  using Type = Else;
};
template <bool Condition, class Then, class Else> using Choose = Choice<Condition, Then, Else>::Type;

template <class T>
concept Number = __is_arithmetic(T);
template <class T>
concept Integer = __is_integral(T) || __is_enum(T);

} // namespace detail

template <detail::Number A, detail::Number B> constexpr auto min(A a, B b) {
  using Common = decltype(true ? A() : B());
  if constexpr (__is_floating_point(Common)) {
    return Common(sizeof(Common) == 8 ? __builtin_fmin(a, b) : __builtin_fminf(a, b));
  } else {
    return Common(b) < Common(a) ? Common(b) : Common(a);
  }
}

template <detail::Number A, detail::Number B> constexpr auto max(A a, B b) {
  using Common = decltype(true ? A() : B());
  if constexpr (__is_floating_point(Common)) {
    return Common(sizeof(Common) == 8 ? __builtin_fmax(a, b) : __builtin_fmaxf(a, b));
  } else {
    return Common(a) < Common(b) ? Common(b) : Common(a);
  }
}

template <detail::Number T, detail::Number A, detail::Number B> constexpr auto clamp(T value, A low, B high) {
  return simt::min(simt::max(value, low), high);
}

template <detail::Integer A, detail::Integer B> constexpr auto ceil_div(A a, B b) {
  return a / b + (a % b != 0 && (a < 0) == (b < 0) ? 1 : 0);
}

/// Only in FERRULE_GRID, FERRULE_REQUIRES and FERRULE_COST.
__attribute__((annotate("ferrule.clause"))) Index sm_count();

namespace clauses {

struct __attribute__((annotate("ferrule.launch"))) Launch {
  Index block_sizes[3] = {256, 1, 1};
  Index grid_sizes[3] = {-1, 1, 1};
  Index cluster_blocks = 1;

  constexpr Launch block(Index x, Index y = 1, Index z = 1) const {
    return {{x, y, z}, {grid_sizes[0], grid_sizes[1], grid_sizes[2]}, cluster_blocks};
  }
  constexpr Launch grid(Index x, Index y = 1, Index z = 1) const {
    return {{block_sizes[0], block_sizes[1], block_sizes[2]}, {x, y, z}, cluster_blocks};
  }
  constexpr Launch cluster(Index blocks) const {
    Launch launch = *this;
    launch.cluster_blocks = blocks;
    return launch;
  }
};

__attribute__((annotate("ferrule.clause"))) void grid(Index x, Index y = 1, Index z = 1);

__attribute__((annotate("ferrule.clause"))) void cost(Index estimate);

constexpr void unsafe_block() {}

template <size_t N> constexpr void require(bool holds, const char (&text)[N]) {
  if (!holds) detail::fault(detail::Fault::Requirement, 0, 0, text);
}

template <size_t N> constexpr void affirm(bool holds, const char (&text)[N]) {
  if (!holds) detail::fault(detail::Fault::Assertion, 0, 0, text);
}

} // namespace clauses
} // namespace ferrule::simt
