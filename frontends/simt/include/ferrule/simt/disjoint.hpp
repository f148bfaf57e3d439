// Writable arrays in which each element has one owning thread.
//
// An array is cut into cells, and the cells are assigned round-robin to the blocks, warps or threads. A block's or a
// warp's cell is cut again, until a thread has its own. The cuts are part of the array's type and the assignment
// follows from the hardware's indices alone, so no value that a thread computes can move an element to another owner.
// What a thread gets carries its own address, so there is no index to forge or to use on another array.
#pragma once

#include "threads.hpp"
#include "view.hpp"

namespace ferrule::simt {

/// As a cell's size: all of that axis.
constexpr Index whole = 0;

namespace types {

/// The frontend reads these by value.
enum class Owner : uint8_t { Grid = 0, Block = 1, Warp = 2, Thread = 3 };

struct Cut {
  Owner owner;
  /// How many sizes were given. Zero means single elements.
  int rank = 0;
  Index sizes[3] = {1, 1, 1};
};

template <class... Sizes> constexpr Cut cut(Owner owner, Sizes... sizes) {
  if constexpr (sizeof...(Sizes) == 0) {
    return {owner};
  } else {
    return {owner, sizeof...(Sizes), {Index(sizes)...}};
  }
}

constexpr Cut first_of() { return {Owner::Thread}; }
constexpr Cut first_of(Cut first, auto... /*rest*/) { return first; }

/// Where a cell starts in the whole array.
template <int Rank> class Origin {
public:
  Origin() = default;
  FERRULE_RAW explicit Origin(const Index (&starts)[Rank]) {
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis) starts_[axis] = starts[axis];
  }

  Index index() const
    requires(Rank == 1)
  {
    return starts_[0];
  }
  Index plane() const
    requires(Rank == 3)
  {
    return starts_[0];
  }
  Index row() const
    requires(Rank >= 2)
  {
    return starts_[Rank - 2];
  }
  Index column() const { return starts_[Rank - 1]; }
  FERRULE_RAW Index start(int axis) const { return starts_[axis]; }

private:
  Index starts_[Rank] = {};
};

/// A thread's own element. False for a thread that has none.
template <class T, int Rank> class Slot : public Origin<Rank> {
public:
  FERRULE_RAW Slot(Origin<Rank> origin, T* address, bool exists, Index index, Index extent)
      : Origin<Rank>(origin), address_(address), exists_(exists), index_(index), extent_(extent) {}
  Slot(const Slot&) = default;
  Slot& operator=(const Slot&) = delete;

  explicit operator bool() const { return exists_; }
  T& operator*() const { return *operator->(); }
  T* operator->() const {
    if (!exists_) detail::fault(detail::Fault::Index, index_, extent_);
    return detail::guarded(address_, exists_);
  }

private:
  T* address_;
  bool exists_;
  /// What a fault reports.
  Index index_;
  Index extent_;
};

/// A thread's own run, row or tile, which is cut short at the array's edges. False if nothing is left of it.
template <class T, int Rank, int OwnRank> class Piece : public View<T, OwnRank, Right::Own>, public Origin<Rank> {
public:
  FERRULE_RAW Piece(Origin<Rank> origin, const Layout<T, OwnRank>& layout, bool exists)
      : View<T, OwnRank, Right::Own>(layout), Origin<Rank>(origin), exists_(exists) {}

  explicit operator bool() const { return exists_; }

private:
  bool exists_;
};

template <class Cells> class CellIterator;

/// What the grid, a block or a warp owns, of the size that `Outer` says. `Cuts` divide it further, and where they end,
/// its threads get single elements.
template <class T, int Rank, Cut Outer, Cut... Cuts>
class __attribute__((annotate("ferrule.part", Outer, types::first_of(Cuts...)))) Part {
  static constexpr Cut inner = types::first_of(Cuts...);
  static constexpr Index max_size = Index{1} << 31;
  static_assert(inner.owner > Outer.owner && inner.owner <= Owner::Thread, "cuts go from blocks to warps to threads");
  static_assert(inner.owner != Owner::Thread || sizeof...(Cuts) <= 1, "no cut can follow per_thread()");
  static_assert(inner.rank == 0 || inner.rank == Rank, "a cut has one size for each dimension");
  static_assert(detail::is_below(inner.sizes[0] | inner.sizes[1] | inner.sizes[2], max_size),
                "a cell's size is `whole`, or positive and below 2^31");

public:
  FERRULE_RAW Part(Origin<Rank> origin, const Layout<T, Rank>& layout, bool is_void = false)
      : view_(layout), origin_(origin), is_void_(is_void) {}

