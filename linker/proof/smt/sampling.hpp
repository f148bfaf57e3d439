// Looks for values that satisfy a formula by trying some, which for small sizes is far quicker than solving it.
#pragma once

#include "linker/proof/smt/term.hpp"

namespace ferrule::proof {

struct Sampling {
  /// No size is tried that is much larger.
  Integer largest_size;
  /// How many nodes may be evaluated.
  std::int64_t work;
};

/// The values of `variables` at a point where the formula holds, if one is found. The search is the same in each run.
std::optional<std::vector<Integer>> find_sample(Term formula, llvm::ArrayRef<Term> variables, Sampling sampling);

} // namespace ferrule::proof
