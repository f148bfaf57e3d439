// A matrix in shared memory, as TMA writes it and the tensor cores read it.
#pragma once

#include "window.hpp"

namespace ferrule::tile {

namespace detail {

/// The matrix is cut into panels up to 128 bytes wide, each of which lies row by row. The 16-byte pieces of a row are
/// swizzled, so that the same piece of eight rows covers all banks.
struct Panels {
  int rows;
  int row_bytes;

  static constexpr int alignment = 1024;

  constexpr int width() const { return min(row_bytes, 128); }
  constexpr int bytes() const { return (rows * row_bytes + alignment - 1) / alignment * alignment; }
};

template <Panels P> unsigned unswizzled_place(unsigned row, unsigned byte) {
  constexpr unsigned width = P.width();
  constexpr unsigned rows = P.rows;
  return byte / width * (rows * width) + row * width + byte % width;
}

template <Panels P> unsigned place_in(unsigned row, unsigned byte) {
  constexpr unsigned pieces = (P.width() - 1) / 16;
  const unsigned place = unswizzled_place<P>(row, byte);
  return place ^ (place >> 7 & pieces) << 4;
}

/// The swizzled offset of the sum of two coordinates that share no bit, from the offset of each. The bits of the
/// constant `fixed` that the swizzle does not touch become an immediate offset.
inline unsigned join_places(unsigned own, unsigned fixed) { return (own ^ (fixed & 0x70)) + (fixed & ~0x70); }

/// Calls `access(register, address)` for each of this thread's elements of a matrix, or of its transpose.
template <class T, Shape S, bool IsTransposed, class Access> void for_each_staged(char* memory, Access access) {
  constexpr int across = IsTransposed ? 1 : 0;
  constexpr Panels panels{S.extents[across], S.extents[1 - across] * int(sizeof(T))};
  constexpr Layout rows = layout_of(S).on_axis(S, across);
  constexpr Layout columns = layout_of(S).on_axis(S, 1 - across);
  const unsigned own = place_in<panels>(thread_part<rows>(), thread_part<columns>() * sizeof(T));
  FERRULE_UNROLL for (int at = 0; const int row : register_parts<rows>.at) {
    const unsigned fixed = place_in<panels>(row, register_parts<columns>.at[at] * sizeof(T));
    access(at++, reinterpret_cast<T*>(memory + join_places(own, fixed)));
  }
}

/// Copies a window's matrix in pieces of 16 bytes, which go round-robin to `Threads` threads.
template <class T, Shape S, int Threads> struct Stager {
  static constexpr int rank = S.rank;
  static constexpr Panels panels{S.rows(), S.columns() * int(sizeof(T))};
  static constexpr int run = 16 / sizeof(T);
  static constexpr unsigned row_pieces = S.columns() / run;
  static constexpr unsigned pieces = S.size() / run;

  const Window<T, S>& window;
  char* memory;

  bool has_row(int row) const {
    bool is_inside = window.has(rank - 2, row);
    FERRULE_UNROLL for (int axis = 0; axis < rank - 2; ++axis) is_inside &= window.has(axis, 0);
    return is_inside;
  }

  /// The slow path, element by element, for any strides and alignment.
  void copy(unsigned thread) const {
#pragma nounroll
    for (unsigned piece = thread; piece < pieces; piece += Threads) {
      const int row = piece / row_pieces;
      const int column = piece % row_pieces * run;
      const T* from = window.origin + row * window.strides[rank - 2] + column * window.strides[rank - 1];
      const bool is_inside = has_row(row);
      Lanes<T, run> lanes = {};
      FERRULE_UNROLL for (int lane = 0; lane < run;
                          ++lane,
                          from += window.strides[rank - 1]) if (is_inside && window.has(rank - 1, column + lane))
          lanes[lane] = *from;
      *reinterpret_cast<Lanes<T, run>*>(memory + place_in<panels>(row, column * sizeof(T))) = lanes;
    }
  }

  /// With cp.async where it can be used.
  void start_copy(unsigned thread) const {
    if (!window.template has_runs<run>() || !__nvvm_isspacep_global(window.origin)) return copy(thread);
    if (thread >= pieces) return;
    const int own_row = thread / row_pieces;
    const int own_column = thread % row_pieces * run;
    const T* own = window.origin + own_row * window.strides[rank - 2] + own_column;
    const unsigned place = place_in<panels>(own_row, own_column * sizeof(T));
    FERRULE_UNROLL for (unsigned piece = 0; piece < pieces; piece += Threads) {
      const int row = piece / row_pieces;
      const int column = piece % row_pieces * run;
      const int left = window.first[rank - 1] + window.count[rank - 1] - (own_column + column);
      const bool is_inside = has_row(own_row + row) & window.has(rank - 1, own_column + column);
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                       shared_address(memory) + join_places(place, place_in<panels>(row, column * sizeof(T)))),
                   "l"((const __attribute__((address_space(1))) T*)(own + row * window.strides[rank - 2] + column)),
                   "r"(is_inside ? min(left, run) * int(sizeof(T)) : 0)
                   : "memory");
    }
  }
};

} // namespace detail

/// What a pipeline has fetched. It is read-only, and lasts for one iteration of the loop.
template <class T, int Rows, int Columns, bool IsTransposed = false>
class __attribute__((annotate("ferrule.staged"))) Staged {
public:
  using Element = T;

  FERRULE_RAW Staged(char* memory, Index row, Index column) : memory_(*memory), row_(row), column_(column) {}
  Staged(const Staged&) = default;
  Staged& operator=(const Staged&) = delete;

  static constexpr int rows() { return Rows; }
  static constexpr int columns() { return Columns; }
  /// Where it starts in its array.
  Index row() const { return row_; }
  Index column() const { return column_; }

  /// Copies it to registers. mma takes a Staged matrix as it is.
  Tile<T, Rows, Columns> load() const {
    detail::together(Index(memory()));
    Tile<T, Rows, Columns> values;
    detail::for_each_staged<T, detail::shape_of<Rows, Columns>, IsTransposed>(
        memory(), [&](int at, const T* address) { values.held.at[at] = *address; });
    return values;
  }

  FERRULE_RAW char* memory() const { return &memory_; }

private:
  /// A reference, because it has no extents by which zeroed bytes could be empty. So the checker lets nobody read one
  /// that is not made yet, or pick one at an index that may fail.
  char& memory_;
  Index row_;
  Index column_;
};

/// Another view of the same memory.
template <class T, int Rows, int Columns, bool IsTransposed>
Staged<T, Columns, Rows, !IsTransposed> transpose(Staged<T, Rows, Columns, IsTransposed> matrix) {
  return {matrix.memory(), matrix.column(), matrix.row()};
}

/// Floats become tf32 where they are. Any other cast gives a Tile.
template <class To, class T, int Rows, int Columns, bool IsTransposed>
auto cast(Staged<T, Rows, Columns, IsTransposed> matrix) {
  if constexpr (__is_same(To, T) || (__is_same(To, tf32) && __is_same(T, float)))
    return Staged<To, Rows, Columns, IsTransposed>(matrix.memory(), matrix.row(), matrix.column());
  else
    return tile::cast<To>(matrix.load());
}

} // namespace ferrule::tile
