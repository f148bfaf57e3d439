// A block's shared memory. Each thread writes only the elements that are assigned to it, any thread reads any element,
// and any thread updates any element atomically. The linker refuses two of these three without a barrier between them.
#pragma once

#include "disjoint.hpp"

namespace ferrule::simt {

namespace detail {

/// The frontend reads these by value.
enum class Phase : uint8_t { Owning = 0, Reading = 1, Updating = 2 };

/// Memory of its own for each place where this is inlined. It has `most` bytes unless `bytes` is a constant by then.
void* allocate_shared(size_t bytes, size_t most, size_t align) asm("ferrule.shared");
/// Returns the address, marked with how it is used, for the linker's check of the barriers.
void* enter_phase(void* address, Phase phase) asm("ferrule.phase");

/// A barrier, but only inside a loop, where the memory that was just read will be written again.
void release_shared() asm("ferrule.release");

template <class T> T* in_phase(T* address, Phase phase) { return static_cast<T*>(detail::enter_phase(address, phase)); }

#ifdef __CUDA_ARCH__
/// The frontend calls this for each DynamicShared.
__attribute__((used)) inline void clear_shared(char* address, Index count, Index size) asm("ferrule.clear_shared");
inline void clear_shared(char* address, Index count, Index size) {
  for (Index index = thread_index(); index < count; index += block_size())
    __builtin_memset(in_phase(address, Phase::Owning) + index * size, 0, size);
}
#endif

} // namespace detail

namespace types {

template <class T, Cut Shape> class SharedMemory {
  static constexpr int rank = Shape.rank;

public:
  SharedMemory& operator=(const SharedMemory&) = delete;

  /// As for a Disjoint: the elements are numbered row by row, and assigned round-robin to the block's threads.
  auto mine(unsigned round = 0) const { return part().mine(round); }
  auto each() const { return part().each(); }
  template <class Visit> void for_each(Visit&& visit) const { part().for_each(visit); }

  View<T, rank, Right::Read> view() const { return in<Right::Read>(detail::Phase::Reading); }
  operator View<T, rank, Right::Read>() const { return view(); }
  template <detail::Integer Integer> decltype(auto) operator[](Integer index) const { return view()[index]; }
  template <detail::Integer... Indices> decltype(auto) operator()(Indices... indices) const {
    return view()(indices...);
  }

  View<T, rank, Right::AtomicInBlock> atomic() const { return in<Right::AtomicInBlock>(detail::Phase::Updating); }

  Index size() const { return view_.size(); }
  Index rows() const { return view_.rows(); }
  Index columns() const { return view_.columns(); }
  FERRULE_RAW T* data() const { return view_.data(); }

protected:
  FERRULE_RAW explicit SharedMemory(const Layout<T, rank>& layout) : view_(layout) {}
  SharedMemory(const SharedMemory&) = default;

private:
  template <Right Rights> View<T, rank, Rights> in(detail::Phase phase) const {
    Layout<T, rank> layout = view_.layout();
    layout.address = detail::in_phase(layout.address, phase);
    return View<T, rank, Rights>(layout);
  }

  Part<T, rank, Shape> part() const { return {{}, in<Right::Own>(detail::Phase::Owning).layout()}; }

  View<T, rank, Right::Own> view_;
};

/// Each thread zeroes its own elements, which costs nothing where it overwrites them.
template <class T, Index Padding, Index... Extents>
class __attribute__((annotate("ferrule.local"))) StaticShared
    : public SharedMemory<T, types::cut(Owner::Block, Extents...)> {
  static constexpr int rank = sizeof...(Extents);
  static_assert(((Extents > 0 && Extents < (1 << 18)) && ...) && Padding >= 0 && Padding < (1 << 18));

public:
  StaticShared() : StaticShared::SharedMemory(allocate()) {
    this->for_each([](Slot<T, rank> slot) { __builtin_memset(slot.operator->(), 0, sizeof(T)); });
  }
  StaticShared(const StaticShared&) = delete;

private:
  static Layout<T, rank> allocate() {
    Layout<T, rank> layout{nullptr, {Extents...}, {}};
    Index count = 1;
#pragma unroll
    for (int axis = rank - 1; axis >= 0; --axis) {
      layout.strides[axis] = count;
      count *= layout.extents[axis] + (axis == rank - 1 ? Padding : 0);
    }
    constexpr Index last = (Extents, ...);
    constexpr Index elements = (Extents * ...) / last * (last + Padding);
    static_assert(elements <= Index((48 << 10) / sizeof(T)), "a Shared has at most 48 KB; use DynamicShared for more");
    constexpr size_t bytes = elements * sizeof(T);
    layout.address = static_cast<T*>(detail::allocate_shared(bytes, bytes, simt::max(alignof(T), 16U)));
    return layout;
  }
};

} // namespace types

/// A local variable of one to three dimensions, which starts as zeros.
template <class T, Index... Extents> using Shared = types::StaticShared<T, 0, Extents...>;
/// With one unused element after each row, so that the elements of a column lie in different banks.
template <class T, Index... Extents> using PaddedShared = types::StaticShared<T, 1, Extents...>;

/// A kernel's parameter, which starts as zeros. A launch gives its size, unless FERRULE_REQUIRES says what that is.
template <class T>
class __attribute__((annotate("ferrule.dynamic"))) DynamicShared
    : public types::SharedMemory<T, types::cut(types::Owner::Block, whole)> {
public:
  /// How a launch from the host gives the size.
  FERRULE_RAW DynamicShared(Index size) : DynamicShared::SharedMemory({nullptr, {size}, {1}}) {}
};

} // namespace ferrule::simt
