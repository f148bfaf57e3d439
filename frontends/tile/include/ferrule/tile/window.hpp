// The place of a tile in an array. Every access through it is masked by the array's extents.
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

/// How many adjacent elements of a row a thread has in adjacent registers.
constexpr int run_of(Layout layout, int columns) {
  int length = 1;
  while (length < columns && layout.registers[log2_of(length)] == length) length *= 2;
  return length;
}

/// What is known of a window's rows.
enum class RowsAre : uint8_t {
  Strided,
  Contiguous,
  /// They are contiguous, and do not start before the array's.
  FromStart,
};

/// A place for a tile in an array, or partly or wholly outside it.
template <class T, Shape S> struct Window {
  static_assert(S.is_valid(), invalid_shape(S));
  static constexpr int rank = S.rank;

  Lane<T>* origin;
  Index strides[rank];
  /// The places on each axis of the tile that are inside the array.
  int first[rank];
  int count[rank];

  Window(const Strided<T, rank>& array, const Point<rank>& start)
      : origin(reinterpret_cast<Lane<T>*>(simt::detail::masked(array.address))) {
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

  /// The same, and none straddles its end.
  template <int Run> bool has_whole_runs() const { return has_runs<Run>() && (count[rank - 1] & (Run - 1)) == 0; }

  /// Calls `access(run, address)` for one element of each of this thread's runs, where that is inside.
  template <Layout L, int Run, RowsAre How = RowsAre::Strided, class Access>
  void for_each_run(int element, Access access) const {
    for_each_run<L, Run, How>(element, access, Upto<rank>());
  }

private:
  template <Layout L, int Run, RowsAre How, class Access, int... Axis>
  void for_each_run(int element, Access access, Numbers<int, Axis...> /*axes*/) const {
    constexpr int registers = L.count();
    const int mine[] = {(thread_part<L.on_axis(S, Axis)>() + (Axis == rank - 1 ? element : 0))...};
    const Index steps[] = {(How != RowsAre::Strided && Axis == rank - 1 ? 1 : strides[Axis])...};
    Lane<T>* start = origin + ((mine[Axis] * steps[Axis]) + ...);
    FERRULE_UNROLL for (int at = 0; at < registers; at += Run) {
      if ((int{How == RowsAre::FromStart && Axis == rank - 1
                   ? register_parts<L.on_axis(S, Axis)>.at[at] < count[Axis] - mine[Axis]
                   : has(Axis, mine[Axis] + register_parts<L.on_axis(S, Axis)>.at[at])} &
           ...))
        access(at / Run, start + ((register_parts<L.on_axis(S, Axis)>.at[at] * steps[Axis]) + ...));
    }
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

} // namespace ferrule::tile::detail
