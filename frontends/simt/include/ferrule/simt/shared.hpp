// A block's shared memory. Each thread writes only the elements that are assigned to it, any thread reads any element,
// and any thread updates any element atomically. The linker refuses two of these three without a barrier between them.
// Writes at a computed index and asynchronous copies are left to its prover.
#pragma once

#include "disjoint.hpp"

namespace ferrule::simt {

namespace detail {

/// The frontend reads these by value.
enum class Phase : uint8_t {
  Owning = 0,
  Reading = 1,
  Updating = 2,
  Unowned = 3,
  ReadingRemote = 4,
  UpdatingRemote = 5
};

/// Memory of its own for each place where this is inlined. It has `most` bytes unless `bytes` is a constant by then.
void* allocate_shared(size_t bytes, size_t most, size_t align) asm("ferrule.shared");
/// Returns the address, marked with how it is used, for the linker's check of the barriers. In a remote phase, it is
/// that of the same memory in the cluster's block of that rank.
void* enter_phase(void* address, int rank, Phase phase) asm("ferrule.phase");

/// A barrier, but only inside a loop, where the memory that was just read will be written again.
void release_shared() asm("ferrule.release");

template <class T> T* in_phase(T* address, Phase phase, int rank = 0) {
  return static_cast<T*>(detail::enter_phase(address, rank, phase));
}

#if __CUDA_ARCH__ >= 800
constexpr bool has_async_copies = true;
#else
constexpr bool has_async_copies = false;
#endif

/// Calls the function with the indices as separate arguments.
template <int Rank, class Function> decltype(auto) spread_indices(const Index (&indices)[Rank], Function function) {
  if constexpr (Rank == 1)
    return function(indices[0]);
  else if constexpr (Rank == 2)
    return function(indices[0], indices[1]);
  else
    return function(indices[0], indices[1], indices[2]);
}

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

  /// All elements, to read and write at any index. The link fails unless it proves that no two threads race on one.
  View<T, rank, Right::Own> span() const { return in<Right::Own>(detail::Phase::Unowned); }

  /// Starts to copy N elements of a row of `source`, with zeros for what lies outside it. They have arrived after
  /// commit_copies() and wait_for_copies(). The link proves that nothing uses them earlier.
  template <Index N, int Rank, Right Rights>
  void copy_async(const Index (&to)[rank], View<T, Rank, Rights> source, const Index (&from)[Rank]) const {
    constexpr size_t bytes = sizeof(T) * N;
    static_assert(detail::Scalar<T> && (bytes == 4 || bytes == 8 || bytes == 16),
                  "an asynchronous copy moves 4, 8 or 16 bytes of numbers");
    const auto target = span();
    detail::spread_indices(to, [&](auto... there) {
      detail::spread_indices(from, [&](auto... here) {
        if constexpr (detail::has_async_copies) {
          const T* address = detail::masked(source.locate(here...));
          if (target.template is_whole_pack<N>(there...) && source.template is_whole_pack<N>(here...) &&
              __nvvm_isspacep_global(address)) {
            asm volatile(
                (detail::Assembly("cp.async", bytes == 16 ? ".cg" : ".ca", ".shared.global [%0], [%1], %2;"))::"l"(
                    (__attribute__((address_space(3))) T*)detail::masked(target.locate(there...))),
                "l"((const __attribute__((address_space(1))) T*)address), "n"(bytes)
                : "memory");
            return;
          }
        }
        target.store(source.template load_or_zero<N>(here...), there...);
      });
    });
  }

  /// The same array in the cluster's block of that rank.
  View<T, rank, Right::Read> view_in_block(int block) const {
    return in_block<Right::Read>(detail::Phase::ReadingRemote, block);
  }
  View<T, rank, Right::AtomicInDevice> atomic_in_block(int block) const {
    return in_block<Right::AtomicInDevice>(detail::Phase::UpdatingRemote, block);
  }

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

  template <Right Rights> View<T, rank, Rights> in_block(detail::Phase phase, int block) const {
    const bool exists = detail::check_index(block, cluster_size());
    Layout<T, rank> layout = view_.layout();
    layout.address = detail::in_phase(layout.address, phase, exists ? block : 0);
    if (!exists) layout.extents[0] = 0;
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

/// Makes a group of this thread's asynchronous copies since the last group.
inline void commit_copies() {
  if constexpr (detail::has_async_copies) asm volatile("cp.async.commit_group;" ::: "memory");
}
/// Waits for all of this thread's groups but the last `Pending`. Other threads see their elements after a barrier.
template <int Pending = 0> void wait_for_copies() {
  static_assert(Pending >= 0);
  if constexpr (detail::has_async_copies) asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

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
