// Which thread holds which element, at compile time.
//
// Extents are powers of two, so an element's row-major index is a string of bits. A layout gives each of those bits to
// one bit of the thread's index or of the register's. A thread bit that gets none makes copies. Transposing, slicing
// and broadcasting only rename bits, and data moves only where a bit has to pass between threads and registers.
//
// For example, a tile of 2048 elements has 11 index bits. Bits 0 and 1 select a register, so that a thread has runs of
// four adjacent elements. Bits 2 to 9 are the thread's index, and bit 10 selects a register again. Element 1029 is thus
// in register 5 of thread 1. A sum adds registers for bits 0, 1 and 10, shuffles for the five lane bits, and goes
// through shared memory only for the three warp bits. Triton calls the same idea a linear layout.
#pragma once

#include "machine.hpp"

namespace ferrule::tile::detail {

constexpr int max_rank = 4;
constexpr int max_index_bits = 16;

constexpr int log2_of(int power) { return power > 0 ? __builtin_ctz(power) : 0; }

struct Shape {
  int rank = 0;
  int extents[max_rank] = {1, 1, 1, 1};

  constexpr bool operator==(const Shape&) const = default;
  /// The distance between neighbours on an axis, and with -1 the size.
  constexpr int step(int axis) const { return axis + 1 >= rank ? 1 : extents[axis + 1] * step(axis + 1); }
  constexpr int size() const { return step(-1); }
  constexpr int bits(int axis) const { return (extents[axis] - 1) * step(axis); }
  constexpr int columns() const { return from_end(0); }
  constexpr int rows() const { return size() / columns(); }
  constexpr int from_end(int place) const { return place < rank ? extents[rank - 1 - place] : 1; }

  constexpr Shape with(int axis, int extent) const {
    Shape changed = *this;
    changed.extents[axis] = extent;
    return changed;
  }
  /// Its last axes, or itself behind axes of one element.
  constexpr Shape ranked(int other_rank) const {
    Shape changed{other_rank};
    for (int axis = 0; axis < other_rank; ++axis) changed.extents[axis] = from_end(other_rank - 1 - axis);
    return changed;
  }
  /// Without leading axes of one element, down to a matrix.
  constexpr Shape squeezed() const { return rank > 2 && extents[0] == 1 ? ranked(rank - 1).squeezed() : *this; }

  constexpr bool is_valid() const {
    int bits = 0;
    for (const int extent : extents) bits += extent > 0 && (extent & (extent - 1)) == 0 ? log2_of(extent) : 99;
    return rank >= 1 && bits <= max_index_bits;
  }
  constexpr bool broadcasts_to(Shape other) const {
    for (int place = 0; place < rank; ++place)
      if (from_end(place) != 1 && from_end(place) != other.from_end(place)) return false;
    return true;
  }
};

template <int... Extents> constexpr Shape shape_of = Shape{sizeof...(Extents), {Extents...}}.ranked(sizeof...(Extents));

/// A string built at compile time, for a static_assert's message or inline PTX. A helper that asserts returns `auto`,
/// so that Clang instantiates it at once, while it still knows the user's call.
struct Text {
  char letters[240] = {};
  size_t length = 0;

  constexpr Text(const auto&... parts) { (add(parts), ...); }
  constexpr const char* data() const { return letters; }
  constexpr size_t size() const { return length; }

  constexpr void add(const char* text) {
    while (*text != 0) letters[length++] = *text++;
  }
  constexpr void add(Index number) {
    if (number < 0) add("-"), number = -number;
    if (number >= 10) add(number / 10);
    letters[length++] = char('0' + number % 10);
  }
  constexpr void add(Shape shape) {
    for (int axis = 0; axis < shape.rank; ++axis) add(axis == 0 ? "" : " x "), add(shape.extents[axis]);
  }
};

constexpr Text invalid_shape(Shape shape) {
  return {"a tile's extents are powers of two, with at most 65536 elements in all, but these are ", shape};
}

/// A negative axis counts from the end.
template <Shape S, int Axis> constexpr int checked_axis() {
  static_assert(Axis >= -S.rank && Axis < S.rank, Text("a tile of ", S, " has no axis ", Axis));
  return (Axis % S.rank + S.rank) % S.rank;
}

/// An index is `base` plus the entries for the bits that are set in the thread's index and in the register's.
struct Layout {
  int threads[thread_bits] = {};
  int register_bits = 0;
  int registers[max_index_bits] = {};
  int base = 0;

  constexpr int count() const { return 1 << register_bits; }
  constexpr int register_of(int index) const {
    int found = 0;
    for (int bit = 0; bit < register_bits; ++bit) found |= (index & registers[bit]) != 0 ? 1 << bit : 0;
    return found;
  }
  /// The thread bits that stand for any of these index bits.
  constexpr int holders_of(int bits) const {
    int found = 0;
    for (int bit = 0; bit < thread_bits; ++bit) found |= (bits & threads[bit]) != 0 ? 1 << bit : 0;
    return found;
  }
  constexpr int copies() const { return ~holders_of(~0) & (detail::threads - 1); }
  constexpr int in_registers() const {
    int found = 0;
    for (const int entry : registers) found |= entry;
    return found;
  }
  constexpr int in_threads(int first = 0) const {
    int found = 0;
    for (int bit = first; bit < thread_bits; ++bit) found |= threads[bit];
    return found;
  }

