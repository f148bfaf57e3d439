// A fixed array that is a value, and can be borrowed as a view.
#pragma once

#include "view.hpp"

namespace ferrule::simt {

template <class T, Index N, size_t Align> struct alignas(Align) Array {
  static_assert(N > 0, "an Array has at least one element");

  T elements[N];

  static constexpr Index size() { return N; }

  constexpr T& operator[](Index index) { return const_cast<T&>(static_cast<const Array&>(*this)[index]); }
  constexpr const T& operator[](Index index) const {
    if (__builtin_is_constant_evaluated()) return elements[index];
    return *detail::guarded(start() + index, detail::check_index(index, N));
  }

  operator Span<T>() { return {start(), N}; }
  operator Slice<T>() const { return {start(), N}; }
  Span<T> span() { return *this; }
  Slice<T> view() const { return *this; }

  auto begin() { return span().begin(); }
  auto begin() const { return view().begin(); }
  Index end() const { return N; }

private:
  T* start() const {
    detail::spans(elements, sizeof(elements));
    return const_cast<T*>(elements);
  }
};

template <class T, class... More> Array(T, More...) -> Array<T, 1 + sizeof...(More)>;

// Arithmetic on numbers, element by element.
#define FERRULE_ELEMENTWISE(op)                                                                                        \
  template <detail::Number T, Index N, size_t Align>                                                                   \
  constexpr Array<T, N, Align> operator op(Array<T, N, Align> left, const Array<T, N, Align>& right) {                 \
    _Pragma("unroll detail::unroll_count<N>") for (Index at = 0; at < N; ++at) left.elements[at] =                     \
        left.elements[at] op right.elements[at];                                                                       \
    return left;                                                                                                       \
  }                                                                                                                    \
  template <detail::Number T, Index N, size_t Align, detail::Number Scalar>                                            \
  constexpr Array<T, N, Align> operator op(Array<T, N, Align> left, Scalar right) {                                    \
    _Pragma("unroll detail::unroll_count<N>") for (T& element : left.elements) element = element op right;             \
    return left;                                                                                                       \
  }                                                                                                                    \
  template <detail::Number T, Index N, size_t Align, detail::Number Scalar>                                            \
  constexpr Array<T, N, Align> operator op(Scalar left, Array<T, N, Align> right) {                                    \
    _Pragma("unroll detail::unroll_count<N>") for (T& element : right.elements) element = left op element;             \
    return right;                                                                                                      \
  }                                                                                                                    \
  template <detail::Number T, Index N, size_t Align, class Other>                                                      \
  constexpr Array<T, N, Align>& operator op## = (Array<T, N, Align> & left, const Other& right) {                      \
    return left = simt::operator op(left, right);                                                                      \
  }
FERRULE_ELEMENTWISE(+)
FERRULE_ELEMENTWISE(-)
FERRULE_ELEMENTWISE(*)
FERRULE_ELEMENTWISE(/)
#undef FERRULE_ELEMENTWISE

template <detail::Number T, Index N, size_t Align> constexpr Array<T, N, Align> operator-(Array<T, N, Align> values) {
  return simt::operator*(values, T(-1));
}

} // namespace ferrule::simt