  Index size() const {
    static_assert(Rank == 1 || is_row, "size() is for one dimension, or one row; use rows() and columns() here");
    return columns();
  }
  Index planes() const { return extent<Rank - 3>(); }
  Index rows() const { return extent<Rank - 2>(); }
  Index columns() const { return extent<Rank - 1>(); }
  template <int Axis> Index extent() const { return is_void_ ? 0 : view_.template extent<Axis>(); }
  template <int Axis> Index stride() const { return view_.template stride<Axis>(); }
  explicit operator bool() const { return !is_void_ && !view_.empty(); }
  FERRULE_RAW T* data() const { return view_.data(); }

  Index index() const { return origin_.index(); }
  Index plane() const { return origin_.plane(); }
  Index row() const { return origin_.row(); }
  Index column() const { return origin_.column(); }

  /// The first cell that is assigned to this thread, or to its warp or block: a Slot, a Piece or a Part.
  auto mine() const {
    if constexpr (is_assigned_by_axis) {
      Index cell[Rank] = {};
#pragma unroll
      for (int axis = 0; axis < Rank; ++axis) cell[axis] = is_cut(axis) ? owner_index_on(axis).index : 0;
      return at(cell);
    } else {
      return numbered(owner_index().index);
    }
  }

  /// Within a block or a warp, the cell with this number among those that are assigned to the caller.
  auto mine(unsigned round) const
    requires(Outer.owner != Owner::Grid)
  {
    return numbered(owner_index().index + Index{round} * owner_index().count);
  }

  /// Calls `visit` with each cell that is assigned to this thread, or to its warp or block.
  template <class Visit> void for_each(Visit&& visit) const {
    if constexpr (is_assigned_by_axis) {
      Index cell[Rank] = {};
      visit_from<0>(cell, visit);
    } else if constexpr (cut_axes <= 1 && !has_fixed_size) {
      for (CellIterator<Part> cells = each(); cells.operator!=(nullptr); cells.operator++()) {
        auto cell = cells.operator*();
        visit(cell);
      }
    } else {
      // The same trip count for all threads, so that a fixed tile's loop unrolls.
      const Index rounds = uint64_t(cell_count() + owner_index().count - 1) / uint64_t(owner_index().count);
      for (Index round = 0; round < rounds; ++round)
        if (auto cell = numbered(owner_index().index + round * owner_index().count)) visit(cell);
    }
  }

  /// The same cells, as a range. Over the whole grid, this is a grid-stride loop.
  CellIterator<Part> each() const {
    static_assert(cut_axes <= 1, "each() is for cells that lie along one axis; use for_each() here");
    return {*this, owner_index().index};
  }

private:
  friend CellIterator<Part>;

  /// Which of `count` blocks, warps or threads the caller is.
  struct OwnerIndex {
    Index index;
    Index count;
  };

  static constexpr bool is_cut(int axis) {
    return inner.sizes[axis] != whole && (Outer.sizes[axis] == whole || Outer.sizes[axis] > inner.sizes[axis]);
  }
  static constexpr int count_cut_axes(int from) {
    return from == Rank ? 0 : int{is_cut(from)} + count_cut_axes(from + 1);
  }
  static constexpr int cut_axes = count_cut_axes(0);
  /// The grid's x, y and z go to the array's last axes. Elsewhere the cells are numbered row by row.
  static constexpr bool is_assigned_by_axis = Outer.owner == Owner::Grid && cut_axes > 1;
  static constexpr bool has_fixed_size =
      Outer.sizes[0] != whole && Outer.sizes[Rank / 2] != whole && Outer.sizes[Rank - 1] != whole;
  static constexpr bool is_row = Outer.sizes[0] == 1 && Outer.sizes[(Rank - 1) / 2] == 1;

