// c = a times the transpose of b, in fp8.
#include <ferrule/tile.hpp>

using Matrix = Tensor<f8e4m3, 2>;

/// With one scale for the whole product.
FERRULE_KERNEL() void fp8_linear(Matrix a, Matrix b, float scale, Partition<bf16, 128, 256> c) {
  FERRULE_REQUIRES(a.columns() == b.columns() && c.rows() == a.rows() && c.columns() == b.rows());
  auto sum = zeros<float, 128, 256>();
  for (auto [left, right] : pipeline<256>(a.rows_of(c), b.row_band<256>(c.column())))
    sum = mma(left, transpose(right), sum);
  c.store(cast<bf16>(sum * scale));
}

/// With a scale for each 1 x 128 elements of a, and for each 128 x 128 of b.
FERRULE_KERNEL()
void block_scaled_linear(Matrix a, Tensor<float, 2> a_scales, Matrix b, Tensor<float, 2> b_scales,
                         Partition<bf16, 128, 128> c) {
  FERRULE_REQUIRES(a.columns() == b.columns() && c.rows() == a.rows() && c.columns() == b.rows() &&
                   a_scales.rows() == a.rows() && a_scales.columns() == ceil_div(a.columns(), 128) &&
                   b_scales.rows() == ceil_div(b.rows(), 128) && b_scales.columns() == a_scales.columns());
  auto sum = zeros<float, 128, 128>();
  for (auto [left, right] : pipeline<128>(a.rows_of(c), b.row_band<128>(c.column()))) {
    const Index block = left.column() / 128;
    const auto scales = a_scales.load<128, 1>(c.row(), block) * b_scales.load<1, 1>(program_index<1>(), block);
    sum += mma(left, transpose(right)) * scales;
  }
  c.store(cast<bf16>(sum));
}
