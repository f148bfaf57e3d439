#include "bindings/cpu/matrix_elements.hpp"

#include <llvm/ADT/APFloat.h>
#include <llvm/ADT/StringExtras.h>

namespace ferrule::cpu {
namespace {

using u64 = std::uint64_t;

template <const llvm::fltSemantics& (*Format)(), unsigned Bits> double decode_by_table(u64 bits) {
  static const auto values = [] {
    std::vector<float> all(1 << Bits);
    for (unsigned each = 0; each < all.size(); ++each)
      all[each] = llvm::APFloat(Format(), llvm::APInt(Bits, each)).convertToFloat();
    return all;
  }();
  return values[bits % (1 << Bits)];
}

template <class T, class Bits> double decode_as(u64 bits) { return std::bit_cast<T>(static_cast<Bits>(bits)); }
constexpr auto decode_float = decode_as<float, std::uint32_t>;

/// Rounds to nearest. A zero has no sign.
u64 encode_half(double value) {
  llvm::APFloat half(value);
  bool is_inexact = false;
  half.convert(llvm::APFloat::IEEEhalf(), llvm::RoundingMode::NearestTiesToEven, &is_inexact);
  if (half.isNaN()) return 0x7fff;
  return half.isZero() ? 0 : half.bitcastToAPInt().getZExtValue();
}

constexpr auto elements = std::to_array<Element>({
    {"f16", 16, 0x1p-14, decode_by_table<llvm::APFloat::IEEEhalf, 16>, encode_half},
    {"e4m3", 8, 0x1p-6, decode_by_table<llvm::APFloat::Float8E4M3FN, 8>},
    {"e5m2", 8, 0x1p-14, decode_by_table<llvm::APFloat::Float8E5M2, 8>},
    {"bf16", 16, 0x1p-126, [](u64 bits) { return decode_float(bits << 16); }},
    {"tf32", 32, 0x1p-126, [](u64 bits) { return decode_float(bits & ~u64{0x1fff}); }},
    {"f32", 32, 0x1p-126, decode_float, [](double value) -> u64 { return encode_sum(value); }},
    {"f64", 64, 0, decode_as<double, u64>, [](double value) { return std::bit_cast<u64>(value); }},
    {"s8", 8, 0, decode_as<std::int8_t, std::uint8_t>},
    {"u8", 8, 0, decode_as<std::uint8_t, std::uint8_t>},
    {"s32", 32, 0, decode_as<std::int32_t, std::uint32_t>,
     [](double value) -> u64 { return static_cast<std::uint32_t>(static_cast<std::int64_t>(value)); }},
});

} // namespace

const Element* Element::named(std::string_view name) {
  const auto* found = std::ranges::find(elements, name, &Element::name);
  return found != elements.end() ? found : nullptr;
}

void Element::insert(u64* registers, unsigned index, u64 value) const {
  const unsigned shift = index % per_register() * bits;
  const u64 field = llvm::maskTrailingOnes<u64>(bits) << shift;
  u64& word = registers[index / per_register()];
  word = (word & ~field) | (value << shift & field);
}

llvm::SmallVector<const Element*, 4> elements_in(llvm::StringRef opcode) {
  llvm::SmallVector<const Element*, 4> types;
  for (const llvm::StringRef word : llvm::split(opcode, '.'))
    if (const Element* type = Element::named(word)) types.push_back(type);
  return types;
}

MatrixShape shape_in(llvm::StringRef opcode) {
  for (const llvm::StringRef word : llvm::split(opcode, '.'))
    if (const auto shape = MatrixShape::named(word)) return *shape;
  return {};
}

} // namespace ferrule::cpu
