// Many kernels are right for every launch that their author had in mind, and wrong for some that the contract admits:
//
//   a[row * cols] = 1;      overflows past 2^31 elements, and leaves an array that has no columns
//   y[i + shift] = 1;       is right for some values of `shift`
//
// An access is in bounds if no word wraps on the way to it, and if its address, taken as an exact integer, lies in the
// array. Each of those is an inequality, which is projected onto the launch's sizes (projection.cpp). A result becomes
// a limit only if it is of a kind that the launches in real use would meet:
//
//   it holds for all small sizes                 rows * cols <= 2147483648
//   it holds unless an array is empty            cols >= 1
//   it bounds what the contract leaves open      shift >= 0, shift <= 4
//
// It must also be simple. Huge factors come from the range of a type, and long products from a bound that was far too
// loose. Such a limit would send ordinary launches to the slower body, so that access gets a check in the kernel.
#include "linker/proof/limits/inference.hpp"

#include "abi/support/text.hpp"
#include "linker/proof/limits/limit_set.hpp"
#include "linker/proof/limits/projection.hpp"

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

/// The least that a word of 16 bits holds.
constexpr Integer least_capacity = power_of_two(15) - 1;
/// A limit on an open value that needs more than this comes from the range of a type, and no launch would meet it.
constexpr Integer largest_demand = power_of_two(24);
constexpr Integer largest_factor = power_of_two(16);
constexpr std::size_t max_parts = 4;
/// Of a wrap with a test on the way to it, in all.
constexpr std::size_t max_comparisons = 20'000;
/// A limit against overflow must let each of its products grow to this.
constexpr Integer least_product = power_of_two(12);

/// With each size replaced by what `value` makes of it.
Term with_sizes(Term polynomial, llvm::function_ref<Term(Term)> value) {
  Substitution sizes;
  for_each_node(polynomial, on::size, [&](Term node) {
    if (node->is_variable()) sizes.set(node, value(node));
  });
  return sizes(polynomial);
}

bool has_no_negative_part(Term polynomial) {
  const Polynomial whole(polynomial);
  return whole.constant >= 0 && llvm::none_of(whole.parts, [](const Monomial& part) { return part.factor < 0; });
}

bool is_of_launch_sizes(Term polynomial) {
  return llvm::all_of(Polynomial(polynomial).parts,
                      [](const Monomial& part) { return llvm::all_of(atoms_of(part.term), is_launch_size); });
}

/// That each size in the polynomial is at least `least`.
Inequalities sizes_from(Term polynomial, Integer least) {
  Inequalities bounds;
  for_each_node(polynomial, on::size, [&](Term node) {
    if (node->is_variable() && node->range.low < least) bounds.push_back(node - least);
  });
  return bounds;
}

/// Whether it has at most two factors, of which one may be a size of the grid, or is part of the size of some array.
bool is_modest_product(Launch& launch, Term product) {
  const auto divides = [&](const Monomial& size) { return cofactor(size.term, {product, 1}).constant() != 0; };
  const auto is_part_of = [&](const Layout::Axis& axis) {
    return llvm::any_of(Polynomial(axis.extent * axis.stride).parts, divides);
  };
  const auto is_grid_times_size = [&](const Expression& size) {
    const Polynomial grid(launch.value(size));
    return grid.parts.size() == 1 && cofactor(product, {grid.parts.front().term, 1})->is_variable();
  };
  return atoms_of(product).size() <= 2 || llvm::any_of(launch.contract.grid, is_grid_times_size) ||
         llvm::any_of(launch.regions(), [&](const Region& region) {
           return region.layout && llvm::any_of(region.layout->axes, is_part_of);
         });
}

/// The limits for `inequality >= 0`, if it is of one of the three kinds.
std::optional<Inequalities> restate(Launch& launch, Term inequality) {
  if (has_no_negative_part(inequality)) return sizes_from(inequality, 0);
  Polynomial whole(inequality);
  const auto is_simple = [&](Integer most_factor) {
    return whole.parts.size() <= max_parts && llvm::all_of(whole.parts, [&](const Monomial& part) {
             return std::max(part.factor, -part.factor) <= most_factor && is_modest_product(launch, part.term);
           });
  };
  if (whole.constant >= least_capacity) {
    // `rows * cols` is a little more than `(rows - 1) * cols`, and easier to read.
    llvm::erase_if(whole.parts, [](const Monomial& part) { return part.factor > 0; });
    if (!is_simple(whole.constant / least_product)) return std::nullopt;
    Inequalities limits = sizes_from(inequality, 0);
    limits.push_back(launch.terms.sum(std::move(whole)));
    return limits;
  }
  // Nobody passes a stride that has to be zero.
  const bool admits_positive = llvm::any_of(whole.parts, [](const Monomial& part) { return part.factor > 0; }) ||
                               with_sizes(inequality, [&](Term) { return launch.terms.constant(1); }).constant() >= 0;
  if (inequality.depends_on(on::free_value) && whole.constant > -largest_demand && admits_positive &&
      is_simple(largest_factor))
    return Inequalities{inequality};
  if (has_no_negative_part(with_sizes(inequality, [](Term size) { return size + 1; })))
    return sizes_from(inequality, 1);
  return std::nullopt;
}

