// The layers of a Llama block that follow attention, and the logits.
#include "projections.hpp"

constexpr int columns = 128;

template <int Rows>
void prepare_norm(const Tile<float, Rows, columns>& hidden, const Tile<bf16, columns>& norm,
                  Partition<bf16, Rows, columns> weighted, Partition<float, Rows, 1> squares) {
  weighted.store(cast<bf16>(hidden * cast<float>(norm)));
  squares.store(sum<1>(hidden * hidden));
}

/// This program's tile of x times the transpose of the weights.
template <int Parts, class T, int Rows> auto project(Matrix x, Matrix weights, Partition<T, Rows, columns> y) {
  return split<Parts>([&](auto part) {
    auto sum = zeros<float, Rows, columns>();
    for (auto [left, right] :
         pipeline<step<Rows>>(x.rows_of(y), weights.row_band<columns>(y.column()).streamed()).share(part))
      sum = mma(left, transpose(right), sum);
    return sum;
  });
}

/// For the first block.
FERRULE_KERNEL()
void weigh(Tensor<float, 2> hidden, Vector norm, Partition<bf16, 16, columns> weighted,
           Partition<float, 16, 1> squares) {
  FERRULE_REQUIRES(same_shape(hidden, weighted) && norm.size() == hidden.columns());
  prepare_norm(hidden.load(weighted), norm.load(weighted), weighted, squares);
}

/// `norm` has the weights of the RMSNorm that comes next.
template <int Rows, int Parts>
FERRULE_KERNEL()
void add_linear(Matrix x, Matrix weights, Vector norm, Partition<float, Rows, columns> hidden,
                Partition<bf16, Rows, columns> weighted, Partition<float, Rows, 1> squares) {
  FERRULE_REQUIRES(hidden.rows() == x.rows() && hidden.columns() == weights.rows() && x.columns() == weights.columns());
  // The time is that of the busiest SM, or that of reading the weights if that is longer. Clusters leave some SMs
  // unused.
  const Index blocks = (hidden.rows() + Rows - 1) / Rows * ((hidden.columns() + columns - 1) / columns) * Parts;
  FERRULE_COST(max(ceil_div(blocks * 11, sm_count() * 10) * (Rows + columns) * x.columns() / Parts,
                   hidden.columns() * x.columns() / 50) +
               Parts * Rows * 100);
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
void gated_linear(Matrix x, Squares squares, float epsilon, Matrix gate, Matrix up, Partition<bf16, Rows, 64> y) {
  FERRULE_REQUIRES(y.rows() == x.rows() && y.columns() == gate.rows() && x.columns() == gate.columns() &&
                   same_shape(gate, up));
  IS_NORMED(x, squares);
  COSTS_BY_ROWS(x);
  const auto sums = squares.load<Rows, 128>(y.row(), 0);
  const auto products = project_pair<Rows, 1>(x.rows_of(y), gate.row_band<64>(y.column()), up.row_band<64>(y.column()));
  const auto scale = norm_scale(sums, x, epsilon);
  const auto gates = products.first * scale;
  y.store(cast<bf16>(gates / (1 + exp(-gates)) * products.second * scale));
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
  template __global__ void add_linear<Rows, Parts>(Matrix, Matrix, Vector, Partition<float, Rows, columns>,            \
                                                   Partition<bf16, Rows, columns>, Partition<float, Rows, 1>);

template __global__ void gated_linear<16>(Matrix, Squares, float, Matrix, Matrix, Partition<bf16, 16, 64>);
template __global__ void gated_linear<128>(Matrix, Squares, float, Matrix, Matrix, Partition<bf16, 128, 64>);

// clang-format off
VARIANT(16, 1) VARIANT(16, 2) VARIANT(16, 4) VARIANT(128, 1)
