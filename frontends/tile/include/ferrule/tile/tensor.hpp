// Arrays that all programs share: to read, or to update atomically.
#pragma once

#include "gathered.hpp"

namespace ferrule::tile {

namespace detail {

template <class Operand>
concept Indices = Integer<Operand> || (IsTile<Operand> && Integer<typename Operand::Element>);

template <class... Integers> Index last_of(Integers... values) {
  Index last = 0;
  ((last = Index(values)), ...);
  return last;
}

template <class T> struct Place {
  T* address;
  bool is_inside;
};

template <class T, int Rank, class... Coordinates> auto locate(const Strided<T, Rank>& array, Coordinates... at) {
  static_assert(sizeof...(Coordinates) == Rank,
                Text("this array takes ", Rank, " coordinates, but is given ", sizeof...(Coordinates)));
  Place<T> place{array.address, true};
  int axis = 0;
  ((place.address += Index(at) * array.strides[axis],
    place.is_inside &= simt::detail::is_below(Index(at), array.extents[axis]), ++axis),
   ...);
  return place;
}

} // namespace detail

/// Read-only, with any strides. What lies outside it reads as zero, or as the `other` of load_or and gather_or.
template <class T, int Rank> class __attribute__((annotate("ferrule.tensor", false))) Tensor : public Extents<T, Rank> {
public:
  /// It is empty.
  Tensor() = default;

  /// One element. Here an index outside the array is a fault.
  template <detail::Integer... Indices> T operator()(Indices... indices) const {
    const auto place = detail::locate(this->array(), indices...);
    int axis = 0;
    const bool is_valid = (simt::detail::check_index(Index(indices), this->array().extents[axis++]) && ...);
    return *simt::detail::guarded(place.address, is_valid);
  }

  /// The tile that starts at an element, and runs along the last axes.
  template <int... Shape, detail::Integer... Starts> Tile<T, Shape...> load(Starts... starts) const {
    return load_or<Shape...>(T(), starts...);
  }
  template <int... Shape, detail::Integer... Starts> Tile<T, Shape...> load_or(T other, Starts... starts) const {
    return detail::load<Shape...>(this->array(), detail::point<Rank>(starts...), other);
  }

  /// The tile at the place of a program's own. A tensor of lower rank goes by the last axes, as in broadcasting.
  template <class U, int... Cell> auto load(const Partition<U, Cell...>& like) const { return load_or(T(), like); }
  template <class U, int... Cell> auto load_or(T other, const Partition<U, Cell...>& like) const {
    constexpr detail::Shape shape = detail::shape_of<Cell...>.ranked(Rank);
    static_assert(shape.is_valid(), "this Partition's parts are no tiles; use load<extents...>(starts...)");
    detail::together();
    return detail::make_tile<shape.squeezed()>(detail::Transfer<T, shape>::load({this->array(), beside(like)}, other));
  }

  /// An element for each of the indices, which are tiles or scalars and are broadcast.
  template <detail::Indices... Indices> auto gather(const Indices&... indices) const {
    return gather_or(T(), indices...);
  }
  template <detail::Indices... Indices> auto gather_or(T other, const Indices&... indices) const {
    const auto fetch = [other, array = this->array()](auto... at) {
      const auto place = detail::locate(array, at...);
      T value = other;
      if (place.is_inside) value = *simt::detail::masked(place.address);
      return value;
    };
    return tile::map(fetch, indices...);
  }

  /// A strip for a pipeline: `Rows` rows, from the last of `starts`. The others choose a matrix on the leading axes.
  template <int Rows, detail::Integer... Starts> Strip<T, Rank, Rows, true> row_band(Starts... starts) const {
    return {this->array(), strip_start(starts...)};
  }
  template <int Columns, detail::Integer... Starts> Strip<T, Rank, Columns, false> column_band(Starts... starts) const {
    return {this->array(), strip_start(starts...)};
  }

  /// The strip that has the rows, or the columns, of a program's own tile.
  template <class U, int... Cell> auto rows_of(const Partition<U, Cell...>& like) const {
    return Strip<T, Rank, strip_width<1, Cell...>(), true>(this->array(), beside(like));
  }
  template <class U, int... Cell> auto columns_of(const Partition<U, Cell...>& like) const {
    return Strip<T, Rank, strip_width<0, Cell...>(), false>(this->array(), beside(like));
  }

  /// The matrix whose row `r` is row `indices(r)` of this one, for pipelines.
  template <detail::Integer I> Gathered<T, I, Rank> gather_rows(Tensor<I, 1> indices) const {
    static_assert(Rank == 2, "gather_rows is for a matrix");
    return Gathered<T, I, Rank>(
        {this->array(), 0, indices.array().address, indices.array().strides[0], indices.size()});
  }

  /// Of an array of [page, row, column], or [page, head, row, column] with a `head`: the first `rows` rows of the pages
  /// that row `sequence` of the table lists, one after another.
  template <detail::Integer I, detail::Integer... Head>
  Gathered<T, I, Rank> gather_pages(Tensor<I, 2> table, Index sequence, Index rows, Head... head) const {
    static_assert(Rank >= 3 && sizeof...(Head) == Rank - 3,
                  "gather_pages takes an array of [page, row, column], or one of [page, head, row, column] and a head");
    using simt::detail::is_below;
    detail::point<Rank - 1>(sequence, rows, head...);
    const auto& extents = this->array().extents;
    const bool is_there = is_below(sequence, table.rows()) && (is_below(Index(head), extents[1]) && ...);
    constexpr Index limit = detail::RowTable<T, I, Rank>::max_rows;
    const Index most = min(min(table.columns(), limit) * min(extents[Rank - 2], limit), limit);
    return Gathered<T, I, Rank>({this->array(), is_there ? detail::last_of(head...) : 0,
                                 table.array().address + (is_there ? sequence : 0) * table.array().strides[0],
                                 table.array().strides[1], is_there ? clamp(rows, 0, most) : 0});
  }

private:
  template <class U, int... Cell> static auto beside(const Partition<U, Cell...>& like) {
    constexpr int skipped = int(sizeof...(Cell)) - Rank;
    static_assert(skipped >= 0, detail::Text("a Partition of ", detail::shape_of<Cell...>,
                                             " tells no place in an array of rank ", Rank));
    detail::Point<Rank> start;
    FERRULE_UNROLL for (int axis = 0; axis < Rank; ++axis) start.on[axis] = like.origin().on[axis + skipped];
    return start;
  }

  template <int Place, int... Cell> static constexpr int strip_width() {
    constexpr detail::Shape cell = detail::shape_of<Cell...>.ranked(Rank);
    static_assert(cell.squeezed().rank == 2, detail::Text("a strip belongs to one matrix, but this tile is ", cell));
    constexpr int width = cell.from_end(Place);
    return width;
  }

  template <class... Starts> static auto strip_start(Starts... starts) {
    static_assert(sizeof...(Starts) == Rank - 1, detail::Text("a strip of this array takes ", Rank - 1,
                                                              " coordinates, but is given ", sizeof...(Starts)));
    return detail::point<Rank>(starts..., detail::last_of(starts...));
  }
};

/// A matrix that is staged to the end of the variable's scope. It suits a factor that a loop uses in every iteration,
/// since it takes no registers, and a producer fetches it while the block's previous program still runs.
template <class T, int Rank, int Rows, int Columns>
class __attribute__((annotate("ferrule.local"))) Prefetched
    : detail::PipelineIterator<Columns, Strip<T, Rank, Rows, true>>,
      public Staged<T, Rows, Columns> {
public:
  /// The one at the place of a program's own tile.
  template <class U, int... Cell>
  Prefetched(Tensor<T, Rank> array, Partition<U, Cell...> like)
      : Prefetched::PipelineIterator({{array.rows_of(like)}}, like.column(), like.column() + 1),
        Prefetched::Staged(Prefetched::PipelineIterator::operator*()) {}
  /// The one that starts at an element.
  template <detail::Integer... Starts>
  Prefetched(Tensor<T, Rank> array, Starts... starts)
      : Prefetched::PipelineIterator({{{array.array(), detail::point<Rank>(starts...)}}}, column_of(starts...),
                                     column_of(starts...) + 1),
        Prefetched::Staged(Prefetched::PipelineIterator::operator*()) {}

private:
  template <class... Starts> static Index column_of(Starts... starts) {
    return clamp(detail::last_of(starts...), -detail::far, detail::far);
  }
};

template <class T, int Rank, class U, int... Cell>
Prefetched(Tensor<T, Rank>, Partition<U, Cell...>)
    -> Prefetched<T, Rank, detail::shape_of<Cell...>.from_end(1), detail::shape_of<Cell...>.from_end(0)>;

/// Any program may add to any element, or store it. Of several stores to one element, one wins. What lies outside the
/// array is left out.
template <class T, int Rank>
class __attribute__((annotate("ferrule.tensor", true))) AtomicTensor : public Extents<T, Rank> {
  using Operation = simt::detail::Operation;

public:
  AtomicTensor() = default;

