// Borrowed arrays of one to three dimensions, whose every access is checked.
//
// A view cannot be assigned, so it borrows only from what existed before it. With zeroed bytes it is empty.
#pragma once

#include "atomic.hpp"

namespace ferrule::simt {

template <class T, Index N, size_t Align = alignof(T)> struct Array;

/// Numbers that move in one access of up to 16 bytes.
template <class T, Index N> using Pack = Array<T, N, sizeof(T) * N>;

namespace detail {
template <class T, Index N> struct Vector {
  static_assert(Scalar<T> && !__is_same(T, bool) && (N & (N - 1)) == 0, "a wide access moves 1, 2, 4, 8 or 16 numbers");
  using Type __attribute__((ext_vector_type(N))) = Choose<Float8<T>, uint8_t, T>;
};
template <class T, Index N> using Lanes = Vector<T, N>::Type;

/// For `#pragma unroll` on a loop over N elements. Unrolling it fully lets an array live in registers. A thread has 255
/// of those, so a longer array stays in memory whatever is done, and more unrolling would only make the code larger.
template <Index N> constexpr int unroll_count = N > 256 ? 4 : int(max(N, 2));
} // namespace detail

namespace types {

/// The frontend reads these by value.
enum class Right : uint8_t { Read = 0, Own = 1, AtomicInBlock = 2, AtomicInDevice = 3, AtomicInSystem = 4 };

/// The frontend builds views in this layout.
template <class T, int Rank> struct Layout {
  T* address;
  Index extents[Rank];
  Index strides[Rank];
};

template <class Elements> class Cursor;

/// Unless `IsStrided`, the elements along the last axis are adjacent.
template <class T, int Rank, Right Rights, bool IsStrided = false>
class __attribute__((annotate("ferrule.view", Rights, Rank, IsStrided))) FERRULE_SHARES View {
  static_assert(Rank >= 1 && Rank <= 3, "a view has one to three dimensions");
  static_assert(Plain<T>, "the elements of a view must be plain data, which is not const and borrows nothing");
  static constexpr bool is_atomic = Rights >= Right::AtomicInBlock;

public:
  View() = default;
  FERRULE_RAW explicit View(const Layout<T, Rank>& layout) : layout_(layout) {}
  FERRULE_RAW View(T* address, Index size)
    requires(Rank == 1)
      : layout_{address, {size}, {1}} {}
  /// A writable view converts to a read-only one, and any view to a strided one.
  template <Right Theirs, bool TheyAreStrided>
    requires((Theirs == Rights || (Theirs == Right::Own && Rights == Right::Read)) && TheyAreStrided <= IsStrided)
  View(const View<T, Rank, Theirs, TheyAreStrided>& other) : layout_(other.layout()) {}
  View(const View&) = default;
  View& operator=(const View&) = delete;

  FERRULE_RAW detail::Choose<Rights == Right::Read, const T, T>* data() const { return layout_.address; }
  FERRULE_RAW Layout<T, Rank> layout() const {
    Layout<T, Rank> result = layout_;
    if constexpr (!IsStrided) result.strides[Rank - 1] = 1;
    return result;
  }

  template <int Axis> Index extent() const { return layout_.extents[checked_axis<Axis>()]; }
  /// In elements.
  template <int Axis> Index stride() const { return layout().strides[checked_axis<Axis>()]; }
  Index size() const
    requires(Rank == 1)
  {
    return extent<0>();
  }
  Index planes() const { return extent<Rank - 3>(); }
  Index rows() const { return extent<Rank - 2>(); }
  Index columns() const { return extent<Rank - 1>(); }
  bool empty() const { return extent<0>() == 0 || extent<Rank / 2>() == 0 || extent<Rank - 1>() == 0; }

  template <detail::Integer... Indices>
    requires(sizeof...(Indices) == Rank)
  bool contains(Indices... indices) const {
    int axis = 0;
    return (detail::is_below(Index(indices), layout_.extents[axis++]) && ...);
  }

  /// A copy of an element that is read, a reference to one that is owned, or an AtomicElement.
  template <detail::Integer... Indices>
    requires(sizeof...(Indices) == Rank)
  decltype(auto) operator()(Indices... indices) const {
    int axis = 0;
    const bool is_valid = (detail::check_index(Index(indices), layout_.extents[axis++]) && ...);
    T* address = locate(indices...);
    if constexpr (is_atomic) {
      return AtomicElement<T, MemoryScope(int(Rights) - int(Right::AtomicInBlock))>(address, is_valid);
    } else if constexpr (Rights == Right::Own) {
      return *detail::guarded(address, is_valid);
    } else {
      return copy(detail::guarded(address, is_valid));
    }
  }