  constexpr Layout with_registers(int bits) const {
    Layout more = *this;
    for (; bits != 0; bits &= bits - 1) more.registers[more.register_bits++] = bits & -bits;
    return more;
  }
  constexpr Layout without(int bits) const {
    Layout less{.base = base};
    for (int bit = 0; bit < thread_bits; ++bit) less.threads[bit] = threads[bit] & ~bits;
    for (int bit = 0; bit < register_bits; ++bit)
      if ((registers[bit] & bits) == 0) less.registers[less.register_bits++] = registers[bit];
    return less;
  }
  constexpr Layout from(int index) const {
    Layout moved = *this;
    moved.base += index;
    return moved;
  }
  /// `change` must be additive over indices that share no bit.
  constexpr Layout mapped(auto change) const {
    Layout result{.register_bits = register_bits, .base = change(base)};
    for (int bit = 0; bit < thread_bits; ++bit) result.threads[bit] = change(threads[bit]);
    for (int bit = 0; bit < register_bits; ++bit) result.registers[bit] = change(registers[bit]);
    return result;
  }
  /// In terms of the coordinate on one axis.
  constexpr Layout on_axis(Shape shape, int axis) const {
    return mapped([bits = shape.bits(axis), step = shape.step(axis)](int index) { return (index & bits) / step; });
  }
};

/// How the warps share a matrix. Blocks of 16 rows go round-robin to `row_warps` warps, so each has `row_repeats` of
/// them, and of each block one run of `warp_columns` columns.
struct Tiling {
  int row_warps;
  int column_warps;
  int warp_columns;
  int row_repeats;

  constexpr explicit Tiling(Shape shape)
      // Whole rows suit wgmma and reductions. Where each warp fetches its own operands, a wide matrix needs squares.
      : row_warps(clamp(shape.rows() / 16, 1, !is_hopper && shape.columns() >= 256 ? 2 : warps)),
        column_warps(clamp(shape.columns() / 16, 1, warps / row_warps)), warp_columns(shape.columns() / column_warps),
        row_repeats(shape.rows() / 16 / row_warps) {}
};

/// A tile's layout follows from its shape alone, so casts and arithmetic never move data. A matrix of 16 rows or more
/// has the layout of the tensor cores' accumulator. Anything else goes to the threads in runs of four, for vector
/// accesses, and gives different rows to different warps, so that reducing a row needs as few of them as can be.
constexpr Layout layout_of(Shape shape) {
  const int columns = shape.columns();
  Layout layout;
  if (shape.rows() >= 16) {
    const Tiling tiling(shape);
    layout = {{2 & (columns - 1), 4 & (columns - 1), columns, 2 * columns, 4 * columns}};
    int bit = lane_bits;
    for (int warp = 1; warp < tiling.row_warps; warp *= 2) layout.threads[bit++] = 16 * warp * columns;
    for (int warp = 1; warp < tiling.column_warps; warp *= 2) layout.threads[bit++] = warp * tiling.warp_columns;
  } else if (columns == 1) {
    // Each row's result stays in the warps that have reduced it.
    for (int bit = lane_bits; bit < thread_bits; ++bit)
      layout.threads[bit] = 1 << (bit - lane_bits) & (shape.size() - 1);
  } else if (shape.size() == 16 && columns == 16) {
    // As each row of the narrowest accumulator.
    layout = {{2, 4}};
  } else if (shape.size() > 8) {
    int rest = (shape.size() - 1) & -clamp(shape.size() / threads, 1, 4);
    for (int bit = 0; bit < thread_bits; ++bit) {
      const int choices = bit >= lane_bits && (rest & -columns) != 0 ? rest & -columns : rest;
      rest -= layout.threads[bit] = choices & -choices;
    }
  }
  return layout.with_registers((shape.size() - 1) & ~layout.in_threads());
}

/// The layout of `to`, in terms of the indices of `from`. Each axis of `to` runs along the one that `sources` names,
/// over and over if it is longer, or with -1 along none.
constexpr Layout layout_within(Shape from, Shape to, const int (&sources)[max_rank]) {
  return layout_of(to).mapped([&](int index) {
    int found = 0;
    for (int axis = 0; axis < to.rank; ++axis)
      if (const int source = sources[axis]; source >= 0)
        found += (index & to.bits(axis)) / to.step(axis) % from.extents[source] * from.step(source);
    return found;
  });
}

/// The same, with the last axes side by side.
constexpr Layout layout_within(Shape from, Shape to) {
  const int shift = from.rank - to.rank;
  return layout_within(from, to, {shift, shift + 1, shift + 2, shift + 3});
}

template <class T, int Count> struct Registers {
  T at[Count];
};

/// For each register, its part of the index.
template <Layout L>
constexpr auto register_parts = [] {
  Registers<int, L.count()> parts{{L.base}};
  for (int index = 1; index < L.count(); ++index)
    parts.at[index] = parts.at[index & (index - 1)] + L.registers[log2_of(index)];
  return parts;
}();

/// This thread's part of the index.
template <Layout L, int Bit = 0> int thread_part() {
  if constexpr (Bit == thread_bits) {
    return 0;
  } else {
    constexpr int entry = L.threads[Bit];
    constexpr int run = [] {
      int length = 1;
      while (Bit + length < thread_bits && L.threads[Bit + length] == entry << length) ++length;
      return length;
    }();
    return (thread() >> Bit & ((1 << run) - 1)) * entry + thread_part<L, Bit + run>();
  }
}

/// Of the threads that hold the same elements, one writes them.
template <Layout L> bool is_first_copy() {
  constexpr int copies = L.copies();
  return (thread() & copies) == 0;
}

} // namespace ferrule::tile::detail
