#include "frontends/ir/data_type.hpp"

#include <algorithm>
#include <array>

namespace ferrule {
namespace {

using enum DataType::Class;

constexpr auto data_types = std::to_array<DataType>({
    {"pred", Predicate, 1}, {"b8", Bits, 8},         {"b16", Bits, 16},          {"b32", Bits, 32},
    {"b64", Bits, 64},      {"b128", Bits, 128},     {"u8", Unsigned, 8},        {"u16", Unsigned, 16},
    {"u32", Unsigned, 32},  {"u64", Unsigned, 64},   {"s8", Signed, 8},          {"s16", Signed, 16},
    {"s32", Signed, 32},    {"s64", Signed, 64},     {"u16x2", Unsigned, 32, 2}, {"s16x2", Signed, 32, 2},
    {"f16", Float, 16},     {"bf16", Float, 16},     {"tf32", Float, 32},        {"f32", Float, 32},
    {"f64", Float, 64},     {"f16x2", Float, 32, 2}, {"bf16x2", Float, 32, 2},   {"f32x2", Float, 64, 2},
});

} // namespace

std::optional<DataType> DataType::named(std::string_view name) {
  const auto* found = std::ranges::find(data_types, name, &DataType::name);
  return found == data_types.end() ? std::nullopt : std::optional(*found);
}

DataType DataType::untyped(unsigned bits) {
  const auto* found = std::ranges::find(data_types, bits, &DataType::bits);
  return found == data_types.end() ? DataType{"", Bits, bits} : *found;
}

DataType DataType::lane() const { return lanes == 1 ? *this : named(name.substr(0, name.size() - 2)).value_or(*this); }

} // namespace ferrule
