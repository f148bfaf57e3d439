// An array that a kernel writes. It is cut into tiles, each of which belongs to one program.
#pragma once

#include "tma.hpp"

namespace ferrule::tile {

/// As an extent of a Partition: all of that axis.
constexpr int whole = 0;

/// The shape that all of a kernel's arrays have. The frontend reads these members in FERRULE_REQUIRES.
template <class T, int Rank> class Extents {
  static_assert(Rank >= 1 && Rank <= detail::max_rank, "an array has one to four dimensions");
  static_assert(detail::Scalar<T> && __is_same(T, __remove_cv(T)),
                "the elements of an array are numbers, and not const");

public:
  using Element = T;

  Extents& operator=(const Extents&) = delete;

  template <int Axis> Index extent() const { return array_.extents[checked<Axis>()]; }
  /// In elements.
  template <int Axis> Index stride() const { return array_.strides[checked<Axis>()]; }
  Index size() const
    requires(Rank == 1)
  {
    return extent<0>();
  }
  Index rows() const { return extent<Rank - 2>(); }
  Index columns() const { return extent<Rank - 1>(); }

  FERRULE_RAW const detail::Strided<T, Rank>& array() const { return array_; }

protected:
  FERRULE_RAW Extents() = default;
  FERRULE_RAW Extents(const Extents&) = default;

private:
  template <int Axis> static constexpr int checked() {
    static_assert(Axis >= 0 && Axis < Rank, detail::Text("an array of rank ", Rank, " has no axis ", Axis));
    return Axis;
  }

  detail::Strided<T, Rank> array_{};
};

template <class A, class B, int Rank> bool same_shape(const Extents<A, Rank>& first, const Extents<B, Rank>& second) {
  bool is_same = true;
  FERRULE_UNROLL for (int axis = 0; axis < Rank; ++axis) is_same &=
      first.array().extents[axis] == second.array().extents[axis];
  return is_same;
}

/// Whether the first element's address is a multiple of `bytes`.
template <class T, int Rank> bool aligned(const Extents<T, Rank>& array, size_t bytes) {
  return uint64_t(array.array().address) % bytes == 0;
}

/// The extents are those of the whole array. What is loaded and stored is this program's tile, less what lies beyond
/// the array's edges.
template <class T, int... Cell>
class __attribute__((annotate("ferrule.partition"))) Partition : public Extents<T, sizeof...(Cell)> {
  static constexpr int rank = sizeof...(Cell);
  static constexpr detail::Shape cell = detail::shape_of<Cell...>;
  static_assert(((Cell >= 0) && ...), detail::Text("a Partition cannot be cut into tiles of ", cell));

public:
  Partition() = default;

  /// Where this program's tile starts.
  template <int Axis> Index start() const {
    constexpr int size = cell.extents[detail::checked_axis<cell, Axis>()];
    return program_index<detail::checked_axis<cell, Axis>()>() * size;
  }
  Index row() const { return start<-2>(); }
  Index column() const { return start<-1>(); }

  /// A tile of another shape, or a scalar, is broadcast.
  template <class Values> void store(const Values& values) const {
    static_assert(is_tile(), "a Partition with a `whole` axis takes its tiles one by one: store(tile, offsets...)");
    static_assert(!is_tile() || cell.is_valid(), odd_cell("store(tile, offsets...)"));
    store_at<cell, 128>(0, detail::spread<cell>(typed(values)));
  }

  /// Stores a tile whose width is the sum of two powers of two, as its wide part and the narrow one to the right of
  /// that.
  template <int Rows, int Wide, int Narrow>
  void store(const Tile<T, Rows, Wide>& wide, const Tile<T, Rows, Narrow>& narrow) const {
    static_assert(Wide > Narrow && cell == detail::shape_of<Rows, Wide + Narrow>.ranked(rank),
                  detail::Text("a Partition of ", cell, " is not a tile of ", detail::shape_of<Rows, Wide>,
                               " and a narrower one of ", detail::shape_of<Rows, Narrow>));
    // With narrow boxes, the pipelines for such widths have room for one more stage.
    store_at<cell.with(rank - 1, Wide), 64>(0, wide.held);
    store_at<cell.with(rank - 1, Narrow), 64>(Wide, narrow.held);
  }

