// What the threads of a warp or a block compute together. The linker shows that all of them get to each call.
//
// An operator must be associative, and need not be commutative: values are combined in the order of their threads.
#pragma once

#include "shared.hpp"

namespace ferrule::simt {

namespace detail {

constexpr unsigned all_lanes = ~0U;

template <class T, class Shuffle> FERRULE_SHARES T shuffle_words(const T& value, Shuffle shuffle) {
  struct Words {
    int word[(sizeof(T) + 3) / 4];
  } words{};
  __builtin_memcpy(&words, __builtin_addressof(value), sizeof(T));
#pragma unroll
  for (int& word : words.word) word = shuffle(word);
  T result(value);
  __builtin_memcpy(__builtin_addressof(result), &words, sizeof(T));
  return result;
}

/// The instruction looks only at the lowest five bits, and would take a distance of 33 for one of 1.
constexpr int within_warp(int distance) { return unsigned(distance) < 32 ? distance : 0; }

} // namespace detail

/// The value of another lane, counted modulo 32. With the same `lane` in all threads, it is a broadcast.
template <Plain T> T warp_shuffle(T value, int lane) {
  return detail::shuffle_words(value,
                               [=](int word) { return __nvvm_shfl_sync_idx_i32(detail::all_lanes, word, lane, 31); });
}
/// A lane with no such neighbour keeps its own value.
template <Plain T> T warp_shuffle_up(T value, int distance) {
  return detail::shuffle_words(value, [=](int word) {
    return __nvvm_shfl_sync_up_i32(detail::all_lanes, word, detail::within_warp(distance), 0);
  });
}
template <Plain T> T warp_shuffle_down(T value, int distance) {
  return detail::shuffle_words(value, [=](int word) {
    return __nvvm_shfl_sync_down_i32(detail::all_lanes, word, detail::within_warp(distance), 31);
  });
}
template <Plain T> T warp_shuffle_xor(T value, int mask) {
  return detail::shuffle_words(value, [=](int word) {
    return __nvvm_shfl_sync_bfly_i32(detail::all_lanes, word, detail::within_warp(mask), 31);
  });
}

inline bool warp_any(bool vote) { return __nvvm_vote_any_sync(detail::all_lanes, vote); }
inline bool warp_all(bool vote) { return __nvvm_vote_all_sync(detail::all_lanes, vote); }
/// Bit N is the vote of lane N.
inline unsigned warp_ballot(bool vote) { return __nvvm_vote_ballot_sync(detail::all_lanes, vote); }

inline bool block_any(bool vote) { return __nvvm_bar0_or(int{vote}) != 0; }
inline bool block_all(bool vote) { return __nvvm_bar0_and(int{vote}) != 0; }
inline int block_votes(bool vote) { return __nvvm_bar0_popc(int{vote}); }

namespace detail {

struct Plus {
  template <class T> T operator()(const T& left, const T& right) const { return left + right; }
};

template <class T, class Operator> T reduce_to_first_lane(T value, Operator& combine) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2)
    value = combine(static_cast<const T&>(value), simt::warp_shuffle_down(value, distance));
  return value;
}

/// `count` values, each of which one thread has put there. They may be read, by read_shared(), until
/// release_shared().
template <class T> FERRULE_SHARES const T* publish(const T& value, bool is_writer, int place, int count, int most) {
  T* values = static_cast<T*>(detail::allocate_shared(count * sizeof(T), most * sizeof(T), simt::max(alignof(T), 16U)));
  if (is_writer)
    __builtin_memcpy(detail::in_phase(values, Phase::Owning) + place, __builtin_addressof(value), sizeof(T));
  sync_block();
  return detail::in_phase(values, Phase::Reading);
}

} // namespace detail

/// Every lane gets the result.
template <Plain T, class Operator> T warp_reduce(T value, Operator combine) {
  return simt::warp_shuffle(detail::reduce_to_first_lane(value, combine), 0);
}

/// Lane N gets the values of lanes 0 to N, combined.
template <Plain T, class Operator> T warp_scan(T value, Operator combine) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const T before = simt::warp_shuffle_up(value, distance);
    if (lane_index() >= distance) value = combine(before, static_cast<const T&>(value));
  }
  return value;
}

/// The value of another thread of the block. With the same `thread` in all threads, it is a broadcast.
template <Plain T> T block_shuffle(T value, int thread) {
  const T* values = detail::publish(value, true, thread_index(), block_size(), 1024);
  const T result = detail::read_shared(detail::guarded(values + thread, detail::check_index(thread, block_size())));
  detail::release_shared();
  return result;
}

/// Every thread gets the result.
template <Plain T, class Operator> T block_reduce(T value, Operator combine) {
  const T own = detail::reduce_to_first_lane(value, combine);
  const T* totals = detail::publish(own, lane_index() == 0, warp_index(), warp_count(), 32);
  T result = detail::read_shared(totals);
  for (int warp = 1; warp < warp_count(); ++warp)
    result = combine(static_cast<const T&>(result), detail::read_shared(totals + warp));
  detail::release_shared();
  return result;
}

template <class T> struct Scanned {
  T prefix;
  T total;
};

/// Thread N gets the values of threads 0 to N, combined, and those of all threads.
template <Plain T, class Operator> Scanned<T> block_scan_and_total(T value, Operator combine) {
  const T own = simt::warp_scan(value, combine);
  const T* totals = detail::publish(own, lane_index() == 31, warp_index(), warp_count(), 32);
  T total = detail::read_shared(totals);
  T before = detail::read_shared(totals);
  for (int warp = 1; warp < warp_count(); ++warp) {
    total = combine(static_cast<const T&>(total), detail::read_shared(totals + warp));
    if (warp < warp_index()) before = total;
  }
  detail::release_shared();
  return {warp_index() == 0 ? own : combine(static_cast<const T&>(before), own), total};
}
template <Plain T> Scanned<T> block_scan_and_total(T value) {
  return simt::block_scan_and_total(value, detail::Plus());
}

template <Plain T, class Operator> T block_scan(T value, Operator combine) {
  return simt::block_scan_and_total(value, combine).prefix;
}

#define FERRULE_COMMON_OPERATORS(group)                                                                                \
  template <Plain T> T group##_scan(T value) { return simt::group##_scan(value, detail::Plus()); }                     \
  template <Plain T> T group##_sum(T value) { return simt::group##_reduce(value, detail::Plus()); }                    \
  template <detail::Number T> T group##_min(T value) {                                                                 \
    return simt::group##_reduce(value, [](T left, T right) { return simt::min(left, right); });                        \
  }                                                                                                                    \
  template <detail::Number T> T group##_max(T value) {                                                                 \
    return simt::group##_reduce(value, [](T left, T right) { return simt::max(left, right); });                        \
  }
FERRULE_COMMON_OPERATORS(warp)
FERRULE_COMMON_OPERATORS(block)
#undef FERRULE_COMMON_OPERATORS

} // namespace ferrule::simt
