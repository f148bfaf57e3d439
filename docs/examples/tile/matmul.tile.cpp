// c = a b for any shape, with b as [K, N] in `matmul`, or as [N, K] in `linear`. Each is compiled for many shapes of
// tile, and a launch takes the one whose estimated time is least.
#include <ferrule/tile.hpp>

#include <bit>

using Matrix = Tensor<bf16, 2>;

template <bool IsLinear, int Parts, int Rows, int Columns> void multiply(Matrix a, Matrix b, Partition<bf16, Rows, Columns> c) {
  // A tile of 288 columns is one of 256 and one of 32.
  constexpr int wide = std::bit_floor(unsigned{Columns});
  const auto band = [&]<int Width>(Index column) {
    if constexpr (IsLinear) return b.row_band<Width>(column);
    else return b.column_band<Width>(column);
  };
  const auto add_product = [](auto& sum, auto left, auto right) {
    if constexpr (IsLinear) sum = mma(left, transpose(right), sum);
    else sum = mma(left, right, sum);
  };
  const auto steps = [&](auto... more) { return pipeline<64>(a.rows_of(c), band.template operator()<wide>(c.column()), more...); };

  if constexpr (wide == Columns) {
    c.store(cast<bf16>(split<Parts>([&](auto part) {
      auto sum = zeros<float, Rows, Columns>();
      for (auto [left, right] : steps().share(part)) add_product(sum, left, right);
      return sum;
    })));
  } else {
    auto sum = zeros<float, Rows, wide>();
    auto rest = zeros<float, Rows, Columns - wide>();
    for (auto [left, right, narrow] : steps(band.template operator()<Columns - wide>(c.column() + wide))) {
      add_product(sum, left, right);
      add_product(rest, left, narrow);
    }
    c.store(cast<bf16>(sum), 0, 0);
    c.store(cast<bf16>(rest), 0, wide);
  }
}

#define ESTIMATE FERRULE_COST(1)

template <int Rows, int Columns, int Parts> FERRULE_KERNEL() void matmul(Matrix a, Matrix b, Partition<bf16, Rows, Columns> c) {
  FERRULE_REQUIRES(a.columns() == b.rows() && c.rows() == a.rows() && c.columns() == b.columns());
  ESTIMATE;
  multiply<false, Parts>(a, b, c);
}

template <int Rows, int Columns, int Parts> FERRULE_KERNEL() void linear(Matrix a, Matrix b, Partition<bf16, Rows, Columns> c) {
  FERRULE_REQUIRES(a.columns() == b.columns() && c.rows() == a.rows() && c.columns() == b.rows());
  ESTIMATE;
  multiply<true, Parts>(a, b, c);
}

#define VARIANT(Rows, Columns, Parts) \
  template __global__ void matmul<Rows, Columns, Parts>(Matrix, Matrix, Partition<bf16, Rows, Columns>); \
  template __global__ void linear<Rows, Columns, Parts>(Matrix, Matrix, Partition<bf16, Rows, Columns>);

// clang-format off
VARIANT(128, 256, 1) VARIANT(256, 128, 1) VARIANT(128, 288, 1) VARIANT(128, 160, 1) VARIANT(128, 192, 1) VARIANT(128, 128, 1) VARIANT(64, 128, 1)
VARIANT(64, 64, 1) VARIANT(128, 128, 2) VARIANT(128, 128, 3) VARIANT(128, 128, 8) VARIANT(128, 64, 2) VARIANT(64, 64, 2) VARIANT(64, 64, 8) VARIANT(64, 256, 1) VARIANT(64, 128, 4)
VARIANT(32, 128, 1) VARIANT(32, 128, 3) VARIANT(16, 256, 1) VARIANT(16, 128, 1) VARIANT(16, 128, 2) VARIANT(16, 128, 4) VARIANT(16, 128, 8)
