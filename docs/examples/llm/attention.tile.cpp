// Attention for one new token of each sequence, over keys and values in pages. Up to 16 heads of queries share one of
// keys and values, and are one program's rows. A long sequence is split into parts, each with a softmax of its own.
#include <ferrule/tile.hpp>

constexpr int group = 16;
constexpr int step = 64;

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

template <int Depth, int Parts>
FERRULE_KERNEL() void paged_attention(Heads q, Heads keys, Heads values, Tensor<int, 2> pages, Tensor<int, 1> lengths, Output<Depth> out) {
  FERRULE_REQUIRES(same_shape(q, out) && same_shape(keys, values) && q.rows() <= group && q.columns() <= Depth &&
                   keys.columns() == q.columns() && keys.extent<1>() == q.extent<1>() &&
                   pages.rows() == q.extent<0>() && lengths.size() == q.extent<0>());
  const Index programs = q.extent<0>() * q.extent<1>();
  FERRULE_COST(Depth + ceil_div(programs * Parts, sm_count()) * ceil_div(pages.columns() * keys.rows(), step * Parts) * 10 + Parts * 3);
  const Index sequence = program_index<0>();
  const Index length = lengths(sequence);
  const float scale = 1.44269504089F * rsqrtf(float(q.columns()));
  const auto band = [&](Heads cache) { return cache.gather_pages(pages, sequence, length, program_index<1>()).columns_of(out); };

  const auto all = split<Parts>([&](auto part) {
    auto highest = full<float, group, 1>(-1e30F);
    auto totals = zeros<float, group, step>();
    auto result = zeros<float, group, Depth>();
    for (const Prefetched query(q, out); auto [key, value] : pipeline<step>(band(keys), band(values)).share(part)) {
      auto scores = mma(query, transpose(key)) * scale;
      scores = select(index_on<1>(scores) < int(length - key.row()), scores, -INFINITY);
      const auto higher = max(highest, max<1>(scores));
      const auto powers = exp2(scores - higher);
      const auto fading = exp2(highest - higher);
      highest = higher;
      totals = totals * fading + powers;
      result = mma(cast<bf16>(powers), value, result * fading);
    }
    return Softmax<Depth>{highest, sum<1>(totals), result};
  }, merge<Depth>);
  out.store(cast<bf16>(all.result * (1 / max(all.total, 1e-30F))));
}

#define VARIANT(Parts) \
  template __global__ void paged_attention<64, Parts>(Heads, Heads, Heads, Tensor<int, 2>, Tensor<int, 1>, Output<64>); \
  template __global__ void paged_attention<128, Parts>(Heads, Heads, Heads, Tensor<int, 2>, Tensor<int, 1>, Output<128>);

// clang-format off
VARIANT(1) VARIANT(2) VARIANT(4) VARIANT(8) VARIANT(14)
