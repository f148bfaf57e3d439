// A machine's integers. A term stands for a word if the two are equal modulo 2^width, so adding and multiplying need no
// care. A wrap shows only where a word is read as a number: where it is compared, divided or widened.
#pragma once

#include "linker/proof/smt/term.hpp"

namespace ferrule::proof {

/// The same word, with the smallest factors.
Term reduce(Term word, unsigned width);

Term as_signed(Term word, unsigned width);
Term as_unsigned(Term word, unsigned width);
inline Term as_integer(Term word, unsigned width, bool is_signed) {
  return is_signed ? as_signed(word, width) : as_unsigned(word, width);
}
Term same_word(Term a, Term b, unsigned width);

Term bit_and(Term a, Term b, unsigned width);
Term bit_or(Term a, Term b, unsigned width);
Term bit_xor(Term a, Term b, unsigned width);

} // namespace ferrule::proof
