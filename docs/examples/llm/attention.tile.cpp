// Attention for one new token of each sequence, over keys and values in pages. Up to 16 heads of queries share one of
// keys and values, and go to one program. A long sequence is cut into parts, each with a softmax of its own, which are
// then merged: in a cluster by paged_attention, or through memory by attend_segments and merge_segments.
#include <ferrule/tile.hpp>

constexpr int group = 16;
constexpr int max_segments = 64;
/// The elements of keys in one step. A short step has half as many.
constexpr int long_step = 16384;

/// Queries are [sequence, head, group, depth], and the caches [page, head, row, depth].
using Heads = Tensor<bf16, 4>;
template <int Depth> using Output = Partition<bf16, 1, 1, group, Depth>;

template <int Depth> struct Softmax {
  Tile<float, group, 1> highest;
  Tile<float, group, 1> total;
  Tile<float, group, Depth> result;
};

template <int Depth> Softmax<Depth> merge(const Softmax<Depth>& a, const Softmax<Depth>& b) {
  const auto highest = max(a.highest, b.highest);
  const auto first = exp2(a.highest - highest);
  const auto second = exp2(b.highest - highest);
  return {highest, a.total * first + b.total * second, a.result * first + b.result * second};
}

/// `narrow` takes the pipeline over all of the sequence's keys, and returns the part of it to attend to.
template <int Depth, int Step>
Softmax<Depth> attend(Heads q, Heads keys, Heads values, Tensor<int, 2> pages, Index sequence, Index head, Index length,
                      auto narrow) {
  const float scale = 1.44269504089F * rsqrtf(float(q.columns()));
  const auto band = [&](Heads cache) {
    return cache.gather_pages(pages, sequence, length, head).template column_band<Depth>(0);
  };
  // The keys are the rows here, so that the products are tall enough for wgmma.
  auto highest = full<float, 1, group>(-1e30F);
  auto totals = zeros<float, Step, group>();
  auto result = zeros<float, Depth, group>();
  const Prefetched<bf16, 4, group, Depth> query(q, sequence, head, 0, 0);
  for (auto [key, value] : narrow(pipeline<Step>(band(keys), band(values)))) {
    auto scores = mma(key, transpose(query)) * scale;
    scores = select(index_on<0>(scores) < int(length - key.row()), scores, -INFINITY);
    const auto higher = max(highest, max<0>(scores));
    const auto powers = exp2(scores - higher);
    const auto fading = exp2(highest - higher);
    highest = higher;
    totals = totals * fading + powers;
    result = mma(transpose(value), cast<bf16>(powers), result * fading);
  }
  return {transpose(highest), transpose(sum<0>(totals)), transpose(result)};
}

#define INPUTS_FIT                                                                                                     \
  (same_shape(keys, values) && q.rows() <= group && q.columns() <= Depth && keys.columns() == q.columns() &&           \
   keys.extent<1>() == q.extent<1>() && pages.rows() == q.extent<0>() && lengths.size() == q.extent<0>())

// The busiest SM's blocks. Clusters of more than two leave some SMs unused. With short steps, two run at once.
#define BLOCKS ceil_div(programs * Parts * (Parts > 4 ? 124 : Parts > 2 ? 116 : 100), sm_count() * 100)
#define WAVES ceil_div(BLOCKS, is_long ? 1 : 2)
#define BUSIEST (ceil_div(longest, (Step * Parts)) * (is_long ? 1000 * BLOCKS : 190 * BLOCKS + 700 * WAVES))

