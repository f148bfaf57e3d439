// wgmma. Each warp multiplies its 16 rows of A by all of B as soon as it gets to the instruction, and then waits for
// the rest of its warpgroup. So a wait in any thread covers the reads of all four warps.
//
// The sums are there at once. A kernel cannot tell: where it uses them early, ptxas puts in a wait.
//
// A factor in shared memory has *lines*, the rows of A or the columns of B, of 32 bytes each. They lie in atoms of
// eight rows that are as wide as the swizzle, or 16 bytes without one. A descriptor has the first atom's address and
// two strides, in units of 16 bytes:
//
//   bits 0 to 13: address    16 to 29: leading    32 to 45: stride    49 to 51: phase    62 and 63: swizzle
//
//                              along a row    from row to row    `leading` steps    `stride` steps
//   not transposed             k              line               k, if 16 wide      line
//   transposed, no swizzle     line           k                  k                  line
//   transposed and swizzled    line           k                  line               k
#include "bindings/cpu/checker/checker.hpp"
#include "bindings/cpu/exchange.hpp"
#include "bindings/cpu/matrix_elements.hpp"
#include "bindings/cpu/tensor_map.hpp"

namespace ferrule::cpu {
namespace {

using ptx::Site;
using u64 = std::uint64_t;

constexpr unsigned piece = 16;
constexpr unsigned line_bytes = 32;
constexpr unsigned atom_rows = 8;
constexpr unsigned warp_rows = 16;
constexpr unsigned max_columns = 256;
constexpr unsigned held_registers = 4;

struct Descriptor {
  explicit Descriptor(u64 bits)
      : start(bits % (1 << 14) * piece), leading((bits >> 16) % (1 << 14) * piece),
        stride((bits >> 32) % (1 << 14) * piece), phase(bits >> 49 & 7),
        width(std::array{16, 128, 64, 32}[bits >> 62]) {}

  /// Where in shared memory the 16 bytes start that have this line's first or second half.
  u64 half_of(u64 line, u64 half) const {
    return at(line / atom_rows * stride + line % atom_rows * width + half * (width == piece ? leading : piece));
  }

  /// Of a transposed factor: where those start that have the `k`th elements of eight lines.
  u64 across(u64 first_line, u64 k) const {
    const auto [by_line, by_k] = width == piece ? std::pair(stride, leading) : std::pair(leading, stride);
    return at(2 * first_line / width * by_line + 2 * first_line % width + k / atom_rows * by_k + k % atom_rows * width);
  }

  u64 at(u64 offset) const { return swizzled(start + offset, width, phase); }

  u64 start;
  u64 leading;
  u64 stride;
  u64 phase;
  u64 width;
};

using Line = std::array<Term, line_bytes>;

struct Factor {
  const Element* type;
  bool is_negated;
  bool is_transposed;

  Term term(u64 bits) const {
    Term term = type->term(bits);
    if (is_negated) term.value = -term.value;
    return term;
  }
};

struct Product {
  const WaitPoint& point;
  AccessSite access;
  Factor a;
  Factor b;
  const Element* sum;
  unsigned columns;
  bool holds_a;
  bool saturates;

  unsigned depth() const { return 8 * line_bytes / a.type->bits; }
  unsigned sum_registers() const { return columns / 2 / sum->per_register(); }

  /// Eight lines, from `first`.
  void read_lines(ThreadState& thread, const Factor& factor, const Descriptor& descriptor, unsigned first,
                  Line* lines) const {
    const MemoryPort memory(thread, access);
    const unsigned bits = factor.type->bits;
    const unsigned count = 8 * piece / bits;
    for (unsigned index = 0; index < 2 * atom_rows; ++index) {
      const u64 offset =
          factor.is_transposed ? descriptor.across(first, index) : descriptor.half_of(first + index / 2, index % 2);
      const u64 address = address_of(thread.shared) + offset;
      thread.block->find_in_shared(address, piece, piece, point);
      const auto words = memory.read_as<std::array<u64, 2>>(address);
      for (unsigned element = 0; element < count; ++element)
        (factor.is_transposed ? lines[element][index] : lines[index / 2][index % 2 * count + element]) =
            factor.term(words[element * bits / 64] >> element * bits % 64);
    }
  }

  /// They are laid out as for mma, and follow the sums.
  void take_rows(const WarpRegisters& warp, Line* rows) const {
    const unsigned run = a.type->per_register();
    for (unsigned lane = 0; lane < warp_size; ++lane)
      for (unsigned element = 0; element < held_registers * run; ++element)
        rows[lane / 4 + element / run % 2 * 8][element % run + run * (lane % 4 + element / run / 2 * 4)] =
            a.term(a.type->extract(warp[lane] + sum_registers(), element));
  }