  /// These take the tile that starts at an element, and runs along the last axes.
  template <int... Shape, detail::Integer... Starts> void add(const Tile<T, Shape...>& values, Starts... starts) const {
    update<Operation::Add>(values, starts...);
  }
  template <int... Shape, detail::Integer... Starts>
  void store(const Tile<T, Shape...>& values, Starts... starts) const {
    update<Operation::Store>(values, starts...);
  }
  template <detail::Integer... Indices> void add(T value, Indices... indices) const {
    add(tile::full<T, 1>(value), indices...);
  }
  template <detail::Integer... Indices> void store(T value, Indices... indices) const {
    store(tile::full<T, 1>(value), indices...);
  }

  /// These take each value at its indices. All are tiles or scalars, and are broadcast.
  template <class Values, detail::Indices... Indices>
  void scatter_add(const Values& values, const Indices&... indices) const {
    update_each<Operation::Add>(values, indices...);
  }
  template <class Values, detail::Indices... Indices>
  void scatter(const Values& values, const Indices&... indices) const {
    update_each<Operation::Store>(values, indices...);
  }

private:
  static constexpr auto scope = simt::MemoryScope::Device;

  template <Operation Op> static void update_one(T* address, T value) {
    simt::detail::atomically<Op, simt::MemoryOrder::Relaxed, scope, T>([=] { return address; }, value);
  }

