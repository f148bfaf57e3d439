// Kernels take a flat index apart, and put the pieces together in another order:
//
//   d = i % D;  t = i / D % T;  b = i / (D * T);  x[(t * B + b) * D + d]        if i < B * T * D
//
// A term has `i - D * (i / D)` for d, so the offset is a long polynomial in which no piece shows. But the pieces are
// the digits of i in a mixed radix. With `i = D * q + d`, and then `q = T * b + t`, the dividends are replaced
// everywhere, and the offset is again what its author wrote. Each remainder is below its divisor, and the test on i,
// which now reads `D * (B * T - q) > d`, gives `q < B * T` and then `b < B`. The rest is elimination.
//
// It does not matter how the divisions are nested. In `i / (D * T)`, the radix D cancels, which leaves `q / T`, and
// that is `(T * b + t) / T`, or b. A quotient by a constant is treated alike, and so is a wrap that may happen.
#include "linker/proof/smt/digits.hpp"

#include <llvm/ADT/STLExtras.h>

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;
using Part = Sparse::Part;
using Effort = InequalitySystem::Effort;

/// It leaves room for digits.
constexpr std::size_t max_atoms = 160;

/// A part that is one unknown, which the polynomials have nowhere else. The one with the least factor is best.
const Part* find_pivot(const Sparse& polynomial, const Sparse& other, llvm::function_ref<bool(Unknown)> is_fit) {
  const Part* best = nullptr;
  for (const Part& part : polynomial.parts()) {
    const Unknown unknown = part.powers.highest();
    const auto has_it = [&](const Part& each) { return each.powers.has(unknown); };
    if (part.powers.degree() != 1 || llvm::count_if(polynomial.parts(), has_it) != 1 || other.has(unknown) ||
        !is_fit(unknown))
      continue;
    if (best == nullptr || magnitude(part.factor) < magnitude(best->factor)) best = &part;
  }
  return best;
}

/// Assumes that `zero` is, by replacing the unknown of one of its parts.
void solve_for(InequalitySystem& system, const Sparse& zero, Part pivot) {
  const Integer sign = pivot.factor < 0 ? -1 : 1;
  system.replace(pivot.powers.highest(), pivot.factor * sign, (Sparse(pivot.factor, pivot.powers) - zero) * sign);
}

} // namespace

bool is_size(Term term) { return !term.depends_on(on::thread | on::block | on::iteration); }

Term comparison_in(Term literal) {
  const Term inner = literal->kind == Kind::Not ? literal->operands[0] : literal;
  return inner->kind == Kind::And ? Term() : inner;
}

void collect_atoms(Term term, Atoms& atoms) {
  const bool is_atom = term->kind != Kind::Sum && term->kind != Kind::Product && !term->is_formula();
  if (atoms.size() >= max_atoms || (is_atom && !atoms.insert(term.node()))) return;
  if (term->kind == Kind::Application || (term->kind == Kind::Not && !comparison_in(term))) return;
  for (const Term operand : term->operands) collect_atoms(operand, atoms);
}

DigitForm::DigitForm(Term given, llvm::ArrayRef<Term> subjects, std::int64_t& work_left, Quotients quotients)
    : system_(work_left), quotients_(quotients) {
  Atoms atoms;
  for (const Term subject : subjects) collect_atoms(subject, atoms);
  const Atoms in_subjects = atoms;
  collect_atoms(given, atoms);
  atoms_.assign(atoms.begin(), atoms.end());
  // An atom is younger than those that it is made of.
  std::ranges::sort(atoms_, {}, [](const Node* atom) { return std::pair(!is_size(Term(atom)), atom->id); });
  for (const Node* atom : atoms_) unknowns_[atom] = system_.declare(atom->range, is_size(Term(atom)));

  for (const Sparse& fact : inequalities(given)) system_.assume(fact);
  for (const Term literal : conjuncts(given))
    if (literal->kind == Kind::Zero) assume_zero(polynomial(literal->operands[0]));
  const auto learn = [&] {
    system_.propagate();
    for (const Term literal : conjuncts(given)) {
      if (literal->kind != Kind::Not || literal->operands[0]->kind != Kind::Zero) continue;
      const Sparse value = polynomial(literal->operands[0]->operands[0]);
      for (const Integer sign : {1, -1})
        if (system_.is_evident(value * sign) || llvm::is_contained(system_.facts(), value * sign))
          system_.assume(value * sign - 1);
    }
  };
  learn_conditions();
  bool has_learnt = false;
  for (const Node* atom : atoms_) {
    if (!is_size(Term(atom)) && !std::exchange(has_learnt, true)) learn();
    define(Term(atom), quotients != Quotients::AsTheyAre && in_subjects.contains(atom));
    if (work_left <= 0) break;
  }
  learn();
  // A quotient that is positive has been rounded down.
  for (const Term atom : signed_quotients_)
    if (system_.proves(polynomial(atom) - 1))
      system_.assume(polynomial(atom->operands[0]) - polynomial(atom) * polynomial(atom->operands[1]));
}