  static OwnerIndex owner_index() {
    const OwnerIndex warp = {warp_index(), warp_count()};
    const OwnerIndex in_block = inner.owner == Owner::Thread ? OwnerIndex{thread_index(), block_size()} : warp;
    if constexpr (Outer.owner == Owner::Warp) return {lane_index(), 32};
    if constexpr (Outer.owner == Owner::Block) return in_block;
    const OwnerIndex block = {block_index(), block_count()};
    return inner.owner == Owner::Block ? block : nest(block, in_block);
  }

  static OwnerIndex nest(OwnerIndex outside, OwnerIndex inside) {
    return {outside.index * inside.count + inside.index, outside.count * inside.count};
  }

  static OwnerIndex owner_index_on(int axis) {
    OwnerIndex x = {blockIdx.x, gridDim.x};
    OwnerIndex y = {blockIdx.y, gridDim.y};
    OwnerIndex z = {blockIdx.z, gridDim.z};
    if constexpr (inner.owner == Owner::Warp) x = nest(x, {warp_index(), warp_count()});
    if constexpr (inner.owner == Owner::Thread) {
      x = nest(x, {threadIdx.x, blockDim.x});
      y = nest(y, {threadIdx.y, blockDim.y});
      z = nest(z, {threadIdx.z, blockDim.z});
    }
    const int later = int{axis < 1 && is_cut(1)} + int{axis < 2 && Rank == 3 && is_cut(2)};
    if (later == 0) return x;
    if (cut_axes == 2) return nest(z, y);
    return later == 1 ? y : z;
  }

  /// Of a fixed tile, also those beyond the array's edge, so that a thread's place in it is the same in every tile.
  Index cells_on(int axis) const {
    if (!is_cut(axis)) return 1;
    const Index extent = Outer.sizes[axis] == whole ? view_.layout().extents[axis] : Outer.sizes[axis];
    return uint64_t(extent + inner.sizes[axis] - 1) / uint64_t(inner.sizes[axis]);
  }

  Index cell_count() const { return cells_on(0) * (Rank > 1 ? cells_on(1) : 1) * (Rank > 2 ? cells_on(2) : 1); }

  /// A number that is too high lands outside the array, on the first axis that is cut.
  auto numbered(uint64_t number) const {
    constexpr int first = cut_axes == 0 || is_cut(0) ? 0 : 2 - int{is_cut(1)};
    Index cell[Rank] = {};
#pragma unroll
    for (int axis = Rank - 1; axis > first; --axis) {
      const uint64_t count = simt::max(cells_on(axis), 1);
      cell[axis] = number % count;
      number /= count;
    }
    cell[first] = number;
    return at(cell);
  }

  template <int Axis, class Visit> void visit_from(Index (&cell)[Rank], Visit& visit) const {
    if constexpr (Axis == Rank) {
      if (auto found = at(cell)) visit(found);
    } else if constexpr (!is_cut(Axis)) {
      visit_from<Axis + 1>(cell, visit);
    } else {
      for (cell[Axis] = owner_index_on(Axis).index; cell[Axis] < cells_on(Axis);
           cell[Axis] += owner_index_on(Axis).count)
        visit_from<Axis + 1>(cell, visit);
    }
  }

