// Rotates the new queries and keys by their positions, and puts the keys and values into their pages. A program takes
// one token's head of keys, with its group of queries.
#include <ferrule/tile.hpp>

constexpr int depth = 128;

/// [token, head, group, depth]. Keys and values have groups of one.
using Heads = Tensor<bf16, 4>;
using Weights = Tensor<bf16, 1>;
/// [page, head, row, depth]
using Cache = AtomicTensor<bf16, 4>;

/// Some rows of a head, and the same with their halves exchanged.
template <int Rows> struct Halves {
  Tile<bf16, Rows, depth> own;
  Tile<bf16, Rows, depth> other;
};

template <int Rows> Halves<Rows> load_halves(auto array, int half, auto... leading) {
  const auto column = index_on<1>(Tile<int, Rows, depth>());
  return {array.gather(leading..., column),
          array.gather(leading..., select(column < half, column + half, column - half))};
}

/// `turns` is [position, 2, depth]: the cosines, and the sines with the sign of each half. A norm is empty, or has the
/// weights of an RMSNorm that comes first.
FERRULE_KERNEL()
void rotary(Heads q, Heads k, Heads v, Weights q_norm, Weights k_norm, float epsilon, Tensor<float, 3> turns,
            Tensor<int, 2> pages, Tensor<int, 1> lengths, Partition<bf16, 1, 1, 16, depth> rotated, Cache keys,
            Cache values) {
  FERRULE_REQUIRES(same_shape(q, rotated) && same_shape(k, v) && same_shape(keys, values) && q.rows() <= 16 &&
                   q.columns() <= depth && keys.rows() > 0);
  const Index token = program_index<0>();
  const Index head = program_index<1>();
  // The kernel is all latency, so every load starts before any is used.
  const int half = int(q.columns()) / 2;
  const auto query = load_halves<16>(q, half, token, head, index_on<0>(Tile<int, 16, depth>()));
  const auto key = load_halves<1>(k, half, token, head, 0);
  const auto query_weights = load_halves<16>(q_norm, half);
  const auto key_weights = load_halves<1>(k_norm, half);
  const auto value = v.load<1, depth>(token, head, 0, 0);
  const int position = lengths(token) - 1;
  const auto cosine = turns.load<1, depth>(position, 0, 0);
  const auto sine = turns.load<1, depth>(position, 1, 0);
  const int page_rows = int(keys.rows());
  const Index page = pages(token, position / page_rows);

  const auto rotate = [&](const auto& x, const auto& weights, bool is_normed) {
    auto own = cast<float>(x.own);
    auto other = cast<float>(x.other);
    if (is_normed) {
      const auto scale = rsqrt(sum<1>(own * own) / q.columns() + epsilon);
      own *= scale * cast<float>(weights.own);
      other *= scale * cast<float>(weights.other);
    }
    return cast<bf16>(own * cosine + other * sine);
  };
  rotated.store(rotate(query, query_weights, q_norm.size() != 0));
  keys.store(rotate(key, key_weights, k_norm.size() != 0), page, head, position % page_rows, 0);
  values.store(value, page, head, position % page_rows, 0);
}
