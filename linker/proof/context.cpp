// The questions that are put to the solver, cheapest first.
#include "linker/proof/context.hpp"

#include "linker/proof/smt/elimination.hpp"
#include "linker/proof/smt/sampling.hpp"

namespace ferrule::proof {
namespace {

// In steps of elimination: for a function, for one without a contract, and for one question.
constexpr std::int64_t elimination_budget = 2'000'000;
constexpr std::int64_t budget_without_contract = 20'000;
constexpr std::int64_t full_effort = 25'000;
constexpr std::int64_t brief_effort = 2'500;
constexpr Sampling quick_sampling = {power_of_two(33), 30'000};

/// A comparison that implies this one, with the least value in place of what the thread alone decides. Swizzles are far
/// easier to list than to reason about.
Term without_swizzle(ThreadTables& tables, Term literal) {
  const bool is_negated = literal->kind == Node::Kind::Not;
  const Term comparison = is_negated ? literal->operands[0] : literal;
  if (comparison->kind != Node::Kind::NonNegative) return literal;
  const Term value = is_negated ? -comparison->operands[0] - 1 : comparison->operands[0];
  Polynomial own(value);
  llvm::erase_if(own.parts, [&](const Monomial& part) { return tables.of(part.term) == nullptr; });
  const Term swizzle = value->pool->sum(own);
  const ThreadTables::Table* table = own.parts.size() > 2 ? tables.of(swizzle) : nullptr;
  return table != nullptr ? non_negative(value - swizzle + *std::ranges::min_element(*table)) : literal;
}

/// Those that differ between threads or iterations.
llvm::SmallPtrSet<const Node*, 8> unknowns_in(Term term) {
  llvm::SmallPtrSet<const Node*, 8> found;
  for_each_node(term, on::anything & ~on::size, [&](Term node) {
    if (node->kind == Node::Kind::Application && !node.depends_on(on::size)) found.insert(node.node());
  });
  return found;
}

/// Even to prepare a question takes time, and a file may have a thousand kernels without a contract.
bool has_given_up(const ProofContext& context) {
  return !context.function.interface.has_stated_contract && context.solver.is_exhausted();
}

} // namespace

ProofContext::ProofContext(const CheckedFunction& function, llvm::ArrayRef<Expression> limits, Solver& solver)
    : function(function), launch(function.interface.completed, limits, function.ir, terms), solver(solver),
      tables(launch), calls(function.ir) {
  start_afresh();
}

void ProofContext::start_afresh() {
  elimination_work_left_ = function.interface.has_stated_contract ? elimination_budget : budget_without_contract;
  solver.begin(launch.facts);
}

void ProofContext::spend_on_elimination(std::int64_t most, llvm::function_ref<void(std::int64_t&)> task) {
  const std::int64_t granted = std::min(most, elimination_work_left_);
  std::int64_t left = granted;
  task(left);
  elimination_work_left_ -= granted - left;
}

bool ProofContext::shows(Term goal, Term given, Effort effort) {
  if (has_given_up(*this)) return goal.is_true();
  if (goal.is_true() || tables.rules_out(~goal & given)) return true;
  // Half of the budget is kept for the questions that verdicts turn on.
  if (effort == Effort::Brief && function.interface.has_stated_contract &&
      elimination_work_left_ < elimination_budget / 2)
    return false;
  const auto [known, is_new] = shown_.try_emplace({goal.node(), given.node(), effort});
  if (is_new)
    spend_on_elimination(effort == Effort::Full ? full_effort : brief_effort, [&](std::int64_t& work) {
      Term plainer = terms.truth(true);
      for (const Term literal : conjuncts(goal)) plainer &= without_swizzle(tables, literal);
      known->second = (plainer != goal && !plainer.is_false() &&
                       follows_by_elimination(plainer, given & launch.facts, work, Cases::Ignored)) ||
                      follows_by_elimination(goal, given & launch.facts, work);
    });
  return known->second;
}

bool ProofContext::has_sample(Term formula) {
  if (solver.is_exhausted() || (!has_node(formula, Node::Kind::Product) && !has_node(formula, Node::Kind::Division)))
    return false;
  const auto [known, is_new] = sampled_.try_emplace(formula.node());
  if (is_new) known->second = find_sample(formula & launch.facts, {}, quick_sampling).has_value();
  return known->second;
}

bool ProofContext::rules_out(Term formula, Lemmas most) {
  if (tables.rules_out(formula)) return true;
  if (has_given_up(*this)) return formula.is_false();
  formula &= launch.address_facts(formula);
  return !has_sample(formula) && solver.rules_out(formula, most);
}

bool ProofContext::rules_out(Term formula, Term given, Lemmas most) {
  if (has_given_up(*this)) return (formula & given).is_false();
  if (shows(~formula, given, most == Lemmas::Few ? Effort::Brief : Effort::Full)) return true;
  if (has_sample(formula & given & launch.address_facts(formula & given))) return false;
  const auto ours = unknowns_in(formula);
  llvm::SmallVector<Term> near = conjuncts(given);
  llvm::erase_if(near, [&](Term part) {
    return !llvm::all_of(unknowns_in(part), [&](const Node* node) { return ours.contains(node); });
  });
  const Term relevant = conjunction(terms, near);
  return (relevant != given && rules_out(formula & relevant, Lemmas::Few)) || rules_out(formula & given, most);
}

} // namespace ferrule::proof
