// The normal form of integers.
#include "linker/proof/smt/term.hpp"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

constexpr std::size_t max_nodes = 1'500'000;
constexpr unsigned max_depth = 1500;
constexpr std::size_t max_parts = 2000;

[[noreturn]] void too_large() { throw Undecided{"its arithmetic is too large to follow"}; }

Integer times(Integer a, Integer b) {
  Integer product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product > Range::endless || product < -Range::endless) too_large();
  return product;
}

Integer saturate(Integer value) { return std::clamp(value, -Range::endless, Range::endless); }

llvm::KnownBits bits_of(Integer value) {
  return llvm::KnownBits::makeConstant(llvm::APInt(64, static_cast<std::uint64_t>(value)));
}

void share_knowledge(const Node& node) {
  Range& range = node.range;
  if (range.low < 0 || range.high >= power_of_two(64)) return;
  node.bits.Zero.setHighBits(llvm::countl_zero(static_cast<std::uint64_t>(range.high)));
  range.high = std::min<Integer>(range.high, node.bits.getMaxValue().getZExtValue());
}

Range range_of(const Node& node) {
  const auto& operands = node.operands;
  Range range{node.number, node.number};
  switch (node.kind) {
  case Kind::Sum:
    for (const auto& [part, factor] : llvm::zip(operands, node.factors))
      range = range + part->range * Range{factor, factor};
    return range;
  case Kind::Product:
    range = {1, 1};
    for (const Term atom : operands) range = range * atom->range;
    return range;
  case Kind::Application: return node.symbol->range;
  case Kind::Quotient:
  case Kind::Wrap: return operands[0]->range.divided_by(node.number);
  case Kind::Division:
    if (operands[1]->range.low < 1) return {};
    range = operands[0]->range.divided_by(operands[1]->range.low);
    return {std::min<Integer>(range.low, 0), std::max<Integer>(range.high, 0)};
  case Kind::BitAnd:
    return {0, std::clamp<Integer>(std::min(operands[0]->range.high, operands[1]->range.high), 0, node.number - 1)};
  case Kind::Choice:
    return {std::min(operands[1]->range.low, operands[2]->range.low),
            std::max(operands[1]->range.high, operands[2]->range.high)};
  default: return {0, 1};
  }
}

llvm::KnownBits bits_of(const Node& node) {
  if (node.kind == Kind::Choice) return node.operands[1]->bits.intersectWith(node.operands[2]->bits);
  if (node.kind != Kind::Sum) return {64};
  llvm::KnownBits bits = bits_of(node.number);
  for (const auto& [part, factor] : llvm::zip(node.operands, node.factors)) {
    const auto low = static_cast<std::uint64_t>(factor);
    const bool is_shift = llvm::isPowerOf2_64(low);
    bits = llvm::KnownBits::add(bits, is_shift ? llvm::KnownBits::shl(part->bits, bits_of(llvm::Log2_64(low)))
                                               : llvm::KnownBits::mul(part->bits, bits_of(factor)));
  }
  return bits;
}

Term product_of(Terms& terms, llvm::SmallVector<Term, 2> atoms) {
  if (atoms.size() < 2) return atoms.empty() ? terms.constant(1) : atoms.front();
  llvm::sort(atoms, [](Term a, Term b) { return a->id < b->id; });
  return terms.intern({.kind = Kind::Product, .operands = std::move(atoms)});
}

/// `a` as `divisor` * first + second, where the second has the parts whose factors `divisor` does not divide.
std::pair<Term, Term> split(Term a, Integer divisor) {
  const Polynomial whole(a);
  Polynomial multiples;
  Polynomial rest;
  multiples.constant = floor_divide(whole.constant, divisor);
  rest.constant = whole.constant - multiples.constant * divisor;
  for (const auto& [term, factor] : whole.parts) {
    if (factor % divisor == 0)
      multiples.parts.push_back({term, factor / divisor});
    else
      rest.parts.push_back({term, factor});
  }
  return {a->pool->sum(std::move(multiples)), a->pool->sum(std::move(rest))};
}

/// Compilers divide by a constant by multiplying with its reciprocal. This is that constant, if it gives the same.
std::optional<Integer> reciprocal(Term a, Integer multiplier, Integer divisor) {
  const Integer guess = (divisor + multiplier - 1) / multiplier;
  const Integer excess = guess * multiplier - divisor;
  return a->range.low >= 0 && a->range.high < power_of_two(64) && excess < power_of_two(60) &&
                 excess * a->range.high < divisor
             ? std::optional(guess)
             : std::nullopt;
}

