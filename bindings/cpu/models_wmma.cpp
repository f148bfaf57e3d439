// wmma. The ISA does not say which lane holds which element of a fragment, and this is how an H100 has them.
//
// Call the rows of A and of the sums *lines*, and the columns of B. As with mma, a matrix is cut into tiles of eight
// lines, and lane 4 * g + t holds the t-th quarter of line g of each. A lane has its tiles in this order:
//
//   B of m16n16k16 and m16n16k8    0 1        all others    0 2        (lines run across)
//                                  2 3                      1 3
//                                                           4 6
//                                                           5 7
//
// m8n32k16 is the transpose of m32n8k16, so there the lines of the sums are columns. A factor of f16 always has eight
// registers, and repeats itself to fill them.
#include "bindings/cpu/exchange.hpp"
#include "bindings/cpu/matrix_elements.hpp"

namespace ferrule::cpu {
namespace {

using ptx::Site;
using u64 = std::uint64_t;

/// Of any side of a matrix, and of k.
constexpr unsigned max_side = 32;
constexpr unsigned max_depth = 16;

enum class Part : std::uint8_t { A, B, Sums };

struct Fragment {
  Fragment(const MatrixShape& shape, Part part, const Element* type)
      : type(type), rows(part == Part::B ? shape.k : shape.m), columns(part == Part::A ? shape.k : shape.n),
        has_lines_in_columns(part == Part::B || (part == Part::Sums && shape.m < shape.n)),
        run(part == Part::Sums ? 2 : type->per_register()), across((has_lines_in_columns ? rows : columns) / 4 / run),
        down((has_lines_in_columns ? columns : rows) == 8 || (part == Part::B && shape.m == shape.n) ? 1 : 2),
        registers(part != Part::Sums && type->name == "f16" ? 8 : elements() / type->per_register()) {}

  /// In each lane, without repeats.
  unsigned elements() const { return rows * columns / warp_size; }

  /// The row and the column.
  std::pair<unsigned, unsigned> place(unsigned lane, unsigned element) const {
    const unsigned tile = element % elements() / run;
    const unsigned line = lane / 4 + 8 * (tile % down + tile / down / across * down);
    const unsigned along = element % run + run * (lane % 4 + tile / down % across * 4);
    return has_lines_in_columns ? std::pair(along, line) : std::pair(line, along);
  }

  const Element* type;
  unsigned rows;
  unsigned columns;
  bool has_lines_in_columns;
  /// The elements in a quarter of a tile's line.
  unsigned run;
  /// Tiles side by side, and how many follow each other downwards.
  unsigned across;
  unsigned down;
  unsigned registers;
};

/// Those of four bits and of one have other shapes.
bool is_known(const MatrixShape& shape, Part part, const Element& type) {
  const bool is_oblong = shape.m * shape.n == 256 && std::max(shape.m, shape.n) <= max_side;
  if (type.bits == 64) return shape.m == 8 && shape.n == 8 && shape.k == 4;
  if (part == Part::Sums) return is_oblong && type.encode != nullptr;
  return is_oblong && !type.is_float8() && shape.k == (type.bits == 32 ? 8 : max_depth);
}

// wmma.load.a {registers}, [address]{, stride};  wmma.store.d [address], {registers}{, stride}
bool move_fragment(Site& site, HostMachine& machine) {
  const bool stores = site.has("store");
  const auto types = elements_in(site.instruction().opcode);
  const MatrixShape shape = shape_in(site.instruction().opcode);
  const Part part = site.has("a") ? Part::A : (site.has("b") ? Part::B : Part::Sums);
  if (types.size() != 1 || !is_known(shape, part, *types[0])) return false;
  const Fragment fragment(shape, part, types[0]);
  const llvm::ArrayRef<ptx::Operand> registers = registers_of(site.operand(stores ? 1 : 0));
  if (registers.size() != fragment.registers) return false;

  const bool is_by_rows = site.has("row");
  const WaitPoint& point = machine.add_warp_barrier(site);
  const unsigned size = fragment.type->bits / 8;
  const AccessSite access{
      .kind = stores ? AccessKind::Store : AccessKind::Load, .align = size, .location = point.location};
  const auto work = [=, &point](ThreadState& thread, u64* words, const Operands& in) {
    thread.block->meet(point, all_lanes, {});
    const MemoryPort memory(thread, access);
    for (unsigned element = 0; element < fragment.registers * fragment.type->per_register(); ++element) {
      const auto [row, column] = fragment.place(thread.index % warp_size, element);
      const u64 address = in[0] + size * (is_by_rows ? row * in[1] + column : column * in[1] + row);
      u64 value = stores ? fragment.type->extract(words, element) : 0;
      const auto bytes = std::as_writable_bytes(std::span(&value, 1)).first(size);
      if (stores) {
        memory.write(address, bytes);
      } else {
        memory.read(address, bytes);
        fragment.type->insert(words, element, value);
      }
    }
    thread.block->meet(point, all_lanes, {});
  };
  const std::array<llvm::Value*, 2> operands = {
      site.address(site.operand(stores ? 0 : 1), site.space()),
      site.operand_count() > 2 ? site.read(2, DataType::untyped(32))
                               : site.ir().getInt32(is_by_rows ? fragment.columns : fragment.rows)};
  return exchange(site, machine, registers.take_front(stores ? registers.size() : 0),
                  registers.take_front(stores ? 0 : registers.size()), fragment.type->register_bits(), operands, work);
}

struct Product {
  Fragment a, b, c, d;
  bool saturates;

