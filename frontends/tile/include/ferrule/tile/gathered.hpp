// Matrices whose rows are found through an array of indices: the tokens of one expert, or the pages of one sequence.
//
// Each lane looks up one row, and the warp then copies its rows together with cp.async, 16 bytes a lane, with a shuffle
// to hand each row's place round. An SM can keep only so many such copies in flight. So where a producer's rows come in
// runs of 16 from one page, it has TMA fetch each run as a box.
#pragma once

#include "partition.hpp"
#include "pipeline.hpp"

namespace ferrule::tile {

namespace detail {

/// A matrix of rows of `array`. With a `Rank` of 2, its row `r` is the one that entry `r` of the table names. Otherwise
/// the entries name pages, and the rows are those of the pages, one after another.
template <class T, class I, int Rank> struct RowTable {
  /// With pages, so that finding a row's page takes only a division of 32 bits.
  static constexpr Index max_rows = Index{1} << 31;

  /// The first axis is the one that the table indexes.
  Strided<T, Rank> array;
  /// The place on the second of four axes, which is inside the array.
  Index head;
  const I* table;
  Index table_stride;
  /// The table has an entry for each.
  Index rows;

  struct Row {
    /// Negative if the row is not there.
    Index entry;
    int in_page;
  };

  Index columns() const { return array.extents[Rank - 1]; }
  uint32_t page_rows() const { return Rank == 2 ? 1 : max(uint32_t(min(array.extents[Rank - 2], max_rows)), 1U); }

  /// The place of a row's entry in the table. A division would take a fifth of a producer's time.
  Index place_of(Index row) const {
    if constexpr (Rank == 2) return row;
    if (__builtin_popcount(page_rows()) == 1) [[likely]]
      return uint32_t(row) >> __builtin_ctz(page_rows());
    return uint32_t(row) / page_rows();
  }

  Row find(Index row) const {
    if (!simt::detail::is_below(row, rows)) return {-1, 0};
    const Index place = place_of(row);
    const auto entry = Index(*simt::detail::masked(table + place * table_stride));
    return {simt::detail::is_below(entry, array.extents[0]) ? entry : -1, int(row - place * page_rows())};
  }

  /// From the array's address, in elements.
  Index offset_of(const Row& row) const {
    return row.entry * array.strides[0] + (Rank == 4 ? head * array.strides[1] : 0) +
           (Rank > 2 ? row.in_page * array.strides[Rank - 2] : 0);
  }
};

/// Copies one tile of a RowTable's matrix. Making it starts the loads from the table, and start_copy() needs them.
template <class T, class I, int Rank, int Rows, int Columns, int Threads> struct RowStager {
  using Table = RowTable<T, I, Rank>;
  static constexpr Panels panels{Rows, Columns * int(sizeof(T))};
  static constexpr int run = 16 / sizeof(T);
  static constexpr int row_pieces = Columns / run;
  static constexpr int warp_rows = max(Rows / (Threads / 32), min(Rows, Threads == producer_threads ? 16 : 1));
  static constexpr int batches = (warp_rows + 31) / 32;
  static constexpr int batch_rows = min(warp_rows, 32);
  static constexpr int box_rows = 16;

  Table matrix;
  Index column;
  char* memory;
  int first_row;
  bool starts_at_box;
  Table::Row rows[batches];

  RowStager(const Table& matrix, const Point<2>& start, char* memory, int thread)
      : matrix(matrix), column(clamp(start.on[1], -far, far)), memory(memory), first_row(thread / 32 * warp_rows),
        starts_at_box(start.on[0] % box_rows == 0) {
    FERRULE_UNROLL for (int batch = 0; batch < batches; ++batch) rows[batch] =
        matrix.find(clamp(start.on[0], -far, far) + min(first_row + 32 * batch + lane() % warp_rows, Rows - 1));
  }

  /// Returns whether the copy is asynchronous.
  bool start_copy(uint32_t barrier = 0) const {
    const auto& [address, extents, strides] = matrix.array;
    Index odd = column;
    FERRULE_UNROLL for (int axis = 0; axis < Rank - 1; ++axis) odd |= strides[axis];
    const bool has_runs =
        strides[Rank - 1] == 1 && odd % run == 0 && uint64_t(address) % 16 == 0 && __nvvm_isspacep_global(address);
    if (first_row >= Rows) return true;
    FERRULE_UNROLL for (int batch = 0; batch < batches; ++batch) {
      if (has_runs && column >= 0 && column + Columns <= matrix.columns() &&
          __nvvm_vote_all_sync(~0U, rows[batch].entry >= 0)) {
        if (!copy_boxes(batch, barrier)) copy_whole_rows(batch);
      } else {
#pragma nounroll
        for (int piece = 0; piece < batch_pieces; piece += 32) copy_piece(batch, piece + lane(), has_runs);
      }
    }
    return has_runs;
  }

private:
  static constexpr int batch_pieces = batch_rows * row_pieces;

  /// Returns false if TMA cannot take the rows.
  bool copy_boxes(int batch, uint32_t barrier) const {
    if constexpr (is_hopper && Rank > 2 && Threads == producer_threads && batch_rows >= box_rows) {
      constexpr int box_columns = panels.width() / sizeof(T);
      const void* map = tensor_map(matrix.array.address, box_rows, box_columns, int(MapUse::Pages));
      if (!(is_usable(map) & (matrix.page_rows() % box_rows == 0) & starts_at_box)) return false;
      // No array with a tensor map has more pages or rows. The mask only spares `move_box` its clamps.
      const auto coordinate = [](int own, int row) {
        return __nvvm_shfl_sync_idx_i32(~0U, own, row, 31) & ((1 << 30) - 1);
      };
      FERRULE_UNROLL for (int row = 0; row < batch_rows; row += box_rows) {
        Point<Rank> start{{coordinate(int(rows[batch].entry), row), matrix.head}};
        start.on[Rank - 2] = coordinate(rows[batch].in_page, row);
        start.on[Rank - 1] = column;
        if (!is_elected()) continue;
        expect_bytes(barrier, box_rows * panels.row_bytes);
        FERRULE_UNROLL for (int across = 0; across < Columns; across += box_columns) move_box<Move::Load>(
            map, start, 0, across,
            shared_address(memory) + unswizzled_place<panels>(first_row + 32 * batch + row, across * sizeof(T)),
            barrier);
      }
      return true;
    }
    return false;
  }

  static Index from_lane(Index value, unsigned source) {
    return detail::change_words(value, [=](int word) { return __nvvm_shfl_sync_idx_i32(~0U, word, int(source), 31); });
  }

  void copy_whole_rows(int batch) const {
    const unsigned own_row = unsigned(lane()) / row_pieces;
    const unsigned own_byte = unsigned(lane()) % row_pieces * 16;
    const char* from = reinterpret_cast<const char*>(simt::detail::masked(matrix.array.address) + column) + own_byte;
    const unsigned own = place_in<panels>(first_row + 32 * batch + own_row, own_byte);
    FERRULE_UNROLL for (unsigned piece = 0; piece < batch_pieces; piece += 32) {
      const Index offset = from_lane(matrix.offset_of(rows[batch]) * Index{sizeof(T)}, own_row + piece / row_pieces);
      const unsigned byte = piece % row_pieces * 16;
      if (batch_pieces >= 32 || lane() < batch_pieces)
        start_async_copy(shared_address(memory) + join_places(own, place_in<panels>(piece / row_pieces, byte)),
                         from + offset + byte, 16);
    }
  }

  void copy_piece(int batch, unsigned piece, bool is_async) const {
    const unsigned row = piece / row_pieces;
    const unsigned own_column = piece % row_pieces * run;
    const Index offset = from_lane(matrix.offset_of(rows[batch]), row);
    const bool is_there = from_lane(rows[batch].entry, row) >= 0;
    if (batch_pieces < 32 && piece >= batch_pieces) return;
    char* to = memory + place_in<panels>(first_row + 32 * batch + row, own_column * sizeof(T));
    const Index at = column + own_column;
    const Index columns = matrix.columns();
    const auto* origin = reinterpret_cast<const Lane<T>*>(simt::detail::masked(matrix.array.address));
    if (is_async) {
      const int count = at >= 0 ? int(clamp(columns - at, 0, run)) : 0;
      start_async_copy(shared_address(to), origin + at + offset, is_there ? count * int(sizeof(T)) : 0);
    } else {
      Lanes<T, run> lanes = {};
#pragma nounroll
      for (int element = 0; element < run; ++element) {
        const Lanes<T, run> before = lanes;
        FERRULE_UNROLL for (int each = 0; each + 1 < run; ++each) lanes[each] = before[each + 1];
        const bool is_inside = is_there && simt::detail::is_below(at + element, columns);
        lanes[run - 1] = is_inside ? origin[offset + (at + element) * matrix.array.strides[Rank - 1]] : Lane<T>();
      }
      *reinterpret_cast<Lanes<T, run>*>(to) = lanes;
    }
  }
};

} // namespace detail

/// As a Strip, of a Gathered matrix.
template <class T, class I, int Rank, int Width, bool IsOfRows>
class GatheredStrip : public Course<GatheredStrip<T, I, Rank, Width, IsOfRows>, 2, IsOfRows> {
public:
  FERRULE_RAW GatheredStrip(const detail::RowTable<T, I, Rank>& matrix, const detail::Point<2>& start)
      : GatheredStrip::Course(start, IsOfRows ? matrix.columns() : matrix.rows), matrix_(matrix) {}

