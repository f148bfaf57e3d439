// The layers of a Llama block, other than attention. Each array has a row for each token.
//
// RMSNorm has no kernel of its own, since each launch would leave the memory idle for a while. Its weights and its
// scale both commute with the product that follows. So whoever writes the residual stream also writes it weighted, with
// each tile's sum of squares, and the next product scales its own result.
#include <ferrule/tile.hpp>

constexpr int columns = 128;

using Matrix = Tensor<bf16, 2>;
using Vector = Tensor<bf16, 1>;
using Squares = Tensor<float, 2>;

template <int Rows>
void prepare_norm(const Tile<float, Rows, columns>& hidden, const Tile<bf16, columns>& norm,
                  Partition<bf16, Rows, columns> weighted, Partition<float, Rows, 1> squares) {
  weighted.store(cast<bf16>(hidden * cast<float>(norm)));
  squares.store(sum<1>(hidden * hidden));
}

/// The squares are loaded before a product, and summed only after it, so that nothing waits for them.
template <int Rows> auto norm_scale(const Tile<float, Rows, 128>& squares, Matrix x, float epsilon) {
  return rsqrt(sum<1>(squares) / x.columns() + epsilon);
}

auto band(Matrix weights, Index column) { return weights.row_band<columns>(column).streamed(); }

/// This program's tile of x times the transpose of the weights.
template <int Parts, class T, int Rows> auto project(Matrix x, Matrix weights, Partition<T, Rows, columns> y) {
  constexpr int step = Rows == 16 ? 128 : 64;
  return split<Parts>([&](auto part) {
    auto sum = zeros<float, Rows, columns>();
    for (auto [left, right] : pipeline<step>(x.rows_of(y), band(weights, y.column())).share(part))
      sum = mma(left, transpose(right), sum);
    return sum;
  });
}

// The time is that of the busiest SM, or of reading the weights if that is longer. Clusters leave some SMs unused.
#define PROJECTS(x, weights, y, parts)                                                                                 \
  FERRULE_REQUIRES((y).rows() == (x).rows() && (y).columns() == (weights).rows() &&                                    \
                   (x).columns() == (weights).columns());                                                              \
  FERRULE_COST(                                                                                                        \
      max(ceil_div(ceil_div((y).rows(), Rows) * ceil_div((y).columns(), columns) * (parts) * 11, sm_count() * 10) *    \
              (Rows + columns) * (x).columns() / (parts),                                                              \
          (y).columns() * (x).columns() * 2 / 100) +                                                                   \
      (parts) * Rows * 100)
#define IS_NORMED(x, squares) FERRULE_REQUIRES((squares).rows() == (x).rows() && (squares).columns() <= 128)

/// For the first block.
FERRULE_KERNEL()
void weigh(Tensor<float, 2> hidden, Vector norm, Partition<bf16, 16, columns> weighted,
           Partition<float, 16, 1> squares) {
  FERRULE_REQUIRES(same_shape(hidden, weighted) && norm.size() == hidden.columns());
  prepare_norm(hidden.load(weighted), norm.load(weighted), weighted, squares);
}

/// The bias may be empty.
template <int Rows, int Parts>
FERRULE_KERNEL()
void linear(Matrix x, Squares squares, float epsilon, Matrix weights, Vector bias, Partition<bf16, Rows, columns> y) {
  PROJECTS(x, weights, y, Parts);
  IS_NORMED(x, squares);
  const auto sums = squares.load<Rows, 128>(y.row(), 0);
  const auto offset = bias.load(y);
  const auto product = project<Parts>(x, weights, y);
  y.store(cast<bf16>(product * norm_scale(sums, x, epsilon) + cast<float>(offset)));
}

/// `norm` has the weights of the RMSNorm that comes next.
template <int Rows, int Parts>
FERRULE_KERNEL()
void add_linear(Matrix x, Matrix weights, Vector norm, Partition<float, Rows, columns> hidden,
                Partition<bf16, Rows, columns> weighted, Partition<float, Rows, 1> squares) {
  PROJECTS(x, weights, hidden, Parts);
  FERRULE_REQUIRES(same_shape(hidden, weighted) && norm.size() == hidden.columns());
  const auto own_norm = norm.load(hidden);
  auto sum = hidden.load();
  sum += project<Parts>(x, weights, hidden);
  hidden.store(sum);
  prepare_norm(sum, own_norm, weighted, squares);
}

/// silu(x gate) * (x up)
template <int Rows>
FERRULE_KERNEL()
void gated_linear(Matrix x, Squares squares, float epsilon, Matrix gate, Matrix up, Partition<bf16, Rows, columns> y) {
  PROJECTS(x, gate, y, 1);
  IS_NORMED(x, squares);
  FERRULE_REQUIRES(same_shape(gate, up));
  const auto sums = squares.load<Rows, 128>(y.row(), 0);
  auto gates = zeros<float, Rows, columns>();
  auto ups = gates;
  for (auto [left, first, second] : pipeline<64>(x.rows_of(y), band(gate, y.column()), band(up, y.column()))) {
    gates = mma(left, transpose(first), gates);
    ups = mma(left, transpose(second), ups);
  }
  const auto scale = norm_scale(sums, x, epsilon);
  gates *= scale;
  y.store(cast<bf16>(gates / (1 + exp(-gates)) * ups * scale));
}

FERRULE_KERNEL()
void logits(Matrix x, Squares squares, float epsilon, Matrix weights, Partition<float, 16, columns> y) {
  FERRULE_REQUIRES(y.rows() == x.rows() && y.columns() == weights.rows() && x.columns() == weights.columns());
  IS_NORMED(x, squares);
  const auto sums = squares.load<16, 128>(y.row(), 0);
  const auto product = project<1>(x, weights, y);
  y.store(product * norm_scale(sums, x, epsilon));
}

#define VARIANT(Rows, Parts)                                                                                           \
  template __global__ void linear<Rows, Parts>(Matrix, Squares, float, Matrix, Vector,                                 \
                                               Partition<bf16, Rows, columns>);                                        \
  template __global__ void add_linear<Rows, Parts>(Matrix, Matrix, Vector, Partition<float, Rows, columns>,            \
                                                   Partition<bf16, Rows, columns>, Partition<float, Rows, 1>);

template __global__ void gated_linear<16>(Matrix, Squares, float, Matrix, Matrix, Partition<bf16, 16, columns>);
template __global__ void gated_linear<128>(Matrix, Squares, float, Matrix, Matrix, Partition<bf16, 128, columns>);

// clang-format off
VARIANT(16, 1) VARIANT(16, 2) VARIANT(16, 4) VARIANT(128, 1)