Sparse DigitForm::polynomial(Term term) const {
  const Polynomial whole(term);
  Sparse total = whole.constant;
  for (const auto& [monomial, factor] : whole.parts) {
    Sparse product = factor;
    for (const Term each : atoms_of(monomial))
      product = unknown_of(each) != 0 ? product * Sparse::of(unknown_of(each)) : Sparse::lost();
    total = total + product;
  }
  return system_.rewritten(total);
}

llvm::SmallVector<Sparse, 1> DigitForm::inequalities(Term formula) const {
  llvm::SmallVector<Sparse, 1> found;
  for (const Term literal : conjuncts(formula)) {
    const Term comparison = comparison_in(literal);
    if (!comparison || (comparison->kind == Kind::Zero && comparison != literal)) continue;
    const Sparse value = polynomial(comparison->operands[0]);
    found.push_back(comparison == literal ? value : -1 - value);
    if (comparison->kind == Kind::Zero) found.push_back(0 - value);
  }
  return found;
}

void DigitForm::assume_zero(const Sparse& polynomial) {
  const bool is_of_sizes =
      llvm::all_of(polynomial.parts(), [&](const Part& part) { return system_.is_size(part.powers); });
  const Part* pivot = find_pivot(polynomial, 0, [&](Unknown unknown) {
    return (is_of_sizes || !system_.is_size(unknown)) && atom(unknown)->kind == Kind::Application;
  });
  if (pivot != nullptr && (pivot->factor == 1 || pivot->factor == -1)) solve_for(system_, polynomial, *pivot);
}

bool DigitForm::is_below(const Sparse& polynomial, const Sparse& end, Effort effort) {
  return system_.proves(end - 1 - polynomial, effort) && system_.proves(polynomial, effort);
}

void DigitForm::define(Term atom, bool is_in_subject) {
  if (atom->kind == Kind::Application) return;
  if (atom->kind == Kind::Choice) return define_choice(atom);
  const Unknown unknown = unknown_of(atom);
  const Sparse first = polynomial(atom->operands[0]);
  if (atom->kind == Kind::BitAnd) {
    system_.assume(first - Sparse::of(unknown));
    system_.assume(polynomial(atom->operands[1]) - Sparse::of(unknown));
    return;
  }
  const Sparse divisor = atom->kind == Kind::Division ? polynomial(atom->operands[1]) : atom->number;
  if (atom->kind == Kind::Wrap && !system_.is_replaced(unknown) && is_below(first, divisor))
    return system_.replace(unknown, 1, 0);
  if (atom->kind == Kind::Division) {
    if (!system_.proves(divisor - 1)) return;
    system_.assume(divisor - 1);
    if (!system_.proves(first)) return define_signed_quotient(atom);
    system_.assume(first);
    system_.assume(Sparse::of(unknown));
    system_.assume(system_.range_of(first).high - Sparse::of(unknown));
  }
  define_quotient(unknown, first, divisor, is_in_subject && !is_size(atom));
}

void DigitForm::define_signed_quotient(Term atom) {
  const Sparse quotient = polynomial(atom);
  const Sparse divisor = polynomial(atom->operands[1]);
  const Sparse dividend = polynomial(atom->operands[0]);
  const Range range = system_.range_of(dividend);
  for (const Integer sign : {1, -1}) system_.assume(divisor - 1 - (dividend - quotient * divisor) * sign);
  system_.assume(std::max<Integer>(range.high, 0) - quotient);
  system_.assume(quotient - std::min<Integer>(range.low, 0));
  signed_quotients_.push_back(atom);
}

