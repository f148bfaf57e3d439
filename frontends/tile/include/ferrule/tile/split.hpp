// A reduction that is split into parts, which may run at the same time.
//
// A product of 16 x 16384 by 16384 x 4096 has too few tiles to occupy a GPU, but each tile's sum has work enough for
// several blocks. split() calls a function for each part of such a sum, and combines the results in the parts' order.
// That is its whole meaning, and one block can do it in a loop.
//
// From sm_90, the frontend gives each program a cluster instead, with a block for each part. All of them run the
// program up to the split, which is harmless since it has written nothing yet. Each then computes its own part, and
// leaves the result in its shared memory. From there on, each warp goes on in just one block, its home, and first reads
// what its twins have left in the others. So every store of the program is still made once:
//
//   block 0    part 0 ... | warps 0, 2, 4, 6 combine parts 0 and 1, and store
//   block 1    part 1 ... | warps 1, 3, 5, 7 combine parts 0 and 1, and store
//
// If the warps need each other after the split, block 0 is the home of them all. Either way the bits are the loop's.
#pragma once

#include "arithmetic.hpp"

namespace ferrule::tile {

/// One of the `Count` parts of a split.
template <int Count> class Part {
public:
  FERRULE_RAW explicit Part(int index) : index_(index) {}

  int index() const { return index_; }
  static constexpr int count() { return Count; }

private:
  int index_;
};

namespace detail {

// frontends/tile/markers.hpp says what becomes of these.
void begin_split(int parts, void* total) asm("ferrule.tile.split");
void end_split(void* total) asm("ferrule.tile.joined");
int number_part(int turn, int rank) asm("ferrule.tile.part");
bool is_split_over_cluster() asm("ferrule.tile.is_split_over_cluster");
__attribute__((const)) int block_of_part(int part) asm("ferrule.tile.block_of_part");
char* exchange_buffer(int bytes) asm("ferrule.tile.exchange_buffer");
void leave_unless_at_home() asm("ferrule.tile.leave");

template <class T> FERRULE_SHARES void shares() {}

inline Lanes<uint32_t, 4> load_from_block(uint32_t address) {
  uint32_t words[4];
  asm volatile("ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
  return {words[0], words[1], words[2], words[3]};
}

template <int Parts, class Result, class Combine> Result combine_in_cluster(const Result& own, Combine& combine) {
  using Piece = Lanes<uint32_t, 4>;
  constexpr int pieces = (sizeof(Result) + sizeof(Piece) - 1) / sizeof(Piece);
  Piece* mine = reinterpret_cast<Piece*>(exchange_buffer(pieces * threads * sizeof(Piece))) + thread();
  Piece words[pieces] = {};
  __builtin_memcpy(words, __builtin_addressof(own), sizeof(Result));
  // The buffer lies over the stages of the part's pipelines.
  sync_threads();
  FERRULE_UNROLL for (int piece = 0; piece < pieces; ++piece) mine[piece * threads] = words[piece];
  // Fences for shared memory alone are much cheaper than the barrier's own.
  asm volatile(
      "fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::
          : "memory");
  leave_unless_at_home();

  const auto read = [&](int part) {
    const uint32_t theirs = address_in_block(shared_address(mine), block_of_part(part));
    FERRULE_UNROLL for (int piece = 0; piece < pieces; ++piece) words[piece] =
        load_from_block(theirs + piece * threads * sizeof(Piece));
    Result result(own);
    __builtin_memcpy(__builtin_addressof(result), words, sizeof(Result));
    return result;
  };
  Result total = read(0);
  FERRULE_UNROLL for (int part = 1; part < Parts; ++part) total = combine(total, read(part));
  return total;
}

} // namespace detail

/// Calls `compute(part)` for each of the parts, and combines what those return from the first to the last. That is a
/// tile, a scalar, or a plain struct of them.
template <int Parts, class Compute, class Combine> auto split(Compute compute, Combine combine) {
  static_assert(Parts >= 1 && Parts <= 16, detail::Text("a split has 1 to 16 parts, but this one has ", Parts));
  using Result = __remove_cvref(decltype(compute(Part<Parts>(0))));
  static_assert(Plain<Result>, "the result of a part must be tiles or plain data, which borrows nothing");
  // The checker refuses a result that borrows, whether or not this target sends it to another block.
  detail::shares<Result>();
  static_assert(
      requires(Result part) { Result(combine(part, part)); },
      "two parts must combine to the type of one; cast narrow integers to int first");
  if constexpr (Parts == 1) {
    return compute(Part<1>(0));
  } else {
    detail::together();
    Result total{};
    detail::begin_split(Parts, __builtin_addressof(total));
#pragma nounroll
    for (int part = 0; part < Parts; ++part) {
      // Each part starts from the function as it was given.
      Compute fresh = compute;
      const Result own = fresh(Part<Parts>(detail::number_part(part, detail::rank_in_cluster())));
      if constexpr (detail::has_clusters) {
        if (detail::is_split_over_cluster()) {
          total = detail::combine_in_cluster<Parts, Result>(own, combine);
          break;
        }
      }
      total = part == 0 ? own : Result(combine(total, own));
    }
    detail::end_split(__builtin_addressof(total));
    return total;
  }
}

/// Sums the results.
template <int Parts, class Compute> auto split(Compute compute) {
  return tile::split<Parts>(compute, [](const auto& first, const auto& second) { return first + second; });
}

} // namespace ferrule::tile
