// A matrix in shared memory, as TMA writes it and the tensor cores read it.
#pragma once

#include "transfer.hpp"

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
  static constexpr int margin = 4 / sizeof(T);

  Window<T, S> window;
  char* memory;
  unsigned thread;
  /// Whether the array's rows go on for a word before the window's and after them.
  bool has_margins;

  Stager(const Strided<T, rank>& array, const Point<rank>& start, char* memory, int thread)
      : window(array, start), memory(memory), thread(thread),
        has_margins(start.on[rank - 1] >= margin &&
                    start.on[rank - 1] <= array.extents[rank - 1] - margin - row_pieces * run) {}

  bool has_row(int row) const {
    bool is_inside = window.has(rank - 2, row);
    FERRULE_UNROLL for (int axis = 0; axis < rank - 2; ++axis) is_inside &= window.has(axis, 0);
    return is_inside;
  }

  /// For rows that are contiguous, but start anywhere. Each piece is cut out of the aligned words around it.
  void copy_by_words() const {
    constexpr unsigned in_flight = clamp(pieces / Threads, 1U, 4U);
    constexpr int words = sizeof(T) < 4 ? 5 : 4;
#pragma nounroll
    for (unsigned first = thread; first < pieces; first += in_flight * Threads) {
      uint32_t found[in_flight][5] = {};
      uint32_t shifts[in_flight];
      FERRULE_UNROLL for (unsigned each = 0; each < in_flight; ++each) {
        const unsigned piece = first + each * Threads;
        const auto* from = reinterpret_cast<const char*>(
            window.origin + int(piece / row_pieces) * window.strides[rank - 2] + piece % row_pieces * run);
        shifts[each] = sizeof(T) < 4 ? uint64_t(from) % 4 : 0;
        const auto* aligned = reinterpret_cast<const uint32_t*>(from - shifts[each]);
        if (has_row(piece / row_pieces))
          FERRULE_UNROLL for (int word = 0; word < words; ++word) found[each][word] = aligned[word];
      }
      FERRULE_UNROLL for (unsigned each = 0; each < in_flight; ++each) {
        const unsigned piece = first + each * Threads;
        Lanes<uint32_t, 4> cut;
        FERRULE_UNROLL for (int word = 0; word < 4; ++word) cut[word] =
            __nvvm_prmt(found[each][word], found[each][word + 1], 0x3210 + 0x1111 * shifts[each]);
        *reinterpret_cast<Lanes<uint32_t, 4>*>(memory + place_in<panels>(piece / row_pieces, piece % row_pieces * 16)) =
            cut;
      }
    }
  }

  /// The slow path, element by element, for any strides.
  void copy() const {
    if (has_margins && window.strides[rank - 1] == 1) return copy_by_words();
#pragma nounroll
    for (unsigned piece = thread; piece < pieces; piece += Threads) {
      const int row = piece / row_pieces;
      const int column = piece % row_pieces * run;
      const Lane<T>* from = window.origin + row * window.strides[rank - 2] + column * window.strides[rank - 1];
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
  void start_copy() const {
    if (!window.template has_runs<run>() || !__nvvm_isspacep_global(window.origin)) return copy();
    if (thread >= pieces) return;
    const int own_row = thread / row_pieces;
    const int own_column = thread % row_pieces * run;
    const Lane<T>* own = window.origin + own_row * window.strides[rank - 2] + own_column;
    const unsigned place = place_in<panels>(own_row, own_column * sizeof(T));
    FERRULE_UNROLL for (unsigned piece = 0; piece < pieces; piece += Threads) {
      const int row = piece / row_pieces;
      const int column = piece % row_pieces * run;
      const int left = window.first[rank - 1] + window.count[rank - 1] - (own_column + column);
      const bool is_inside = has_row(own_row + row) & window.has(rank - 1, own_column + column);
      start_async_copy(shared_address(memory) + join_places(place, place_in<panels>(row, column * sizeof(T))),
                       own + row * window.strides[rank - 2] + column, is_inside ? min(left, run) * int(sizeof(T)) : 0);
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
