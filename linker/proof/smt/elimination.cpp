// A goal is a conjunction of comparisons, and each is put to the system of inequalities. Where that fails, the proof
// goes by cases: on the condition of a choice, or on the sides of a disjunction, a few levels deep.
#include "linker/proof/smt/elimination.hpp"

#include "linker/proof/smt/digits.hpp"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallPtrSet.h>

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

constexpr unsigned max_splits = 3;

/// The condition of a choice, or a side of a disjunction, that the goal is likely to turn on.
Term find_split(Term goal, Term given, llvm::ArrayRef<Term> open_choices) {
  Atoms atoms;
  collect_atoms(goal, atoms);
  const auto is_related = [&](Term condition) {
    Atoms own;
    collect_atoms(condition, own);
    return llvm::any_of(own, [&](const Node* atom) { return !is_size(Term(atom)) && atoms.contains(atom); });
  };
  for (const Term choice : open_choices)
    if (atoms.contains(choice.node())) return choice->operands[0];
  const llvm::SmallVector<Term> known = conjuncts(given);
  for (const Term literal : llvm::reverse(known)) {
    if (comparison_in(literal) || literal->kind != Kind::Not || literal.is_false() || is_size(literal)) continue;
    for (const Term side : literal->operands[0]->operands)
      if (is_related(side)) return side;
  }
  for (const Term choice : llvm::reverse(open_choices))
    if (is_related(choice->operands[0])) return choice->operands[0];
  return {};
}

/// Without the costly conjuncts that share no variable with the goal, not even through others. They are mostly about
/// another loop or another axis.
Term relevant_part(Term given, Term goal) {
  using Variables = llvm::SmallPtrSet<const Node*, 8>;
  const auto variables_of = [](Term term, bool& is_costly) {
    Variables found;
    for_each_node(term, on::thread | on::block | on::iteration, [&](Term node) {
      if (node->is_variable()) found.insert(node.node());
      is_costly |= node->kind == Kind::Choice || node->kind == Kind::Division || node->kind == Kind::Wrap;
    });
    return found;
  };
  struct Conjunct {
    Term formula;
    bool is_costly = false;
    Variables variables;
  };
  bool is_goal_costly = false;
  Variables reached = variables_of(goal, is_goal_costly);
  if (reached.empty()) return given;
  std::vector<Conjunct> apart;
  for (const Term formula : conjuncts(given)) {
    Conjunct& conjunct = apart.emplace_back(formula);
    conjunct.variables = variables_of(formula, conjunct.is_costly);
  }
  const auto joins = [&](const Conjunct& conjunct) {
    if (llvm::none_of(conjunct.variables, [&](const Node* variable) { return reached.contains(variable); }))
      return false;
    reached.insert_range(conjunct.variables);
    return true;
  };
  while (std::erase_if(apart, joins) != 0) {
  }
  llvm::SmallVector<Term> dropped;
  for (const Conjunct& conjunct : apart)
    if (conjunct.is_costly) dropped.push_back(conjunct.formula);
  return beyond(given, conjunction(*goal->pool, dropped));
}

bool follows(Term goal, Term given, std::int64_t& work_left, unsigned splits) {
  if (goal.is_true() || given.is_false() || (given & ~goal).is_false()) return true;
  if (work_left <= 0) return false;
  llvm::SmallVector<Term> open = conjuncts(goal);
  llvm::SmallVector<Term> open_choices;
  for (const auto quotients : {DigitForm::Quotients::OfRisingOnly, DigitForm::Quotients::AsDigits}) {
    if (!goal.is_false() && llvm::none_of(open, comparison_in)) break;
    DigitForm form(given, goal, work_left, quotients);
    // One that is proved may help with another. An index that is inside its array seldom overflows.
    std::ranges::sort(open, {}, [](Term literal) {
      const Term comparison = comparison_in(literal);
      const Integer constant = comparison ? Polynomial(comparison->operands[0]).constant : 0;
      return std::pair(magnitude(constant) > power_of_two(24), literal->id);
    });
    for (std::size_t before = 0; !open.empty() && std::exchange(before, open.size()) != open.size();)
      llvm::erase_if(open, [&](Term literal) { return form.proves(literal); });
    open_choices = form.open_choices();
    if (!form.has_falling_dividend()) break;
  }
  return llvm::all_of(open, [&](Term literal) {
    if (splits == 0) return false;
    if (!comparison_in(literal)) {
      const llvm::ArrayRef<Term> sides = literal->operands[0]->operands;
      return llvm::any_of(llvm::reverse(sides.take_back(3)), [&](Term side) {
        return follows(~side, given & beyond(literal->operands[0], side), work_left, splits - 1);
      });
    }
    const Term condition = find_split(literal, given, open_choices);
    return condition && llvm::all_of(std::array{true, false}, [&](bool holds) {
             Substitution decided;
             decided.set(condition, goal->pool->truth(holds));
             const Term known = holds ? condition : ~condition;
             return follows(decided(literal), decided(given) & known, work_left, splits - 1) ||
                    follows(~known, given, work_left, 0);
           });
  });
}

} // namespace

bool follows_by_elimination(Term goal, Term given, std::int64_t& work_left, Cases cases) {
  return follows(goal, relevant_part(given, goal), work_left, cases == Cases::Split ? max_splits : 0);
}

} // namespace ferrule::proof
