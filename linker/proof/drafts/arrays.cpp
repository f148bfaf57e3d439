// An array is as long as the largest index into it needs, and that length is then read as a shape:
//
//   rows * cols                        [rows, cols]
//   (rows - 1) * pitch + cols          [rows, cols] strides [pitch, 1]
//   ceil_div(n, 256) * 256             [n], and requires n % 256 == 0
//
// The last kind is found in a first run of the executor, and the shapes in a second under those conditions.
#include "linker/proof/drafts/arrays.hpp"

#include "abi/support/text.hpp"
#include "linker/proof/drafts/upper_bounds.hpp"
#include "linker/proof/executor.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule::proof {
namespace {

/// An unrolled kernel has thousands, and those at both ends tell the most.
constexpr std::size_t max_accesses_at_each_end = 24;
constexpr Integer largest_multiple = 4096;

/// By the name of a size.
using Multiples = std::map<std::string, Integer>;

std::size_t count_uses(Term atom, Term polynomial) {
  return llvm::count_if(Polynomial(polynomial).parts,
                        [&](const Monomial& part) { return llvm::is_contained(atoms_of(part.term), atom); });
}

/// Nobody drafts a contract for negative sizes, and the terms are far simpler without them.
std::vector<Expression> positive_sizes(const Contract& contract) {
  std::vector<Expression> limits;
  for (const auto& [slot, parameter] : llvm::enumerate(contract.parameters)) {
    const auto may_be_zero = [&](const Expression& condition) {
      return condition.op == Operator::Equal && to_string(condition.operands[0]) == parameter.name &&
             condition.operands[1].op == Operator::Constant;
    };
    if (!parameter.array && parameter.type.is_integer() && llvm::none_of(contract.requirements, may_be_zero))
      limits.push_back(Expression::binary(Operator::GreaterEqual, contract.name_of(slot), Expression::constant(1)));
  }
  return limits;
}

std::vector<Expression> as_conditions(const Multiples& multiples, const Contract& contract) {
  std::vector<Expression> conditions;
  for (const auto& [name, multiple] : multiples)
    conditions.push_back(parse_expression(concat(name, " % ", to_string(multiple), " == 0"), contract));
  return conditions;
}

class Guess {
public:
  Guess(const CheckedFunction& function, llvm::ArrayRef<Expression> limits)
      : solver_(nullptr), context_(function, limits, solver_), trace_(execute(context_)), sizes_(context_.launch),
        bounds_(context_.launch, sizes_) {}

  /// Returns the conditions under which the shapes would be plainer.
  Multiples fill_in(Contract& contract) {
    for (const Region& region : context_.launch.regions()) {
      if (!region.slot) continue;
      std::optional<ArraySpec>& array = contract.parameters[*region.slot].array;
      std::vector<const SymbolicAccess*> accesses;
      for (const SymbolicAccess& access : trace_.accesses)
        if (access.region == &region) accesses.push_back(&access);
      if (accesses.empty() && is_stored(region)) {
        array.reset();
        contract.parameters[*region.slot].type = Type::pointer_to({});
      }
      if (!array || accesses.empty()) continue;
      for (const SymbolicAccess* access : accesses) align(*array, *access);
      if (accesses.size() > 2 * max_accesses_at_each_end)
        accesses.erase(accesses.begin() + max_accesses_at_each_end, accesses.end() - max_accesses_at_each_end);
      measure(*array, accesses, static_cast<Integer>(region.element));
    }
    return multiples_;
  }

private:
  struct Axis {
    Term extent;
    Term stride;
  };

  /// An array's address must not outlive the launch, but a `ptr` may.
  bool is_stored(const Region& region) const {
    return llvm::any_of(trace_.accesses, [&](const SymbolicAccess& access) {
      return writes(access.kind) &&
             llvm::any_of(access.value, [&](Term lane) { return lane && count_uses(region.anchor, lane) != 0; });
    });
  }

  void require_multiple(Term size, Integer multiple) {
    if (!size->is_variable() || !context_.launch.contract.find_parameter(size->symbol->name) || multiple <= 1) return;
    Integer& known = multiples_.try_emplace(size->symbol->name, 1).first->second;
    multiple *= sizes_.step_of(size);
    known = std::min(known / greatest_common_divisor(known, multiple) * multiple, largest_multiple);
  }

  /// Unless the kernel tests an address, and so has another way for arrays that are not aligned.
  void align(ArraySpec& array, const SymbolicAccess& access) {
    if (access.align <= access.region->element || access.path_condition.depends_on(on::address) ||
        access.offset.depends_on(on::address))
      return;
    array.align = std::max(array.align, access.align);
    const auto alignment = static_cast<Integer>(access.align);
    for (const auto& [product, factor] : Polynomial(sizes_.plain(access.offset)).parts) {
      const llvm::SmallVector<Term, 2> atoms = atoms_of(product);
      if (llvm::count_if(atoms, is_launch_size) == 1)
        require_multiple(*llvm::find_if(atoms, is_launch_size), alignment / greatest_common_divisor(alignment, factor));
    }
  }