/// No factor of `a` is a multiple of `divisor`.
Term reduced_quotient(Term a, Integer divisor) {
  Terms& terms = *a->pool;
  const Range range = a->range.divided_by(divisor);
  if (range.low == range.high) return terms.constant(range.low);
  const Polynomial whole(a);
  if (whole.parts.size() == 1 && is_flag(whole.parts[0].term)) {
    const auto& [flag, factor] = whole.parts[0];
    const auto side = [&](unsigned place) {
      return floor_divide(times(flag->operands[place]->number, factor) + whole.constant, divisor);
    };
    // As a multiple of the flag where it can be, so that the bits of a packed word cancel.
    const Integer rise = side(1) - side(2);
    const Integer run = flag->operands[1]->number - flag->operands[2]->number;
    if (rise % run == 0) return (flag - flag->operands[2]) * (rise / run) + side(2);
    return choose(flag->operands[0], terms.constant(side(1)), terms.constant(side(2)));
  }
  for (const auto& [term, factor] : whole.parts) {
    // Where the rest is too small to carry, it drops out.
    if (const Integer step = greatest_common_divisor(factor, divisor); step > 1) {
      const auto [multiples, rest] = split(a, step);
      const Range carry = rest->range.divided_by(step);
      if (carry.low == carry.high) return quotient(multiples + carry.low, divisor / step);
    }
    const bool is_nested = term->kind == Kind::Quotient && factor == 1;
    if (is_nested && (whole.parts.size() == 1 || term->number >= power_of_two(32)) &&
        term->number <= power_of_two(64) && divisor < power_of_two(32))
      return quotient(term->operands[0] + (a - term) * term->number, term->number * divisor);
  }
  if (const Integer multiplier = whole.common_factor();
      multiplier > power_of_two(24) && whole.constant % multiplier == 0) {
    const Term dividend = split(a, multiplier).first;
    if (const auto meant = reciprocal(dividend, multiplier, divisor)) return quotient(dividend, *meant);
  }
  return terms.intern({.kind = Kind::Quotient, .number = divisor, .operands = {a}});
}

} // namespace

Integer greatest_common_divisor(Integer a, Integer b) {
  while (b != 0) a = std::exchange(b, a % b);
  return a < 0 ? -a : a;
}

Range Range::operator+(const Range& other) const {
  return {std::min(low, other.low) == -endless ? -endless : saturate(low + other.low),
          std::max(high, other.high) == endless ? endless : saturate(high + other.high)};
}

Range Range::operator*(const Range& other) const {
  Range result{endless, -endless};
  for (const Integer a : {low, high}) {
    for (const Integer b : {other.low, other.high}) {
      Integer product = 0;
      if (__builtin_mul_overflow(a, b, &product)) product = (a < 0) == (b < 0) ? endless : -endless;
      result = {std::min(result.low, saturate(product)), std::max(result.high, saturate(product))};
    }
  }
  return result;
}

Range Range::divided_by(Integer divisor) const {
  return {low == -endless ? low : floor_divide(low, divisor), high == endless ? high : floor_divide(high, divisor)};
}

bool Terms::ByStructure::isEqual(const Node* a, const Node* b) {
  const auto is_marker = [](const Node* node) { return node == getEmptyKey() || node == getTombstoneKey(); };
  if (a == b || is_marker(a) || is_marker(b)) return a == b;
  const auto fields = [](const Node* node) {
    return std::tie(node->hash, node->kind, node->symbol, node->number, node->operands, node->factors);
  };
  return fields(a) == fields(b);
}

Polynomial::Polynomial(Term term) {
  if (term->kind != Kind::Sum) {
    parts.push_back({term, 1});
    return;
  }
  constant = term->number;
  for (const auto& [part, factor] : llvm::zip(term->operands, term->factors)) parts.push_back({part, factor});
}

Integer Polynomial::common_factor() const {
  Integer factor = 0;
  for (const Monomial& part : parts) factor = greatest_common_divisor(factor, part.factor);
  return factor;
}

