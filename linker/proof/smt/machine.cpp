// Bitwise operations become arithmetic wherever the known bits allow: `a | b` is a sum if no bit is in both, and a mask
// is a difference of quotients.
#include "linker/proof/smt/machine.hpp"

namespace ferrule::proof {
namespace {

/// Two words that may share more bits than this are not taken bit by bit.
constexpr int max_shared_bits = 12;

std::uint64_t mask_of(unsigned width) { return llvm::maskTrailingOnes<std::uint64_t>(width); }
std::uint64_t possible_ones(Term word, unsigned width) { return ~word->bits.Zero.getZExtValue() & mask_of(width); }

Term with_low_bits(Term word, const llvm::KnownBits& bits, unsigned width) {
  return narrow(word, bits.trunc(width).anyext(64));
}

Term masked(Term word, std::uint64_t mask, unsigned width) {
  const std::uint64_t possible = possible_ones(word, width);
  if ((possible & ~mask) == 0) return word;
  Term result = word->pool->constant(0);
  for (std::uint64_t left = mask & possible; left != 0;) {
    const unsigned low = llvm::countr_zero(left);
    const unsigned end = std::min<unsigned>(width, low + llvm::countr_one((mask | ~possible) >> low));
    const Term above = quotient(word, power_of_two(low));
    result = result + (end == width ? above : remainder(above, power_of_two(end - low))) * power_of_two(low);
    left &= ~mask_of(end);
  }
  return result;
}

Term has_bit(Term word, unsigned bit) { return non_negative(remainder(quotient(word, power_of_two(bit)), 2) - 1); }

/// `a + b - times * (a & b)`
Term merge(Term a, Term b, unsigned width, Integer times, const llvm::KnownBits& bits) {
  const Term both = bit_and(a, b, width);
  Term result = a + b - both * times;
  const Range word = Range::of_bits(width, false);
  if (a->range.lies_in(word) && b->range.lies_in(word) && both->range.lies_in(word)) result = narrow(result, word);
  return with_low_bits(reduce(with_low_bits(result, bits, width), width), bits, width);
}

} // namespace

Term reduce(Term word, unsigned width) {
  const Integer modulus = power_of_two(width);
  const auto smallest = [&](Integer value) { return value - modulus * floor_divide(value + modulus / 2, modulus); };
  // Other factors would be the same word, but perhaps no longer in a range that shows it.
  if (word->range.lies_in(Range::of_bits(width, false)) || word->range.lies_in(Range::of_bits(width, true))) {
    const auto is_wide = [&](Integer factor) { return factor % modulus == 0; };
    if (llvm::none_of(word->factors, is_wide)) return word;
  }
  Polynomial whole(word);
  whole.constant = smallest(whole.constant);
  for (Monomial& part : whole.parts) part.factor = smallest(part.factor);
  return with_low_bits(word->pool->sum(std::move(whole)), word->bits, width);
}

Term as_signed(Term word, unsigned width) {
  const Range range = Range::of_bits(width, true);
  if (word->range.lies_in(range)) return word;
  const Term result = word - wraps(word - range.low, power_of_two(width)) * power_of_two(width);
  return with_low_bits(narrow(result, range), word->bits, width);
}

Term as_unsigned(Term word, unsigned width) {
  const Term result = word - wraps(word, power_of_two(width)) * power_of_two(width);
  return with_low_bits(narrow(result, Range::of_bits(width, false)), word->bits, width);
}

Term same_word(Term a, Term b, unsigned width) {
  const Term difference = reduce(a - b, width);
  const Integer most = power_of_two(width) - 1;
  return is_zero(difference->range.lies_in({-most, most}) ? difference : as_signed(difference, width));
}

Term bit_and(Term a, Term b, unsigned width) {
  if (a == b) return a;
  if (a.constant()) std::swap(a, b);
  // A sign that has been shifted over the whole word.
  for (const auto& [sign, other] : {std::pair(a, b), std::pair(b, a)})
    if (!sign.constant() && sign->range.lies_in({-1, 0}))
      return choose(non_negative(sign), sign->pool->constant(0), other);
  const llvm::KnownBits bits = a->bits & b->bits;
  if (b.constant())
    return with_low_bits(masked(a, static_cast<std::uint64_t>(*b.constant()) & mask_of(width), width), bits, width);
  const std::uint64_t shared = possible_ones(a, width) & possible_ones(b, width);
  if (llvm::popcount(shared) > max_shared_bits && !(is_made_of_flags(a) && is_made_of_flags(b))) {
    if (a->id > b->id) std::swap(a, b);
    const Node node{.kind = Node::Kind::BitAnd,
                    .number = power_of_two(width),
                    .operands = {as_unsigned(a, width), as_unsigned(b, width)}};
    return a->pool->intern(node);
  }
  Term result = a->pool->constant(0);
  for (unsigned bit = 0; bit < width; ++bit)
    if ((shared >> bit & 1) != 0) result = result + as_number(has_bit(a, bit) & has_bit(b, bit)) * power_of_two(bit);
  return result;
}

Term bit_or(Term a, Term b, unsigned width) { return merge(a, b, width, 1, a->bits | b->bits); }

Term bit_xor(Term a, Term b, unsigned width) { return merge(a, b, width, 2, a->bits ^ b->bits); }

} // namespace ferrule::proof
