// Moves a tile between registers and an array, in one of three ways, as the array's address and strides allow.
#pragma once

#include "window.hpp"

namespace ferrule::tile::detail {

/// The same values. Those of 16 bits are packed in pairs here, where otherwise they would cross the branches of a store
/// one to a register, and be unpacked and packed again.
template <class T, int Count> Registers<T, Count> packed_in_pairs(Registers<T, Count> values) {
  if constexpr (sizeof(T) == 2 && Count > 1) {
    FERRULE_UNROLL for (int at = 0; at < Count; at += 2) {
      auto word = __builtin_bit_cast(uint32_t, Lanes<T, 2>{values.at[at], values.at[at + 1]});
      asm("" : "+r"(word));
      values.at[at] = __builtin_bit_cast(Lanes<T, 2>, word)[0];
      values.at[at + 1] = __builtin_bit_cast(Lanes<T, 2>, word)[1];
    }
  }
  return values;
}

/// Of two registers, a lane whose `mask` bit is clear gives its `high` for its partner's `low`.
template <class T> void swap_across(T& low, T& high, int mask) {
  const bool is_high = (lane() & mask) != 0;
  const T received = detail::from_lane_across(detail::pick(is_high, low, high), mask);
  low = detail::pick(is_high, received, low);
  high = detail::pick(is_high, high, received);
}

/// Trades index bits between registers and lanes, until the lanes of a warp have adjacent columns.
constexpr Layout coalesced(Layout layout, int columns) {
  const int wanted = min(columns, 32) - 1;
  for (int& in_register : layout.registers)
    for (int bit = 0; bit < lane_bits && (in_register & wanted) != 0; ++bit)
      if (const int in_lane = layout.threads[bit]; in_lane > wanted)
        layout.threads[bit] = in_register, in_register = in_lane;
  return layout;
}

/// Moves the elements from their layout into coalesced() of it. Two of 16 bits go through one shuffle.
template <Layout From, Layout To, class T>
Registers<T, From.count()> trade_with_lanes(const Registers<T, From.count()>& values) {
  constexpr auto partners = [] {
    Registers<int, lane_bits> found{};
    for (int bit = 0; bit < lane_bits; ++bit) found.at[bit] = From.register_of(To.threads[bit]);
    return found;
  }();
  constexpr int packed = sizeof(T) == 2 && From.count() > 1 ? 2 : 1;
  constexpr int count = From.count() / packed;
  using Word = Choose<packed == 2, uint32_t, T>;
  Registers<Word, count> words;
  FERRULE_UNROLL for (int at = 0; at < count; ++at) {
    if constexpr (packed == 2)
      words.at[at] = __builtin_bit_cast(Word, Lanes<T, 2>{values.at[2 * at], values.at[2 * at + 1]});
    else
      words.at[at] = values.at[at];
  }
  FERRULE_UNROLL for (int mask = 1; const int partner : partners.at) {
    FERRULE_UNROLL for (int at = 0; at < count; ++at) {
      if ((at & partner / packed) != 0) detail::swap_across(words.at[at ^ partner / packed], words.at[at], mask);
      if constexpr (packed == 2)
        if (partner == 1)
          words.at[at] =
              __nvvm_prmt(words.at[at], from_lane_across(words.at[at], mask), (lane() & mask) != 0 ? 0x3276 : 0x5410);
    }
    mask *= 2;
  }
  return __builtin_bit_cast(Registers<T, From.count()>, words);
}

template <class Element, Shape S> struct Transfer {
  using T = Lane<Element>;
  using Place = Window<Element, S>;
  static constexpr Layout held = layout_of(S);
  /// A matrix has only two adjacent elements in a thread. If they have 16 bits, each group of four lanes transposes
  /// its elements by shuffles, so that a thread has eight adjacent ones for a 16-byte access.
  static constexpr bool shuffles = sizeof(T) == 2 && S.rows() >= 16 && Tiling(S).warp_columns >= 32;
  static constexpr Layout layout = [] {
    Layout shuffled = held;
    for (int bit = 0; shuffles && bit < 2; ++bit)
      shuffled.threads[bit] = held.registers[bit + 1], shuffled.registers[bit + 1] = held.threads[bit];
    return shuffled;
  }();
  static constexpr int run = min(run_of(layout, S.columns()), int(16 / sizeof(T)));
  static constexpr int count = held.count();
  /// For stores to rows that are contiguous but not aligned, one element a lane.
  static constexpr Layout narrow = coalesced(held, S.columns());
  using Values = Registers<T, count>;

  /// It is its own inverse.
  static Registers<T, count> shuffle_in_quads(Registers<T, count> values) {
    if constexpr (shuffles) {
      uint32_t words[count / 2];
      FERRULE_UNROLL for (int at = 0; at < count / 2; ++at) words[at] =
          __builtin_bit_cast(uint32_t, Lanes<T, 2>{values.at[2 * at], values.at[2 * at + 1]});
      FERRULE_UNROLL for (int at = 0; at < count / 2; at += 4) {
        swap_across(words[at], words[at + 1], 1);
        swap_across(words[at + 2], words[at + 3], 1);
        swap_across(words[at], words[at + 2], 2);
        swap_across(words[at + 1], words[at + 3], 2);
      }
      FERRULE_UNROLL for (int at = 0; at < count; ++at) values.at[at] =
          __builtin_bit_cast(Lanes<T, 2>, words[at / 2])[at % 2];
    }
    return values;
  }

  static bool is_wide(const Place& window) { return run > 1 && window.template has_whole_runs<run>(); }

  static bool is_narrow(const Place& window) {
    return run > 1 && window.strides[S.rank - 1] == 1 && window.first[S.rank - 1] == 0;
  }

  // Where a row is not contiguous, a loop accesses each run's first element and rotates it. Unrolled, this slow path
  // would need more registers than the vector path, and lower the occupancy of both.
  using Run = Lanes<T, run>;
  using Runs = Registers<Run, count / run>;

  static void rotate(Runs& runs) {
    FERRULE_UNROLL for (Run& each : runs.at) {
      const Run before = each;
      FERRULE_UNROLL for (int at = 0; at < run; ++at) each[at] = before[(at + 1) % run];
    }
  }

  template <RowsAre How> static void load_in_rounds(const Place& window, Runs& runs) {
#pragma nounroll
    for (int element = 0; element < run; ++element, rotate(runs))
      window.template for_each_run<layout, run, How>(element,
                                                     [&](int at, const T* address) { runs.at[at][0] = *address; });
  }

  static Registers<Element, count> load(const Place& window, Element other) {
    return __builtin_bit_cast(Registers<Element, count>, load_lanes(window, __builtin_bit_cast(T, other)));
  }

  static Values load_lanes(const Place& window, T other) {
    Runs runs;
    FERRULE_UNROLL for (Run& each : runs.at) each = other;
    if (is_wide(window)) {
      window.template for_each_run<layout, run, RowsAre::Contiguous>(
          0, [&](int at, const T* address) { runs.at[at] = *reinterpret_cast<const Run*>(address); });
    } else if (!is_narrow(window)) {
      load_in_rounds<RowsAre::Strided>(window, runs);
    } else if constexpr (sizeof(T) < 4 && count > 8) {
      load_in_rounds<RowsAre::FromStart>(window, runs);
    } else {
      // The L1 cache merges what the lanes load, so loads need not be coalesced.
      window.template for_each_run<layout, 1, RowsAre::FromStart>(
          0, [&](int at, const T* address) { runs.at[at / run][at % run] = *address; });
    }
    Registers<T, count> values;
    FERRULE_UNROLL for (int at = 0; at < count; ++at) values.at[at] = runs.at[at / run][at % run];
    return shuffle_in_quads(values);
  }

  static void store(const Place& window, const Registers<Element, count>& elements) {
    if (!is_wide(window) && is_narrow(window)) {
      const Values values = detail::trade_with_lanes<held, narrow>(__builtin_bit_cast(Values, elements));
      if (is_first_copy<narrow>())
        window.template for_each_run<narrow, 1, RowsAre::FromStart>(
            0, [&](int at, T* address) { *address = values.at[at]; });
      return;
    }
    const Values values = shuffle_in_quads(__builtin_bit_cast(Values, elements));
    if (!is_first_copy<layout>()) return;
    Runs runs;
    FERRULE_UNROLL for (int at = 0; at < count; ++at) runs.at[at / run][at % run] = values.at[at];
    if (is_wide(window))
      return window.template for_each_run<layout, run, RowsAre::Contiguous>(
          0, [&](int at, T* address) { *reinterpret_cast<Run*>(address) = runs.at[at]; });
#pragma nounroll
    for (int element = 0; element < run; ++element, rotate(runs))
      window.template for_each_run<layout, run>(element, [&](int at, T* address) { *address = runs.at[at][0]; });
  }
};

template <int... Extents, class T, int Rank>
auto load(const Strided<T, Rank>& array, const Point<Rank>& start, T other) {
  together();
  return Tile<T, Extents...>{Transfer<T, shape_in<Rank, Extents...>()>::load({array, start}, other)};
}

} // namespace ferrule::tile::detail
