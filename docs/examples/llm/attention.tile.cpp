// Attention for one new token of each sequence, over keys and values in pages. Up to 16 heads of queries share one of
// keys and values, and go to one program. A long sequence is split into parts, each with a softmax of its own.
#include <ferrule/tile.hpp>

constexpr int group = 16;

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

// Clusters of more than two blocks leave some SMs unused.
#define WAVES ceil_div(programs * Parts * (Parts > 2 ? 11 : 10), sm_count() * 10)

template <int Depth, int Step, int Parts>
FERRULE_KERNEL()
void paged_attention(Heads q, Heads keys, Heads values, Tensor<int, 2> pages, Tensor<int, 1> lengths,
                     Output<Depth> out) {
  FERRULE_REQUIRES(same_shape(q, out) && same_shape(keys, values) && q.rows() <= group && q.columns() <= Depth &&
                   keys.columns() == q.columns() && keys.extent<1>() == q.extent<1>() &&
                   pages.rows() == q.extent<0>() && lengths.size() == q.extent<0>());
  // In nanoseconds on an H100: the work of the busiest SM, or all of the reading if that takes longer, and the merging.
  const Index programs = q.extent<0>() * q.extent<1>();
  const Index longest = pages.columns() * keys.rows();
  FERRULE_COST(max(WAVES * ceil_div(longest, Step * Parts) * Step * (Step == 128 ? 9 : 14), programs * longest / 6) +
               WAVES * (200 * Parts + (Step == 128 ? 500 : 0)));
  const Index sequence = program_index<0>();
  const Index length = lengths(sequence);
  const float scale = 1.44269504089F * rsqrtf(float(q.columns()));
  const auto band = [&](Heads cache) {
    return cache.gather_pages(pages, sequence, length, program_index<1>()).columns_of(out);
  };

  const auto all = split<Parts>(
      [&](auto part) {
        // The keys are the rows here, so that the products are tall enough for wgmma.
        auto highest = full<float, 1, group>(-1e30F);
        auto totals = zeros<float, Step, group>();
        auto result = zeros<float, Depth, group>();
        for (const Prefetched query(q, out); auto [key, value] : pipeline<Step>(band(keys), band(values)).share(part)) {
          auto scores = mma(key, transpose(query)) * scale;
          scores = select(index_on<0>(scores) < int(length - key.row()), scores, -INFINITY);
          const auto higher = max(highest, max<0>(scores));
          const auto powers = exp2(scores - higher);
          const auto fading = exp2(highest - higher);
          highest = higher;
          totals = totals * fading + powers;
          result = mma(transpose(value), cast<bf16>(powers), result * fading);
        }
        return Softmax<Depth>{transpose(highest), transpose(sum<0>(totals)), transpose(result)};
      },
      merge<Depth>);
  out.store(cast<bf16>(all.result * (1 / max(all.total, 1e-30F))));
}

#define VARIANT(Step, Parts)                                                                                           \
  template __global__ void paged_attention<64, Step, Parts>(Heads, Heads, Heads, Tensor<int, 2>, Tensor<int, 1>,       \
                                                            Output<64>);                                               \
  template __global__ void paged_attention<128, Step, Parts>(Heads, Heads, Heads, Tensor<int, 2>, Tensor<int, 1>,      \
                                                             Output<128>);

// clang-format off
VARIANT(64, 1) VARIANT(64, 2) VARIANT(64, 4) VARIANT(64, 8) VARIANT(128, 2) VARIANT(128, 4) VARIANT(128, 8)
