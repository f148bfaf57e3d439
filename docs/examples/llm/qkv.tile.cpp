// Makes the tokens' queries, keys and values, rotates them by their positions, and puts the keys and values into their
// pages. A program makes one head, as the two halves that the rotation mixes.
#include "projections.hpp"

constexpr int page_rows = 16;

/// [page, head, row, depth]. The queries have a page of one row for each token.
using Heads = AtomicTensor<bf16, 4>;

/// `turns` is [2, position, depth / 2]: the cosines and the sines. `bias` may be empty. So may `norms`, which has a row
/// of weights for an RMSNorm of each query, and one for the keys.
template <int Rows, int Parts>
FERRULE_KERNEL()
void qkv(Matrix x, Squares squares, float epsilon, Matrix weights, Vector bias, Matrix norms, Tensor<float, 3> turns,
         Tensor<int, 2> pages, Tensor<int, 1> lengths, Heads queries, Heads keys, Heads values) {
  const Index heads = queries.extent<1>() + 2 * keys.extent<1>();
  FERRULE_REQUIRES(queries.extent<0>() == x.rows() && weights.columns() == x.columns() && same_shape(keys, values) &&
                   weights.rows() == heads * keys.columns() && queries.columns() == keys.columns() &&
                   keys.columns() <= 128 && keys.rows() == page_rows);
  IS_NORMED(x, squares);
  COSTS_BY_ROWS(x);
  FERRULE_GRID(heads, ceil_div(x.rows(), Rows));
  const int half = int(keys.columns()) / 2;
  const Index start = program_index<0>() * keys.columns();
  const Index first_token = program_index<1>() * Rows;
  const Index key_head = program_index<0>() - queries.extent<1>();
  const Index value_head = key_head - keys.extent<1>();
  const bool is_query = key_head < 0;
  const bool is_value = value_head >= 0;

  // All this is under way while the first weights are.
  const auto column = index_on<1>(Tile<int, 1, 64>());
  const auto token = iota<Rows, 1>() + int(first_token);
  const auto position = lengths.gather(token) - 1;
  const auto sums = squares.load<Rows, 128>(first_token, 0);
  const auto page = is_query ? token : pages.gather(token, position / page_rows);
  const auto cosine = turns.gather_or(1, is_value ? -1 : 0, position, column);
  const auto sine = turns.gather(is_value ? -1 : 1, position, column);
  const auto scale = norm_scale(sums, x, epsilon);
  const Pair<1> offset{cast<float>(bias.gather(column + start)), cast<float>(bias.gather(column + start + half))};
  const Pair<1> norm{cast<float>(norms.gather(int{!is_query}, column)),
                        cast<float>(norms.gather(int{!is_query}, column + half))};

  auto [first, second] = project_pair<Rows, Parts>(x.row_band<Rows>(first_token), weights.row_band<64>(start),
                                                   weights.row_band<64>(start + half));
  first = first * scale + offset.first;
  second = second * scale + offset.second;
  if (norms.rows() != 0 && !is_value) {
    const auto own_scale =
        rsqrt(sum<1>(select(column < half, first * first + second * second, 0.0F)) / keys.columns() + epsilon);
    first *= own_scale * norm.first;
    second *= own_scale * norm.second;
  }
  const Heads where = is_query ? queries : is_value ? values : keys;
  const Index head = is_query ? program_index<0>() : is_value ? value_head : key_head;
  const auto row = is_query ? Tile<int, Rows, 1>() : position % page_rows;
  where.scatter(cast<bf16>(first * cosine - second * sine), page, head, row, select(column < half, column, -1));
  where.scatter(cast<bf16>(second * cosine + first * sine), page, head, row, column + half);
}

#define VARIANT(Rows, Parts)                                                                                           \
  template __global__ void qkv<Rows, Parts>(Matrix, Squares, float, Matrix, Vector, Matrix, Tensor<float, 3>,          \
                                            Tensor<int, 2>, Tensor<int, 1>, Heads, Heads, Heads);

// clang-format off
VARIANT(16, 2) VARIANT(128, 1)