  void measure(ArraySpec& array, llvm::ArrayRef<const SymbolicAccess*> accesses, Integer element) {
    Maximum last;
    for (const SymbolicAccess* access : accesses) {
      const Integer bytes = access->bytes->range.high;
      const Term offset = without_any_wraps(access->offset);
      if (bytes > largest_multiple ||
          !bounds_.include(quotient(offset + (bytes - 1), element), access->path_condition, last))
        return;
    }
    for (const Term each : last) find_multiples(each + 1);
    array.extents = {sizes_.spell(last.front() + 1)};
    for (const Term other : llvm::drop_begin(last)) {
      Size& extent = array.extents.front();
      const Size more = sizes_.spell(other + 1);
      extent =
          extent && more && last.size() == 2 ? Size(Expression::binary(Operator::Max, *extent, *more)) : std::nullopt;
    }
    if (last.size() == 1) shape(array, last.front() + 1, sizes_.plain(accesses.front()->offset));
  }

  /// From `ceil_div(n, 8) * 8` and `n / 8 * 8`.
  void find_multiples(Term length) {
    for (const auto& [product, factor] : Polynomial(length).parts) {
      for (const Term atom : atoms_of(product)) {
        const Term rounded = sizes_.meaning(atom);
        if (rounded->kind != Node::Kind::Quotient || factor % rounded->number != 0) continue;
        if (const Polynomial dividend(rounded->operands[0]);
            dividend.parts.size() == 1 && dividend.parts[0].factor == 1)
          require_multiple(dividend.parts[0].term, rounded->number);
      }
    }
  }

  void shape(ArraySpec& array, Term length, Term offset) {
    std::vector<Axis> axes = take_strided_axes(length, offset);
    const std::size_t strided = axes.size();
    Term stride = context_.terms.constant(1);
    if (length.constant() != 1 || axes.empty())
      for (const Term extent : dense_extents(length, offset))
        axes.insert(axes.begin() + static_cast<std::ptrdiff_t>(strided),
                    {extent, std::exchange(stride, stride * extent)});
    array.extents.clear();
    for (const Axis& axis : axes) {
      array.extents.push_back(sizes_.spell(axis.extent));
      if (strided != 0) array.strides.push_back(sizes_.spell(axis.stride));
    }
  }

  /// Each `(extent - 1) * stride` in `length`, outermost first.
  std::vector<Axis> take_strided_axes(Term& length, Term offset) {
    std::vector<Axis> axes;
    for (const Term size : llvm::map_range(context_.launch.sizes, std::mem_fn(&Monomial::term))) {
      const Term steps = cofactor(length, {size, 1});
      const Integer scale = -Polynomial(steps).constant;
      if (scale <= 0 || steps.constant() || Polynomial(steps).common_factor() % scale != 0 ||
          count_uses(size, steps) != 0)
        continue;
      axes.push_back({quotient(steps, scale) + 1, size * scale});
      length = length - steps * size;
    }
    // By custom, a later axis of the grid is further out, and so is a quotient than its remainder.
    const auto depth = [&](const Axis& axis) {
      const Term index = cofactor(offset, {Polynomial(axis.stride).parts.front().term, 1});
      const Triple& block = context_.launch.block;
      const auto follows = [&](Term blocks) { return !blocks.constant() && count_uses(blocks, index) != 0; };
      return std::tuple(!follows(block[2]), !follows(block[1]), Polynomial(index).parts.size(), axis.stride->id);
    };
    std::ranges::sort(axes, {}, depth);
    return axes;
  }

  /// The factors of `length`, innermost first. An inner extent multiplies more of the offset's parts.
  std::vector<Term> dense_extents(Term length, Term offset) {
    std::vector<Term> extents;
    if (const Polynomial whole(length); whole.constant == 0 && !whole.parts.empty()) {
      for (const Term atom : atoms_of(whole.parts.front().term)) {
        const Term rest = cofactor(length, {atom, 1});
        if (rest * atom != length) continue;
        const Integer step = greatest_common_divisor(
            sizes_.step_of(atom), greatest_common_divisor(Polynomial(rest).common_factor(), Polynomial(rest).constant));
        extents.push_back(atom * step);
        length = quotient(rest, step);
      }
    }
    std::ranges::sort(extents, std::greater(), [&](Term extent) {
      return std::pair(count_uses(Polynomial(extent).parts.front().term, offset), extent->id);
    });
    if (length.constant() != 1 || extents.empty()) extents.insert(extents.begin(), length);
    return extents;
  }

  Solver solver_;
  ProofContext context_;
  Trace trace_;
  Sizes sizes_;
  UpperBounds bounds_;
  Multiples multiples_;
};

void mark_optional_arrays(const llvm::Function& function, Contract& contract) {
  for (const llvm::Instruction& instruction : llvm::instructions(function)) {
    if (!llvm::isa<llvm::ICmpInst>(instruction) || !llvm::isa<llvm::ConstantPointerNull>(instruction.getOperand(1)))
      continue;
    if (const auto* argument = llvm::dyn_cast<llvm::Argument>(instruction.getOperand(0)->stripPointerCasts()))
      if (std::optional<ArraySpec>& array = contract.parameters[argument->getArgNo()].array) array->optional = true;
  }
}

} // namespace

Contract guess_arrays(const CheckedFunction& function) {
  const Contract& launch = function.interface.completed;
  Contract contract = launch;
  try {
    std::vector<Expression> limits = positive_sizes(launch);
    const std::vector<Expression> multiples = as_conditions(Guess(function, limits).fill_in(contract), launch);
    if (!multiples.empty()) {
      contract = launch;
      llvm::append_range(contract.requirements, multiples);
      llvm::append_range(limits, multiples);
      Guess(function, limits).fill_in(contract);
    }
  } catch (const Undecided&) {
    contract = launch;
  }
  mark_optional_arrays(function.ir, contract);
  return contract;
}

} // namespace ferrule::proof
