// mma, and the instructions that move its operands. Lane 4 * g + t of a warp holds, of each 8-row block of a matrix,
// the t-th word of row g.
#include "bindings/cpu/exchange.hpp"
#include "bindings/cpu/matrix_elements.hpp"
#include "bindings/cpu/warp_product.hpp"

#include <llvm/ADT/StringExtras.h>

#include <cstring>

namespace ferrule::cpu {
namespace {

using ptx::Site;
using u64 = std::uint64_t;

constexpr unsigned max_depth = 32;

/// A checked launch has a better message for the same.
void check_row(ThreadState& thread, const WaitPoint& point, u64 address) {
  if (thread.block->checker() == nullptr && (address % 16 != 0 || !thread.block->is_shared(address)))
    thread.block->fault([&] {
      return Note{point.location, "gave a matrix instruction a row that is not 16 aligned bytes of shared memory"};
    });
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
  point.orders_lanes = true;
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
  const auto work = [=, &point](ThreadState& thread, u64* words, const Operands& address) {
    const bool names_row = thread.index % warp_size < 8 * count;
    if (names_row) check_row(thread, point, address[0]);
    Lane lane{};
    if (names_row) std::memcpy(&lane.row, reinterpret_cast<const void*>(address[0]), sizeof(lane.row));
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

/// The reverse of `load_matrices`.
bool store_matrices(Site& site, HostMachine& machine) {
  site.expect_operands(2);
  const llvm::ArrayRef<ptx::Operand> registers = registers_of(site.operand(1));
  const auto count = static_cast<unsigned>(registers.size());
  if (count > 4) return false;
  struct Lane {
    std::array<std::uint16_t, 8> row;
    std::array<u64, 4> words;
  };
  WaitPoint& point = machine.add_wait_point(site);
  point.orders_lanes = true;
  point.result = [transposes = site.has("trans")](const Meeting& meeting, unsigned own) {
    for (unsigned place = 0; place < 8; ++place) {
      const unsigned row = transposes ? place : own % 8;
      const unsigned column = transposes ? own % 8 : place;
      brought<Lane>(meeting, own, own).row[place] =
          brought<Lane>(meeting, 4 * row + column / 2, own).words[own / 8] >> column % 2 * 16;
    }
    return 0;
  };
  const WaitPoint& end = machine.add_warp_barrier(site);
  const AccessSite store{.kind = AccessKind::Store, .align = 16, .location = point.location};
  const auto work = [=, &point, &end](ThreadState& thread, u64* words, const Operands& address) {
    Lane lane{};
    std::copy_n(words, count, lane.words.begin());
    thread.block->meet(point, all_lanes, {address_of(&lane)});
    if (thread.index % warp_size < 8 * count) {
      check_row(thread, point, address[0]);
      MemoryPort(thread, store).write_as(address[0], lane.row);
    }
    thread.block->meet(end, all_lanes, {});
  };
  return exchange(site, machine, registers, {}, 32, site.address(site.operand(0), site.space()), work);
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
  return exchange(site, machine, site.operand(1), site.operand(0), 32, {},
                  [&point](ThreadState& thread, u64* word, const Operands&) {
                    *word = thread.block->meet(point, all_lanes, {*word});
                  });
}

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
    for (unsigned index = 0; index < counts[0]; ++index)
      types[0]->insert(registers, index, types[0]->round(lane[2][index].value, saturates));
  }
};

std::optional<Product> parse_product(const Site& site) {
  Product product{.saturates = site.has("satfinite")};
  std::size_t types = 0;
  for (llvm::StringRef word : llvm::split(site.instruction().opcode, '.')) {
    if (const Element* type = Element::named(word); type != nullptr && !type->is_float8()) {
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

/// Whether two operands may be one register, or parts of one.
bool share_register(const ptx::Operand& a, const ptx::Operand& b) {
  return llvm::StringRef(a.name).split('.').first == llvm::StringRef(b.name).split('.').first;
}

/// A meeting of the warp costs more than a product. So one serves all the products in a row that need no earlier one's
/// result.
bool multiply_in_warp(Site& site, HostMachine& machine, WarpProduct multiply) {
  const ptx::Instruction& first = site.instruction();
  std::vector<ptx::Operand> inputs;
  std::vector<ptx::Operand> outputs;
  const auto can_join = [&](const ptx::Instruction& next) {
    const auto is_ready = [&](const ptx::Operand& input) {
      return llvm::none_of(outputs, [&](const ptx::Operand& output) { return share_register(input, output); });
    };
    const auto is_alike = [&](const ptx::Operand& ours, const ptx::Operand& theirs) {
      return registers_of(ours).size() == registers_of(theirs).size() && llvm::all_of(registers_of(theirs), is_ready);
    };
    return !first.predicate && next.opcode == first.opcode &&
           std::ranges::equal(first.operands, next.operands, is_alike);
  };
  std::size_t count = 0;
  for (const ptx::Instruction* each = &first; each != nullptr; each = site.frame().take_next(can_join), ++count) {
    llvm::append_range(outputs, registers_of(each->operands[0]));
    for (const ptx::Operand& operand : llvm::drop_begin(each->operands))
      llvm::append_range(inputs, registers_of(operand));
  }
  const auto work = [=, taken = inputs.size() / count, given = outputs.size() / count](const WarpRegisters& warp) {
    for (std::size_t index = 0; index < count; ++index) multiply(warp, index * taken, index * given);
  };
  return exchange(site, machine, inputs, outputs, 32, {}, for_whole_warp(site, machine, work));
}

bool multiply_matrices(Site& site, HostMachine& machine) {
  site.expect_operands(4);
  const std::optional<Product> product = parse_product(site);
  if (!product) return false;
  const auto& [sum, left, right, addend] = product->types;
  if (sum->name == "f32" && addend == sum && left == right && product->rows == 16)
    if (const WarpProduct multiply = find_warp_product(*left, product->depth))
      return multiply_in_warp(site, machine, multiply);
  std::vector<ptx::Operand> inputs;
  for (const std::size_t operand : {1, 2, 3}) llvm::append_range(inputs, registers_of(site.operand(operand)));
  WaitPoint& point = machine.add_wait_point(site);
  point.result = [product = *product](const Meeting& meeting, unsigned own) {
    product.multiply(meeting, own);
    return 0;
  };
  return exchange(site, machine, inputs, registers_of(site.operand(0)), product->register_bits, {},
                  [product = *product, &point](ThreadState& thread, u64* registers, const Operands&) {
                    product.run(thread, point, registers);
                  });
}

constexpr auto models = std::to_array<HostModel>({
    {"mma", multiply_matrices, "*"},
    {"ldmatrix", load_matrices, "sync aligned m8n8 x1 x2 x4 trans shared shared::cta"},
    {"stmatrix", store_matrices, "sync aligned m8n8 x1 x2 x4 trans shared shared::cta"},
    {"movmatrix", transpose, "sync aligned m8n8 trans"},
});

} // namespace

std::span<const HostModel> matrix_models() { return models; }

} // namespace ferrule::cpu
