// What is known of indices that pass from one thread to another: through shared memory, a shuffle or an atomic counter.
//
// The executor gives such a value a name and no more. Three kinds of fact are added afterwards, to the path conditions
// of the accesses that depend on it:
//
//   a range     that everything stored in the array keeps to. As for a loop, ranges are guessed, and dropped until the
//               rest support each other: `place[t] = place[t + half]` keeps any range that the first stores have.
//   a source    the value is what some store has put at that offset, and no earlier one than a store that surely has.
//   a ticket    no two increments of one counter return the same, so the value tells who drew it.
//
// The first two hold only if the array has no race and is written before it is read. The prover must show that too.
#pragma once

#include "linker/proof/order/happens_before.hpp"

namespace ferrule::proof {

struct Contents {
  /// With the facts in its path conditions.
  Trace trace;
  /// The arrays that facts were drawn from, and whether there is any fact.
  llvm::SmallPtrSet<const Region*, 4> regions;
  bool has_facts = false;
  /// That each range has but one value.
  Term is_narrow;
};

Contents infer_contents(ProofContext& context, HappensBefore& order);

} // namespace ferrule::proof
