// Reductions and scans. Both combine the two halves that one index bit tells apart, bit after bit: in a thread if the
// bit is a register's, by a shuffle if it is a lane's, and through shared memory if it is a warp's.
#pragma once

#include "values.hpp"

namespace ferrule::tile {

namespace detail {

template <class T, int Count> struct Halves {
  Registers<T, Count> low;
  Registers<T, Count> high;
};

/// The elements whose index has `Bit` clear, and those that have it set. The bit must select a register or a lane.
/// Unless `IsOrdered`, a lane may get the halves the other way round.
template <Layout L, int Bit, bool IsOrdered, class T>
Halves<T, L.without(Bit).count()> split(const Registers<T, L.count()>& values) {
  constexpr int lanes = L.holders_of(Bit);
  if constexpr (lanes == 0) {
    return {detail::take<L, L.without(Bit)>(values), detail::take<L, L.without(Bit).from(Bit)>(values)};
  } else {
    together();
    const bool is_high = IsOrdered && (lane() & lanes) != 0;
    Halves<T, L.count()> halves;
    FERRULE_UNROLL for (int at = 0; const T& mine : values.at) {
      const T other = detail::from_lane_across(mine, lanes);
      halves.low.at[at] = detail::pick<T>(is_high, other, mine);
      halves.high.at[at++] = detail::pick<T>(is_high, mine, other);
    }
    return halves;
  }
}

template <class T, int Count, class Operator>
Registers<T, Count> join(const Halves<T, Count>& halves, Operator& combine) {
  const auto typed = [&](const T& low, const T& high) -> T { return combine(low, high); };
  return detail::apply<Count>(typed, halves.low, halves.high);
}

/// Which of `bits` to reduce next. To keep the elements in order it must be the lowest. Otherwise it is the cheapest.
constexpr int next_bit(Layout layout, int bits, bool is_ordered) {
  const int choices[] = {is_ordered ? bits : bits & layout.in_registers(), bits & ~layout.in_threads(lane_bits), bits};
  for (const int choice : choices)
    if (choice != 0) return choice & -choice;
  return 0;
}

template <Layout L, int Bits, Layout Result, bool IsOrdered, class T, class Operator>
Registers<T, Result.count()> fold(const Registers<T, L.count()>& values, Operator& combine) {
  constexpr int bit = next_bit(L, Bits, IsOrdered);
  if constexpr (Bits == 0) {
    return detail::take<L, Result>(values);
  } else if constexpr ((bit & L.in_threads(lane_bits)) != 0) {
    constexpr Layout gathered = Result.with_registers(Bits);
    return detail::fold<gathered, Bits, Result, IsOrdered>(detail::take<L, gathered>(values), combine);
  } else {
    return detail::fold<L.without(bit), Bits & ~bit, Result, IsOrdered>(
        detail::join(detail::split<L, bit, IsOrdered>(values), combine), combine);
  }
}

/// With no axis it reduces all, and gives a scalar.
template <bool IsOrdered, int... Axis, class T, int... Extents, class Operator>
auto reduce(const Tile<T, Extents...>& values, Operator combine) {
  static_assert(sizeof...(Axis) <= 1, "a reduction is along one axis, or with none over the whole tile");
  constexpr Shape from = shape_of<Extents...>;
  if constexpr (sizeof...(Axis) == 0) {
    return Tile<T, 1>{detail::fold<layout_of(from), from.size() - 1, Layout{}, IsOrdered>(values.held, combine)}.item();
  } else {
    constexpr int axis = checked_axis<from, Axis...>();
    constexpr Shape to = from.with(axis, 1);
    return detail::make_tile<to>(
        detail::fold<layout_of(from), from.bits(axis), layout_within(from, to), IsOrdered>(values.held, combine));
  }
}

/// `prefixes` are complete within each run that the bits before `Bits` span, and `totals` are those of the runs.
template <Layout Whole, Layout L, int Bits, class T, class Operator>
void extend_prefixes(Registers<T, Whole.count()>& prefixes, const Registers<T, L.count()>& totals, Operator& combine) {
  constexpr int bit = Bits & -Bits;
  if constexpr ((bit & L.in_threads(lane_bits)) != 0) {
    constexpr Layout gathered = L.without(Bits).with_registers(Bits);
    detail::extend_prefixes<Whole, gathered, Bits>(prefixes, detail::take<L, gathered>(totals), combine);
  } else if constexpr (Bits != 0) {
    constexpr Layout rest = L.without(bit);
    constexpr Layout runs = Whole.mapped([](int index) {
      return index & (L.without(Bits & -Bits).in_registers() | L.without(Bits & -Bits).in_threads());
    });
    const auto halves = detail::split<L, bit, true>(totals);
    const auto extend = [&](int index, const T& before, const T& own) {
      return detail::pick<T>((index & (Bits & -Bits)) != 0, combine(before, own), own);
    };
    prefixes = detail::apply<Whole.count()>(extend, indices<Whole>(), detail::take<rest, runs>(halves.low), prefixes);
    detail::extend_prefixes<Whole, rest, Bits & ~bit>(prefixes, detail::join(halves, combine), combine);
  }
}

/// The accumulator type for elements of type T.
template <class T>
using Sum = Choose<__is_integral(T), decltype(T() + T()), Choose<__is_same(T, double), double, float>>;

} // namespace detail

/// The axis stays, with one element, so that the result broadcasts against the tile. With no axis the result is a
/// scalar. `combine` must be associative, and need not be commutative.
template <int... Axis, class T, int... Extents, class Operator>
auto reduce(const Tile<T, Extents...>& values, Operator combine) {
  return detail::reduce<true, Axis...>(values, combine);
}

/// Narrow numbers are summed as int or float.
template <int... Axis, class T, int... Extents> auto sum(const Tile<T, Extents...>& values) {
  using Sum = detail::Sum<T>;
  return detail::reduce<false, Axis...>(tile::cast<Sum>(values), [](Sum a, Sum b) { return a + b; });
}
template <int... Axis, class T, int... Extents> auto min(const Tile<T, Extents...>& values) {
  return detail::reduce<false, Axis...>(values, [](T a, T b) { return simt::min(a, b); });
}
template <int... Axis, class T, int... Extents> auto max(const Tile<T, Extents...>& values) {
  return detail::reduce<false, Axis...>(values, [](T a, T b) { return simt::max(a, b); });
}
template <int... Axis, int... Extents> auto any(const Tile<bool, Extents...>& values) {
  return tile::max<Axis...>(values);
}
template <int... Axis, int... Extents> auto all(const Tile<bool, Extents...>& values) {
  return tile::min<Axis...>(values);
}

/// Inclusive prefixes along an axis. `combine` is as for reduce, and may also be called on pairs whose result is
/// dropped.
template <int Axis, class T, int... Extents, class Operator>
Tile<T, Extents...> scan(const Tile<T, Extents...>& values, Operator combine) {
  constexpr detail::Shape shape = detail::shape_of<Extents...>;
  constexpr detail::Layout layout = detail::layout_of(shape);
  Tile<T, Extents...> prefixes = values;
  detail::extend_prefixes<layout, layout, shape.bits(detail::checked_axis<shape, Axis>())>(prefixes.held, values.held,
                                                                                           combine);
  return prefixes;
}

template <int Axis, class T, int... Extents> auto cumulative_sum(const Tile<T, Extents...>& values) {
  using Sum = detail::Sum<T>;
  return tile::scan<Axis>(tile::cast<Sum>(values), [](Sum a, Sum b) { return a + b; });
}

} // namespace ferrule::tile
