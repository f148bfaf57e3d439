// Rotates the new queries and keys by their positions, and puts the keys and values into their pages. A program takes one
// token's head of keys, with its group of queries.
#include <ferrule/tile.hpp>

constexpr int depth = 128;

/// [token, head, group, depth]. Keys and values have groups of one.
using Heads = Tensor<bf16, 4>;
using Weights = Tensor<bf16, 1>;
/// [page, head, row, depth]
using Cache = AtomicTensor<bf16, 4>;

/// `turns` is [position, 2, depth]: the cosines, and the sines with the sign of each half. `norm` is empty, or has the
/// weights of an RMSNorm that comes first.
template <int Rows> auto rotate(Heads x, Weights norm, float epsilon, Tensor<float, 3> turns, Index position) {
  const Index token = program_index<0>();
  const Index head = program_index<1>();
  auto own = cast<float>(x.load<Rows, depth>(token, head, 0, 0));
  const int half = int(x.columns()) / 2;
  const auto column = index_on<1>(own);
  const auto across = select(column < half, column + half, column - half);
  auto other = cast<float>(x.gather(token, head, index_on<0>(own), across));
  if (norm.size() != 0) {
    const auto scale = rsqrt(sum<1>(own * own) / x.columns() + epsilon);
    own *= scale * cast<float>(norm.gather(column));
    other *= scale * cast<float>(norm.gather(across));
  }
  return cast<bf16>(own * turns.gather(position, 0, column) + other * turns.gather(position, 1, column));
}

FERRULE_KERNEL() void rotary(Heads q, Heads k, Heads v, Weights q_norm, Weights k_norm, float epsilon, Tensor<float, 3> turns,
                             Tensor<int, 2> pages, Tensor<int, 1> lengths, Partition<bf16, 1, 1, 16, depth> rotated, Cache keys, Cache values) {
  FERRULE_REQUIRES(same_shape(q, rotated) && same_shape(k, v) && same_shape(keys, values) && q.rows() <= 16 && q.columns() <= depth && keys.rows() > 0);
  const Index token = program_index<0>();
  const Index head = program_index<1>();
  const int position = lengths(token) - 1;
  const int page_rows = int(keys.rows());
  const Index page = pages(token, position / page_rows);
  const auto query = rotate<16>(q, q_norm, epsilon, turns, position);
  const auto key = rotate<1>(k, k_norm, epsilon, turns, position);
  const auto value = v.load<1, depth>(token, head, 0, 0);
  rotated.store(query);
  keys.store(key, page, head, position % page_rows, 0);
  values.store(value, page, head, position % page_rows, 0);
}