template <int Depth, int Step, int Parts>
FERRULE_KERNEL()
void paged_attention(Heads q, Heads keys, Heads values, Tensor<int, 2> pages, Tensor<int, 1> lengths,
                     Output<Depth> out) {
  FERRULE_REQUIRES(same_shape(q, out) && INPUTS_FIT);
  // In nanoseconds on an H100: the work of the busiest SM, or all of the reading if that takes longer, and each start.
  const Index programs = q.extent<0>() * q.extent<1>();
  const Index longest = pages.columns() * keys.rows();
  constexpr bool is_long = Step * Depth == long_step;
  FERRULE_COST(max(BUSIEST, programs * longest * Depth / 580) + BUSIEST / 50 + WAVES * (is_long ? 210 : 170) +
               12 * BLOCKS * Parts);
  const Index sequence = program_index<0>();
  const Index length = lengths(sequence);
  const auto all = split<Parts>(
      [&](auto part) {
        return attend<Depth, Step>(q, keys, values, pages, sequence, program_index<1>(), length,
                                   [&](auto steps) { return steps.share(part); });
      },
      merge<Depth>);
  out.store(cast<bf16>(all.result * (1 / max(all.total, 1e-30F))));
}

/// A few clusters of at most eight blocks leave most SMs idle, and cannot read at the card's rate. Here each segment
/// of the keys has a program instead. The results are [sequence and head, segment, group, depth], and `weights` has the
/// logarithm of each one's total.
template <int Depth>
FERRULE_KERNEL()
void attend_segments(Heads q, Heads keys, Heads values, Tensor<int, 2> pages, Tensor<int, 1> lengths,
                     Partition<float, 1, 1, group, Depth> results, Partition<float, 1, 1, group, 1> weights) {
  FERRULE_REQUIRES(INPUTS_FIT && results.template extent<0>() == q.extent<0>() * q.extent<1>() &&
                   results.rows() == q.rows() && results.columns() == q.columns() && weights.rows() == q.rows());
  constexpr int step = 128;
  const Index sequence = program_index<0>() / q.extent<1>();
  const Index length = lengths(sequence);
  const Index span = ceil_div(length, step * weights.extent<1>()) * step;
  const Index start = program_index<1>() * span;
  const auto own = attend<Depth, step>(q, keys, values, pages, sequence, program_index<0>() % q.extent<1>(), length,
                                       [&](auto steps) { return steps.from(start).until(start + span); });
  const auto total = max(own.total, 1e-30F);
  results.store(own.result * (1 / total));
  weights.store(own.highest + log2(total));
}

FERRULE_KERNEL()
void merge_segments(Tensor<float, 4> results, Tensor<float, 4> weights, Partition<bf16, 1, 1, 1, 32> out) {
  FERRULE_REQUIRES(results.extent<0>() == out.extent<0>() * out.extent<1>() && results.extent<1>() <= max_segments &&
                   results.rows() == out.rows() && results.columns() == out.columns() &&
                   weights.extent<0>() == results.extent<0>() && weights.extent<1>() == results.extent<1>() &&
                   weights.rows() == out.rows() && weights.columns() == 1);
  const Index pair = program_index<0>() * out.extent<1>() + program_index<1>();
  const auto logarithms = weights.load_or<max_segments, 1, 1>(-INFINITY, pair, 0, out.row(), 0);
  const auto parts = results.load<max_segments, 1, 32>(pair, 0, out.row(), out.column());
  const auto shares = exp2(logarithms - max(logarithms));
  out.store(cast<bf16>(reshape<1, 32>(sum<0>(parts * shares)) * (1 / sum(shares))));
}

#define INPUTS Heads, Heads, Heads, Tensor<int, 2>, Tensor<int, 1>
#define VARIANT(Elements, Parts)                                                                                       \
  template __global__ void paged_attention<64, (Elements) / 64, Parts>(INPUTS, Output<64>);                            \
  template __global__ void paged_attention<128, (Elements) / 128, Parts>(INPUTS, Output<128>);
#define BOTH_STEPS(Parts) VARIANT(long_step / 2, Parts) VARIANT(long_step, Parts)
#define SEGMENTS(Depth)                                                                                                \
  template __global__ void attend_segments<Depth>(INPUTS, Partition<float, 1, 1, group, Depth>,                        \
                                                  Partition<float, 1, 1, group, 1>);

// clang-format off
BOTH_STEPS(1) BOTH_STEPS(2) BOTH_STEPS(3) BOTH_STEPS(4) VARIANT(long_step, 5) VARIANT(long_step, 6) BOTH_STEPS(8)
SEGMENTS(64) SEGMENTS(128)
