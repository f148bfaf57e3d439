// From an inequality about one thread to one about the launch, which implies it for every thread.
#pragma once

#include "linker/proof/smt/term.hpp"

namespace ferrule::proof {

/// Polynomials, each of which is to be at least zero.
using Inequalities = llvm::SmallVector<Term, 4>;

/// The inequalities that `formula` states. Those on one side of a disjunction are among them, so they are only likely.
Inequalities likely_inequalities(Term formula);

/// Inequalities of launch sizes alone, from which `goal >= 0` follows where those that are `given` hold. The given ones
/// are tried in order. `restate` turns a result into what the caller would ask of a launch, or rejects it.
std::optional<Inequalities> project(Term goal, llvm::ArrayRef<Term> given,
                                    llvm::function_ref<std::optional<Inequalities>(Term)> restate);

} // namespace ferrule::proof
