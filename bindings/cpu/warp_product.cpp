#include "bindings/cpu/warp_product.hpp"

namespace ferrule::cpu {
namespace {

constexpr unsigned rows = 16;
constexpr unsigned columns = 8;

float as_float(std::uint32_t bits) { return std::bit_cast<float>(bits); }

struct Half {
  static constexpr unsigned per_register = 2;
  static constexpr float smallest_normal = 0x1p-14F;
  static float decode(std::uint32_t bits) {
    const std::uint32_t magnitude = (bits & 0x7fff) << 13;
    const float value = magnitude >= 0x0f80'0000   ? as_float(magnitude | 0x7f80'0000)
                        : magnitude >= 0x0080'0000 ? as_float(magnitude + 0x3800'0000)
                                                   : static_cast<float>(bits & 0x3ff) * 0x1p-24F;
    return as_float(std::bit_cast<std::uint32_t>(value) | (bits & 0x8000) << 16);
  }
};

struct Bfloat {
  static constexpr unsigned per_register = 2;
  static constexpr float smallest_normal = 0x1p-126F;
  static float decode(std::uint32_t bits) { return as_float(bits << 16); }
};

struct TensorFloat {
  static constexpr unsigned per_register = 1;
  static constexpr float smallest_normal = 0x1p-126F;
  static float decode(std::uint32_t bits) { return as_float(bits & ~0x1fffU); }
};

/// The two halves of each element's Term.
template <unsigned Rows, unsigned Columns> struct Matrix {
  static constexpr std::size_t size = std::size_t{Rows} * Columns;

  /// From `bits`. Returns whether all are finite.
  template <class Type> [[gnu::always_inline]] bool decode() {
    std::uint32_t highest = 0;
    for (std::size_t index = 0; index < size; ++index) {
      const float value = Type::decode(bits[index]);
      const std::uint32_t power = std::bit_cast<std::uint32_t>(value) & 0x7f80'0000;
      highest = std::max(highest, power);
      values[index] = value;
      scales[index] = value != 0 ? std::max(as_float(power), Type::smallest_normal) : 0;
    }
    return highest != 0x7f80'0000;
  }

  std::array<std::uint32_t, size> bits;
  std::array<double, size> values;
  std::array<double, size> scales;
};

struct Single {
  static constexpr float smallest_normal = 0x1p-126F;
  static float decode(std::uint32_t bits) { return as_float(bits); }
};

template <unsigned Depth>
[[gnu::always_inline]] inline void add_products(const Matrix<rows, Depth>& a, const Matrix<Depth, columns>& b,
                                                Matrix<rows, columns>& c) {
  using Row = double __attribute__((vector_size(columns * sizeof(double))));
  using Units = std::int32_t __attribute__((vector_size(columns * sizeof(std::int32_t))));
  const auto b_values = std::bit_cast<std::array<Row, Depth>>(b.values);
  const auto b_scales = std::bit_cast<std::array<Row, Depth>>(b.scales);
  const auto c_scales = std::bit_cast<std::array<Row, rows>>(c.scales);
  auto sums = std::bit_cast<std::array<Row, rows>>(c.values);
  for (unsigned row = 0; row < rows; ++row) {
    const Row least = Row{} + 0x1p-133;
    Row largest = c_scales[row] > least ? c_scales[row] : least;
    for (unsigned k = 0; k < Depth; ++k) {
      const Row scale = a.scales[row * Depth + k] * b_scales[k];
      largest = scale > largest ? scale : largest;
    }
    const Row in_units = 0x1p25 / largest;
    // A term has fewer than 2^27 units, so each half of them adds up within 32 bits.
    std::array<Units, 2> halves = {__builtin_convertvector(sums[row] * in_units, Units), Units{}};
    for (unsigned k = 0; k < Depth; ++k)
      halves[k % 2] += __builtin_convertvector(a.values[row * Depth + k] * b_values[k] * in_units, Units);
    sums[row] = (__builtin_convertvector(halves[0], Row) + __builtin_convertvector(halves[1], Row)) * 0x1p-25 * largest;
  }
  c.values = std::bit_cast<decltype(c.values)>(sums);
}