  FERRULE_RAW const detail::RowTable<T, I, Rank>& array() const { return matrix_; }

private:
  detail::RowTable<T, I, Rank> matrix_;
};

/// A read-only matrix for pipelines, from Tensor::gather_rows or Tensor::gather_pages. A row whose index lies outside
/// the array is zeros.
template <class T, class I, int Rank> class Gathered {
public:
  FERRULE_RAW explicit Gathered(const detail::RowTable<T, I, Rank>& matrix) : matrix_(matrix) {}
  Gathered(const Gathered&) = default;
  Gathered& operator=(const Gathered&) = delete;

  Index rows() const { return matrix_.rows; }
  Index columns() const { return matrix_.columns(); }

  template <int Rows> GatheredStrip<T, I, Rank, Rows, true> row_band(Index row) const {
    return {matrix_, detail::point<2>(row, 0)};
  }
  template <int Columns> GatheredStrip<T, I, Rank, Columns, false> column_band(Index column) const {
    return {matrix_, detail::point<2>(0, column)};
  }
  template <class U, int... Cell> auto rows_of(const Partition<U, Cell...>& like) const {
    return row_band<detail::shape_of<Cell...>.from_end(1)>(like.row());
  }
  template <class U, int... Cell> auto columns_of(const Partition<U, Cell...>& like) const {
    return column_band<detail::shape_of<Cell...>.from_end(0)>(like.column());
  }

private:
  detail::RowTable<T, I, Rank> matrix_;
};

namespace detail {

template <class T, class I, int Rank, int Width, bool IsOfRows>
constexpr bool is_strip<GatheredStrip<T, I, Rank, Width, IsOfRows>> = true;

template <int Step, class T, class I, int Rank, int Width, bool IsOfRows>
struct StripCopy<Step, GatheredStrip<T, I, Rank, Width, IsOfRows>> : StripTile<Step, T, Width, IsOfRows> {
  using Table = RowTable<T, I, Rank>;
  template <int Threads> using Copier = RowStager<T, I, Rank, StripCopy::rows, StripCopy::columns, Threads>;
  static constexpr bool is_gathered = true;

  const Table& array;
  Point<2> start;
  char* memory;

  Staged<T, StripCopy::rows, StripCopy::columns> staged() const { return {memory, start.on[0], start.on[1]}; }
  template <int Threads> Copier<Threads> copier(int thread) const { return {array, start, memory, thread}; }
  void start_copy() const { copier<threads>(thread()).start_copy(); }

  static bool has_boxes() { return false; }
  static void move_boxes(char* /*ring*/, uint32_t /*barrier*/, int /*stage*/) {}
  static void prefetch() {}
};

} // namespace detail
} // namespace ferrule::tile
