#include "linker/proof/findings.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/lines.hpp"

namespace ferrule::proof {
namespace {

/// What allocators give.
constexpr Integer usual_alignment = 256;
constexpr std::array<Integer, 5> size_limits = {4, 70, 1100, 70'000, power_of_two(28) - 1};

Term are_equal(const Triple& a, const Triple& b) { return equal(a[0], b[0]) & equal(a[1], b[1]) & equal(a[2], b[2]); }

std::vector<Term> terms_of(const Trace& trace) {
  std::vector<Term> all;
  for (const Touch& touch : trace.touches) {
    all.insert(all.end(), {touch.guard, touch.offset, touch.bytes});
    for (const Words* words : {&touch.value, &touch.phase.of_block, &touch.phase.of_warp})
      llvm::append_range(all, *words);
  }
  for (const Usage& usage : trace.usages) all.insert(all.end(), {usage.guard, usage.value});
  return all;
}

} // namespace

void Findings::doubt(std::string reason, const llvm::Instruction& place) {
  if (llvm::none_of(*this, [&](const Finding& earlier) { return earlier.text == reason && reason == rests_on_assume; }))
    push_back({Finding::Kind::Undecided, std::move(reason), {{location_of(place), ""}}});
}

OtherThread::OtherThread(Problem& problem, const Trace& trace, Where where)
    : Thread{problem.launch.thread, problem.launch.block} {
  const Launch& launch = problem.launch;
  const auto rename = [&](Term variable) {
    const Term other = problem.terms.variable("", variable->range, variable->sources);
    renaming_.set(variable, other);
    return other;
  };
  for (Term& each : index) each = rename(each);
  for (Term& each : block) each = where == Where::Anywhere ? rename(each) : each;
  rename(launch.identity);
  if (where != Where::SameStep)
    for_each_node(terms_of(trace), on::iteration, [&](Term node) {
      if (node->is_variable()) rename(node);
    });
  in_same_block = are_equal(block, launch.block);
  in_same_warp = in_same_block & equal(renaming_(launch.warp()), launch.warp());
  is_other = renaming_(launch.facts) & ~(in_same_block & are_equal(index, launch.thread));
}

Example::Example(Problem& problem, Term formula, const OtherThread* other) : problem_(problem) {
  Launch& launch = problem.launch;
  for (const Monomial& size : launch.sizes) variables_.push_back(size.term);
  threads_.fill({launch.thread, launch.block});
  if (other != nullptr) threads_[1] = *other;
  for (const Thread& thread : threads_)
    llvm::append_range(variables_, llvm::concat<const Term>(thread.index, thread.block));
  formula &= launch.address_facts(formula);
  Term is_placed = problem.terms.truth(true);
  for (const Region& region : launch.regions()) {
    if (!region.slot) continue;
    variables_.push_back(region.anchor);
    if (formula.depends_on(on::address)) is_placed &= is_zero(remainder(region.anchor, usual_alignment));
  }
  answer = problem.solver.solve(formula, variables_, &values_);
  Answer last = answer == Answer::Impossible ? Answer::Unknown : Answer::Impossible;
  for (const Integer most : size_limits) {
    // Larger sizes would only be harder.
    if (last != Answer::Impossible) break;
    std::vector<Integer> values;
    last = problem.solver.solve(formula & is_placed & launch.is_ordinary(most), variables_, &values);
    is_ordinary = last == Answer::Possible;
    if (is_ordinary) std::tie(answer, values_) = std::pair(Answer::Possible, values);
  }
}

Integer Example::value(Term variable) const { return values_[llvm::find(variables_, variable) - variables_.begin()]; }

Substitution Example::known(bool of_other) {
  Launch& launch = problem_.launch;
  Terms& terms = problem_.terms;
  Substitution known;
  for (const auto& [size, step] : launch.sizes) known.set(size, terms.constant(value(size)));
  for (std::size_t axis = 0; axis < launch.thread.size(); ++axis) {
    known.set(launch.thread[axis], terms.constant(value(threads_[of_other ? 1 : 0].index[axis])));
    known.set(launch.block[axis], terms.constant(value(threads_[of_other ? 1 : 0].block[axis])));
  }
  for (const Region& region : launch.regions()) {
    if (!region.slot) continue;
    const Term place = terms.variable("", {1, power_of_two(48)}, on::address);
    launch.add_anchor(place, region);
    const bool is_absent = launch.contract.parameters[*region.slot].array->optional && value(region.anchor) == 0;
    known.set(region.anchor, place * (is_absent ? 0 : std::max<Integer>(usual_alignment, region.align)));
  }
  return known;
}

std::string Example::spell_thread(bool of_other) {
  const auto spell = [&](const Triple& index, const Triple& size) {
    llvm::ArrayRef<Term> shown = index;
    while (shown.size() > 1 && size[shown.size() - 1].constant() == 1) shown = shown.drop_back();
    const std::string numbers = join(shown, ", ", [&](Term each) { return to_string(value(each)); });
    return shown.size() == 1 ? numbers : '(' + numbers + ')';
  };
  const Thread& thread = threads_[of_other ? 1 : 0];
  return concat("thread ", spell(thread.index, problem_.launch.block_size), " of block ",
                spell(thread.block, problem_.launch.grid_size));
}

std::string Example::advice() {
  const auto is_huge = [&](const Monomial& size) {
    return value(size.term) > size_limits.end()[-2] || value(size.term) < 0;
  };
  if (llvm::any_of(problem_.launch.sizes, is_huge)) return large_advice;
  Substitution values = known();
  for (const Region& region : problem_.launch.regions())
    if (region.slot && region.layout && llvm::any_of(region.layout->axes, [&](const Layout::Axis& axis) {
          return values(axis.extent).constant() == 0;
        }))
      return concat("it takes an empty ", problem_.subject.describe(region.object), ": rule that out with 'requires'");
  return large_advice;
}

std::string Example::spell_sizes() {
  std::vector<std::string> sizes;
  for (const auto& [size, step] : problem_.launch.sizes) {
    const std::string& name = size->symbol->name;
    if (!name.starts_with("gridDim.") && !name.starts_with("blockDim.") && name != "shared memory")
      sizes.push_back(concat(name, " = ", to_string(value(size) * step)));
  }
  return sizes.empty() ? "in every launch" : "with " + join(sizes, ", ");
}

std::string spell_element(Problem& problem, const Region& region, Integer offset) {
  const std::string name = problem.subject.describe(region.object);
  if (region.element == 1 && !region.slot) return concat("byte ", to_string(offset), " of ", name);
  return concat("index ", to_string(floor_divide(offset, region.element)), " of ", name);
}

std::vector<std::string> inputs_in(Problem& problem, Term term) {
  std::vector<std::string> names;
  for_each_node(term, on::input, [&](Term atom) {
    const Region* region = problem.launch.loaded_from(atom);
    if (region == nullptr || !region->slot) return;
    if (const std::string& name = problem.launch.contract.parameters[*region->slot].name;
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

std::string why_undecided(const Problem& problem, const std::string& question, Term formula) {
  if (problem.solver.is_exhausted()) return concat("the proof's budget ran out before it was known ", question);
  if (formula.depends_on(on::memory | on::signal)) return concat("it depends on what threads have stored ", question);
  return concat("it is not known ", question);
}

} // namespace ferrule::proof