Term Terms::intern(Node node) {
  const auto mix = [&](Integer value) {
    node.hash =
        llvm::hash_combine(node.hash, static_cast<std::uint64_t>(value), static_cast<std::uint64_t>(value >> 64));
  };
  node.hash = llvm::hash_combine(node.kind, node.symbol);
  mix(node.number);
  for (const Term operand : node.operands) mix(operand->id);
  llvm::for_each(node.factors, mix);
  if (const auto same = known_.find(&node); same != known_.end()) return Term(*same);
  node.pool = this;
  node.id = nodes_.size();
  node.sources = node.symbol != nullptr ? node.symbol->sources : 0;
  for (const Term operand : node.operands) {
    node.sources |= operand->sources;
    node.depth = std::max(node.depth, operand->depth + 1);
  }
  // A division by zero has a value, but not one that follows from anything.
  if (node.kind == Kind::Division && node.sources == 0) node.sources = on::unmodelled;
  if (node.id > max_nodes || node.depth > max_depth || node.factors.size() > max_parts) too_large();
  node.range = range_of(node);
  node.bits = bits_of(node);
  share_knowledge(node);
  known_.insert(&nodes_.emplace_back(std::move(node)));
  return Term(&nodes_.back());
}

Term Terms::truth(bool holds) {
  const Term yes = intern({.kind = Kind::And});
  return holds ? yes : intern({.kind = Kind::Not, .operands = {yes}});
}

Term Terms::sum(Polynomial polynomial) {
  llvm::sort(polynomial.parts, [](const Monomial& a, const Monomial& b) { return a.term->id < b.term->id; });
  Node node{.number = times(polynomial.constant, 1)};
  for (const auto& [term, factor] : polynomial.parts) {
    if (node.operands.empty() || node.operands.back() != term) {
      node.operands.push_back(term);
      node.factors.push_back(0);
    }
    node.factors.back() = times(node.factors.back() + factor, 1);
    if (node.factors.back() != 0) continue;
    node.operands.pop_back();
    node.factors.pop_back();
  }
  return node.number == 0 && node.factors.size() == 1 && node.factors[0] == 1 ? node.operands[0]
                                                                              : intern(std::move(node));
}

Term Terms::apply(const Symbol& symbol, llvm::ArrayRef<Term> arguments) {
  return intern({.kind = Kind::Application, .operands = {arguments.begin(), arguments.end()}, .symbol = &symbol});
}

Term Terms::variable(std::string name, Range range, Sources sources) {
  return range.low == range.high ? constant(range.low) : apply(declare({std::move(name), range, sources}));
}

Term narrow(Term term, Range range) {
  Range& known = term->range;
  if (range.low > known.high || range.high < known.low) return term;
  known = {std::max(known.low, range.low), std::min(known.high, range.high)};
  share_knowledge(*term.node());
  return known.low == known.high ? term->pool->constant(known.low) : term;
}

Term narrow(Term term, const llvm::KnownBits& bits) {
  if (const llvm::KnownBits both = term->bits.unionWith(bits); !both.hasConflict()) term->bits = both;
  return narrow(term, Range());
}

Term operator+(Term a, Term b) {
  if (a.constant() == 0 || b.constant() == 0) return a.constant() == 0 ? b : a;
  Polynomial total(a);
  const Polynomial other(b);
  total.constant += other.constant;
  total.parts.append(other.parts);
  return narrow(narrow(a->pool->sum(std::move(total)), a->range + b->range), llvm::KnownBits::add(a->bits, b->bits));
}

Term operator+(Term a, Integer b) { return a + a->pool->constant(b); }

Term operator*(Term a, Integer b) {
  if (b == 1) return a;
  Polynomial scaled(a);
  scaled.constant = times(scaled.constant, b);
  for (Monomial& part : scaled.parts) part.factor = times(part.factor, b);
  const Term result = narrow(a->pool->sum(std::move(scaled)), a->range * Range{b, b});
  const auto low = static_cast<std::uint64_t>(b);
  return llvm::isPowerOf2_64(low) ? narrow(result, llvm::KnownBits::shl(a->bits, bits_of(llvm::Log2_64(low)))) : result;
}

Term operator*(Term a, Term b) {
  if (a.constant() || b.constant()) return a.constant() ? b * *a.constant() : a * *b.constant();
  // A choice between constants, such as a flag, keeps a product linear.
  for (const auto& [flag, other] : {std::pair(a, b), std::pair(b, a)})
    if (is_flag(flag)) return choose(flag->operands[0], other * flag->operands[1], other * flag->operands[2]);
  const Polynomial left(a);
  const Polynomial right(b);
  if (left.parts.size() * right.parts.size() > max_parts) too_large();
  Polynomial total;
  total.constant = times(left.constant, right.constant);
  for (const auto& [term, factor] : right.parts) total.parts.push_back({term, times(factor, left.constant)});
  for (const auto& [term, factor] : left.parts) {
    total.parts.push_back({term, times(factor, right.constant)});
    for (const Monomial& other : right.parts) {
      auto atoms = atoms_of(term);
      atoms.append(atoms_of(other.term));
      total.parts.push_back({product_of(*a->pool, std::move(atoms)), times(factor, other.factor)});
    }
  }
  return narrow(narrow(a->pool->sum(std::move(total)), a->range * b->range), llvm::KnownBits::mul(a->bits, b->bits));
}

