// A mixture of experts: a grouped GEMM that gathers its rows, and one that scatters them.
//
// `tokens` lists the tokens expert by expert, and expert e has the places from `starts(e)` to `starts(e + 1)` of that
// list. Weights are [expert, N, K].
#include <ferrule/tile.hpp>

constexpr int rows = 128;
constexpr int columns = 128;

using Indices = Tensor<int, 1>;

/// Each of these rows of the list, from the strip `left`, times its own expert's weights.
auto grouped_product(auto left, Tensor<bf16, 3> weights, Indices starts, Index row, Index column) {
  auto result = zeros<float, rows, columns>();
  for (Index expert = 0; expert < weights.extent<0>(); ++expert) {
    const Index first = max(starts(expert), row);
    const Index end = min(starts(expert + 1), row + rows);
    if (first >= end) continue;
    auto sum = zeros<float, rows, columns>();
    for (auto [x, w] : pipeline<64>(left, weights.row_band<columns>(expert, column))) sum = mma(x, transpose(w), sum);
    const auto place = index_on<0>(sum);
    result = select(place >= int(first - row) && place < int(end - row), sum, result);
  }
  return result;
}

/// y has a row for each place in the list.
FERRULE_KERNEL()
void to_experts(Tensor<bf16, 2> x, Indices tokens, Indices starts, Tensor<bf16, 3> weights,
                Partition<bf16, rows, columns> y) {
  FERRULE_REQUIRES(starts.size() == weights.extent<0>() + 1 && weights.columns() == x.columns() &&
                   y.rows() == tokens.size() && y.columns() == weights.rows());
  y.store(cast<bf16>(grouped_product(x.gather_rows(tokens).rows_of(y), weights, starts, y.row(), y.column())));
}

/// Adds each place's row to its token's, weighted by its gate.
FERRULE_KERNEL()
void from_experts(Tensor<bf16, 2> x, Indices tokens, Indices starts, Tensor<bf16, 3> weights, Tensor<float, 2> gates,
                  AtomicTensor<bf16, 2> y) {
  FERRULE_REQUIRES(starts.size() == weights.extent<0>() + 1 && weights.columns() == x.columns() &&
                   x.rows() == tokens.size() && gates.rows() == x.rows() && gates.columns() == 1 &&
                   y.columns() == weights.rows());
  FERRULE_GRID(ceil_div(x.rows(), rows), ceil_div(y.columns(), columns));
  const Index row = program_index<0>() * rows;
  const Index column = program_index<1>() * columns;
  const auto product = grouped_product(x.row_band<rows>(row), weights, starts, row, column);
  y.scatter_add(product * gates.load<rows, 1>(row, 0), tokens.gather_or(-1, iota<rows, 1>() + row),
                index_on<1>(product) + column);
}
