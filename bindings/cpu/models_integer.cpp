// Integer and bit instructions that LLVM has no operation for.
#include "bindings/cpu/host_machine.hpp"

#include <bit>

namespace ferrule::cpu {
namespace {

using ptx::Site;
using u64 = std::uint64_t;

/// Calls `function` on operands of these widths, for a result of `result` bits.
bool compute(Site& site, HostMachine& machine, unsigned result, std::initializer_list<unsigned> widths,
             PureFunction function) {
  if (site.operand_count() != widths.size() + 1 || !site.type().is_integer()) return false;
  llvm::SmallVector<llvm::Value*, 4> operands;
  for (const unsigned bits : widths) operands.push_back(site.read(operands.size() + 1, DataType::untyped(bits)));
  return site.write(0, site.ir().CreateTrunc(machine.call_pure(site.ir(), std::move(function), operands),
                                             site.ir().getIntNTy(result)));
}

u64 low_ones(u64 count) { return llvm::maskTrailingOnes<u64>(std::min<u64>(count, 64)); }

bool permute(Site& site, HostMachine& machine) {
  // Each mode is four fixed selectors, of which the low two bits of the last operand pick one.
  static constexpr auto modes = std::to_array<std::pair<std::string_view, u64>>({
      {"f4e", 0x6543'5432'4321'3210},
      {"b4e", 0x0123'7012'6701'5670},
      {"rc8", 0x3333'2222'1111'0000},
      {"ecl", 0x3333'3222'3211'3210},
      {"ecr", 0x3210'2210'1110'0000},
      {"rc16", 0x3232'1010'3232'1010},
  });
  const auto* mode = llvm::find_if(modes, [&](const auto& entry) { return site.has(entry.first); });
  return compute(site, machine, 32, {32, 32, 32}, [mode](const Operands& in) {
    const u64 selector = mode == modes.end() ? in[2] : mode->second >> 16 * (in[2] & 3);
    u64 result = 0;
    for (unsigned index = 0; index < 4; ++index) {
      const u64 nibble = selector >> 4 * index;
      const u64 byte = (in[1] << 32 | in[0]) >> 8 * (nibble & 7) & 0xff;
      result |= ((nibble & 8) != 0 ? (byte >> 7) * 0xff : byte) << 8 * index;
    }
    return result;
  });
}

// lop3 d, a, b, c, table;  lop3.or d|p, a, b, c, table, q
bool three_way_logic(Site& site, HostMachine& /*machine*/) {
  const bool has_flag = site.has("and") || site.has("or");
  const ptx::Operand& destination = site.operand(0);
  if (site.operand_count() != (has_flag ? 6 : 5) || has_flag != (destination.kind == ptx::Operand::Kind::Pair) ||
      !site.type().is_integer())
    return false;
  llvm::IRBuilder<>& ir = site.ir();
  const std::array<llvm::Value*, 3> inputs = {site.read(3), site.read(2), site.read(1)};
  llvm::Value* result = ir.getIntN(site.type().bits, 0);
  for (unsigned row = 0; row < 8; ++row) {
    if ((site.operand(4).value >> row & 1) == 0) continue;
    const auto term = [&](unsigned bit) { return (row >> bit & 1) != 0 ? inputs[bit] : ir.CreateNot(inputs[bit]); };
    result = ir.CreateOr(result, ir.CreateAnd({term(0), term(1), term(2)}));
  }
  if (!has_flag) return site.write(destination, result);
  llvm::Value* other = site.read(5, DataType::untyped(1));
  llvm::Value* flag = ir.CreateIsNotNull(result);
  return site.write(destination.parts[0], result) &&
         site.write(destination.parts[1], site.has("or") ? ir.CreateOr(flag, other) : ir.CreateAnd(flag, other));
}

/// A field's position or length. The ISA allows up to 255, and the 64-bit instructions do not wrap what is larger.
u64 field_bound(u64 operand, unsigned bits) { return bits == 64 ? operand : operand & 0xff; }

bool extract_field(Site& site, HostMachine& machine) {
  const DataType type = site.type();
  return compute(site, machine, type.bits, {type.bits, 32, 32}, [type](const Operands& in) -> u64 {
    const u64 position = field_bound(in[1], type.bits);
    const u64 length = field_bound(in[2], type.bits);
    if (length == 0 || (position >= type.bits && !type.is_signed())) return 0;
    const u64 start = std::min<u64>(position, type.bits - 1);
    return extend(in[0] >> start, std::min<u64>(length, type.bits - start), type.is_signed());
  });
}

bool insert_field(Site& site, HostMachine& machine) {
  const unsigned bits = site.type().bits;
  return compute(site, machine, bits, {bits, bits, 32, 32}, [bits](const Operands& in) {
    const u64 position = field_bound(in[2], bits);
    if (position >= 64) return in[1];
    const u64 field = low_ones(field_bound(in[3], bits)) << position;
    return (in[1] & ~field) | (in[0] << position & field);
  });
}

bool find_highest(Site& site, HostMachine& machine) {
  const DataType type = site.type();
  return compute(site, machine, 32, {type.bits}, [type, as_shift = site.has("shiftamt")](const Operands& in) -> u64 {
    const std::int64_t value = extend(in[0], type.bits, type.is_signed());
    const u64 width = std::bit_width(static_cast<u64>(type.is_signed() && value < 0 ? ~value : value));
    return as_shift && width != 0 ? type.bits - width : width - 1;
  });
}

bool find_nth(Site& site, HostMachine& machine) {
  return compute(site, machine, 32, {32, 32, 32}, [](const Operands& in) -> u64 {
    const std::int64_t offset = extend(in[2], 32, true);
    std::int64_t left = std::max<std::int64_t>(std::abs(offset), 1);
    for (u64 position = in[1]; position < 32; position += offset < 0 ? ~u64{0} : 1) {
      if ((in[0] >> position & 1) != 0 && --left == 0) return position;
      if (offset == 0) break;
    }
    return ~u64{0};
  });
}

/// A shift or a width: modulo 32 under .wrap, and at most 32 under .clamp.
auto amount_rule(const Site& site) {
  return [wraps = site.has("wrap")](u64 amount) { return wraps ? amount & 31 : std::min<u64>(amount, 32); };
}

bool make_mask(Site& site, HostMachine& machine) {
  return compute(site, machine, 32, {32, 32},
                 [amount = amount_rule(site)](const Operands& in) { return low_ones(amount(in[1])) << amount(in[0]); });
}

bool extend_low_bits(Site& site, HostMachine& machine) {
  return compute(site, machine, 32, {32, 32},
                 [amount = amount_rule(site), is_signed = site.type().is_signed()](const Operands& in) -> u64 {
                   return amount(in[1]) == 0 ? 0 : extend(in[0], amount(in[1]), is_signed);
                 });
}

bool funnel_shift(Site& site, HostMachine& machine) {
  return compute(site, machine, 32, {32, 32, 32},
                 [amount = amount_rule(site), left = site.has("l")](const Operands& in) {
                   const u64 both = in[1] << 32 | in[0];
                   return left ? both << amount(in[2]) >> 32 : both >> amount(in[2]);
                 });
}

bool multiply_24(Site& site, HostMachine& machine) {
  const auto product = [is_signed = site.type().is_signed(), shift = site.has("hi") ? 16 : 0,
                        saturates = site.has("sat")](const Operands& in) -> u64 {
    const std::int64_t sum =
        (extend(in[0], 24, is_signed) * extend(in[1], 24, is_signed) >> shift) + extend(in[2], 32, true);
    return saturates ? std::clamp<std::int64_t>(sum, INT32_MIN, INT32_MAX) : sum;
  };
  return site.name() == "mul24" ? compute(site, machine, 32, {32, 32}, product)
                                : compute(site, machine, 32, {32, 32, 32}, product);
}

bool absolute_difference(Site& site, HostMachine& machine) {
  const DataType type = site.type();
  return compute(site, machine, type.bits, {type.bits, type.bits, type.bits}, [type](const Operands& in) {
    const bool less =
        type.is_signed() ? extend(in[0], type.bits, true) < extend(in[1], type.bits, true) : in[0] < in[1];
    return in[2] + (less ? in[1] - in[0] : in[0] - in[1]);
  });
}

bool dot_product(Site& site, HostMachine& machine) {
  const unsigned width = site.name() == "dp4a" ? 8 : 16;
  return compute(site, machine, 32, {32, 32, 32},
                 [width, first = site.type(0).is_signed(), second = site.type(1).is_signed(),
                  skip = site.has("hi") ? 16U : 0U](const Operands& in) {
                   u64 sum = in[2];
                   for (unsigned index = 0; index < 32 / width; ++index)
                     sum +=
                         extend(in[0] >> width * index, width, first) * extend(in[1] >> (skip + 8 * index), 8, second);
                   return sum;
                 });
}

constexpr auto models = std::to_array<HostModel>({
    {"prmt", permute, "f4e b4e rc8 ecl ecr rc16"},
    {"lop3", three_way_logic, "and or"},
    {"bfe", extract_field},
    {"bfi", insert_field},
    {"bfind", find_highest, "shiftamt"},
    {"fns", find_nth},
    {"bmsk", make_mask, "wrap clamp"},
    {"szext", extend_low_bits, "wrap clamp"},
    {"shf", funnel_shift, "l r wrap clamp"},
    {"mul24", multiply_24, "lo hi"},
    {"mad24", multiply_24, "lo hi sat"},
    {"sad", absolute_difference},
    {"dp4a", dot_product},
    {"dp2a", dot_product, "lo hi"},
});

} // namespace

std::span<const HostModel> integer_models() { return models; }

} // namespace ferrule::cpu