/// Not those in the address of a load, which is an access of its own.
void find_wraps(Term term, llvm::DenseSet<const Node*>& seen, llvm::SmallVectorImpl<Term>& wraps) {
  if (term->kind == Kind::Application || !seen.insert(term.node()).second) return;
  for (const Term operand : term->operands) find_wraps(operand, seen, wraps);
  if (term->kind == Kind::Wrap) wraps.push_back(term);
}

/// Whether `word` is what a loop makes of `first`.
bool is_later_value(Term word, Term first) {
  const Polynomial steps(word - first);
  return !first.depends_on(on::iteration) && !steps.parts.empty() &&
         llvm::all_of(steps.parts, [](const Monomial& part) {
           return llvm::any_of(atoms_of(part.term),
                               [](Term atom) { return atom.depends_on(on::iteration | on::unmodelled); });
         });
}

class Inference {
public:
  explicit Inference(ProofContext& context)
      : context_(context), facts_(likely_inequalities(context.launch.facts)), limits_(context) {}

  void add(const SymbolicAccess& access) {
    if (access.region == nullptr || !access.region->layout) return;
    const Region& region = *access.region;
    const Term offset = without_any_wraps(access.offset);
    const Term bytes = access.bytes->range.high <= access.align ? context_.terms.constant(access.bytes->range.high)
                                                                : without_any_wraps(access.bytes);
    rule_out_zero_divisors(access);
    // In the end each index is proved or checked to be under its extent, which is the plainest bound on it.
    rule_out_wraps(access.path_condition, access.path_condition, {}, {});
    rule_out_wraps(access.offset, access.path_condition,
                   likely_inequalities(context_.launch.declared_layout(region).contains(offset, bytes)),
                   likely_inequalities(region.layout->contains(offset, bytes)));
    limit_array(access);
    establish(region.layout->contains(offset, bytes), access.path_condition);
    const Term place = region.align >= access.align ? offset : region.base + offset;
    if (!context_.rules_out(access.path_condition & ~is_zero(remainder(place, access.align))))
      align(region, offset, access.align);
  }

  void add(const VerificationCondition& condition) {
    rule_out_wraps(condition.holds & condition.path_condition, condition.path_condition, {}, {});
    establish(without_any_wraps(condition.holds), condition.path_condition);
  }

  std::vector<std::string> limits() { return limits_.simplified(); }

private:
  std::optional<Inequalities> project_onto_launch(Term goal, llvm::ArrayRef<Term> given) const {
    return project(goal, given, [&](Term result) { return restate(context_.launch, result); });
  }

  /// Nobody means to divide by a size that is zero or negative.
  void rule_out_zero_divisors(const SymbolicAccess& access) {
    for_each_node({access.offset, access.path_condition}, on::size, [&](Term node) {
      if (node->kind != Kind::Division || !settled_.insert(node.node()).second) return;
      Term divisor = without_any_wraps(node->operands[1]);
      // The division is made safe with 1 in place of such a divisor.
      for (const unsigned side : {1, 2})
        if (divisor->kind == Kind::Choice && divisor->operands[3 - side].constant() == 1)
          divisor = divisor->operands[side];
      if (!is_of_launch_sizes(divisor) || context_.shows(non_negative(divisor - 1), access.path_condition)) return;
      for (const Term limit : restate(context_.launch, divisor - 1).value_or(Inequalities())) limits_.add(limit);
    });
  }

  /// A projection may lose its way among quotients. But an index that is inside a small array has not overflowed.
  void limit_array(const SymbolicAccess& access) {
    const Layout& layout = *access.region->layout;
    if (!layout.is_dense() || !has_node(access.offset, Kind::Division) || !is_of_launch_sizes(layout.axes[0].extent))
      return;
    llvm::DenseSet<const Node*> seen;
    llvm::SmallVector<Term> wraps;
    find_wraps(access.offset, seen, wraps);
    const auto is_open = [&](Term wrap) { return wrap->number == power_of_two(32) && !settled_.contains(wrap.node()); };
    if (llvm::any_of(wraps, is_open)) limits_.add(-layout.axes[0].extent + power_of_two(31) * access.region->element);
  }

