// The layers of a Llama block, other than attention. Each has a row for each token. The residual stream is in f32.
#include <ferrule/tile.hpp>

constexpr int columns = 128;

using Matrix = Tensor<bf16, 2>;
using Vector = Tensor<bf16, 1>;

template <int Width> FERRULE_KERNEL() void rms_norm(Tensor<float, 2> x, Vector weight, float epsilon, Partition<bf16, 1, Width> y) {
  FERRULE_REQUIRES(same_shape(x, y) && weight.size() == x.columns() && x.columns() <= Width);
  const auto row = x.load(y);
  const auto weights = cast<float>(weight.load(y));
  y.store(cast<bf16>(row * rsqrt(sum<1>(row * row) / x.columns() + epsilon) * weights));
}

template __global__ void rms_norm<4096>(Tensor<float, 2>, Vector, float, Partition<bf16, 1, 4096>);
template __global__ void rms_norm<16384>(Tensor<float, 2>, Vector, float, Partition<bf16, 1, 16384>);

/// This program's tile of x times the transpose of the weights.
template <int Parts, class T, int Rows> auto project(Matrix x, Matrix weights, Partition<T, Rows, columns> y) {
  return split<Parts>([&](auto part) {
    auto sum = zeros<float, Rows, columns>();
    for (auto [left, right] : pipeline<64>(x.rows_of(y), weights.row_band<columns>(y.column())).share(part))
      sum = mma(left, transpose(right), sum);
    return sum;
  });
}

// The time is that of the busiest SM, or that of reading the weights if that is longer. Clusters leave some SMs unused.
#define CLAUSES(weights) \
  FERRULE_REQUIRES(y.rows() == x.rows() && y.columns() == (weights).rows() && x.columns() == (weights).columns()); \
  FERRULE_COST(max(ceil_div(ceil_div(y.rows(), Rows) * ceil_div(y.columns(), columns) * Parts * 11, sm_count() * 10) * \
                   (Rows + columns) * x.columns() / Parts, y.columns() * x.columns() / 60) + Parts * Rows * 100)

/// The bias may be empty.
template <int Rows, int Parts> FERRULE_KERNEL() void linear(Matrix x, Matrix weights, Vector bias, Partition<bf16, Rows, columns> y) {
  CLAUSES(weights);
  auto sum = project<Parts>(x, weights, y);
  if (bias.size() != 0) sum += cast<float>(bias.load(y));
  y.store(cast<bf16>(sum));
}

template <int Rows, int Parts> FERRULE_KERNEL() void add_linear(Matrix x, Matrix weights, Partition<float, Rows, columns> y) {
  CLAUSES(weights);
  const auto before = y.load();
  y.store(before + project<Parts>(x, weights, y));
}

#define VARIANT(Rows, Parts) \
  template __global__ void linear<Rows, Parts>(Matrix, Matrix, Vector, Partition<bf16, Rows, columns>); \
  template __global__ void add_linear<Rows, Parts>(Matrix, Matrix, Partition<float, Rows, columns>);

// clang-format off
VARIANT(16, 1) VARIANT(16, 2) VARIANT(16, 4) VARIANT(128, 1)
// clang-format on

/// silu(x gate) * (x up)
template <int Rows> FERRULE_KERNEL() void gated_linear(Matrix x, Matrix gate, Matrix up, Partition<bf16, Rows, columns> y) {
  FERRULE_REQUIRES(same_shape(gate, up) && y.rows() == x.rows() && y.columns() == up.rows() && x.columns() == up.columns());
  FERRULE_COST(ceil_div(y.rows(), Rows) * (Rows + 2 * columns));
  auto gates = zeros<float, Rows, columns>();
  auto ups = gates;
  for (auto [left, first, second] : pipeline<64>(x.rows_of(y), gate.row_band<columns>(y.column()), up.row_band<columns>(y.column()))) {
    gates = mma(left, transpose(first), gates);
    ups = mma(left, transpose(second), ups);
  }
  y.store(cast<bf16>(gates / (1 + exp(-gates)) * ups));
}

template __global__ void gated_linear<16>(Matrix, Matrix, Matrix, Partition<bf16, 16, columns>);
template __global__ void gated_linear<128>(Matrix, Matrix, Matrix, Partition<bf16, 128, columns>);

FERRULE_KERNEL() void logits(Matrix x, Matrix weights, Partition<float, 16, columns> y) {
  FERRULE_REQUIRES(y.rows() == x.rows() && y.columns() == weights.rows() && x.columns() == weights.columns());
  y.store(project<1>(x, weights, y));
}
