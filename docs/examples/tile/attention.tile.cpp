// Flash attention's forward pass, on arrays of [batch, head, position, 64 or 128]. Several heads of queries may share
// one of keys and values. A program takes 128 queries through the keys, and keeps a running softmax.
#include <ferrule/tile.hpp>

constexpr int queries = 128;

using Heads = Tensor<bf16, 4>;
template <int Depth> using Output = Partition<bf16, 1, 1, queries, Depth>;

template <bool IsCausal, int Depth> void attend(Heads q, Heads k, Heads v, Output<Depth> out) {
  constexpr int keys = Depth == 128 ? 128 : IsCausal ? 64 : 256;
  // With deep heads the values come a step late, so that their product runs during the next step's softmax.
  constexpr int delay = Depth == 128 ? keys : 0;
  // 1 / sqrt(Depth), for powers of two in place of e.
  constexpr float scale = (Depth == 64 ? 0.125F : 0.08838834764F) * 1.44269504089F;
  const Index batch = program_index<0>();
  const unsigned group = unsigned(q.extent<1>()) / max(unsigned(k.extent<1>()), 1U);
  const Index head = unsigned(program_index<1>()) / max(group, 1U);
  const Index end = IsCausal ? min(out.row() + queries, k.rows()) : k.rows();
  const auto steps =
      pipeline<keys>(k.column_band<Depth>(batch, head, 0), v.column_band<Depth>(batch, head, 0).delayed(delay));
  auto highest = full<float, queries, 1>(-INFINITY);
  auto total = zeros<float, queries, 1>();
  auto weights = zeros<bf16, queries, keys>();
  auto result = zeros<float, queries, Depth>();
  for (const Prefetched query(q, out); auto [key, value] : steps.until(end + delay)) {
    if (delay != 0 && key.row() >= end) {
      result = mma(weights, value, result);
      break;
    }
    auto scores = mma(query, transpose(key));
    if (delay != 0) result = mma(weights, value, result);
    if (key.row() + keys > (IsCausal ? min(out.row(), end) : end)) {
      const auto own = index_on<0>(scores) + int(IsCausal ? out.row() - key.row() : keys);
      scores = select(index_on<1>(scores) <= min(own, int(end - key.row() - 1)), scores, -INFINITY);
    }
    // Any shift that keeps the powers small will do, so it seldom has to change.
    const auto most = max<1>(scores) * scale;
    const auto higher = select(most > highest + 8, most, highest);
    const auto powers = exp2(scores * scale - higher);
    const auto fading = exp2(highest - higher);
    highest = higher;
    total = total * fading + sum<1>(powers);
    result = rescale(result, fading);
    weights = cast<bf16>(powers);
    if (delay == 0) result = mma(weights, value, result);
  }
  out.store(cast<bf16>(result * (1 / total)));
}

#define REQUIRE_SHAPES                                                                                                 \
  FERRULE_REQUIRES(same_shape(q, out) && same_shape(k, v) && q.columns() == Depth && k.columns() == Depth &&           \
                   k.extent<0>() == q.extent<0>() && k.rows() > 0 && k.extent<1>() > 0 &&                              \
                   q.extent<1>() % k.extent<1>() == 0)

template <int Depth> FERRULE_KERNEL() void attention(Heads q, Heads k, Heads v, Output<Depth> out) {
  REQUIRE_SHAPES;
  attend<false, Depth>(q, k, v, out);
}

/// A query sees the keys up to its own position.
template <int Depth> FERRULE_KERNEL() void causal_attention(Heads q, Heads k, Heads v, Output<Depth> out) {
  REQUIRE_SHAPES;
  attend<true, Depth>(q, k, v, out);
}

template __global__ void attention<64>(Heads, Heads, Heads, Output<64>);
template __global__ void attention<128>(Heads, Heads, Heads, Output<128>);
template __global__ void causal_attention<64>(Heads, Heads, Heads, Output<64>);
template __global__ void causal_attention<128>(Heads, Heads, Heads, Output<128>);