Term quotient(Term a, Integer divisor) {
  if (divisor == 1) return a;
  const Range range = a->range.divided_by(divisor);
  if (range.low == range.high) return a->pool->constant(range.low);
  const auto [multiples, rest] = split(a, divisor);
  return narrow(multiples + reduced_quotient(rest, divisor), range);
}

Term remainder(Term a, Integer divisor) { return narrow(a - quotient(a, divisor) * divisor, Range{0, divisor - 1}); }

Term wraps(Term a, Integer modulus) {
  const Range range = a->range.divided_by(modulus);
  if (range.low == range.high) return a->pool->constant(range.low);
  // A word of some other width is a field of bits, which is meant to wrap.
  if (!llvm::is_contained({power_of_two(8), power_of_two(16), power_of_two(32), power_of_two(64)}, modulus))
    return quotient(a, modulus);
  if (is_made_of_flags(a))
    if (const Term count = quotient(a, modulus); is_made_of_flags(count)) return count;
  return a->pool->intern({.kind = Kind::Wrap, .number = modulus, .operands = {a}});
}

Term divide(Term a, Term b) {
  const Integer divisor = b.constant().value_or(0);
  if (divisor < 0) return -divide(a, -b);
  if (divisor == 0) return a->pool->intern({.kind = Kind::Division, .operands = {a, b}});
  if (a->range.low >= 0 || split(a, divisor).second.constant() == 0) return quotient(a, divisor);
  return choose(non_negative(a), quotient(a, divisor), -quotient(-a, divisor));
}

bool is_flag(Term term) {
  return term->kind == Kind::Choice && term->operands[1].constant() && term->operands[2].constant();
}

bool is_made_of_flags(Term term) {
  return term->kind == Kind::Sum ? llvm::all_of(term->operands, is_flag) : is_flag(term);
}

Term choose(Term condition, Term a, Term b) {
  if (condition.is_true() || a == b) return a;
  if (condition.is_false()) return b;
  if (condition->kind == Kind::Not) return choose(condition->operands[0], b, a);
  if (a->kind == Kind::Choice && a->operands[0] == condition) return choose(condition, a->operands[1], b);
  if (b->kind == Kind::Choice && b->operands[0] == condition) return choose(condition, a, b->operands[2]);
  // What both have stays outside, so that an address still shows its array and its alignment.
  const Polynomial first(a);
  const Polynomial second(b);
  Polynomial shared;
  for (const Monomial& part : first.parts)
    if (llvm::any_of(second.parts,
                     [&](const Monomial& other) { return other.term == part.term && other.factor == part.factor; }))
      shared.parts.push_back(part);
  if (shared.parts.empty()) {
    const auto step = [](const Polynomial& side) {
      return greatest_common_divisor(side.common_factor(), side.constant);
    };
    const Integer factor = greatest_common_divisor(step(first), step(second));
    if (factor == 1 || (a.constant() && b.constant()))
      return a->pool->intern({.kind = Kind::Choice, .operands = {condition, a, b}});
    return choose(condition, quotient(a, factor), quotient(b, factor)) * factor;
  }
  const Term both = a->pool->sum(std::move(shared));
  const Range either = {std::min(a->range.low, b->range.low), std::max(a->range.high, b->range.high)};
  return narrow(narrow(both + choose(condition, a - both, b - both), either), a->bits.intersectWith(b->bits));
}

llvm::SmallVector<Term, 2> atoms_of(Term monomial) {
  return monomial->kind == Kind::Product ? monomial->operands : llvm::SmallVector<Term, 2>{monomial};
}

Term cofactor(Term a, const Monomial& monomial) {
  Terms& terms = *a->pool;
  Polynomial result;
  const Polynomial whole(a);
  for (const auto& [term, factor] : whole.parts) {
    auto atoms = atoms_of(term);
    const auto cancel = [&](Term atom) {
      auto* same = llvm::find(atoms, atom);
      return same != atoms.end() && (atoms.erase(same), true);
    };
    if (factor % monomial.factor != 0 || !llvm::all_of(atoms_of(monomial.term), cancel)) continue;
    if (atoms.empty())
      result.constant += factor / monomial.factor;
    else
      result.parts.push_back({product_of(terms, atoms), factor / monomial.factor});
  }
  return terms.sum(std::move(result));
}

} // namespace ferrule::proof