  /// `in` has the two descriptors, and whether to add to the sums.
  void multiply(ThreadState& thread, const WarpRegisters& warp, const Operands& in) const {
    std::array<Line, warp_rows> left;
    if (holds_a) take_rows(warp, left.data());
    for (unsigned row = 0; row < warp_rows && !holds_a; row += atom_rows)
      read_lines(thread, a, Descriptor(in[0]), thread.index / warp_size % 4 * warp_rows + row, &left[row]);

    auto add = sum->smallest_normal != 0 ? aligned_sum : fused_sum;
    if (a.type->is_float8()) add = sum->bits == 32 ? short_sum : sum_with_bits<float8_sum_bits>;
    std::array<Line, atom_rows> right;
    for (unsigned first = 0; first < columns; first += atom_rows) {
      read_lines(thread, b, Descriptor(in[1]), first, right.data());
      for (unsigned row = 0; row < warp_rows; ++row) {
        for (unsigned column = 0; column < atom_rows; ++column) {
          u64* registers = warp[row % 8 * 4 + column / 2];
          const unsigned element = first / 2 + row / 8 * 2 + column % 2;
          const Term addend = in[2] != 0 ? sum->term(sum->extract(registers, element)) : Term();
          sum->insert(registers, element,
                      sum->round(add(std::span(left[row]).first(depth()), right[column], addend), saturates));
        }
      }
    }
  }
};

// wgmma.mma_async d, a, b, adds{, sign of a, sign of b}{{, a is transposed}, b is transposed}
bool multiply(Site& site, HostMachine& machine) {
  const auto types = elements_in(site.instruction().opcode);
  const MatrixShape shape = shape_in(site.instruction().opcode);
  if (site.has("sp") || types.size() != 3 || types[0]->encode == nullptr || types[0]->bits > 32 ||
      types[1]->bits != types[2]->bits || shape.k * types[1]->bits != 8 * line_bytes || shape.n % atom_rows != 0 ||
      shape.n > max_columns)
    return false;
  const bool holds_a = site.operand(1).kind == ptx::Operand::Kind::Vector;
  const auto flag = [&](std::size_t index) {
    return index < site.operand_count() ? static_cast<std::int64_t>(site.operand(index).value) : 0;
  };
  const bool can_transpose = types[1]->bits == 16;
  WaitPoint& point = add_gathering_point(site, machine);
  point.orders_lanes = true;
  const Product product{
      point,
      {.kind = AccessKind::Load, .align = piece, .queue = Queue::Products, .noun = "wgmma", .location = point.location},
      {types[1], flag(4) < 0, can_transpose && !holds_a && flag(6) != 0},
      {types[2], flag(5) < 0, can_transpose && flag(holds_a ? 6 : 7) != 0},
      types[0],
      shape.n,
      holds_a,
      site.has("satfinite")};

  const llvm::ArrayRef<ptx::Operand> sums = registers_of(site.operand(0));
  std::vector<ptx::Operand> inputs = sums;
  if (holds_a) llvm::append_range(inputs, site.operand(1).parts);
  if (sums.size() != product.sum_registers() || inputs.size() != sums.size() + (holds_a ? held_registers : 0))
    return false;
  const std::array<llvm::Value*, 3> operands = {holds_a ? site.ir().getInt64(0) : site.read(1, DataType::untyped(64)),
                                                site.read(2, DataType::untyped(64)),
                                                site.read(3, DataType::untyped(1))};
  return exchange(site, machine, inputs, sums, 32, operands,
                  [product](ThreadState& thread, u64* registers, const Operands& in) {
                    WarpRegisters warp;
                    if (gather_warp(thread, product.point, registers, warp)) product.multiply(thread, warp, in);
                    thread.block->meet_warpgroup(product.point);
                  });
}

/// Only a checked launch has anything to wait for.
bool order_products(Site& site, HostMachine& machine) {
  if (!machine.is_checked) return true;
  const bool waits = site.has("wait_group");
  machine.call_waiting(site.ir(),
                       [waits, left = waits ? site.operand(0).value : 0](ThreadState& thread, const Operands&) {
                         if (waits)
                           thread.block->checker()->wait(thread, Queue::Products, left);
                         else
                           thread.block->checker()->commit(thread, Queue::Products);
                         return 0;
                       });
  return true;
}

constexpr auto models = std::to_array<HostModel>({
    {"wgmma.mma_async", multiply, "*"},
    {"wgmma.commit_group", order_products, "*"},
    {"wgmma.wait_group", order_products, "*"},
});

} // namespace

std::span<const HostModel> wgmma_models() { return models; }

} // namespace ferrule::cpu
