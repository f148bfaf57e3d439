// Makes the tokens' queries, keys and values, rotates them by their positions, and puts the keys and values into their
// pages. A program makes one head, as the two halves that the rotation mixes.
#include "projections.hpp"

/// [page, head, row, depth]
using Cache = AtomicTensor<bf16, 4>;
/// [head, token, depth]: the heads of queries, then those of keys, then those of values.
template <int Rows> using Heads = Partition<bf16, 1, Rows, 128>;

/// `turns` is [position, 2, depth / 2]: the cosines and the sines. `bias` may be empty. So may `norms`, which has a row
/// of weights for an RMSNorm of each query, and one for the keys.
template <int Rows, int Parts>
FERRULE_KERNEL()
void qkv(Matrix x, Squares squares, float epsilon, Matrix weights, Vector bias, Matrix norms, Tensor<float, 3> turns,
         Tensor<int, 2> pages, Tensor<int, 1> lengths, Heads<Rows> y, Cache keys, Cache values) {
  FERRULE_REQUIRES(y.rows() == x.rows() && weights.columns() == x.columns() && y.columns() <= 128 &&
                   weights.rows() == y.template extent<0>() * y.columns() && same_shape(keys, values) &&
                   keys.columns() == y.columns() && keys.rows() > 1);
  IS_NORMED(x, squares);
  COSTS_BY_ROWS(x);
  const int half = int(y.columns()) / 2;
  const Index start = program_index<0>() * y.columns();
  const Index value_head = program_index<0>() - (y.template extent<0>() - keys.extent<1>());
  const Index key_head = value_head + keys.extent<1>();

  const auto column = index_on<1>(Tile<int, 1, 64>());
  const auto token = index_on<0>(Tile<int, Rows, 1>()) + int(y.row());
  const auto position = lengths.gather(token) - 1;
  const auto page = pages.gather(token, position / int(keys.rows()));
  const auto cosine = turns.gather(position, 0, column);
  const auto sine = turns.gather(position, 1, column);
  const auto sums = squares.load<Rows, 128>(y.row(), 0);
  const Pair<1> offset{cast<float>(bias.gather(column + start)), cast<float>(bias.gather(column + start + half))};
  const Pair<1> norm{cast<float>(norms.gather(int{key_head >= 0}, column)),
                     cast<float>(norms.gather(int{key_head >= 0}, column + half))};

  const auto products = project_pair<Rows, Parts>(x.row_band<Rows>(y.row()), weights.row_band<64>(start),
                                                  weights.row_band<64>(start + half));
  const auto scale = norm_scale(sums, x, epsilon);
  auto first = products.first * scale + offset.first;
  auto second = products.second * scale + offset.second;
  const auto is_inside = column < half;
  const auto cache = [&](Cache where, Index head, const auto& one, const auto& other) {
    const auto row = position % int(keys.rows());
    where.scatter(cast<bf16>(one), page, head, row, select(is_inside, column, -1));
    where.scatter(cast<bf16>(other), page, head, row, column + half);
  };
  if (value_head >= 0) return cache(values, value_head, first, second);

  if (norms.rows() != 0) {
    const auto own_scale =
        rsqrt(sum<1>(select(is_inside, first * first + second * second, 0.0F)) / y.columns() + epsilon);
    first *= own_scale * norm.first;
    second *= own_scale * norm.second;
  }
  const Pair<Rows> rotated{first * cosine - second * sine, second * cosine + first * sine};
  if (key_head >= 0) return cache(keys, key_head, rotated.first, rotated.second);
  y.store(cast<bf16>(rotated.first), 0, 0, 0);
  y.store(cast<bf16>(rotated.second), 0, 0, half);
}

#define VARIANT(Rows, Parts)                                                                                           \
  template __global__ void qkv<Rows, Parts>(Matrix, Squares, float, Matrix, Vector, Matrix, Tensor<float, 3>,          \
                                            Tensor<int, 2>, Tensor<int, 1>, Heads<Rows>, Cache, Cache);

// clang-format off
VARIANT(16, 2) VARIANT(128, 1)
