// Brings elements from one layout into another: within each thread if it has them, and else through shared memory.
#pragma once

#include "layout.hpp"

namespace ferrule::tile::detail {

constexpr bool is_thread_local(Layout from, Layout wanted) {
  for (int bit = 0; bit < thread_bits; ++bit)
    if (from.threads[bit] != 0 && from.threads[bit] != wanted.threads[bit]) return false;
  return true;
}

/// Maps an element's index to its place in shared memory: the index bits that are in use, packed, with `gap` unused
/// elements after every `period` to avoid bank conflicts.
struct Padding {
  int bits;
  int period = 1 << max_index_bits;
  int gap = 0;

  constexpr int operator()(int index) const {
    int place = 0;
    for (int rest = bits, next = 1; rest != 0; rest &= rest - 1, next *= 2)
      place |= (index & rest & -rest) != 0 ? next : 0;
    return place + place / period * gap;
  }

  constexpr int banks_used(const Layout& layout, int element_size) const {
    int places[32] = {};
    unsigned banks = 1;
    for (int bit = 0; bit < lane_bits; ++bit) {
      const int step = (*this)(layout.threads[bit]) * element_size;
      for (int lane = 0; lane < 1 << bit; ++lane)
        banks |= 1U << (places[lane + (1 << bit)] = places[lane] + step) / 4 % 32;
    }
    return __builtin_popcount(banks);
  }
};

/// The padding under which the writers and the readers each spread over most banks.
constexpr Padding choose_padding(Layout from, Layout wanted, int element_size) {
  const int bits = from.in_registers() | from.in_threads();
  Padding best{bits};
  if (__builtin_popcount(bits) < 10) return best;
  const auto score = [&](Padding each) {
    return each.banks_used(from, element_size) * each.banks_used(wanted, element_size);
  };
  int highest = score(best);
  for (int period = 32; period <= 256; period *= 2)
    for (int gap = 1; gap <= 8; gap *= 2)
      if (const int found = score({bits, period, gap}); found > highest) highest = found, best = {bits, period, gap};
  return best;
}

template <Layout From, Layout Wanted, class T>
Registers<T, Wanted.count()> take_through_shared_memory(const Registers<T, From.count()>& values) {
  constexpr Padding padding = choose_padding(From, Wanted, sizeof(T));
  constexpr Layout written = From.mapped(padding);
  constexpr Layout read = Wanted.mapped(padding);
  constexpr int bytes = (padding(padding.bits) + 1) * sizeof(T);
  T* memory = reinterpret_cast<T*>(scratch(bytes));
  sync_threads();
  if (is_first_copy<From>()) {
    T* mine = memory + thread_part<written>();
    FERRULE_UNROLL for (int at = 0; const int place : register_parts<written>.at)
        __builtin_memcpy(mine + place, values.at + at++, sizeof(T));
  }
  sync_threads();
  struct {
    alignas(T) char bytes[sizeof(T) * Wanted.count()];
  } result;
  const T* wanted = memory + thread_part<read>();
  FERRULE_UNROLL for (int at = 0; const int place : register_parts<read>.at)
      __builtin_memcpy(result.bytes + sizeof(T) * at++, wanted + place, sizeof(T));
  return __builtin_bit_cast(Registers<T, Wanted.count()>, result);
}

/// Where threads want different registers of their own, each moves its choice into the first of the two.
template <Layout From, Layout Wanted, int Bit = 0, class T> void choose_registers(Registers<T, From.count()>& values) {
  if constexpr (Bit < thread_bits) {
    constexpr int other = From.register_of(Wanted.threads[Bit]);
    constexpr int count = From.count();
    if constexpr (other != 0) {
      FERRULE_UNROLL for (int at = 0; at < count; ++at) values.at[at] =
          detail::pick<T>((thread() >> Bit & 1) != 0, values.at[at | other], values.at[at]);
    }
    detail::choose_registers<From, Wanted, Bit + 1>(values);
  }
}

/// `Wanted` may name an element more than once, or not at all.
template <Layout From, Layout Wanted, class T>
Registers<T, Wanted.count()> take(const Registers<T, From.count()>& values) {
  if constexpr (!is_thread_local(From, Wanted)) {
    return detail::take_through_shared_memory<From, Wanted>(values);
  } else if constexpr ((Wanted.in_threads() & From.in_registers()) != 0) {
    Registers<T, From.count()> chosen = values;
    detail::choose_registers<From, Wanted>(chosen);
    constexpr Layout rest = [] {
      Layout settled = Wanted;
      for (int& entry : settled.threads) entry &= ~From.in_registers();
      return settled;
    }();
    return detail::take<From, rest>(chosen);
  } else {
    constexpr Layout sources = Wanted.mapped([](int index) { return From.register_of(index); });
    Registers<T, Wanted.count()> result;
    FERRULE_UNROLL for (int at = 0; const int source : register_parts<sources>.at) result.at[at++] = values.at[source];
    return result;
  }
}

} // namespace ferrule::tile::detail