  /// `first` and `last` are inequalities to be tried before and after those of the path and the launch.
  void rule_out_wraps(Term term, Term path_condition, const Inequalities& first, const Inequalities& last) {
    llvm::DenseSet<const Node*> seen;
    llvm::SmallVector<Term> wraps;
    find_wraps(term, seen, wraps);
    const Inequalities tests = likely_inequalities(path_condition);
    for (const Term wrap : wraps) {
      if (settled_.contains(wrap.node())) continue;
      comparisons_ += tests.size();
      if (comparisons_ > max_comparisons) return;
      Inequalities given = first;
      for (const Term test : tests)
        if (const Term known = known_before(test, wrap)) given.push_back(without_any_wraps(known));
      given.append(facts_);
      given.append(last);
      const Term word = without_any_wraps(wrap->operands[0]);
      const auto high = project_onto_launch(-word + (wrap->number - 1), given);
      // One that is meant to wrap, as in `unsigned(i - 1) < n`, has no limit below.
      const auto low = project_onto_launch(word, given);
      for (const auto* side : {&high, &low})
        for (const Term each : side->value_or(Inequalities())) limits_.add(each);
      if (high && low) settled_.insert(wrap.node());
    }
  }

  /// A test of a word says nothing about whether that word has wrapped. But in a loop it has also held an iteration
  /// earlier. Null if it is of no use.
  static Term known_before(Term test, Term wrap) {
    bool has_wrap = false;
    Term counter;
    bool has_later_value = false;
    for_each_node(test, wrap->sources, [&](Term node) {
      has_wrap |= node == wrap;
      has_later_value |= node->kind == Kind::Wrap && is_later_value(node->operands[0], wrap->operands[0]);
    });
    if (has_later_value) return {};
    if (!has_wrap) return test;
    for_each_node(wrap, on::iteration, [&](Term node) {
      if (node->is_variable() && (!counter || node->id > counter->id)) counter = node;
    });
    if (!counter) return {};
    Substitution earlier;
    earlier.set(counter, counter - 1);
    return earlier(without_any_wraps(test));
  }

  /// Adds the limits under which `goal` holds, unless some part of it would fail all the same.
  void establish(Term goal, Term path_condition) {
    const Term path = without_any_wraps(path_condition);
    Inequalities given = likely_inequalities(path);
    given.append(facts_);
    for (const Term limit : limits_for(goal, path, given).value_or(Inequalities())) limits_.add(limit);
  }

  std::optional<Inequalities> limits_for(Term goal, Term path, llvm::ArrayRef<Term> given) {
    const bool is_negated = goal->kind == Kind::Not;
    const Term inner = is_negated ? goal->operands[0] : goal;
    std::optional<Inequalities> limits;
    if (inner->kind == Kind::And && !is_negated) {
      limits.emplace();
      for (const Term part : inner->operands) {
        const auto more = limits_for(part, path, given);
        if (!more) return std::nullopt;
        limits->append(*more);
      }
      return limits;
    }
    if (inner->kind == Kind::NonNegative) limits = project_onto_launch(likely_inequalities(goal).front(), given);
    if (inner->kind == Kind::And)
      for (const Term side : inner->operands)
        if (!limits) limits = limits_for(~side, path, given);
    if (limits && limits->empty()) return limits;
    // The solver knows more than the projection does, and may need no limit.
    if (goal.depends_on(on::input | on::memory | on::atomic | on::unmodelled) && !limits) return std::nullopt;
    return context_.shows(goal, path) || context_.rules_out(path & ~goal) ? Inequalities() : limits;
  }

  void align(const Region& region, Term offset, std::uint64_t alignment) {
    const Contract& contract = context_.launch.contract;
    if (region.slot && region.align < alignment)
      limits_.add(concat("aligned(", contract.parameters[*region.slot].name, ", ", alignment, ')'));
    const Polynomial whole(offset);
    for (const auto& [monomial, factor] : whole.parts) {
      const Integer multiple = alignment / greatest_common_divisor(alignment, factor);
      for (const Term atom : atoms_of(monomial))
        if (multiple > 1 && is_launch_size(atom) && atom.depends_on(on::free_value))
          limits_.add(concat(atom->symbol->name, " % ", to_string(multiple), " == 0"));
    }
  }

  ProofContext& context_;
  Inequalities facts_;
  LimitSet limits_;
  /// The wraps and divisions that have their limits.
  llvm::DenseSet<const Node*> settled_;
  std::size_t comparisons_ = 0;
};

} // namespace

std::vector<std::string> infer_limits(ProofContext& context, llvm::ArrayRef<SymbolicAccess> accesses,
                                      llvm::ArrayRef<VerificationCondition> conditions) {
  // The proof may have used up its budget. Guessing and simplifying get a small one each.
  context.solver.begin(context.launch.facts);
  context.solver.reduce_budget();
  Inference inference(context);
  for (const SymbolicAccess& access : accesses) inference.add(access);
  for (const VerificationCondition& condition : conditions) inference.add(condition);
  context.solver.begin(context.launch.facts);
  context.solver.reduce_budget();
  return inference.limits();
}

} // namespace ferrule::proof
