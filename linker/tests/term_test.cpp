// The prover's terms against LLVM's APInt, on seeded programs over machine words. Every proof rests on what is checked
// here: that normal forms keep values, and that no range, known bit, definition or lemma excludes one.
#include "linker/proof/smt/elimination.hpp"
#include "linker/proof/smt/machine.hpp"
#include "linker/proof/smt/sampling.hpp"
#include "linker/proof/smt/solver.hpp"

#include <gtest/gtest.h>
#include <llvm/ADT/DynamicAPInt.h>

#include <random>

namespace ferrule::proof {
namespace {

using Exact = llvm::DynamicAPInt;
using Kind = Node::Kind;
using llvm::APInt;

APInt wide(Integer value) {
  return APInt(128, {static_cast<std::uint64_t>(value), static_cast<std::uint64_t>(value >> 64)});
}

Exact exact(Integer value) { return Exact(wide(value)); }

APInt low_bits(const Exact& value) {
  const Exact half = exact(power_of_two(32));
  const auto digit = [&](const Exact& whole) { return APInt(64, static_cast<std::int64_t>(mod(whole, half))); };
  return digit(floorDiv(value, half)).shl(32) | digit(value);
}

/// Values for the variables. It computes a node by its definition alone, and checks what the node claims to know.
class Point {
public:
  void set(Term variable, Integer value) {
    values_[variable.node()] = exact(value);
    constants.set(variable, variable->pool->constant(value));
  }

  Exact operator()(Term term) {
    if (!values_.contains(term.node())) values_.emplace(term.node(), compute(*term.node()));
    return values_.at(term.node());
  }

  void check_knowledge() {
    for (const auto& [node, value] : values_) {
      EXPECT_TRUE(node->range.low == -Range::endless || value >= exact(node->range.low)) << "node " << node->id;
      EXPECT_TRUE(node->range.high == Range::endless || value <= exact(node->range.high)) << "node " << node->id;
      EXPECT_FALSE(node->bits.unionWith(llvm::KnownBits::makeConstant(low_bits(value))).hasConflict()) << node->id;
    }
  }

  Substitution constants;

private:
  Exact compute(const Node& node) {
    std::vector<Exact> parts;
    for (const Term operand : node.operands) parts.push_back((*this)(operand));
    Exact result = exact(node.kind == Kind::Sum ? node.number : 1);
    switch (node.kind) {
    case Kind::Sum:
      for (const auto& [part, factor] : llvm::zip(parts, node.factors)) result += part * exact(factor);
      return result;
    case Kind::Product:
    case Kind::And:
      for (const Exact& part : parts) result *= part;
      return result;
    case Kind::Quotient:
    case Kind::Wrap: return floorDiv(parts[0], exact(node.number));
    case Kind::Division: return parts[1] > 0 ? parts[0] / parts[1] : Exact(0);
    case Kind::BitAnd: return Exact((low_bits(parts[0]) & low_bits(parts[1])).zext(128));
    case Kind::Choice: return parts[0] != 0 ? parts[1] : parts[2];
    case Kind::NonNegative: return Exact(parts[0] >= 0 ? 1 : 0);
    case Kind::Zero:
    case Kind::Not: return Exact(parts[0] == 0 ? 1 : 0);
    case Kind::Application: break;
    }
    throw std::logic_error("a variable has no value");
  }

  std::map<const Node*, Exact> values_;
};

/// A term, and what a machine has in its place at each point.
struct Word {
  Term term;
  std::vector<APInt> values;
};

class RandomProgram {
public:
  RandomProgram(unsigned seed, unsigned width) : random_(seed), width_(width) {
    for (int count = 0; count < 3; ++count) words_.push_back(variable());
  }

  /// Computes one more word from earlier ones.
  void step() {
    const Word a = words_[pick(words_.size())];
    const Word b = pick(3) == 0 ? constant() : words_[pick(words_.size())];
    const Word result = operation(a, b);
    const Term question = less(as_signed(result.term, width_), as_signed(a.term, width_));
    std::vector<Term> facts = product_lemmas(question, Lemmas::Many);
    for_each_node(question, on::anything, [&](Term node) {
      if (const Term definition = definition_of(node)) facts.push_back(definition);
    });
    const auto [plain, fits] = without_wraps(result.term);
    for (auto&& [point, expected] : llvm::zip(points_, result.values)) {
      EXPECT_EQ(low_bits(point(result.term)).zextOrTrunc(width_), expected);
      EXPECT_EQ(point(point.constants(result.term)), point(result.term));
      if (point(fits) == 1) EXPECT_EQ(point(plain), point(result.term));
      for (const Term fact : facts) EXPECT_EQ(point(fact), 1);
    }
    words_.push_back(result);
  }

  void check_knowledge() { llvm::for_each(points_, std::mem_fn(&Point::check_knowledge)); }

private:
  unsigned pick(std::size_t count) { return random_() % count; }