  auto at(const Index (&cell)[Rank]) const {
    Layout<T, Rank> layout = view_.layout();
    Index starts[Rank];
    Index missing_index = 0;
    Index missing_extent = 0;
    bool exists = !is_void_;
#pragma unroll
    for (int axis = 0; axis < Rank; ++axis) {
      const Index size = inner.sizes[axis];
      const Index offset = cell[axis] * size;
      Index& extent = layout.extents[axis];
      // The product may have wrapped.
      const bool is_near = size == 1 || detail::is_below(cell[axis], size == whole ? 1 : (Index{1} << 62) / size);
      const bool is_inside = is_near && detail::is_below(offset, extent);
      starts[axis] = origin_.start(axis) + offset;
      if (!is_inside) missing_index = starts[axis], missing_extent = origin_.start(axis) + extent;
      exists &= is_inside;
      layout.address += offset * layout.strides[axis];
      if (size != whole) extent = size == 1 ? 1 : simt::min(size, extent - offset);
    }
    const Origin<Rank> origin(starts);
    // A thread's piece drops its leading axes of one element, so that a row is indexed as a row.
    constexpr int dropped = inner.sizes[0] != 1                ? 0
                            : Rank == 1 || inner.sizes[1] != 1 ? 1
                                                               : 2 + int{inner.sizes[2] == 1 && Rank == 3};
    if constexpr (inner.owner != Owner::Thread) {
      return Part::descend<Cuts...>(origin, layout, !exists);
    } else if constexpr (dropped == Rank) {
      return Slot<T, Rank>(origin, layout.address, exists, missing_index, missing_extent);
    } else {
      Layout<T, Rank - dropped> own{layout.address, {}, {}};
#pragma unroll
      for (int axis = dropped; axis < Rank; ++axis) {
        own.extents[axis - dropped] = exists ? layout.extents[axis] : 0;
        own.strides[axis - dropped] = layout.strides[axis];
      }
      return Piece<T, Rank, Rank - dropped>(origin, own, exists);
    }
  }

  template <Cut... Rest> static auto descend(Origin<Rank> origin, const Layout<T, Rank>& layout, bool is_void) {
    return Part<T, Rank, Rest...>(origin, layout, is_void);
  }

  // The frontend builds a kernel's parameter as this view, followed by zeros.
  View<T, Rank, Right::Own> view_;
  Origin<Rank> origin_;
  /// It lies outside the array, and its view means nothing.
  bool is_void_;
};

/// A range of cells, and its own iterator.
template <class Cells> class CellIterator {
public:
  FERRULE_RAW CellIterator(Cells cells, Index number) : cells_(cells), number_(number) {}

  CellIterator begin() const { return *this; }
  decltype(nullptr) end() const { return nullptr; }
  bool operator!=(decltype(nullptr) /*end*/) const { return bool(operator*()); }
  auto operator*() const { return cells_.numbered(number_); }
  /// It stops past the last cell, so that it cannot wrap round to another's.
  void operator++() {
    if (operator!=(nullptr)) number_ += Cells::owner_index().count;
  }

private:
  Cells cells_;
  Index number_;
};

constexpr Cut all_of_grid = {Owner::Grid, 0, {whole, whole, whole}};

} // namespace types

/// The cuts. Each takes a cell's size on each axis, or nothing for single elements.
template <detail::Integer... Sizes> constexpr types::Cut per_thread(Sizes... sizes) {
  return types::cut(types::Owner::Thread, sizes...);
}
template <detail::Integer... Sizes> constexpr types::Cut per_warp(Sizes... sizes) {
  return types::cut(types::Owner::Warp, sizes...);
}
template <detail::Integer... Sizes> constexpr types::Cut per_block(Sizes... sizes) {
  return types::cut(types::Owner::Block, sizes...);
}

/// A kernel's writable parameters: `Disjoint<float>`, `Disjoint2D<float, per_block(64, 64), per_thread(4, 4)>`.
template <class T, types::Cut... Cuts> using Disjoint = types::Part<T, 1, types::all_of_grid, Cuts...>;
template <class T, types::Cut... Cuts> using Disjoint2D = types::Part<T, 2, types::all_of_grid, Cuts...>;
template <class T, types::Cut... Cuts> using Disjoint3D = types::Part<T, 3, types::all_of_grid, Cuts...>;

template <class T, int Rank, types::Cut... Cuts> bool aligned(types::Part<T, Rank, Cuts...> part, size_t bytes) {
  return reinterpret_cast<uint64_t>(part.data()) % bytes == 0;
}

} // namespace ferrule::simt
