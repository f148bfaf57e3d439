// What the kernels that multiply by weights have in common. Each array has a row for each token.
//
// RMSNorm has no kernel of its own, since each launch would leave the memory idle for a while. Its weights and its
// scale both commute with the product that follows. So whoever writes the residual stream also writes it weighted, with
// each tile's sum of squares, and the next product scales its own result.
#pragma once

#include <ferrule/tile.hpp>

using Matrix = Tensor<bf16, 2>;
using Vector = Tensor<bf16, 1>;
using Squares = Tensor<float, 2>;

/// How far along the weights' rows one step goes.
template <int Rows> constexpr int step = Rows == 16 ? 128 : 64;

/// The squares are loaded before a product, and summed only after it, so that nothing waits for them.
template <int Rows> auto norm_scale(const Tile<float, Rows, 128>& squares, Matrix x, float epsilon) {
  return rsqrt(sum<1>(squares) / x.columns() + epsilon);
}

#define IS_NORMED(x, squares) FERRULE_REQUIRES((squares).rows() == (x).rows() && (squares).columns() <= 128)
/// Tiles of 16 rows are for a few tokens, and those of 128 for a prompt.
#define COSTS_BY_ROWS(x) FERRULE_COST(ceil_div((x).rows(), Rows) * (Rows + 32))

template <int Rows> struct Pair {
  Tile<float, Rows, 64> first;
  Tile<float, Rows, 64> second;

  Pair operator+(const Pair& other) const { return {first + other.first, second + other.second}; }
};

/// The products of some rows of x with the transposes of two strips of weights.
template <int Rows, int Parts> Pair<Rows> project_pair(auto rows, auto first, auto second) {
  return split<Parts>([&](auto part) {
    Pair<Rows> sums{};
    for (auto [left, one, other] : pipeline<step<Rows>>(rows, first.streamed(), second.streamed()).share(part)) {
      sums.first = mma(left, transpose(one), sums.first);
      sums.second = mma(left, transpose(other), sums.second);
    }
    return sums;
  });
}