  auto load() const {
    static_assert(is_tile(),
                  "a Partition with a `whole` axis gives its tiles one by one: load<extents...>(offsets...)");
    static_assert(!is_tile() || cell.is_valid(), odd_cell("load<extents...>(offsets...)"));
    // Otherwise each thread reads just what it writes.
    constexpr bool has_copies = detail::layout_of(cell).copies() != 0;
    const bool is_shared = has_copies || (detail::BoxStore<T, cell>::is_possible && detail::has_producer());
    detail::together();
    if (is_shared) fence();
    const auto held = detail::Transfer<T, cell>::load({this->array(), origin()}, T());
    if (is_shared) fence();
    return detail::make_tile<cell.squeezed()>(held);
  }

  /// At these offsets from the start of this program's tile. What lies outside that is left out.
  template <class U, int... Shape, detail::Integer... Offsets>
    requires(sizeof...(Offsets) > 0)
  void store(const Tile<U, Shape...>& values, Offsets... offsets) const {
    const auto held = detail::packed_in_pairs(typed(values).held);
    detail::note_write();
    fence();
    detail::Transfer<T, detail::shape_in<rank, Shape...>()>::store({own(), detail::point<rank>(offsets...)}, held);
    fence();
  }

  template <int... Shape, detail::Integer... Offsets>
    requires(sizeof...(Offsets) > 0)
  Tile<T, Shape...> load(Offsets... offsets) const {
    fence();
    const auto values = detail::load<Shape...>(own(), detail::point<rank>(offsets...), T());
    fence();
    return values;
  }

  FERRULE_RAW detail::Point<rank> origin() const {
    int axis = 0;
    return {{Index{detail::program(axis++)} * Cell...}};
  }

private:
  static constexpr bool is_tile() { return ((Cell != whole) && ...); }

  static constexpr detail::Text odd_cell(const char* remedy) {
    return {"a Partition's ", cell,
            " elements are no tile, whose extents are powers of two with at most 65536 in all; ",
            "take them in pieces: ", remedy};
  }

  template <class Values> static decltype(auto) typed(const Values& values) {
    if constexpr (detail::IsTile<Values>) {
      static_assert(__is_same(typename Values::Element, T), "this tile's elements are not the array's; cast it first");
      return values;
    } else {
      static_assert(detail::Scalar<Values>, "what is stored must be a Tile or a number");
      return T(values);
    }
  }

  /// It needs no fence, since each element is always stored by the same thread, in the same way.
  template <detail::Shape S, int BoxRowBytes, class Values> void store_at(int column, const Values& values) const {
    detail::together();
    detail::note_write();
    const auto held = detail::packed_in_pairs(values);
    detail::Point<rank> start = origin();
    start.on[rank - 1] += column;
    using Boxes = detail::BoxStore<T, S, BoxRowBytes>;
    if constexpr (Boxes::is_possible) {
      const void* map = detail::tensor_map(this->array().address, 16, Boxes::box_columns, int(detail::MapUse::Stores));
      if (detail::is_usable(map) && Boxes::stays_inside(this->array(), start)) return Boxes::run(map, start, held);
    }
    detail::Transfer<T, S>::store({this->array(), start}, held);
  }

  detail::Strided<T, rank> own() const {
    constexpr detail::Shape sizes = cell;
    detail::Strided<T, rank> part = this->array();
    FERRULE_UNROLL for (int axis = 0; axis < rank; ++axis) {
      const Index start = origin().on[axis];
      part.address += start * part.strides[axis];
      if (sizes.extents[axis] != whole) part.extents[axis] = clamp(part.extents[axis] - start, 0, sizes.extents[axis]);
    }
    return part;
  }

  /// Orders the accesses of all threads, and of TMA, before it with those after it.
  static void fence() {
    if constexpr (detail::is_hopper)
      if (detail::has_producer()) asm volatile("cp.async.bulk.wait_group 0; fence.proxy.async;" ::: "memory");
    detail::sync_threads();
  }
};

} // namespace ferrule::tile
