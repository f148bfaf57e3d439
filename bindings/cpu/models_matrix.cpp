// The tensor cores' instructions. Lane 4 * g + t of a warp holds, of each 8-row block of a matrix, the t-th word of row
// g.
#include "bindings/cpu/host_machine.hpp"
#include "bindings/cpu/tensor_sums.hpp"

#include <llvm/ADT/APFloat.h>
#include <llvm/ADT/StringExtras.h>

#include <cstring>

namespace ferrule::cpu {
namespace {

using llvm::Value;
using ptx::Site;
using u64 = std::uint64_t;

constexpr std::uint32_t all_lanes = ~0U;
/// Of all operands of one instruction.
constexpr unsigned max_registers = 24;
constexpr unsigned max_depth = 32;

llvm::ArrayRef<ptx::Operand> registers_of(const ptx::Operand& operand) {
  return operand.kind == ptx::Operand::Kind::Vector ? llvm::ArrayRef(operand.parts) : llvm::ArrayRef(operand);
}

/// Hands a closure the registers `inputs`, each widened to 64 bits, and takes `outputs` from the same places.
bool exchange(Site& site, HostMachine& machine, llvm::ArrayRef<ptx::Operand> inputs,
              llvm::ArrayRef<ptx::Operand> outputs, unsigned bits, Value* address,
              std::function<void(ThreadState&, u64* registers, std::byte* address)> work) {
  if (std::max(inputs.size(), outputs.size()) > max_registers) return false;
  llvm::IRBuilder<>& ir = site.ir();
  llvm::BasicBlock& entry = site.frame().function().getEntryBlock();
  Value* registers = llvm::IRBuilder<>(&entry, entry.begin())
                         .CreateAlloca(llvm::ArrayType::get(ir.getInt64Ty(), std::max(inputs.size(), outputs.size())));
  const auto place = [&](std::size_t index) { return ir.CreateConstGEP1_64(ir.getInt64Ty(), registers, index); };
  for (const auto& [index, input] : llvm::enumerate(inputs))
    ir.CreateStore(ir.CreateZExt(site.read(input, DataType::untyped(bits)), ir.getInt64Ty()), place(index));
  machine.call_waiting(ir,
                       [work = std::move(work)](ThreadState& thread, const Operands& in) {
                         work(thread, reinterpret_cast<u64*>(in[0]), reinterpret_cast<std::byte*>(in[1]));
                         return 0;
                       },
                       {registers, address != nullptr ? address : ir.getInt64(0)});
  for (const auto& [index, output] : llvm::enumerate(outputs))
    site.write(output, ir.CreateTrunc(ir.CreateLoad(ir.getInt64Ty(), place(index)), ir.getIntNTy(bits)));
  return true;
}

/// What a lane has brought to a meeting, by address.
template <class T> T& brought(const Meeting& meeting, unsigned lane, unsigned own) {
  return *reinterpret_cast<T*>(meeting.operands[meeting.has(lane) ? lane : own][0]);
}

/// Lane 8 * i + r names row r of matrix i, and register i gets a lane's two elements of it.
bool load_matrices(Site& site, HostMachine& machine) {
  struct Lane {
    std::array<std::uint16_t, 8> row;
    std::array<std::array<std::uint16_t, 2>, 4> pairs;
  };
  site.expect_operands(2);
  const llvm::ArrayRef<ptx::Operand> registers = registers_of(site.operand(0));
  const auto count = static_cast<unsigned>(registers.size());
  if (count > 4) return false;
  WaitPoint& point = machine.add_wait_point(site);
  point.result = [=, transposes = site.has("trans")](const Meeting& meeting, unsigned own) {
    for (unsigned matrix = 0; matrix < count; ++matrix) {
      for (const unsigned half : {0, 1}) {
        unsigned row = own / 4;
        unsigned column = own % 4 * 2 + half;
        if (transposes) std::swap(row, column);
        brought<Lane>(meeting, own, own).pairs[matrix][half] =
            brought<Lane>(meeting, 8 * matrix + row, own).row[column];
      }
    }
    return 0;
  };
  const auto work = [=, &point](ThreadState& thread, u64* words, std::byte* address) {
    const bool names_row = thread.index % warp_size < 8 * count;
    const bool is_watched = thread.block->checker() != nullptr;
    if (names_row && !is_watched && (address_of(address) % 16 != 0 || !thread.block->is_shared(address_of(address))))
      thread.block->fault([&] {
        return Note{point.location, "gave a matrix instruction a row that is not 16 aligned bytes of shared memory"};
      });
    Lane lane{};
    if (names_row) std::memcpy(&lane.row, address, sizeof(lane.row));
    thread.block->meet(point, all_lanes, {address_of(&lane)});
    for (unsigned matrix = 0; matrix < count; ++matrix)
      words[matrix] = std::bit_cast<std::uint32_t>(lane.pairs[matrix]);
  };
  llvm::IRBuilder<>& ir = site.ir();
  llvm::Value* row = site.address(site.operand(1), site.space());
  if (machine.is_checked) {
    llvm::Value* names_row = ir.CreateICmpULT(machine.read_special_register(site, "laneid"), ir.getInt32(8 * count));
    row = machine.check_access(ir, {AccessKind::Load, 16}, row,
                               ir.CreateSelect(names_row, ir.getInt64(16), ir.getInt64(0)));
  }
  return exchange(site, machine, {}, registers, 32, row, work);
}

bool transpose(Site& site, HostMachine& machine) {
  site.expect_operands(2);
  WaitPoint& point = machine.add_wait_point(site);
  point.result = [](const Meeting& meeting, unsigned own) {
    const auto element = [&](unsigned row) {
      const unsigned holder = 4 * row + own / 8;
      return meeting.operands[meeting.has(holder) ? holder : own][0] >> own / 4 % 2 * 16 & 0xffff;
    };
    return element(own % 4 * 2) | element(own % 4 * 2 + 1) << 16;
  };
  return exchange(site, machine, site.operand(1), site.operand(0), 32, nullptr,
                  [&point](ThreadState& thread, u64* word, std::byte* /*address*/) {
                    *word = thread.block->meet(point, all_lanes, {*word});
                  });
}

struct Element {
  std::string_view name;
  unsigned bits;
  /// Zero for the types that are summed without aligning.
  double smallest_normal;
  double (*decode)(u64);
  u64 (*encode)(double) = nullptr;
};

double decode_half(u64 bits) {
  static const auto values = [] {
    std::vector<float> all(1 << 16);
    for (unsigned each = 0; each < all.size(); ++each)
      all[each] = llvm::APFloat(llvm::APFloat::IEEEhalf(), llvm::APInt(16, each)).convertToFloat();
    return all;
  }();
  return values[bits % values.size()];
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

/// Rounds towards zero, but overflows to infinity. A zero has no sign.
u64 encode_float(double value) {
  if (std::isnan(value)) return 0x7fffffff;
  const auto nearest = static_cast<float>(value);
  const bool went_up = std::abs(nearest) > std::abs(value) && std::abs(value) < 0x1p128;
  const std::uint32_t bits = std::bit_cast<std::uint32_t>(nearest) - (went_up ? 1 : 0);
  return bits == 0x80000000 ? 0 : bits;
}

constexpr auto elements = std::to_array<Element>({
    {"f16", 16, 0x1p-14, decode_half, encode_half},
    {"bf16", 16, 0x1p-126, [](u64 bits) { return decode_float(bits << 16); }},
    {"tf32", 32, 0x1p-126, [](u64 bits) { return decode_float(bits & ~u64{0x1fff}); }},
    {"f32", 32, 0x1p-126, decode_float, encode_float},
    {"f64", 64, 0, decode_as<double, u64>, [](double value) { return std::bit_cast<u64>(value); }},
    {"s8", 8, 0, decode_as<std::int8_t, std::uint8_t>},
    {"u8", 8, 0, decode_as<std::uint8_t, std::uint8_t>},
    {"s32", 32, 0, decode_as<std::int32_t, std::uint32_t>,
     [](double value) -> u64 { return static_cast<std::uint32_t>(static_cast<std::int64_t>(value)); }},
});

/// The operands D, A, B and C of one mma.
struct Product {
  std::array<const Element*, 4> types;
  /// Elements in each lane.
  std::array<unsigned, 4> counts;
  unsigned register_bits;
  unsigned rows;
  unsigned depth;
  bool saturates;

  /// A lane's elements of A, B and C. The last become those of D.
  using Lane = std::array<std::array<Term, 16>, 3>;

  unsigned per_register(unsigned operand) const { return register_bits / types[operand]->bits; }

  /// A row of A or a column of B. Four lanes from `first` hold it, in every `step`-th register from `start`.
  std::span<const Term> gather(std::span<Term> line, const Meeting& meeting, unsigned own, unsigned operand,
                               unsigned first, unsigned start, unsigned step) const {
    const unsigned packed = per_register(1);
    for (unsigned run = 0; run * packed < depth; ++run)
      std::copy_n(&brought<Lane>(meeting, first + run % 4, own)[operand][std::size_t{start + run / 4 * step} * packed],
                  packed, &line[std::size_t{run} * packed]);
    return line.first(depth);
  }

  void multiply(const Meeting& meeting, unsigned own) const {
    const auto sum = types[0]->smallest_normal != 0 ? aligned_sum : fused_sum;
    std::array<std::array<Term, max_depth>, 3> lines;
    const std::array columns = {gather(lines[0], meeting, own, 1, own % 4 * 8, 0, 1),
                                gather(lines[1], meeting, own, 1, own % 4 * 8 + 4, 0, 1)};
    for (unsigned block = 0; block < rows / 8; ++block) {
      const auto row = gather(lines[2], meeting, own, 0, own / 4 * 4, block, rows / 8);
      for (const unsigned side : {0, 1}) {
        Term& total = brought<Lane>(meeting, own, own)[2][2 * block + side];
        total.value = sum(row, columns[side], total);
      }
    }
  }

  void run(ThreadState& thread, const WaitPoint& point, u64* registers) const {
    Lane lane{};
    const u64* next = registers;
    for (const unsigned operand : {1, 2, 3}) {
      const unsigned packed = per_register(operand);
      for (unsigned index = 0; index < counts[operand]; ++index)
        lane[operand - 1][index] = {
            types[operand]->decode(next[index / packed] >> (index % packed * types[operand]->bits)),
            types[operand]->smallest_normal};
      next += counts[operand] / packed;
    }
    thread.block->meet(point, all_lanes, {address_of(&lane)});
    const unsigned packed = per_register(0);
    std::fill_n(registers, counts[0] / packed, 0);
    for (unsigned index = 0; index < counts[0]; ++index) {
      const double exact = lane[2][index].value;
      const double sum = saturates ? std::clamp<double>(exact, INT32_MIN, INT32_MAX) : exact;
      registers[index / packed] |= types[0]->encode(sum) << (index % packed * types[0]->bits);
    }
  }
};

std::optional<Product> parse_product(const Site& site) {
  Product product{.saturates = site.has("satfinite")};
  std::size_t types = 0;
  for (llvm::StringRef word : llvm::split(site.instruction().opcode, '.')) {
    if (const auto* type = std::ranges::find(elements, std::string_view(word), &Element::name);
        type != elements.end()) {
      if (types == product.types.size()) return std::nullopt;
      product.types[types++] = type;
    } else if (!llvm::is_contained({"mma", "sync", "aligned", "row", "col", "satfinite"}, word) &&
               (!word.consume_front("m") || word.consumeInteger(10, product.rows) || !word.consume_front("n8k") ||
                word.getAsInteger(10, product.depth))) {
      return std::nullopt;
    }
  }
  if (types != product.types.size() || product.types[0]->encode == nullptr ||
      (product.rows != 8 && product.rows != 16) || product.depth > max_depth ||
      product.types[1]->bits != product.types[2]->bits)
    return std::nullopt;
  product.register_bits = std::max(product.types[0]->bits, 32U);
  product.counts = {product.rows / 4, product.rows * product.depth / 32, product.depth / 4, product.rows / 4};
  // This also leaves out Volta's shape, in which each quarter of a warp has matrices of its own.
  for (unsigned operand = 0; operand < product.counts.size(); ++operand)
    if (registers_of(site.operand(operand)).size() * product.per_register(operand) != product.counts[operand])
      return std::nullopt;
  return product;
}

bool multiply_matrices(Site& site, HostMachine& machine) {
  site.expect_operands(4);
  const std::optional<Product> product = parse_product(site);
  if (!product) return false;
  WaitPoint& point = machine.add_wait_point(site);
  point.result = [product = *product](const Meeting& meeting, unsigned own) {
    product.multiply(meeting, own);
    return 0;
  };
  std::vector<ptx::Operand> inputs;
  for (const std::size_t operand : {1, 2, 3}) llvm::append_range(inputs, registers_of(site.operand(operand)));
  return exchange(site, machine, inputs, registers_of(site.operand(0)), product->register_bits, nullptr,
                  [product = *product, &point](ThreadState& thread, u64* registers, std::byte* /*address*/) {
                    product.run(thread, point, registers);
                  });
}

constexpr auto models = std::to_array<HostModel>({
    {"mma", multiply_matrices, "*"},
    {"ldmatrix", load_matrices, "sync aligned m8n8 x1 x2 x4 trans shared shared::cta"},
    {"movmatrix", transpose, "sync aligned m8n8 trans"},
});

} // namespace

std::span<const HostModel> matrix_models() { return models; }

} // namespace ferrule::cpu