  /// An element, a row of a matrix, or a plane of a volume.
  template <detail::Integer Integer> decltype(auto) operator[](Integer index) const {
    if constexpr (Rank == 1) {
      return (*this)(index);
    } else {
      const bool is_valid = detail::check_index(Index(index), extent<0>());
      Layout<T, Rank - 1> inner{layout_.address + Index(index) * stride<0>(), {}, {}};
#pragma unroll
      for (int axis = 1; axis < Rank; ++axis) {
        inner.extents[axis - 1] = is_valid ? layout_.extents[axis] : 0;
        inner.strides[axis - 1] = layout_.strides[axis];
      }
      return View<T, Rank - 1, Rights, IsStrided>(inner);
    }
  }

  /// `count` elements, rows or planes, from `start`.
  template <int Axis = 0> View subview(Index start, Index count) const {
    Layout<T, Rank> part = layout_;
    part.address += start * stride<Axis>();
    part.extents[Axis] = detail::check_range(start, count, extent<Axis>()) ? count : 0;
    return View(part);
  }

  View<T, 2, Rights, true> transposed() const
    requires(Rank == 2)
  {
    return View<T, 2, Rights, true>({layout_.address, {columns(), rows()}, {stride<1>(), stride<0>()}});
  }

  /// N elements along the last axis: in one access where they are aligned for it, and else one by one.
  template <Index N, detail::Integer... Indices>
    requires(sizeof...(Indices) == Rank && !IsStrided && !is_atomic)
  Pack<T, N> load(Indices... indices) const {
    const bool is_valid = check_run<N>(indices...);
    const T* address = locate(indices...);
    if (__builtin_is_aligned(address, sizeof(T) * N))
      return unpack<N>(*detail::guarded(reinterpret_cast<const Lanes<N>*>(detail::masked(address)), is_valid));
    return __builtin_bit_cast(Pack<T, N>, *detail::guarded(reinterpret_cast<const Array<T, N>*>(address), is_valid));
  }

  /// As load(), but what lies outside the view is zero, and no fault.
  template <Index N, detail::Integer... Indices>
    requires(sizeof...(Indices) == Rank && !IsStrided && !is_atomic)
  Pack<T, N> load_or_zero(Indices... indices) const {
    const T* address = detail::masked(locate(indices...));
    if (is_whole_pack<N>(indices...)) return unpack<N>(*reinterpret_cast<const Lanes<N>*>(address));
    Pack<T, N> result{};
#pragma unroll detail::unroll_count < N>
    for (Index lane = 0; lane < N; ++lane)
      if (contains_lane(lane, indices...)) result.elements[lane] = address[lane];
    return result;
  }

  template <Index N, size_t Align, detail::Integer... Indices>
    requires(sizeof...(Indices) == Rank && !IsStrided && Rights == Right::Own)
  void store(Array<T, N, Align> values, Indices... indices) const {
    const bool is_valid = check_run<N>(indices...);
    T* address = locate(indices...);
    if (__builtin_is_aligned(address, sizeof(T) * N))
      *detail::guarded(reinterpret_cast<Lanes<N>*>(detail::masked(address)), is_valid) =
          __builtin_bit_cast(Lanes<N>, values);
    else
      *detail::guarded(reinterpret_cast<Array<T, N>*>(address), is_valid) = __builtin_bit_cast(Array<T, N>, values);
  }

  /// As store(), but what lies outside the view is left out, and no fault.
  template <Index N, size_t Align, detail::Integer... Indices>
    requires(sizeof...(Indices) == Rank && !IsStrided && Rights == Right::Own)
  void store_inside(Array<T, N, Align> values, Indices... indices) const {
    T* address = detail::masked(locate(indices...));
    if (is_whole_pack<N>(indices...)) {
      *reinterpret_cast<Lanes<N>*>(address) = __builtin_bit_cast(Lanes<N>, values);
      return;
    }
#pragma unroll detail::unroll_count < N>
    for (Index lane = 0; lane < N; ++lane)
      if (contains_lane(lane, indices...)) address[lane] = values.elements[lane];
  }

  /// Adds to N elements of a row, or stores them, in vector instructions where the GPU has those. Each element is a
  /// relaxed atomic of its own.
  template <Index N, size_t Align, detail::Integer... Indices>
    requires(sizeof...(Indices) == Rank && !IsStrided && is_atomic)
  void add(Array<T, N, Align> values, Indices... indices) const {
    update<detail::Operation::Add>(values, indices...);
  }
  template <Index N, size_t Align, detail::Integer... Indices>
    requires(sizeof...(Indices) == Rank && !IsStrided && is_atomic)
  void store(Array<T, N, Align> values, Indices... indices) const {
    update<detail::Operation::Store>(values, indices...);
  }

  Cursor<View> begin() const { return {*this, 0}; }
  Index end() const { return extent<0>(); }