  Integer pick(Range range) {
    const Integer distance = pick(2) == 0 ? pick(3) : random_() >> pick(64);
    const Integer inward = distance % (range.high - range.low + 1);
    return pick(2) == 0 ? range.low + inward : range.high - inward;
  }

  Word variable() {
    const Range range = Range::of_bits(pick(2) == 0 ? width_ : 1 + pick(width_), pick(3) == 0);
    Word word{terms_.variable("", range, pick(2) == 0 ? on::size : on::thread), {}};
    for (Point& point : points_) {
      const Integer value = pick(range);
      point.set(word.term, value);
      word.values.push_back(wide(value).trunc(width_));
    }
    return word;
  }

  Word constant() {
    const Integer power = power_of_two(pick(width_));
    // The last is what a compiler multiplies with to divide.
    const std::array<Integer, 6> choices = {
        pick(9), power, power - 1, -power, pick(Range::of_bits(width_, true)), power / (3 + pick(9)) + 1};
    const Integer value = choices[pick(choices.size())];
    return {terms_.constant(value), std::vector(points_.size(), wide(value).trunc(width_))};
  }

  Word operation(const Word& a, const Word& b) {
    const auto word = [&](Term term, const auto& machine) {
      Word result{term, {}};
      for (const auto& [x, y] : llvm::zip(a.values, b.values)) result.values.push_back(machine(x, y));
      return result;
    };
    const bool is_signed = pick(2) == 0;
    const Term left = as_integer(a.term, width_, is_signed);
    const Term right = as_integer(b.term, width_, is_signed);
    const unsigned bits = pick(width_);
    const auto is_less = [&](auto& x, auto& y) { return is_signed ? x.slt(y) : x.ult(y); };
    const auto is_divisor = [&](const APInt& y) { return is_signed ? y.isStrictlyPositive() : !y.isZero(); };
    switch (pick(15)) {
    case 0: return word(reduce(a.term + b.term, width_), std::plus());
    case 1: return word(reduce(a.term - b.term, width_), std::minus());
    case 2: return word(reduce(reduce(a.term, width_) * reduce(b.term, width_), width_), std::multiplies());
    case 3: return word(bit_and(a.term, b.term, width_), std::bit_and());
    case 4: return word(bit_or(a.term, b.term, width_), std::bit_or());
    case 5: return word(bit_xor(a.term, b.term, width_), std::bit_xor());
    case 6: return word(reduce(a.term * power_of_two(bits), width_), [&](auto& x, auto&) { return x.shl(bits); });
    case 7:
      return word(quotient(left, power_of_two(bits)),
                  [&](auto& x, auto&) { return is_signed ? x.ashr(bits) : x.lshr(bits); });
    case 8:
      return word(as_integer(reduce(a.term, bits + 1), bits + 1, is_signed), [&](auto& x, auto&) {
        return is_signed ? x.trunc(bits + 1).sext(width_) : x.trunc(bits + 1).zext(width_);
      });
    case 9:
      return word(as_number(same_word(a.term, b.term, width_) | (less(left, right) & ~is_zero(left))),
                  [&](auto& x, auto& y) { return APInt(width_, x == y || (is_less(x, y) && !x.isZero())); });
    case 10: {
      // Rows against columns, of which there are just enough to carry, or just too few.
      const Integer size = std::clamp<Integer>(right->range.high, 1, power_of_two(32)) + pick(3);
      const auto number = [&](const APInt& x) { return Exact(is_signed ? x.sext(128) : x.zext(128)); };
      return word(as_number(equal(left * size, right + 1)),
                  [&](auto& x, auto& y) { return APInt(width_, number(x) * exact(size) == number(y) + 1); });
    }
    case 11: {
      // Predicates that are packed into a word, and masks.
      const Word first = constant();
      const Word second = pick(2) == 0 ? constant() : Word{terms_.constant(0), {APInt(width_, 0)}};
      return word(choose(less(left, right), first.term, second.term),
                  [&](auto& x, auto& y) { return (is_less(x, y) ? first : second).values[0]; });
    }
    case 12:
      return word(as_number(is_zero(choose(is_zero(left), terms_.constant(0), as_number(less(left, right))))),
                  [&](auto& x, auto& y) { return APInt(width_, x.isZero() || !is_less(x, y)); });
    case 13:
      if (llvm::all_of(b.values, is_divisor))
        return word(divide(left, right), [&](auto& x, auto& y) { return is_signed ? x.sdiv(y) : x.udiv(y); });
      [[fallthrough]];
    default:
      return word(choose(less(left, right), a.term, b.term), [&](auto& x, auto& y) { return is_less(x, y) ? x : y; });
    }
  }