  /// A GPU takes tf32 in two steps. Where C and D differ in type, it adds in f32 and converts.
  u64 add_up(std::span<const Term> row, std::span<const Term> column, u64 addend) const {
    const Element& wide = *(c.type->bits > d.type->bits ? c.type : d.type);
    const auto sum = wide.smallest_normal != 0 ? aligned_sum : fused_sum;
    const std::size_t step = a.type->bits == 32 ? row.size() / 2 : row.size();
    Term total(c.type->decode(addend), wide.smallest_normal);
    u64 bits = 0;
    for (std::size_t first = 0; first < row.size(); first += step) {
      bits = wide.round(sum(row.subspan(first, step), column.subspan(first), total), saturates);
      total = wide.term(bits);
    }
    // Unlike a tensor core, a conversion keeps the sign of a zero.
    return &wide == d.type ? bits : d.type->encode(total.value) | (total.value < 0 ? 0x8000 : 0);
  }

  /// A lane's registers are those of A, B and C, and those of D then take the first places.
  void multiply(const WarpRegisters& warp) const {
    std::array<std::array<Term, max_depth>, max_side> left;
    std::array<std::array<Term, max_depth>, max_side> right;
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      for (unsigned element = 0; element < a.elements(); ++element) {
        const auto [row, k] = a.place(lane, element);
        left[row][k] = a.type->term(a.type->extract(warp[lane], element));
      }
      for (unsigned element = 0; element < b.elements(); ++element) {
        const auto [k, column] = b.place(lane, element);
        right[column][k] = b.type->term(b.type->extract(warp[lane] + a.registers, element));
      }
    }
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      std::array<u64, 8> results{};
      for (unsigned element = 0; element < d.elements(); ++element) {
        const auto [row, column] = d.place(lane, element);
        const u64 addend = c.type->extract(warp[lane] + a.registers + b.registers, element);
        d.type->insert(results.data(), element, add_up(std::span(left[row]).first(a.columns), right[column], addend));
      }
      std::copy_n(results.begin(), d.registers, warp[lane]);
    }
  }
};

// wmma.mma.D.A.B.C d, a, b, c;  wmma.mma.D.C d, a, b, c, where the factors are f16
bool multiply_fragments(Site& site, HostMachine& machine) {
  site.expect_operands(4);
  auto types = elements_in(site.instruction().opcode);
  if (types.size() == 2) types.insert(types.begin() + 1, 2, Element::named("f16"));
  const MatrixShape shape = shape_in(site.instruction().opcode);
  constexpr std::array parts = {Part::Sums, Part::A, Part::B, Part::Sums};
  if (types.size() != parts.size() || site.has("rz") || site.has("rm") || site.has("rp")) return false;
  std::vector<ptx::Operand> inputs;
  for (const auto& [index, part] : llvm::enumerate(parts)) {
    const llvm::ArrayRef<ptx::Operand> registers = registers_of(site.operand(index));
    if (!is_known(shape, part, *types[index]) || registers.size() != Fragment(shape, part, types[index]).registers)
      return false;
    if (index != 0) llvm::append_range(inputs, registers);
  }
  const Product product{{shape, Part::A, types[1]},
                        {shape, Part::B, types[2]},
                        {shape, Part::Sums, types[3]},
                        {shape, Part::Sums, types[0]},
                        site.has("satfinite")};
  if (product.saturates && types[0]->name != "s32") return false;
  const WaitPoint& point = add_gathering_point(site, machine);
  WaitPoint& end = machine.add_warp_barrier(site);
  end.orders_lanes = false;
  return exchange(site, machine, inputs, registers_of(site.operand(0)), types[0]->register_bits(), {},
                  [product, &point, &end](ThreadState& thread, u64* registers, const Operands&) {
                    WarpRegisters warp;
                    if (gather_warp(thread, point, registers, warp)) product.multiply(warp);
                    thread.block->meet(end, all_lanes, {});
                  });
}

constexpr auto models = std::to_array<HostModel>({
    {"wmma.load", move_fragment, "*"},
    {"wmma.store", move_fragment, "*"},
    {"wmma.mma", multiply_fragments, "*"},
});

} // namespace

std::span<const HostModel> wmma_models() { return models; }

} // namespace ferrule::cpu
