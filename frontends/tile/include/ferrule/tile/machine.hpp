// The threads that run a tile program, and the markers that the frontend replaces once it has inlined the program.
#pragma once

#include <ferrule/simt/atomic.hpp>

#define FERRULE_UNROLL _Pragma("unroll")

namespace ferrule::tile {

using simt::bf16, simt::f16, simt::f8e4m3, simt::f8e5m2, simt::Index, simt::Plain;
using simt::ceil_div, simt::clamp, simt::max, simt::min, simt::sm_count;

/// A float without its 13 lowest bits, which is what tensor cores multiply.
class tf32 { // NOLINT(readability-identifier-naming): like f16 and bf16
public:
  tf32() = default;
  explicit constexpr tf32(float value) : bits_(__builtin_bit_cast(uint32_t, value) & ~0x1fffU) {}
  constexpr operator float() const { return __builtin_bit_cast(float, bits_ & ~0x1fffU); }

private:
  uint32_t bits_;
};

namespace detail {

using simt::detail::Assembly, simt::detail::Choose, simt::detail::Float8, simt::detail::Integer, simt::detail::Number,
    simt::detail::Scalar;

/// Two warpgroups hold the tiles. A third may feed the pipelines.
constexpr int thread_bits = 8;
constexpr int lane_bits = 5;
constexpr int threads = 1 << thread_bits;
constexpr int warps = threads >> lane_bits;
constexpr int producer_threads = 128;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool is_hopper = true;
#else
constexpr bool is_hopper = false;
#endif

#if __CUDA_ARCH__ >= 900
constexpr bool has_clusters = true;
#else
constexpr bool has_clusters = false;
#endif

/// What a tensor map is for. A kernel has no producer unless it can have all of those for `Loads`.
enum class MapUse : uint8_t { Stores, Loads, Pages };

// frontends/tile/markers.hpp says what becomes of these.
void together(Index value = 0) asm("ferrule.tile.together");
uint32_t agreed(uint32_t word) asm("ferrule.tile.agreed");
uint32_t program(int axis) asm("ferrule.tile.program");
int warp_index() asm("ferrule.tile.warp");
int rank_in_cluster() asm("ferrule.tile.rank");
char* scratch(int bytes) asm("ferrule.tile.scratch");
void note_write() asm("ferrule.tile.write");
void note_product(int accumulators) asm("ferrule.tile.product");
bool has_producer() asm("ferrule.tile.has_producer");
const void* tensor_map(const void* array, int rows, int columns, int use) asm("ferrule.tile.tensor_map");

inline int thread() { return __nvvm_read_ptx_sreg_tid_x() & (threads - 1); }
inline int lane() { return thread() & 31; }
/// ptxas knows that this is the same in all lanes.
inline int warp() { return warp_index() & (warps - 1); }

inline void sync_threads() {
  together();
  asm volatile("bar.sync 0, %0;" ::"n"(threads) : "memory");
}
inline void sync_lanes() { __nvvm_bar_warp_sync(~0U); }

/// Lets TMA and wgmma see what this thread has written to shared memory.
inline void publish_shared() {
  if constexpr (is_hopper) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

inline uint32_t shared_address(const void* address) {
  return uint32_t(uint64_t((const __attribute__((address_space(3))) void*)address));
}

/// The same place in the shared memory of another block of the cluster.
inline uint32_t address_in_block(uint32_t address, int block) {
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(address), "r"(block));
  return address;
}

/// Copies the first `bytes` of 16 to shared memory, and zeroes the rest.
inline void start_async_copy(uint32_t to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to),
               "l"((const __attribute__((address_space(1))) void*)from), "r"(bytes)
               : "memory");
}

/// `value` with `change` applied to each of its 32-bit words.
template <class T, class Change> FERRULE_SHARES T change_words(const T& value, Change change) {
  uint32_t words[(sizeof(T) + 3) / 4] = {};
  __builtin_memcpy(words, __builtin_addressof(value), sizeof(T));
  FERRULE_UNROLL for (uint32_t& word : words) word = change(word);
  T result(value);
  __builtin_memcpy(__builtin_addressof(result), words, sizeof(T));
  return result;
}

template <class T> T from_lane_across(const T& value, int mask) {
  return detail::change_words(value, [=](int word) { return __nvvm_shfl_sync_bfly_i32(~0U, word, mask, 31); });
}

template <class T> T pick(bool condition, T yes, T no) { return condition ? yes : no; }

/// What stands for an array's element while it is only moved.
template <class T> using Lane = Choose<Float8<T>, uint8_t, T>;

template <class T, int N> struct Vector {
  using Type __attribute__((ext_vector_type(N))) = Choose<__is_same(T, bool), uint8_t, Lane<T>>;
};
/// Numbers that move in one access.
template <class T, int N> using Lanes = Vector<T, N>::Type;

} // namespace detail
} // namespace ferrule::tile