  std::mt19937_64 random_;
  unsigned width_;
  Terms terms_;
  std::array<Point, 6> points_;
  std::vector<Word> words_;
};

class TermsOfWidth : public testing::TestWithParam<unsigned> {};

TEST_P(TermsOfWidth, MeanWhatTheMachineComputes) {
  constexpr unsigned seeds = 300;
  unsigned followed = 0;
  for (unsigned seed = 0; seed < seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomProgram program(seed, GetParam());
    try {
      for (int count = 0; count < 10; ++count) program.step();
      ++followed;
    } catch (const Undecided& undecided) {
      EXPECT_EQ(undecided.reason, "its arithmetic is too large to follow");
    }
    program.check_knowledge();
  }
  EXPECT_GT(followed, seeds / 2);
}

INSTANTIATE_TEST_SUITE_P(Words, TermsOfWidth, testing::Values(4, 8, 16, 32, 64));

/// Index arithmetic on small numbers, with comparisons that only just hold at one point.
class RandomIndices {
public:
  explicit RandomIndices(unsigned seed) : random_(seed) {
    for (unsigned count = 0; count < 6; ++count) {
      const Range range{pick(6) == 0 ? -4 : pick(2), pick(2) == 0 ? 2 + pick(6) : 1000};
      variables.push_back(terms.variable("", range, count < 3 ? on::size : on::thread));
      point.set(variables.back(), std::min(range.low + pick(count < 3 ? 6 : 30), range.high));
    }
    numbers_ = variables;
    for (int count = 0; count < 9; ++count) numbers_.push_back(operation());
  }

  /// It is zero at the point.
  Term margin() {
    const Term difference = pick(4) == 0 ? number() * (pick(2) == 0 ? 1 : -1) : number() - number();
    return difference - static_cast<std::int64_t>(point(difference));
  }

  Term true_comparison() {
    const Term zero = margin();
    switch (pick(10)) {
    case 0: return is_zero(zero);
    case 1: return ~is_zero(zero + 1);
    case 2: return non_negative(zero) | non_negative(margin() - 1);
    case 3: return non_negative(zero + pick(3));
    case 4: return non_negative(zero);
    default: break;
    }
    const Term plain = less(number(), number());
    return point(plain) == 1 ? plain : ~plain;
  }

  Terms terms;
  std::vector<Term> variables;
  Point point;

private:
  Integer pick(std::size_t count) { return static_cast<Integer>(random_() % count); }
  Term number() { return numbers_[pick(numbers_.size())]; }
  Term size() {
    return pick(4) == 0 ? variables[pick(3)] * variables[pick(3)] : variables[pick(3)] * (1 + pick(2)) + pick(2);
  }

  Term operation() {
    const Term a = number();
    const Term b = number();
    const Term divisor = pick(5) == 0 ? b : size();
    switch (pick(11)) {
    case 0: return a * size() + b;
    case 1: return a * (1 + pick(4)) + b * (pick(3) - 1) + pick(3);
    case 2:
    case 3: return divide(a, divisor);
    case 4:
    case 5: return a - divide(a, divisor) * divisor;
    case 6: return quotient(a, 2 + pick(7));
    case 7: return remainder(a, 2 + pick(7));
    case 8: return as_signed(a, 3 + pick(4));
    case 9: return pick(2) == 0 ? choose(less(a, b), a, b) : choose(less(a, b), b, a);
    default: return pick(2) == 0 ? a + as_number(non_negative(b - 1)) : choose(is_zero(a), b, number());
    }
  }

  std::mt19937_64 random_;
  std::vector<Term> numbers_;
};

TEST(Elimination, ProvesNothingThatFailsAtSomePoint) {
  unsigned proved = 0;
  for (unsigned seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomIndices indices(seed);
    Term given = indices.terms.truth(true);
    for (int count = 0; count < 8; ++count) given &= indices.true_comparison();
    for (int count = 0; count < 8; ++count) {
      std::int64_t work = 3000;
      const Term holds = indices.true_comparison();
      EXPECT_FALSE(follows_by_elimination(~holds, given, work));
      work = 500;
      proved += !holds.is_true() && follows_by_elimination(holds, given, work) ? 1 : 0;
    }
  }
  EXPECT_GT(proved, 200);
}

TEST(Sampling, FindsOnlyPointsWhereTheFormulaHolds) {
  unsigned found = 0;
  for (unsigned seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    RandomIndices indices(seed);
    const Term formula = indices.true_comparison() & indices.true_comparison() & indices.true_comparison();
    const auto values = find_sample(formula, indices.variables, {30, 100'000});
    if (!values) continue;
    Point point;
    for (const auto& [variable, value] : llvm::zip(indices.variables, *values)) point.set(variable, value);
    EXPECT_EQ(point(formula), 1);
    ++found;
  }
  EXPECT_GT(found, 200);
}

} // namespace
} // namespace ferrule::proof
