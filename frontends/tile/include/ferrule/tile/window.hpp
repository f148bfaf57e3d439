// Moves a tile between registers and an array. Every access is masked by the array's extents.
#pragma once

#include "values.hpp"

namespace ferrule::tile::detail {

/// The frontend builds parameters in this layout.
template <class T, int Rank> struct Strided {
  T* address;
  Index extents[Rank];
  Index strides[Rank];
};

template <int Rank> struct Point {
  Index on[Rank];
};

/// Extents are at most 2^48, so beyond this nothing is inside any array, and below it no sum wraps.
constexpr Index far = Index{1} << 56;

/// A place for a tile in an array, or partly or wholly outside it.
template <class T, Shape S> struct Window {
  static_assert(S.is_valid(), invalid_shape(S));
  static constexpr int rank = S.rank;

  T* origin;
  Index strides[rank];
  /// The places on each axis of the tile that are inside the array.
  int first[rank];
  int count[rank];

  Window(const Strided<T, rank>& array, const Point<rank>& start) : origin(simt::detail::masked(array.address)) {
    constexpr Shape shape = S;
    FERRULE_UNROLL for (int axis = 0; axis < rank; ++axis) {
      const Index from = clamp(start.on[axis], -far, far);
      origin += from * array.strides[axis];
      strides[axis] = array.strides[axis];
      first[axis] = int(clamp(-from, 0, shape.extents[axis]));
      count[axis] = int(clamp(array.extents[axis] - from, 0, shape.extents[axis])) - first[axis];
    }
  }

  bool has(int axis, int place) const { return unsigned(place - first[axis]) < unsigned(count[axis]); }

  /// Whether each run of so many elements is adjacent and aligned, and does not straddle the array's start.
  template <int Run> bool has_runs() const {
    constexpr Shape shape = S;
    Index odd = first[rank - 1];
    FERRULE_UNROLL for (int axis = 0; axis < rank - 1; ++axis) odd |= shape.extents[axis] > 1 ? strides[axis] : 0;
    return strides[rank - 1] == 1 && (odd & (Run - 1)) == 0 && uint64_t(origin) % (Run * sizeof(T)) == 0;
  }

  /// Calls `access(run, address)` for one element of each of this thread's runs, where that is inside.
  template <Layout L, int Run, bool IsAdjacent = false, class Access>
  void for_each_run(int element, Access access) const {
    for_each_run<L, Run, IsAdjacent>(element, access, Upto<rank>());
  }

private:
  template <Layout L, int Run, bool IsAdjacent, class Access, int... Axis>
  void for_each_run(int element, Access access, Numbers<int, Axis...> /*axes*/) const {
    constexpr int registers = L.count();
    const int mine[] = {(thread_part<L.on_axis(S, Axis)>() + (Axis == rank - 1 ? element : 0))...};
    const Index steps[] = {(IsAdjacent && Axis == rank - 1 ? 1 : strides[Axis])...};
    T* start = origin + ((mine[Axis] * steps[Axis]) + ...);
    FERRULE_UNROLL for (int at = 0; at < registers; at += Run) {
      if ((int{has(Axis, mine[Axis] + register_parts<L.on_axis(S, Axis)>.at[at])} & ...))
        access(at / Run, start + ((register_parts<L.on_axis(S, Axis)>.at[at] * steps[Axis]) + ...));
    }
  }
};

/// Loads and stores a tile, in the layout that gives the widest accesses.
template <class T, Shape S> struct Transfer {
  static constexpr Layout held = layout_of(S);
  /// A matrix has only two adjacent elements in a thread. If they have 16 bits, each group of four lanes transposes
  /// its elements by shuffles, so that a thread has eight adjacent ones for a 16-byte access.
  static constexpr bool shuffles = sizeof(T) == 2 && S.rows() >= 16 && Tiling(S).warp_columns >= 32;
  static constexpr Layout layout = [] {
    Layout shuffled = held;
    for (int bit = 0; shuffles && bit < 2; ++bit)
      shuffled.threads[bit] = held.registers[bit + 1], shuffled.registers[bit + 1] = held.threads[bit];
    return shuffled;
  }();
  static constexpr int run = [] {
    int length = 1;
    while (length < S.columns() && length * sizeof(T) < 16 && layout.registers[log2_of(length)] == length) length *= 2;
    return length;
  }();
  static constexpr int count = held.count();

  /// It is its own inverse.
  static Registers<T, count> shuffle_in_quads(Registers<T, count> values) {
    if constexpr (shuffles) {
      uint32_t words[count / 2];
      FERRULE_UNROLL for (int at = 0; at < count / 2; ++at) words[at] =
          __builtin_bit_cast(uint32_t, Lanes<T, 2>{values.at[2 * at], values.at[2 * at + 1]});
      FERRULE_UNROLL for (int at = 0; at < count / 2; at += 4) {
        swap_across(words[at], words[at + 1], 1);
        swap_across(words[at + 2], words[at + 3], 1);
        swap_across(words[at], words[at + 2], 2);
        swap_across(words[at + 1], words[at + 3], 2);
      }
      FERRULE_UNROLL for (int at = 0; at < count; ++at) values.at[at] =
          __builtin_bit_cast(Lanes<T, 2>, words[at / 2])[at % 2];
    }
    return values;
  }

  static void swap_across(uint32_t& low, uint32_t& high, int mask) {
    const bool is_high = (lane() & mask) != 0;
    const uint32_t received = from_lane_across(pick(is_high, low, high), mask);
    low = pick(is_high, received, low);
    high = pick(is_high, high, received);
  }

  static bool is_wide(const Window<T, S>& window) {
    return run > 1 && window.template has_runs<run>() && (window.count[S.rank - 1] & (run - 1)) == 0;
  }

  // Where a run cannot be one vector access, a loop accesses its first element and rotates it. Unrolled, this slow path
  // would need more registers than the vector path, and lower the occupancy of both.
  using Run = Lanes<T, run>;
  using Runs = Registers<Run, count / run>;

  static void rotate(Runs& runs) {
    FERRULE_UNROLL for (Run& each : runs.at) {
      const Run before = each;
      FERRULE_UNROLL for (int at = 0; at < run; ++at) each[at] = before[(at + 1) % run];
    }
  }

  static Registers<T, count> load(const Window<T, S>& window, T other) {
    Runs runs;
    FERRULE_UNROLL for (Run& each : runs.at) each = other;
    if (is_wide(window)) {
      window.template for_each_run<layout, run, true>(
          0, [&](int at, const T* address) { runs.at[at] = *reinterpret_cast<const Run*>(address); });
    } else {
#pragma nounroll
      for (int element = 0; element < run; ++element, rotate(runs))
        window.template for_each_run<layout, run>(element,
                                                  [&](int at, const T* address) { runs.at[at][0] = *address; });
    }
    Registers<T, count> values;
    FERRULE_UNROLL for (int at = 0; at < count; ++at) values.at[at] = runs.at[at / run][at % run];
    return shuffle_in_quads(values);
  }

  static void store(const Window<T, S>& window, const Registers<T, count>& held_values) {
    const Registers<T, count> values = shuffle_in_quads(held_values);
    if (!is_first_copy<layout>()) return;
    Runs runs;
    FERRULE_UNROLL for (int at = 0; at < count; ++at) runs.at[at / run][at % run] = values.at[at];
    if (is_wide(window))
      return window.template for_each_run<layout, run, true>(
          0, [&](int at, T* address) { *reinterpret_cast<Run*>(address) = runs.at[at]; });
#pragma nounroll
    for (int element = 0; element < run; ++element, rotate(runs))
      window.template for_each_run<layout, run>(element, [&](int at, T* address) { *address = runs.at[at][0]; });
  }
};

/// `coordinates` must be the same in all threads, which the frontend checks.
template <int Rank, class... Coordinates> auto point(Coordinates... coordinates) {
  static_assert(sizeof...(Coordinates) == Rank,
                Text("this array takes ", Rank, " coordinates, but is given ", sizeof...(Coordinates)));
  (together(Index(coordinates)), ...);
  return Point<Rank>{{Index(coordinates)...}};
}

/// A tile runs along an array's last axes.
template <int Rank, int... Extents> constexpr Shape shape_in() {
  static_assert(sizeof...(Extents) <= Rank,
                Text("a tile of ", shape_of<Extents...>, " does not fit an array of rank ", Rank));
  return shape_of<Extents...>.ranked(Rank);
}

template <int... Extents, class T, int Rank>
auto load(const Strided<T, Rank>& array, const Point<Rank>& start, T other) {
  together();
  return Tile<T, Extents...>{Transfer<T, shape_in<Rank, Extents...>()>::load({array, start}, other)};
}

} // namespace ferrule::tile::detail