bool DigitForm::differs(Term a, Term b) const {
  const Range difference = system_.range_of(polynomial(a) - polynomial(b));
  return difference.low > 0 || difference.high < 0;
}

/// What is known of a choice may rule out a side, as `count >= 1` does for `n > 0 ? n / step : 0`. The condition may
/// then be needed by what the choice is made of.
void DigitForm::learn_conditions() {
  for (const Node* atom : llvm::reverse(atoms_))
    for (const unsigned side : {1, 2})
      if (atom->kind == Kind::Choice && differs(Term(atom), atom->operands[3 - side]))
        for (const Sparse& holds : inequalities(side == 1 ? atom->operands[0] : ~atom->operands[0]))
          system_.assume(holds);
}

void DigitForm::define_choice(Term choice) {
  const Term condition = choice->operands[0];
  const Unknown unknown = unknown_of(choice);
  const std::array sides = {polynomial(choice->operands[1]), polynomial(choice->operands[2])};
  const std::array conditions = {inequalities(condition), inequalities(~condition)};
  const auto is_impossible = [&](std::size_t side) {
    return differs(choice, choice->operands[side + 1]) || llvm::any_of(conditions[side], [&](const Sparse& holds) {
             return system_.proves(-1 - holds, Effort::Least);
           });
  };
  for (const std::size_t side : {0, 1}) {
    if (is_size(choice) || system_.is_replaced(unknown) || sides[side].is_lost() || !is_impossible(1 - side)) continue;
    for (const Sparse& holds : conditions[side]) system_.assume(holds);
    return system_.replace(unknown, 1, sides[side]);
  }
  // Two choices may differ only in how they are spelt.
  const auto is_same = [&](Term ours, Term theirs) { return polynomial(ours) == polynomial(theirs); };
  for (const Node* earlier : llvm::ArrayRef(atoms_).take_front(unknown - 1))
    if (earlier->kind == Kind::Choice && earlier->operands[0]->kind == condition->kind && comparison_in(condition) &&
        !system_.is_replaced(unknown) && is_same(earlier->operands[1], choice->operands[1]) &&
        is_same(earlier->operands[2], choice->operands[2]) &&
        is_same(earlier->operands[0]->operands[0], condition->operands[0]))
      return system_.replace(unknown, 1, polynomial(Term(earlier)));
  system_.assume_cases(unknown, {{sides[0], conditions[0]}, {sides[1], conditions[1]}});
  if (condition->kind != Kind::NonNegative) return;
  // A division that rounds up adds `rest > 0 ? 1 : 0`, which is at most the rest.
  if (sides[0] == 1 && sides[1].is_zero() && system_.proves(conditions[0][0] + 1, Effort::Least))
    system_.assume(conditions[0][0] + 1 - Sparse::of(unknown));
  // A minimum is at most each of its sides, and a maximum at least.
  for (const Integer sign : {1, -1}) {
    const Sparse lead = (sides[1] - sides[0]) * sign;
    const auto implies = [](const Sparse& known, const Sparse& wanted) {
      return (wanted.tightened() - known).constant().value_or(-1) >= 0;
    };
    if (!implies(conditions[0][0], lead) || !implies(conditions[1][0], 0 - lead)) continue;
    for (const Sparse& side : sides) system_.assume((side - Sparse::of(unknown)) * sign);
  }
}

/// Keeps the quotient, rounded down, as it is.
void DigitForm::cancel_radices(Sparse& dividend, Sparse& divisor) {
  const auto cancel = [&](const Sparse& radix) {
    const auto [smaller, excess] = divisor.divided_by(radix);
    if (!excess.is_zero() || radix == 1) return;
    const auto [high, low] = dividend.divided_by(radix);
    if (high.constant() || !is_below(low, radix)) return;
    dividend = high;
    divisor = smaller;
  };
  for (const Digits& earlier : digits_) cancel(system_.rewritten(earlier.divisor));
  if (const Integer common = greatest_common_divisor(dividend.content(false), divisor.content(true)); common > 1)
    cancel(common);
}

