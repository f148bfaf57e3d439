// How large an index may grow in a launch, as a guess in terms of the launch's sizes.
#pragma once

#include "linker/proof/drafts/sizes.hpp"
#include "linker/proof/limits/projection.hpp"

namespace ferrule::proof {

/// Terms of sizes, of which the largest is the bound. None of them seems to be at most another.
using Maximum = llvm::SmallVector<Term, 2>;

class UpperBounds {
public:
  UpperBounds(Launch& launch, Sizes& sizes);

  /// Raises `maximum` to what `index` may be under the path condition. Returns false if it finds no bound.
  bool include(Term index, Term path_condition, Maximum& maximum);

private:
  bool include(Term index, Inequalities given, int splits_left, Maximum& maximum);
  /// Null if there is none.
  Term find(Term index, Inequalities given);
  Term search(Term index, llvm::ArrayRef<Term> given);

  Sizes& sizes_;
  /// The variable for the bound that is sought.
  Term bound_;
  /// That each thread and block index is less than the launch's size.
  Inequalities shape_;
};

} // namespace ferrule::proof