template <unsigned Depth>
void add_with_infinities(const Matrix<rows, Depth>& a, const Matrix<Depth, columns>& b, Matrix<rows, columns>& c,
                         double smallest_normal) {
  for (unsigned index = 0; index < rows * columns; ++index) {
    std::array<Term, Depth> row;
    std::array<Term, Depth> column;
    for (unsigned k = 0; k < Depth; ++k) {
      row[k] = {a.values[index / columns * Depth + k], smallest_normal};
      column[k] = {b.values[k * columns + index % columns], smallest_normal};
    }
    c.values[index] = aligned_sum(row, column, {c.values[index], Single::smallest_normal});
  }
}

template <class Factor, unsigned Depth>
[[gnu::always_inline]] inline void multiply(const WarpRegisters& warp, std::size_t inputs, std::size_t outputs) {
  constexpr unsigned packed = Factor::per_register;
  constexpr unsigned steps = Depth / (4 * packed);
  Matrix<rows, Depth> a;
  Matrix<Depth, columns> b;
  Matrix<rows, columns> c;
  const auto place_of_sum = [](unsigned lane, unsigned index) {
    return (lane / 4 + index / 2 * 8) * columns + lane % 4 * 2 + index % 2;
  };
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    const std::uint64_t* registers = warp[lane] + inputs;
    for (unsigned step = 0; step < steps; ++step) {
      for (unsigned part = 0; part < packed; ++part) {
        const unsigned k = (step * 4 + lane % 4) * packed + part;
        for (const unsigned half : {0, 1})
          a.bits[(lane / 4 + 8 * half) * Depth + k] = registers[2 * step + half] >> 16 * part;
        b.bits[k * columns + lane / 4] = registers[2 * steps + step] >> 16 * part;
      }
    }
    for (unsigned index = 0; index < 4; ++index) c.bits[place_of_sum(lane, index)] = registers[3 * steps + index];
  }
  const std::array are_finite = {a.template decode<Factor>(), b.template decode<Factor>(), c.decode<Single>()};
  if (std::ranges::all_of(are_finite, std::identity()))
    add_products(a, b, c);
  else
    add_with_infinities(a, b, c, Factor::smallest_normal);
  for (unsigned index = 0; index < rows * columns; ++index) c.bits[index] = encode_sum(c.values[index]);
  for (unsigned lane = 0; lane < warp_size; ++lane)
    for (unsigned index = 0; index < 4; ++index) warp[lane][outputs + index] = c.bits[place_of_sum(lane, index)];
}

template <class Factor, unsigned Depth>
void on_any_host(const WarpRegisters& warp, std::size_t inputs, std::size_t outputs) {
  multiply<Factor, Depth>(warp, inputs, outputs);
}

template <class Factor, unsigned Depth>
[[gnu::target("avx2")]] void with_avx2(const WarpRegisters& warp, std::size_t inputs, std::size_t outputs) {
  multiply<Factor, Depth>(warp, inputs, outputs);
}

template <class Factor> WarpProduct by_depth(unsigned depth) {
  constexpr unsigned least = 4 * Factor::per_register;
  const bool has_avx2 = __builtin_cpu_supports("avx2");
  if (depth == least) return has_avx2 ? with_avx2<Factor, least> : on_any_host<Factor, least>;
  if (depth == 2 * least) return has_avx2 ? with_avx2<Factor, 2 * least> : on_any_host<Factor, 2 * least>;
  return nullptr;
}

} // namespace

WarpProduct find_warp_product(const Element& factor, unsigned depth) {
  if (factor.name == "f16") return by_depth<Half>(depth);
  if (factor.name == "bf16") return by_depth<Bfloat>(depth);
  return factor.name == "tf32" ? by_depth<TensorFloat>(depth) : nullptr;
}

} // namespace ferrule::cpu
