// Hopper's Tensor Memory Accelerator (TMA), which copies boxes of an array, and the mbarriers that it signals.
#pragma once

#include "staged.hpp"

namespace ferrule::tile::detail {

/// Reads the flag of abi/tensor_map.hpp, which the launch sets if TMA can handle the array's address and strides.
inline bool is_usable(const void* map) { return map != nullptr && static_cast<const uint32_t*>(map)[32] != 0; }

/// TMA's coordinates have 32 bits. No array that has a tensor map reaches the clamped values, so they stay outside.
inline int box_coordinate(Index coordinate) { return int(clamp(coordinate, -(1 << 30), 1 << 30)); }

inline void wait_for_phase(uint32_t barrier, int parity) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
          barrier),
      "r"(parity)
      : "memory");
}

/// True in one lane of the warp. Unlike a test of the lane's index, it tells ptxas that just one issues what follows.
inline bool is_elected() {
  uint32_t is_chosen = 0;
  asm volatile("{ .reg .pred chosen; elect.sync _|chosen, 0xffffffff; selp.u32 %0, 1, 0, chosen; }" : "=r"(is_chosen));
  return is_chosen != 0;
}

inline void arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

inline void arrive_in_block(uint32_t barrier, int block) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(barrier, block)) : "memory");
}

inline void expect_bytes(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

/// The mbarrier's phase then also waits for this thread's cp.async so far.
inline void expect_async_copies(uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

/// The mbarrier's phase then also waits until TMA has delivered `bytes`.
inline void arrive_and_expect(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

constexpr const char* box_ranks[] = {"", "", "2d", "3d", "4d"};
constexpr const char* box_operands[] = {"", "", "[%0, {%3, %4}]", "[%0, {%3, %4, %5}]", "[%0, {%3, %4, %5, %6}]"};

enum class Move : uint8_t {
  Load,
  /// A load into both blocks of a cluster of two, which signals the barrier in each.
  Multicast,
  /// Into the L2 cache.
  Prefetch,
  Store,
};

constexpr Text spell_move(Move move, int rank, bool has_policy) {
  const char* hint = has_policy ? ".L2::cache_hint" : "";
  const char* end = has_policy ? ", %8;" : ";";
  if (move == Move::Store)
    return {"cp.async.bulk.tensor.", box_ranks[rank], ".global.shared::cta.bulk_group ", box_operands[rank], ", [%1];"};
  if (move == Move::Prefetch)
    return {"cp.async.bulk.prefetch.tensor.", box_ranks[rank], ".L2.global", hint, " ", box_operands[rank], end};
  return {"cp.async.bulk.tensor.",
          box_ranks[rank],
          ".shared::cluster.global.mbarrier::complete_tx::bytes",
          move == Move::Multicast ? ".multicast::cluster" : "",
          hint,
          " [%1], ",
          box_operands[rank],
          ", [%2]",
          move == Move::Multicast ? ", %7" : "",
          end};
}

/// Moves the box that starts `rows` and `columns` past `start`. Only a load signals the barrier. What `IsStreamed` is
/// the first to leave the L2 cache.
template <Move How, bool IsStreamed = false, int Rank>
void move_box(const void* map, const Point<Rank>& start, int rows, int columns, uint32_t memory = 0,
              uint32_t barrier = 0) {
  constexpr Text text = spell_move(How, Rank, IsStreamed);
  uint64_t policy = 0;
  if constexpr (IsStreamed) asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  // NOLINTNEXTLINE(readability-redundant-parentheses): asm needs them
  asm volatile((text)::"l"(map), "r"(memory), "r"(barrier), "r"(box_coordinate(start.on[Rank - 1]) + columns),
               "r"(box_coordinate(start.on[Rank - 2]) + rows), "r"(box_coordinate(start.on[max(Rank - 3, 0)])),
               "r"(box_coordinate(start.on[0])), "h"(uint16_t{3}), "l"(policy)
               : "memory");
}

/// The shared memory from which TMA stores a tile: two boxes for each warp, filled alternately.
char* staging_buffer(int bytes) asm("ferrule.tile.staging_buffer");

inline void wait_for_box_stores() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

/// Stores a matrix asynchronously. Each warp stages its own rows and hands them to TMA box by box, so no warp waits for
/// another.
template <class T, Shape S, int RowBytes = 128> struct BoxStore {
  static constexpr Tiling tiling{S};
  static constexpr Layout layout = layout_of(S);
  static constexpr Panels box{16, RowBytes};
  static constexpr int box_columns = RowBytes / sizeof(T);
  static constexpr int box_bytes = 16 * RowBytes;
  static constexpr bool is_possible = is_hopper && S.rank >= 2 && S.rows() >= 16 && S.from_end(1) == S.rows() &&
                                      layout.copies() == 0 && tiling.warp_columns >= box_columns && sizeof(T) > 1;

  /// TMA cuts a box short only at a multiple of 16 bytes, and would write past any other edge.
  static bool stays_inside(const Strided<T, S.rank>& array, const Point<S.rank>& start) {
    constexpr int columns = S.columns();
    return min(array.extents[S.rank - 1] - start.on[S.rank - 1], columns) * sizeof(T) % 16 == 0;
  }

  static void run(const void* map, const Point<S.rank>& start, const Registers<T, layout.count()>& values) {
    constexpr int row_warps = tiling.row_warps;
    constexpr int warp_columns = tiling.warp_columns;
    constexpr int boxes_across = warp_columns / box_columns;
    constexpr int boxes = tiling.row_repeats * boxes_across;
    char* mine = staging_buffer(warps * 2 * box_bytes) + warp() * 2 * box_bytes;
    const unsigned own = place_in<box>(lane() / 4, lane() % 4 * 2 * sizeof(T));
    FERRULE_UNROLL for (int number = 0; number < boxes; ++number) {
      const int repeat = number / boxes_across;
      const int column = number % boxes_across * box_columns;
      char* memory = mine + number % 2 * box_bytes;
      // An earlier store to the same elements must not land later.
      if (number == 0) wait_for_box_stores();
      if (number >= 2) asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
      sync_lanes();
      FERRULE_UNROLL for (int pair = 0; pair < box_columns / 4; ++pair) {
        const int at = (2 * repeat + pair % 2) * (warp_columns / 4) + column / 4 + pair / 2 * 2;
        const unsigned fixed = place_in<box>(pair % 2 * 8, pair / 2 * 8 * sizeof(T));
        *reinterpret_cast<Lanes<T, 2>*>(memory + join_places(own, fixed)) =
            Lanes<T, 2>{values.at[at], values.at[at + 1]};
      }
      publish_shared();
      sync_lanes();
      if (lane() != 0) continue;
      move_box<Move::Store>(map, start, (repeat * row_warps + warp() % row_warps) * 16,
                            warp() / row_warps * warp_columns + column, shared_address(memory));
      asm volatile("cp.async.bulk.commit_group;" ::: "memory");
    }
  }
};

} // namespace ferrule::tile::detail
