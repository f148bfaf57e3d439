// A tile: a small array that is a value, held by all threads of the block together.
#pragma once

#include "exchange.hpp"

namespace ferrule::tile {

template <class T, int... Extents> class __attribute__((annotate("ferrule.tile"))) FERRULE_SHARES Tile {
  static_assert(sizeof...(Extents) >= 1 && sizeof...(Extents) <= detail::max_rank, "a tile has one to four dimensions");
  static_assert(detail::shape_of<Extents...>.is_valid(), detail::invalid_shape(detail::shape_of<Extents...>));
  static_assert(Plain<T>, "the elements of a tile must be plain data, which is not const and borrows nothing");

public:
  using Element = T;
  static constexpr int rank = sizeof...(Extents);

  template <int Axis> static constexpr int extent() {
    constexpr int found = shape.extents[detail::checked_axis<shape, Axis>()];
    return found;
  }
  static constexpr int size() { return (Extents * ...); }
  static constexpr int rows() { return extent<-2>(); }
  static constexpr int columns() { return extent<-1>(); }

  /// The element of a tile that has only one, as a scalar that can steer loops and branches.
  T item() const {
    static_assert(size() == 1, detail::Text("item() is for a tile of one element, but this one is ", shape));
    // The threads' copies differ if a user's function has made them so.
    T* memory = reinterpret_cast<T*>(detail::scratch(sizeof(T)));
    T value = held.at[0];
    detail::sync_threads();
    if (detail::thread() == 0) __builtin_memcpy(memory, held.at, sizeof(T));
    detail::sync_threads();
    __builtin_memcpy(__builtin_addressof(value), memory, sizeof(T));
    return detail::change_words(value, [](uint32_t word) { return detail::agreed(word); });
  }

  FERRULE_RAW static constexpr detail::Shape shape = detail::shape_of<Extents...>;
  FERRULE_RAW static constexpr detail::Layout layout = detail::layout_of(shape.is_valid() ? shape : detail::Shape());
  FERRULE_RAW detail::Registers<T, layout.count()> held;
};

namespace detail {

template <class Axes, int... Axis> struct Numbers {};
template <int N> using Upto = __make_integer_seq<Numbers, int, N>;

/// Through it, a diagnostic spells the extents as numbers.
template <class T, int... Extents> struct Spelled {
  using Type = Tile<T, Extents...>;
};
template <class T, Shape S, int... Axis> Spelled<T, S.extents[Axis]...> tile_of(Numbers<int, Axis...>);
template <class T, Shape S> using TileOf = decltype(detail::tile_of<T, S>(Upto<S.rank>()))::Type;

/// A scalar has no axes.
template <class Operand> constexpr Shape shape_of_operand = {};
template <class T, int... Extents> constexpr Shape shape_of_operand<Tile<T, Extents...>> = shape_of<Extents...>;

template <class Operand>
concept IsTile = shape_of_operand<Operand>.rank != 0;

template <class... Operands> constexpr Shape common_shape() {
  Shape common{};
  const Shape shapes[] = {common, shape_of_operand<Operands>...};
  for (const Shape& shape : shapes) {
    common = common.ranked(max(common.rank, shape.rank));
    for (int axis = 0; axis < common.rank; ++axis)
      common.extents[axis] = max(common.extents[axis], shape.ranked(common.rank).extents[axis]);
  }
  return common;
}

template <class... Operands> constexpr Text list_shapes() {
  Text text("tiles of ");
  const char* separator = "";
  ((IsTile<Operands> ? (text.add(separator), text.add(shape_of_operand<Operands>), separator = " and ") : ""), ...);
  text.add(" cannot be combined: counted from the last axis, their extents must be equal or 1");
  return text;
}

/// This thread's elements of an operand that is broadcast to a shape.
template <Shape To, class Operand> auto spread(const Operand& operand) {
  constexpr Shape from = shape_of_operand<Operand>;
  static_assert(from.broadcasts_to(To), Text("a tile of ", from, " cannot be broadcast to ", To));
  if constexpr (!IsTile<Operand>) {
    Registers<Operand, layout_of(To).count()> copies;
    FERRULE_UNROLL for (Operand& copy : copies.at) copy = operand;
    return copies;
  } else if constexpr (from == To) {
    return operand.held;
  } else {
    return detail::take<Operand::layout, layout_within(from, To)>(operand.held);
  }
}

template <int Count, class Function, class... T>
auto apply(Function& function, const Registers<T, Count>&... operands) {
  using Result = __remove_cvref(decltype(function(operands.at[0]...)));
  static_assert(Plain<Result>, "a function that is mapped must return plain data, which borrows nothing");
  Registers<Result, Count> result;
  FERRULE_UNROLL for (int at = 0; at < Count; ++at) result.at[at] = function(operands.at[at]...);
  return result;
}

template <Shape S, class T> TileOf<T, S> make_tile(const Registers<T, layout_of(S).count()>& values) {
  return {values};
}

/// Each element's index, as a layout tells it.
template <Layout L> Registers<int, L.count()> indices() {
  Registers<int, L.count()> result = register_parts<L>;
  const int mine = thread_part<L>();
  FERRULE_UNROLL for (int& index : result.at) index += mine;
  return result;
}

} // namespace detail

/// Calls `function` for each element. Tiles are broadcast as in NumPy, and a scalar goes to every call.
template <class Function, class... Operands> auto map(Function function, const Operands&... operands) {
  constexpr detail::Shape shape = detail::common_shape<Operands...>();
  constexpr bool agree = (detail::shape_of_operand<Operands>.broadcasts_to(shape) && ...);
  static_assert(shape.rank != 0, "map needs a tile among its operands");
  static_assert(agree, detail::list_shapes<Operands...>());
  constexpr int count = detail::layout_of(shape).count();
  return detail::make_tile<shape>(detail::apply<count>(function, detail::spread<shape>(operands)...));
}

template <class T, int... Extents> Tile<T, Extents...> full(__remove_cv(T) value) {
  return {detail::spread<detail::shape_of<Extents...>>(value)};
}
template <class T, int... Extents> Tile<T, Extents...> zeros() { return {}; }

/// 0, 1, 2 and so on, row by row.
template <int... Extents> Tile<int, Extents...> iota() { return {detail::indices<Tile<int, Extents...>::layout>()}; }

/// For each element of a tile, its index on one axis.
template <int Axis, class T, int... Extents> Tile<int, Extents...> index_on(const Tile<T, Extents...>& /*like*/) {
  constexpr detail::Shape shape = detail::shape_of<Extents...>;
  return {detail::indices<detail::layout_of(shape).on_axis(shape, detail::checked_axis<shape, Axis>())>()};
}

/// Converts each element as C++ does.
template <class To, class T, int... Extents> Tile<To, Extents...> cast(const Tile<T, Extents...>& values) {
  return tile::map([](const T& value) { return static_cast<To>(value); }, values);
}

/// Which program this is, on one axis of the first Partition or of FERRULE_GRID. In a tile function it is zero.
template <int Axis = 0> Index program_index() {
  static_assert(Axis >= 0 && Axis < detail::max_rank, "programs are numbered on the axes 0 to 3");
  return detail::program(Axis);
}

} // namespace ferrule::tile
