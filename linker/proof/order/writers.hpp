// Which thread, in which iteration, stores to a given byte. That is a guess, made by reading the byte's offset as a
// number whose digits are the store's thread index and loop counters:
//
//   for (int i = t; i < 1024; i += 256) s[i] = 0;      byte b is written by thread b / 4 % 256, in iteration b / 1024
//
// A wrong guess does no harm, since each comes with the condition under which it is right.
#pragma once

#include "linker/proof/order/happens_before.hpp"

namespace ferrule::proof {

/// It holds only if the witness does make the store. A path condition alone also admits iterations that never happen.
/// It is true of any thread that ends, so `facts` gets what says so.
Term surely_happens(const Trace& trace, const SymbolicAccess& store, Substitution& renaming, Term& facts);

/// That the loops around the moment are in iterations that do happen.
Term is_in_real_iteration(Terms& terms, const Trace& trace, const Moment& moment);

/// The same, and that each of them that is known to end does so in its last iteration.
Term facts_of_loops(Terms& terms, const Trace& trace, const Moment& moment);

struct Writer {
  Witness witness;
  /// Under this condition it exists, and writes the byte.
  Term writes;
  /// Of the loops that the reader is in too.
  bool is_in_same_iteration;
};

/// Guesses for the byte at `offset`, as the first thread sees it at the moment `now`.
std::vector<Writer> guess_writers(ProofContext& context, HappensBefore& order, const SymbolicAccess& store, Term offset,
                                  const Moment& now, Term& facts);

} // namespace ferrule::proof