  template <Operation Op, int... Shape, class... Starts>
  void update(const Tile<T, Shape...>& values, Starts... starts) const {
    constexpr detail::Shape shape = detail::shape_in<Rank, Shape...>();
    constexpr detail::Layout layout = detail::layout_of(shape);
    constexpr int run = simt::detail::atomic_run<T>(Op, scope, detail::run_of(layout, shape.columns()));
    const detail::Window<T, shape> window(this->array(), detail::point<Rank>(starts...));
    detail::note_write();
    if (!detail::is_first_copy<layout>()) return;
    if constexpr (run > 1)
      if (window.template has_whole_runs<run>() && __nvvm_isspacep_global(window.origin))
        return window.template for_each_run<layout, run, detail::RowsAre::Contiguous>(0, [&](int at, auto* address) {
          simt::detail::update_run<Op, scope, run>(reinterpret_cast<T*>(address), values.held.at + at * run);
        });
    window.template for_each_run<layout, 1>(
        0, [&](int at, auto* address) { update_one<Op>(reinterpret_cast<T*>(address), values.held.at[at]); });
  }

  template <Operation Op, class Values, class... Indices>
  void update_each(const Values& values, const Indices&... indices) const {
    constexpr detail::Shape shape = detail::common_shape<Values, Indices...>();
    detail::together();
    detail::note_write();
    const bool is_first = detail::is_first_copy<detail::layout_of(shape)>();
    const auto visit = [is_first, array = this->array()](auto value, auto... at) {
      const auto place = detail::locate(array, at...);
      const T converted(value);
      if (is_first && place.is_inside) update_one<Op>(simt::detail::masked(place.address), converted);
      return 0;
    };
    tile::map(visit, values, indices...);
  }
};

} // namespace ferrule::tile