  template <class... Indices> FERRULE_RAW T* locate(Indices... indices) const {
    const Layout<T, Rank> full = layout();
    Index offset = 0;
    int axis = 0;
    ((offset += Index(indices) * full.strides[axis++]), ...);
    return full.address + offset;
  }

  /// Whether N elements lie inside, and are aligned for one access.
  template <Index N, class... Indices> FERRULE_RAW bool is_whole_pack(Indices... indices) const {
    return contains_lane(0, indices...) && contains_lane(N - 1, indices...) &&
           __builtin_is_aligned(locate(indices...), sizeof(T) * N);
  }

private:
  template <Index N> using Lanes = detail::Lanes<T, N>;

  template <Index N> static Pack<T, N> unpack(Lanes<N> lanes) { return __builtin_bit_cast(Pack<T, N>, lanes); }

  template <int Axis> static constexpr int checked_axis() {
    static_assert(Axis >= 0 && Axis < Rank, "the view has no such axis");
    return Axis;
  }

  /// Const, so that assigning to an element of a read-only view is an error even where it is a struct.
  static detail::Choose<__is_class(T), const T, T> copy(const T* address) { return detail::read_shared(address); }

  template <detail::Operation Op, Index N, size_t Align, class... Indices>
  void update(const Array<T, N, Align>& values, Indices... indices) const {
    static_assert(detail::Scalar<T> && N <= 64, "a vector atomic has up to 64 numbers");
    constexpr auto scope = MemoryScope(int(Rights) - int(Right::AtomicInBlock));
    constexpr int run = detail::atomic_run<T>(Op, scope, N);
    if (!check_run<N>(indices...)) return;
    T* address = detail::masked(locate(indices...));
    if constexpr (run > 1) {
      if (__builtin_is_aligned(address, sizeof(T) * run) && __nvvm_isspacep_global(address)) {
#pragma unroll
        for (Index lane = 0; lane < N; lane += run)
          detail::update_run<Op, scope, run>(address + lane, values.elements + lane);
        return;
      }
    }
#pragma unroll
    for (Index lane = 0; lane < N; ++lane)
      detail::atomically<Op, MemoryOrder::Relaxed, scope, T>([=] { return address + lane; }, values.elements[lane]);
  }

  template <class... Indices> bool contains_lane(Index lane, Indices... indices) const {
    int axis = 0;
    return ((++axis, detail::is_below(Index(indices) + (axis == Rank ? lane : 0), layout_.extents[axis - 1])) && ...);
  }

  template <Index N, class... Indices> bool check_run(Indices... indices) const {
    int axis = 0;
    return ((++axis == Rank ? detail::check_range(Index(indices), N, layout_.extents[axis - 1])
                            : detail::check_index(Index(indices), layout_.extents[axis - 1])) &&
            ...);
  }

  Layout<T, Rank> layout_{};
};

/// For range-based loops. It checks its accesses as the view does, so no use of it is unsafe.
template <class Elements> class Cursor {
public:
  FERRULE_RAW Cursor(Elements elements, Index index) : elements_(elements), index_(index) {}
  decltype(auto) operator*() const { return elements_[index_]; }
  void operator++() { ++index_; }
  bool operator!=(Index end) const { return index_ < end; }

private:
  Elements elements_;
  Index index_;
};

constexpr Right atomic_right(MemoryScope scope) { return Right(int(Right::AtomicInBlock) + int(scope)); }

} // namespace types

/// Read-only.
template <class T> using Slice = types::View<T, 1, types::Right::Read>;
template <class T> using View2D = types::View<T, 2, types::Right::Read>;
template <class T> using View3D = types::View<T, 3, types::Right::Read>;
/// Read-only, with any stride on the last axis too.
template <class T, int Rank = 1> using StridedView = types::View<T, Rank, types::Right::Read, true>;

/// Writable, and no other thread's.
template <class T> using Span = types::View<T, 1, types::Right::Own>;
template <class T> using Span2D = types::View<T, 2, types::Right::Own>;
template <class T> using Span3D = types::View<T, 3, types::Right::Own>;

/// Every thread may update every element, atomically.
template <class T, MemoryScope Scope = MemoryScope::Device>
using Atomic = types::View<T, 1, types::atomic_right(Scope)>;
template <class T, MemoryScope Scope = MemoryScope::Device>
using Atomic2D = types::View<T, 2, types::atomic_right(Scope)>;

/// Whether the first element's address is a multiple of `bytes`. In FERRULE_REQUIRES it makes load() and store() free
/// of their test.
template <class T, int Rank, types::Right Rights, bool IsStrided>
bool aligned(types::View<T, Rank, Rights, IsStrided> view, size_t bytes) {
  return reinterpret_cast<uint64_t>(view.data()) % bytes == 0;
}

} // namespace ferrule::simt
