#include "linker/proof/explain/counterexample.hpp"

#include "abi/support/text.hpp"
#include "linker/proof/smt/sampling.hpp"
#include "linker/report/wording.hpp"

namespace ferrule::proof {
namespace {

/// What allocators give.
constexpr Integer usual_alignment = 256;
constexpr std::array<Integer, 5> size_limits = {4, 70, 1100, 70'000, power_of_two(28) - 1};
/// Enough for a few rows, and for a few tiles.
constexpr std::array<Integer, 2> typical_sizes = {3, 130};
constexpr std::int64_t sampling_work = 500'000;

bool allows_other_layouts(const Launch& launch) {
  return llvm::any_of(launch.regions(),
                      [](const Region& region) { return region.slot && region.layout && !region.layout->is_dense(); });
}

} // namespace

Counterexample::Counterexample(ProofContext& context, Term formula, const OtherThread* other) : context_(context) {
  Launch& launch = context.launch;
  for (const Monomial& size : launch.sizes) variables_.push_back(size.term);
  threads_.fill({launch.thread, launch.block});
  if (other != nullptr) threads_[1] = *other;
  for (const Thread& thread : threads_)
    llvm::append_range(variables_, llvm::concat<const Term>(thread.index, thread.block));
  formula &= launch.address_facts(formula);
  Term is_placed = context.terms.truth(true);
  for (const Region& region : launch.regions()) {
    if (!region.slot) continue;
    variables_.push_back(region.anchor);
    if (formula.depends_on(on::address)) is_placed &= is_zero(remainder(region.anchor, usual_alignment));
  }
  // The solver seldom finds its way through a division by a size.
  const bool is_sampled_first = has_node(formula, Node::Kind::Division);
  if (is_sampled_first &&
      (sample(formula & is_placed) || (other != nullptr && solve_at_fixed_sizes(formula & is_placed))))
    return;
  if (is_sampled_first && sample_any_sizes(formula)) {
    if (is_ordinary) return;
  } else {
    answer = context.solver.solve(formula, variables_, &values_);
  }
  // The usual layout makes for the plainest example.
  for (const Launch::Strides strides : {Launch::Strides::RowMajor, Launch::Strides::Any}) {
    if (answer == Answer::Unsat || is_ordinary || (strides == Launch::Strides::Any && !allows_other_layouts(launch)))
      break;
    Answer last = Answer::Unsat;
    for (const Integer most : size_limits) {
      // Larger sizes would only be harder.
      if (last != Answer::Unsat) break;
      std::vector<Integer> values;
      last = context.solver.solve(formula & is_placed & launch.is_ordinary(most, strides), variables_, &values);
      is_ordinary = last == Answer::Sat;
      if (is_ordinary) std::tie(answer, values_) = std::pair(Answer::Sat, values);
    }
  }
  if (answer != Answer::Unsat && !is_ordinary && !is_sampled_first) sample(formula & is_placed);
}

bool Counterexample::sample(Term formula) {
  Launch& launch = context_.launch;
  for (const Integer most : llvm::ArrayRef(size_limits).drop_back()) {
    auto values = find_sample(formula & launch.facts & launch.is_ordinary(most, Launch::Strides::RowMajor), variables_,
                              {most, sampling_work});
    if (!values) continue;
    values_ = std::move(*values);
    answer = Answer::Sat;
    return is_ordinary = true;
  }
  return false;
}

bool Counterexample::sample_any_sizes(Term formula) {
  Launch& launch = context_.launch;
  auto values = find_sample(formula & launch.facts, variables_, {power_of_two(33), sampling_work});
  if (!values) return false;
  values_ = std::move(*values);
  answer = Answer::Sat;
  is_ordinary = known()(launch.is_ordinary(size_limits.end()[-2], Launch::Strides::RowMajor)).is_true();
  return true;
}

bool Counterexample::solve_at_fixed_sizes(Term formula) {
  Launch& launch = context_.launch;
  const llvm::ArrayRef<Term> sizes = llvm::ArrayRef(variables_).take_front(launch.sizes.size());
  for (const Integer least : typical_sizes) {
    Term wanted = launch.facts & launch.is_ordinary(size_limits.back(), Launch::Strides::RowMajor);
    for (const auto& [size, step] : launch.sizes)
      if (is_launch_size(size)) wanted &= non_negative(size - std::min(least / step, size->range.high / 2));
    const auto chosen = find_sample(wanted, sizes, {4 * least, sampling_work});
    if (!chosen) continue;
    Substitution fixed;
    Term has_sizes = context_.terms.truth(true);
    for (const auto& [size, value] : llvm::zip(sizes, *chosen)) {
      fixed.set(size, context_.terms.constant(value));
      has_sizes &= is_zero(size - value);
    }
    if (context_.solver.solve(fixed(formula) & has_sizes, variables_, &values_) != Answer::Sat) continue;
    answer = Answer::Sat;
    return is_ordinary = true;
  }
  return false;
}

Integer Counterexample::value(Term variable) const {
  return values_[llvm::find(variables_, variable) - variables_.begin()];
}

Substitution Counterexample::known(bool of_other) {
  Substitution known = known_block(of_other);
  for (const auto& [index, variable] : llvm::zip(context_.launch.thread, threads_[of_other ? 1 : 0].index))
    known.set(index, context_.terms.constant(value(variable)));
  return known;
}

Substitution Counterexample::known_block(bool of_other) {
  Launch& launch = context_.launch;
  Terms& terms = context_.terms;
  Substitution known;
  for (const auto& [size, step] : launch.sizes) known.set(size, terms.constant(value(size)));
  for (const auto& [index, variable] : llvm::zip(launch.block, threads_[of_other ? 1 : 0].block))
    known.set(index, terms.constant(value(variable)));
  for (const Region& region : launch.regions()) {
    if (!region.slot) continue;
    const Term place = terms.variable("", {1, power_of_two(48)}, on::address);
    launch.add_anchor(place, region);
    const bool is_absent = launch.contract.parameters[*region.slot].array->optional && value(region.anchor) == 0;
    known.set(region.anchor, place * (is_absent ? 0 : std::max<Integer>(usual_alignment, region.align)));
  }
  return known;
}

std::string Counterexample::spell_thread(bool of_other) {
  Thread thread = threads_[of_other ? 1 : 0];
  for (Term& each : llvm::concat<Term>(thread.index, thread.block)) each = context_.terms.constant(value(each));
  return proof::spell_thread(context_.launch, thread.index, thread.block);
}

std::string spell_thread(const Launch& launch, const Triple& thread, const Triple& block) {
  const auto spell = [](llvm::ArrayRef<Term> shown, const Triple& size) {
    while (shown.size() > 1 && size[shown.size() - 1].constant() == 1) shown = shown.drop_back();
    const std::string numbers = join(shown, ", ", [](Term each) { return to_string(each.constant().value_or(0)); });
    return shown.size() == 1 ? numbers : '(' + numbers + ')';
  };
  return concat("thread ", spell(thread, launch.block_size), " of block ", spell(block, launch.grid_size));
}

Advice Counterexample::advice() {
  const auto is_huge = [&](const Monomial& size) {
    return value(size.term) > size_limits.end()[-2] || value(size.term) < -size_limits.end()[-2];
  };
  if (llvm::any_of(context_.launch.sizes, is_huge)) return {large_advice, true};
  Substitution values = known();
  for (const Region& region : context_.launch.regions()) {
    // An array that the recipe leaves out has no object.
    if (!region.slot || !region.layout || region.object == nullptr) continue;
    const std::string name = describe(context_.function, region.object);
    for (const Layout::Axis& axis : region.layout->axes) {
      if (values(axis.extent).constant() == 0)
        return {concat("it takes an empty ", name, ": rule that out with 'requires'"), true};
      if (values(axis.stride).constant().value_or(0) < 0)
        return {concat("it takes a negative stride of ", name, ": rule that out with 'requires'"), true};
    }
  }
  return {large_advice, true};
}

std::string Counterexample::spell_sizes() {
  std::vector<std::string> sizes;
  for (const auto& [size, step] : context_.launch.sizes) {
    const std::string& name = size->symbol->name;
    if (!name.starts_with("gridDim.") && !name.starts_with("blockDim.") && name != "shared memory")
      sizes.push_back(concat(name, " = ", to_string(value(size) * step)));
  }
  return sizes.empty() ? "in every launch" : "with " + join(sizes, ", ");
}

std::vector<std::string> inputs_in(ProofContext& context, Term term) {
  std::vector<std::string> names;
  for_each_node(term, on::input, [&](Term atom) {
    const Region* region = context.launch.loaded_from(atom);
    if (region == nullptr || !region->slot) return;
    if (const std::string& name = context.launch.contract.parameters[*region->slot].name;
        !llvm::is_contained(names, name))
      names.push_back(name);
  });
  return names;
}

std::string free_values_in(Term term) {
  std::vector<std::string> names;
  for_each_node(term, on::free_value, [&](Term atom) {
    if (atom->is_variable() && llvm::isAlpha(atom->symbol->name.c_str()[0])) names.push_back(quote(atom->symbol->name));
  });
  return names.empty() ? "a parameter" : join(names, " and ");
}

std::string why_undecided(const ProofContext& context, const std::string& question, Term formula) {
  if (context.solver.is_exhausted()) return concat("the proof's budget ran out before it was known ", question);
  if (formula.depends_on(on::memory | on::atomic))
    return concat(question, " depends on values that threads pass through memory");
  return concat("it is not known ", question);
}

} // namespace ferrule::proof
