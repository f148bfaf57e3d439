// A factor of `wgmma` lies in shared memory as a grid of atoms. An atom is eight rows that are as wide as the swizzle,
// or 16 bytes without one. A descriptor has the first atom's address and two strides, all in units of 16 bytes:
//
//   bits 0 to 13: address    16 to 29: leading stride    32 to 45: other stride    62 and 63: swizzle
//
// A swizzle moves bytes within their row only, so whole rows cover what is read whatever the pattern's phase. A line
// that starts too late in its row runs on into the next one, and then the atom has a ninth row.
#include "linker/proof/descriptors.hpp"

#include "frontends/ir/assembly.hpp"
#include "frontends/ir/matrix_shape.hpp"
#include "frontends/ir/space.hpp"
#include "linker/proof/smt/machine.hpp"

#include <llvm/ADT/StringExtras.h>

namespace ferrule::proof {
namespace {

constexpr unsigned field_bits = 14;
constexpr Integer unit = 16;
constexpr Integer atom_rows = 8;
constexpr std::array<Integer, 4> row_widths = {16, 128, 64, 32};
/// Of a tensor copy in a replay.
constexpr std::size_t max_replayed_rows = 256;

struct Factor {
  const Region* region;
  Term start;
  Integer row_width;
  /// The bytes that are read of each row.
  Integer span;
  /// From the start, in the order of m or n.
  std::vector<Integer> atoms;
};

/// The field holds only the low bits of an address. No block has more shared memory than those can tell apart.
std::optional<Pointer> locate(Execution& run, Term field) {
  Polynomial address(field);
  llvm::erase_if(address.parts, [](const Monomial& part) { return part.factor % power_of_two(field_bits) == 0; });
  address.constant -= floor_divide(address.constant, power_of_two(field_bits)) * power_of_two(field_bits);
  const Term window = run.context.launch.window(static_cast<unsigned>(Space::Shared));
  const auto targets = run.values.resolve(run.terms.sum(std::move(address)) * unit + window);
  const Pointer& target = targets.front();
  const bool is_found = targets.size() == 1 && target.region != nullptr && !target.offset.depends_on(on::address) &&
                        target.region->visibility == Region::Visibility::Block;
  return is_found ? std::optional(target) : std::nullopt;
}

/// `lines` is m or n. A factor that is not transposed has 32 bytes along k in each line, and any other 16 halves.
std::optional<Factor> decode(Execution& run, const llvm::Value& descriptor, Integer lines, bool is_transposed) {
  const Term word = run.values.word(&descriptor);
  const llvm::APInt known = word->bits.Zero | word->bits.One;
  const std::uint64_t bits = word->bits.One.getZExtValue();
  std::optional<Integer> upper = quotient(word, power_of_two(16)).constant();
  if (!upper && known.lshr(16).countr_one() == 48) upper = bits >> 16;
  const std::optional<Pointer> start = upper ? locate(run, word) : std::nullopt;
  if (!start) return std::nullopt;
  const auto field = [&](unsigned first) { return (*upper >> (first - 16) & (power_of_two(field_bits) - 1)) * unit; };
  const Integer row_width = row_widths[*upper >> 46 & 3];
  Factor factor{start->region, start->offset, row_width, std::min<Integer>(is_transposed ? 2 * lines : 32, row_width)};
  if (static_cast<Integer>(factor.region->align) < factor.row_width) return std::nullopt;

  const bool is_swizzled = factor.row_width > unit;
  Integer along_lines = field(32);
  Integer along_k = field(16);
  Integer count = lines / atom_rows;
  if (is_transposed && is_swizzled) {
    std::swap(along_lines, along_k);
    count = (2 * lines + factor.row_width - 1) / factor.row_width;
  }
  for (Integer atom = 0; atom < count; ++atom) {
    factor.atoms.push_back(atom * along_lines);
    if (is_transposed || !is_swizzled) factor.atoms.push_back(atom * along_lines + along_k);
  }
  return factor;
}

void add_whole(Factor factor, std::vector<Run>& runs) {
  Terms& terms = *factor.start->pool;
  const Term start = quotient(factor.start, factor.row_width) * factor.row_width;
  const Integer size = atom_rows * factor.row_width;
  const Term ninth_row = choose(less(terms.constant(factor.row_width), factor.start - start + factor.span),
                                terms.constant(factor.row_width), terms.constant(0));
  llvm::sort(factor.atoms);
  for (std::size_t first = 0, last = 0; first < factor.atoms.size(); first = ++last) {
    while (last + 1 < factor.atoms.size() && factor.atoms[last + 1] <= factor.atoms[last] + size) ++last;
    runs.push_back({factor.region, start + factor.atoms[first],
                    ninth_row + (factor.atoms[last] + size - factor.atoms[first]), terms.truth(true)});
  }
}

/// The first bytes of one atom, which `index` picks.
void add_sample(const Factor& factor, Term index, std::vector<Run>& runs) {
  Terms& terms = *index->pool;
  Term offset = terms.constant(factor.atoms.back());
  for (const auto& [place, atom] : llvm::enumerate(factor.atoms))
    offset = choose(is_zero(index - place), terms.constant(atom), offset);
  runs.push_back({factor.region, factor.start + offset, terms.constant(unit), terms.truth(true)});
}

} // namespace

std::optional<std::vector<Run>> find_factors(Execution& run, const llvm::Instruction& product) {
  const std::optional<Assembly> assembly = Assembly::of(product);
  std::optional<MatrixShape> shape;
  for (const llvm::StringRef modifier : llvm::split(opcode_of(product), '.'))
    if (!shape) shape = MatrixShape::named(modifier);
  if (!assembly || !shape || assembly->operands().size() < 4) return std::nullopt;

  // After the accumulators come the factors, three scales, and whether each factor in shared memory is transposed.
  const bool has_left = !assembly->operands()[1].starts_with('{');
  const Term rank = run.known(run.context.launch.thread_rank());
  std::vector<Run> runs;
  std::size_t flag = 6;
  for (const std::size_t operand : {1, 2}) {
    if (operand == 1 && !has_left) continue;
    const llvm::Value* descriptor = assembly->value_of(operand);
    const auto* transposes = llvm::dyn_cast_or_null<llvm::ConstantInt>(assembly->value_of(flag++));
    const bool is_transposed = transposes != nullptr && !transposes->isZero();
    if (descriptor == nullptr || !descriptor->getType()->isIntegerTy(64)) return std::nullopt;
    const std::optional<Factor> factor = decode(run, *descriptor, operand == 1 ? shape->m : shape->n, is_transposed);
    if (!factor) return std::nullopt;
    const auto atoms = static_cast<Integer>(factor->atoms.size());
    if (!run.is_replay())
      add_whole(*factor, runs);
    else if (operand == 2)
      add_sample(*factor, remainder(rank, std::min<Integer>(atoms, warp_size)), runs);
    else if (!is_transposed)
      add_sample(*factor, remainder(quotient(rank, warp_size), 4) * (atoms / 4) + remainder(rank, atoms / 4), runs);
  }
  return runs;
}

std::optional<Box> find_box(Execution& run, const llvm::Instruction& copy) {
  Launch& launch = run.context.launch;
  const RecipeStep* map = run.context.function.tensor_map_of(copy);
  const std::optional<Assembly> assembly = Assembly::of(copy);
  if (map == nullptr || !assembly) return std::nullopt;
  const Region& region = *std::ranges::find(launch.regions(), map->value.slot, &Region::slot);
  const Layout layout = launch.declared_layout(region).substituted(run.known);
  const auto coordinates = assembly->coordinates();
  const std::size_t rank = launch.contract.parameters[map->value.slot].array->extents.size();
  const std::uint64_t row_bytes = map->box.back() * region.element;
  // A row that is narrower than its swizzle would be padded.
  if (coordinates.size() != rank || llvm::is_contained(coordinates, nullptr) || layout.axes.size() != rank ||
      row_bytes < map->swizzle)
    return std::nullopt;

  std::vector<std::uint64_t> extents(rank - map->box.size(), 1);
  llvm::append_range(extents, map->box);
  std::uint64_t rows = 1;
  for (const std::uint64_t extent : llvm::drop_end(extents)) rows *= extent;
  const auto start_on = [&](std::size_t axis) { return as_signed(run.values.word(coordinates[rank - 1 - axis]), 32); };
  const auto any_in = [&](std::size_t axis) { return run.terms.variable("", {0, extents[axis] - 1}, on::iteration); };

  Box box{rows * row_bytes};
  const std::size_t count = run.is_replay() && !region.is_input ? std::min<std::size_t>(rows, max_replayed_rows) : 1;
  for (std::size_t row = 0; row < count; ++row) {
    Run place{&region, run.terms.constant(0), run.terms.constant(region.element), run.terms.truth(true)};
    std::uint64_t rest = row;
    for (std::size_t axis = rank - 1; axis-- > 0; rest /= extents[axis]) {
      const Term index = start_on(axis) + (run.is_replay() ? run.terms.constant(rest % extents[axis]) : any_in(axis));
      place.condition &= non_negative(index) & less(index, layout.axes[axis].extent);
      place.offset = place.offset + index * layout.axes[axis].stride;
    }
    const Term first =
        (start_on(rank - 1) + (run.is_replay() ? run.terms.constant(0) : any_in(rank - 1))) * region.element;
    const Term room = layout.axes.back().extent - first;
    place.condition &= non_negative(first) & non_negative(room - 1);
    place.offset = place.offset + first;
    if (run.is_replay()) place.bytes = choose(non_negative(room - row_bytes), run.terms.constant(row_bytes), room);
    box.runs.push_back(place);
  }
  return box;
}

} // namespace ferrule::proof
