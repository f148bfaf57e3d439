// Operators and maths, element by element. Types are promoted as in C++, except that a scalar takes the type of a tile
// of floats, so that `x * 0.5` does not compute in f64.
#pragma once

#include "values.hpp"

namespace ferrule::tile {

namespace detail {

template <class A, class B>
concept Operands = (IsTile<A> && (IsTile<B> || Number<B>)) || (Number<A> && IsTile<B>);

template <class Other, class Operand> decltype(auto) beside(const Operand& operand) {
  if constexpr (Number<Operand> && IsTile<Other>)
    return Choose<__is_floating_point(typename Other::Element), typename Other::Element, Operand>(operand);
  else
    return operand;
}

template <class Function, class A, class B> auto combine(Function function, const A& left, const B& right) {
  return tile::map(function, detail::beside<B>(left), detail::beside<A>(right));
}

/// What a function of real numbers gives for it.
template <class T> using Real = Choose<__is_floating_point(T), T, float>;
/// What that is computed in.
template <class T> using Precise = Choose<__is_same(T, double), double, float>;

} // namespace detail

#define FERRULE_BINARY(name, ...)                                                                                      \
  template <class A, class B>                                                                                          \
    requires detail::Operands<A, B>                                                                                    \
  auto name(const A& left, const B& right) {                                                                           \
    return detail::combine([](auto a, auto b) { return __VA_ARGS__; }, left, right);                                   \
  }
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is an operator
#define FERRULE_OPERATOR(op) FERRULE_BINARY(operator op, a op b)
#define FERRULE_ASSIGNING(op)                                                                                          \
  FERRULE_OPERATOR(op)                                                                                                 \
  template <class T, int... Extents, class B>                                                                          \
  Tile<T, Extents...>& operator op## = (Tile<T, Extents...> & left, const B& right) {                                  \
    constexpr detail::Shape shape = detail::shape_of_operand<B>;                                                       \
    static_assert(shape.broadcasts_to(detail::shape_of<Extents...>),                                                   \
                  detail::Text("a tile of ", detail::shape_of<Extents...>, " cannot be updated with one of ", shape)); \
    return left = tile::cast<T>(tile::operator op(left, right));                                                       \
  }
#define FERRULE_UNARY(name, ...)                                                                                       \
  template <class T, int... Extents> auto name(const Tile<T, Extents...>& values) {                                    \
    return tile::map([](T x) { return __VA_ARGS__; }, values);                                                         \
  }
#define FERRULE_MATH(name) FERRULE_UNARY(name, detail::Real<T>(::name(detail::Precise<T>(x))))

// clang-format off
FERRULE_ASSIGNING(+) FERRULE_ASSIGNING(-) FERRULE_ASSIGNING(*) FERRULE_ASSIGNING(/) FERRULE_ASSIGNING(%)
FERRULE_ASSIGNING(&) FERRULE_ASSIGNING(|) FERRULE_ASSIGNING(^) FERRULE_ASSIGNING(<<) FERRULE_ASSIGNING(>>)
FERRULE_OPERATOR(<) FERRULE_OPERATOR(<=) FERRULE_OPERATOR(>) FERRULE_OPERATOR(>=) FERRULE_OPERATOR(==)
FERRULE_OPERATOR(!=) FERRULE_OPERATOR(&&) FERRULE_OPERATOR(||)
FERRULE_BINARY(min, simt::min(a, b)) FERRULE_BINARY(max, simt::max(a, b))
FERRULE_BINARY(pow, detail::Real<decltype(a * b)>(::pow(detail::Precise<decltype(a * b)>(a),
                                                        detail::Precise<decltype(a * b)>(b))))
FERRULE_UNARY(operator+, +x) FERRULE_UNARY(operator-, -x) FERRULE_UNARY(operator~, ~x) FERRULE_UNARY(operator!, !x)
FERRULE_UNARY(abs, T(__is_floating_point(T) ? T(::fabs(detail::Precise<T>(x))) : x < 0 ? T(-x) : x))
FERRULE_UNARY(isnan, ::isnan(detail::Precise<T>(x))) FERRULE_UNARY(isinf, ::isinf(detail::Precise<T>(x)))
FERRULE_MATH(ceil) FERRULE_MATH(cos) FERRULE_MATH(erf) FERRULE_MATH(exp) FERRULE_MATH(floor) FERRULE_MATH(log)
FERRULE_MATH(log2) FERRULE_MATH(rint) FERRULE_MATH(rsqrt) FERRULE_MATH(sin) FERRULE_MATH(sqrt) FERRULE_MATH(tanh)
/// Below f64 it is one instruction, whose result is zero where it would be subnormal.
FERRULE_UNARY(exp2, detail::Real<T>(__is_same(T, double) ? detail::Precise<T>(::exp2(double(x)))
                                                         : __nvvm_ex2_approx_ftz_f(float(x))))
// clang-format on

#undef FERRULE_BINARY
#undef FERRULE_OPERATOR
#undef FERRULE_ASSIGNING
#undef FERRULE_UNARY
#undef FERRULE_MATH

    /// Either of `yes` and `no` may be a scalar.
    template <int... Extents, class A, class B>
    auto select(const Tile<bool, Extents...>& condition, const A& yes, const B& no) {
  return tile::map([](bool holds, auto a, auto b) { return holds ? a : b; }, condition, detail::beside<B>(yes),
                   detail::beside<A>(no));
}

template <class T, int... Extents, class A, class B>
auto clamp(const Tile<T, Extents...>& values, const A& low, const B& high) {
  return tile::min(tile::max(values, low), high);
}

/// The product, for factors that are nearly always one. A warp whose factors all are does nothing.
template <int... Extents, int... Fewer>
Tile<float, Extents...> rescale(Tile<float, Extents...> values, const Tile<float, Fewer...>& factors) {
  detail::together();
  constexpr detail::Shape shape = detail::shape_of<Extents...>;
  constexpr int count = detail::layout_of(shape).count();
  const auto own = detail::spread<shape>(factors);
  bool differs = false;
  FERRULE_UNROLL for (const float factor : own.at) differs |= factor != 1;
  if (__nvvm_vote_any_sync(~0U, differs)) {
    FERRULE_UNROLL for (int at = 0; at < count; ++at) values.held.at[at] *= own.at[at];
  }
  return values;
}

} // namespace ferrule::tile
