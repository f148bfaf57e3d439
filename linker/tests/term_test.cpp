// The prover's terms against LLVM's APInt, on seeded programs over machine words. Every proof rests on what is checked
// here: that normal forms keep values, and that no range, known bit, definition or lemma excludes one.
#include "linker/proof/smt/machine.hpp"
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
    case Kind::Division: return parts[0] / parts[1];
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
    switch (pick(13)) {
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
    case 11:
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

} // namespace
} // namespace ferrule::proof
