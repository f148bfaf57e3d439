// The questions that are put to the solver, cheapest first.
#include "linker/proof/context.hpp"

namespace ferrule::proof {
namespace {

/// Those that differ between threads or iterations.
llvm::SmallPtrSet<const Node*, 8> unknowns_in(Term term) {
  llvm::SmallPtrSet<const Node*, 8> found;
  for_each_node(term, on::anything & ~on::size, [&](Term node) {
    if (node->kind == Node::Kind::Application && !node.depends_on(on::size)) found.insert(node.node());
  });
  return found;
}

} // namespace

ProofContext::ProofContext(const CheckedFunction& function, llvm::ArrayRef<Expression> limits, Solver& solver)
    : function(function), launch(function.interface.completed, limits, function.ir, terms), solver(solver),
      tables(launch), calls(function.ir) {
  solver.begin(launch.facts);
}

Term ProofContext::simplified(Term term, Term given) {
  const Polynomial whole(term);
  for (const Monomial& part : whole.parts) {
    for (const Term atom : atoms_of(part.term)) {
      if (atom->kind != Node::Kind::Choice || atom->operands[0].depends_on(on::input | on::memory | on::atomic))
        continue;
      const bool is_first = rules_out(~atom->operands[0], given, Lemmas::Few);
      if (!is_first && !rules_out(atom->operands[0], given, Lemmas::Few)) continue;
      Substitution side;
      side.set(atom, atom->operands[is_first ? 1 : 2]);
      return simplified(side(term), given);
    }
  }
  return term;
}

bool ProofContext::rules_out(Term formula, Lemmas most) {
  return tables.rules_out(formula) || solver.rules_out(formula & launch.address_facts(formula), most);
}

bool ProofContext::rules_out(Term formula, Term given, Lemmas most) {
  const auto ours = unknowns_in(formula);
  llvm::SmallVector<Term> near = conjuncts(given);
  llvm::erase_if(near, [&](Term part) {
    return !llvm::all_of(unknowns_in(part), [&](const Node* node) { return ours.contains(node); });
  });
  const Term relevant = conjunction(terms, near);
  return (relevant != given && rules_out(formula & relevant, Lemmas::Few)) || rules_out(formula & given, most);
}

} // namespace ferrule::proof
