// Proofs about index arithmetic that need no solver. They are incomplete, but quick where products abound.
#pragma once

#include "linker/proof/smt/term.hpp"

namespace ferrule::proof {

enum class Cases : bool { Ignored, Split };

/// Whether `goal` is shown to hold wherever `given` does, without a solver. It takes what it does from `work_left`.
bool follows_by_elimination(Term goal, Term given, std::int64_t& work_left, Cases cases = Cases::Split);

} // namespace ferrule::proof
