// c = a b for any shape, with b as [K, N] in `matmul`, or as [N, K] in `linear`. Each is compiled for many shapes of
// tile, and a launch takes the one whose estimated time is least.
#include <ferrule/tile.hpp>

#include <bit>

using Matrix = Tensor<bf16, 2>;

template <bool IsLinear, int Width> auto band(Matrix b, Index column) {
  if constexpr (IsLinear)
    return b.row_band<Width>(column);
  else
    return b.column_band<Width>(column);
}

template <bool IsLinear> void add_product(auto& sum, auto left, auto right) {
  if constexpr (IsLinear)
    sum = mma(left, transpose(right), sum);
  else
    sum = mma(left, right, sum);
}

template <bool IsLinear, int Parts, int Rows, int Columns>
void multiply(Matrix a, Matrix b, Partition<bf16, Rows, Columns> c) {
  constexpr int step = Rows == 16 ? 128 : 64;
  // A tile of 288 columns is one of 256 and one of 32.
  constexpr int wide = std::bit_floor(unsigned{Columns});
  const auto main = band<IsLinear, wide>(b, c.column());
  if constexpr (wide == Columns) {
    c.store(cast<bf16>(split<Parts>([&](auto part) {
      auto sum = zeros<float, Rows, Columns>();
      for (auto [left, right] : pipeline<step>(a.rows_of(c), main).share(part)) add_product<IsLinear>(sum, left, right);
      return sum;
    })));
  } else {
    struct Sums {
      Tile<float, Rows, wide> main;
      Tile<float, Rows, Columns - wide> rest;
      Sums operator+(const Sums& other) const { return {main + other.main, rest + other.rest}; }
    };
    const auto rest = band<IsLinear, Columns - wide>(b, c.column() + wide);
    const Sums all = split<Parts>([&](auto part) {
      Sums sums{};
      for (auto [left, right, narrow] : pipeline<step>(a.rows_of(c), main, rest).share(part)) {
        add_product<IsLinear>(sums.main, left, right);
        add_product<IsLinear>(sums.rest, left, narrow);
      }
      return sums;
    });
    c.store(cast<bf16>(all.main), cast<bf16>(all.rest));
  }
}

// The estimate is in an H100's clock cycles, fitted to the times of 85 shapes. The steps are bound by the busiest SM,
// by the L2 cache or by the memory. Clusters of more than two blocks leave some SMs unused.
#define WAVES ceil_div(tiles * Parts * (Parts > (Rows < 128 ? 2 : 1) ? 11 : 10), sm_count() * 10)
#define ESTIMATE                                                                                                       \
  const Index tiles = (c.rows() + Rows - 1) / Rows * ((c.columns() + Columns - 1) / Columns);                          \
  const Index steps = (a.columns() + 63) / 64;                                                                         \
  const Index loads = Rows + Columns * (b.stride<0>() % 8 == 0 ? 1 : 10) + (Rows * Columns <= 4096 ? 90 : 0);          \
  constexpr int ending = Rows * Columns * 2 / 25 + (Parts > 1 ? 1700 + Rows * Columns / 5 : 0) + 30 * Parts;           \
  FERRULE_COST(                                                                                                        \
      max(max(WAVES* ceil_div(steps, Parts) * max(Rows * Columns / 32, loads * 8 / 5), tiles * steps * loads *         \
                                                                                           (Parts == 1   ? 19          \
                                                                                            : Rows < 128 ? 32          \
                                                                                                         : 25) /       \
                                                                                           1000),                      \
          (c.rows() + c.columns()) * a.columns() / 1100) +                                                             \
      WAVES * ending)

template <int Rows, int Columns, int Parts>
FERRULE_KERNEL()
void matmul(Matrix a, Matrix b, Partition<bf16, Rows, Columns> c) {
  FERRULE_REQUIRES(a.columns() == b.rows() && c.rows() == a.rows() && c.columns() == b.columns());
  ESTIMATE;
  multiply<false, Parts>(a, b, c);
}

template <int Rows, int Columns, int Parts>
FERRULE_KERNEL()
void linear(Matrix a, Matrix b, Partition<bf16, Rows, Columns> c) {
  FERRULE_REQUIRES(a.columns() == b.columns() && c.rows() == a.rows() && c.columns() == b.rows());
  ESTIMATE;
  multiply<true, Parts>(a, b, c);
}

#define VARIANT(Rows, Columns, Parts)                                                                                  \
  template __global__ void matmul<Rows, Columns, Parts>(Matrix, Matrix, Partition<bf16, Rows, Columns>);               \
  template __global__ void linear<Rows, Columns, Parts>(Matrix, Matrix, Partition<bf16, Rows, Columns>);

// clang-format off
VARIANT(128, 288, 1) VARIANT(128, 256, 1) VARIANT(256, 128, 1) VARIANT(128, 192, 1) VARIANT(128, 192, 4)
VARIANT(128, 160, 1) VARIANT(128, 128, 1) VARIANT(128, 128, 2) VARIANT(128, 128, 4)
VARIANT(64, 128, 1) VARIANT(64, 128, 2) VARIANT(64, 128, 4) VARIANT(64, 64, 1) VARIANT(64, 64, 6)
VARIANT(16, 128, 1) VARIANT(16, 128, 2) VARIANT(16, 128, 4)