void DigitForm::define_quotient(Unknown quotient, Sparse dividend, Sparse divisor, bool wants_digits) {
  if (dividend.is_lost() || divisor.is_lost()) return;
  const auto assume_definition = [&] {
    const Sparse rest = dividend - divisor * Sparse::of(quotient);
    system_.assume(rest);
    system_.assume(divisor - 1 - rest);
  };
  if (system_.is_replaced(quotient) || dividend.has(quotient) || divisor.has(quotient)) return assume_definition();
  cancel_radices(dividend, divisor);
  const auto [whole, rest] = dividend.divided_by(divisor);
  const bool is_simpler = !whole.constant() && rest.parts().size() < dividend.parts().size();
  if (rest.constant() ? is_below(rest, divisor) : is_simpler && is_below(rest, divisor))
    return system_.replace(quotient, 1, whole);

  if (!wants_digits || system_.size() + 2 > InequalitySystem::max_unknowns) return assume_definition();
  const Sparse& divided = is_simpler ? rest : dividend;
  const Part* found = find_pivot(divided, divisor, [&](Unknown unknown) { // A choice would lose its cases.
    return !system_.is_size(unknown) && !system_.is_replaced(unknown) &&
           (!atom(unknown) || atom(unknown)->kind != Kind::Choice);
  });
  if (found == nullptr) return assume_definition();
  has_falling_dividend_ |= found->factor < 0;
  if (found->factor < 0 && quotients_ == Quotients::OfRisingOnly) return assume_definition();
  const Part pivot = *found;
  if (!divisor.constant()) bound_dividend(dividend, pivot);
  if (is_simpler) {
    const Unknown smaller = system_.declare(system_.proves(rest) ? Range{.low = 0} : Range(), false);
    system_.replace(std::exchange(quotient, smaller), 1, whole + Sparse::of(smaller));
    dividend = rest;
  }
  const Unknown remainder = system_.declare({.low = 0}, false);
  system_.assume(divisor - 1 - Sparse::of(remainder));
  solve_for(system_, dividend - divisor * Sparse::of(quotient) - Sparse::of(remainder), pivot);
  digits_.push_back({dividend, divisor, quotient, remainder});
  bound_quotient(digits_.back());
}

/// Once it is in digits, a bound on the dividend shows only in a fact that is about just the dividend.
void DigitForm::bound_dividend(const Sparse& dividend, Part pivot) {
  system_.assume(system_.upper_bound(dividend) - dividend);
  // A test of the first index of a loop, such as `first < n`, is likely to hold of the others too.
  const auto is_test = [&](const Sparse& fact) { return fact.cofactor({-pivot.factor, pivot.powers}) == 1; };
  const auto* test = llvm::find_if(system_.facts(), is_test);
  if (test == system_.facts().end()) return;
  const Sparse bound = test->filtered([&](const Part& part) { return system_.is_size(part.powers); });
  if (!bound.constant() && system_.proves(bound - dividend, Effort::Full)) system_.assume(bound - dividend);
}

/// From `D * (n - q) > d` follows `n - q >= 1`, which no sum of multiples of the facts would show.
void DigitForm::bound_quotient(const Digits& digits) {
  if (digits.divisor.constant()) return;
  const Sparse radix = digits.divisor.cofactor({digits.divisor.content(true), {}});
  for (const Sparse& fact : llvm::to_vector<0>(system_.facts())) {
    if (!fact.has(digits.quotient)) continue;
    const auto [whole, rest] = fact.divided_by(radix);
    if (!whole.has(digits.quotient) || rest.has(digits.quotient)) continue;
    if (system_.is_evident(-1 - rest))
      system_.assume(whole - 1);
    else if (system_.is_evident(radix - 1 - rest) || llvm::is_contained(system_.facts(), radix - 1 - rest))
      system_.assume(whole);
  }
}

llvm::SmallVector<Term> DigitForm::open_choices() const {
  llvm::SmallVector<Term> open;
  for (const Node* each : atoms_)
    if (each->kind == Kind::Choice && !is_size(Term(each)) && !system_.is_replaced(unknown_of(Term(each))))
      open.emplace_back(each);
  return open;
}

bool DigitForm::proves(Term literal) {
  const Term comparison = comparison_in(literal);
  if (!comparison) return system_.proves(-1);
  if (comparison->kind == Kind::Zero && comparison != literal) {
    const Sparse value = polynomial(comparison->operands[0]);
    return system_.proves(value - 1) || system_.proves(-1 - value);
  }
  return llvm::all_of(inequalities(literal), [&](const Sparse& goal) {
    if (!system_.proves(goal, Effort::Full)) return false;
    system_.assume(goal);
    return true;
  });
}

} // namespace ferrule::proof
