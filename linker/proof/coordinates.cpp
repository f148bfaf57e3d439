// That two threads write different elements is hard to see from `row * cols + col == row' * cols + col'`. But if
// `0 <= col < cols` holds in any one thread, then row and col are the digits of the offset, and the equation is two
// linear ones. So each access is taken apart once, by the strides of its array and by whatever other sizes it is a
// multiple of, and the many pairs of accesses then cost little.
//
// A remainder by a size becomes an unknown function of its operands, of which only its bounds are known, and that it
// gives the dividend back together with the quotient. So no product is left for the solver.
#include "linker/proof/coordinates.hpp"

#include "linker/proof/footprint.hpp"
#include "linker/proof/smt/digits.hpp"

namespace ferrule::proof {
namespace {

using Part = Sparse::Part;

constexpr Sources varying = on::thread | on::block | on::iteration;
/// Of taking one access apart.
constexpr std::int64_t max_work = 20'000;

/// Of something that varies.
bool has_product(Term value) {
  return llvm::any_of(Polynomial(value).parts, [](const Monomial& part) {
    return part.term->kind == Node::Kind::Product && part.term.depends_on(varying);
  });
}

class Splitter {
public:
  /// If there is a `plan`, it tries just those radices.
  Splitter(ProofContext& context, Term given, Lanes subjects, llvm::ArrayRef<Term> plan, DigitForm::Quotients quotients,
           std::int64_t& work)
      : context_(context), given_(given), plan_(plan),
        form_(given & context.launch.facts, with_radices(std::move(subjects), plan), work, quotients) {}

  /// Adds the coordinates of a stretch of `width` from `start`. The `strides` are tried first, in order.
  void split(Term start, Term width, llvm::ArrayRef<Term> strides, Integer element, Coordinates& result) {
    const Sparse whole = form_.polynomial(start);
    if (!whole.is_lost()) return split(whole, form_.polynomial(width), strides, element, result);
    result.radices.emplace_back();
    result.values.push_back(start);
  }

  void describe_digits(Position& position) {
    for (const auto& [dividend, divisor, quotient, remainder] : form_.digits()) {
      const DividedIndex index{term(divisor), term(quotient), term(remainder), term(dividend)};
      if (divisor.constant() && !has_product(index.dividend)) continue;
      position.divisions.push_back(index);
      position.facts &= non_negative(index.remainder) & less(index.remainder, index.divisor);
    }
  }

private:
  static Lanes with_radices(Lanes subjects, llvm::ArrayRef<Term> plan) {
    llvm::copy_if(plan, std::back_inserter(subjects), [](Term radix) { return static_cast<bool>(radix); });
    return subjects;
  }

  llvm::SmallVector<Sparse, 4> likely_radices(const Sparse& start, llvm::ArrayRef<Term> strides, Integer element) {
    const InequalitySystem& system = form_.system();
    llvm::SmallSetVector<Unknown, 4> sizes;
    for (const Part& part : start.parts())
      for (const Unknown unknown : part.powers.unknowns())
        if (system.is_size(unknown) && !system.is_size(part.powers)) sizes.insert(unknown);
    llvm::SmallVector<Sparse, 4> radices;
    if (sizes.empty()) return radices;
    for (const Term stride : strides) radices.push_back(form_.polynomial(stride));
    for (const Unknown size : sizes) {
      const Integer content = start.cofactor({1, Powers(size)}).content(true);
      if (content % element == 0) radices.emplace_back(element, Powers(size));
      if (content != element) radices.emplace_back(content, Powers(size));
    }
    return radices;
  }

  void split(const Sparse& start, const Sparse& width, llvm::ArrayRef<Term> strides, Integer element,
             Coordinates& result) {
    llvm::SmallVector<Sparse, 4> radices;
    if (plan_.empty()) radices = likely_radices(start, strides, element);
    if (const std::size_t step = result.radices.size(); step < plan_.size() && plan_[step])
      radices = {form_.polynomial(plan_[step])};
    for (const auto& [place, radix] : llvm::enumerate(radices)) {
      const auto [high, low] = start.divided_by(radix);
      if (radix.is_lost() || radix.constant() || high.is_lost() || low.is_lost() || term(radix).depends_on(varying) ||
          !is_below(low, radix - width + 1, /*is_likely=*/!plan_.empty() || place < strides.size()))
        continue;
      result.radices.push_back(term(radix));
      split(low, width, strides.drop_front(std::min(place + 1, strides.size())), element, result);
      return split(high, 1, {}, 1, result);
    }
    result.radices.emplace_back();
    result.values.push_back(term(start));
  }

  bool is_below(const Sparse& index, const Sparse& end, bool is_likely) {
    if (form_.is_below(index, end, InequalitySystem::Effort::Full)) return true;
    if (!is_likely || !form_.digits().empty() || end.is_lost()) return false;
    const Term number = term(index);
    return !has_product(number) &&
           context_.rules_out(~(non_negative(number) & less(number, term(end))), given_, Lemmas::Few);
  }

  Term term(const Sparse& polynomial) {
    Term total = context_.terms.constant(0);
    for (const auto& [factor, powers] : polynomial.parts()) {
      Term product = context_.terms.constant(factor);
      for (const Unknown unknown : powers.unknowns()) product = product * term(unknown);
      total = total + product;
    }
    return total;
  }

  Term term(Unknown unknown) {
    if (const Term atom = form_.atom(unknown)) return atom;
    if (const Term known = digit_terms_.lookup(unknown)) return known;
    const auto* digits = llvm::find_if(
        form_.digits(), [&](const auto& each) { return each.quotient == unknown || each.remainder == unknown; });
    const bool is_quotient = digits->quotient == unknown;
    const Term dividend = term(digits->dividend);
    Term digit;
    if (const auto divisor = digits->divisor.constant(); divisor > 0) {
      digit = is_quotient ? quotient(dividend, *divisor) : dividend - term(digits->quotient) * *divisor;
    } else {
      const Symbol*& symbol = context_.symbols[{nullptr, is_quotient ? "quotient" : "remainder"}];
      if (symbol == nullptr) symbol = &context_.terms.declare({.is_function = false});
      digit = context_.terms.apply(*symbol, {dividend, term(digits->divisor)});
    }
    return digit_terms_[unknown] = digit;
  }

  ProofContext& context_;
  Term given_;
  llvm::ArrayRef<Term> plan_;
  DigitForm form_;
  llvm::DenseMap<unsigned, Term> digit_terms_;
};

std::optional<ThreadPart> find_thread_part(ThreadTables& tables, Term value, Integer width,
                                           const llvm::BitVector& admitted) {
  Terms& terms = *value->pool;
  Polynomial own(value);
  llvm::erase_if(own.parts, [&](const Monomial& part) { return tables.of(part.term) == nullptr; });
  const Term low = terms.sum(std::move(own));
  const ThreadTables::Table* table = tables.of(low);
  if (table == nullptr) return std::nullopt;
  const Integer step = Polynomial(value - low).common_factor();
  if (step == 0) return ThreadPart{terms.constant(0), 0, low};
  std::optional<Integer> carry;
  for (const unsigned thread : admitted.set_bits()) {
    const Integer each = (*table)[thread];
    if (!carry) carry = floor_divide(each, step);
    if (each < *carry * step || each + width > (*carry + 1) * step) return std::nullopt;
  }
  return ThreadPart{quotient(value - low, step) + carry.value_or(0), step, low - carry.value_or(0) * step};
}

bool is_linear(Term term) { return !has_node(term, Node::Kind::Product) && !has_node(term, Node::Kind::Division); }

/// Those that have not been written in digits give their dividends back all the same.
void add_plain_divisions(Position& position) {
  for (const Term value : position.coordinates.values) {
    const Polynomial whole(value);
    for (const auto& [atom, factor] : whole.parts) {
      if (atom->kind != Node::Kind::Division || !atom.depends_on(varying) ||
          std::ranges::count(position.divisions, atom, &DividedIndex::quotient) != 0)
        continue;
      const Term dividend = atom->operands[0];
      const Term divisor = atom->operands[1];
      position.divisions.push_back({divisor, atom, dividend - atom * divisor, dividend});
    }
  }
}

/// `indices` are those of the layout's axes. The launcher has checked that no two elements of a written array are one.
Position take_apart(ProofContext& context, const SymbolicAccess& access, llvm::ArrayRef<Term> indices,
                    llvm::ArrayRef<Term> plan, DigitForm::Quotients quotients) {
  const Term one = context.terms.constant(1);
  const Layout declared = context.launch.declared_layout(*access.region);
  Lanes strides;
  if (indices.size() == 1)
    for (const Layout::Axis& axis : llvm::drop_end(declared.axes)) strides.push_back(axis.stride);
  Lanes subjects = {access.bytes};
  llvm::append_range(subjects, llvm::concat<const Term>(indices, strides));

  Position position{.facts = context.terms.truth(true)};
  context.spend_on_elimination(max_work, [&](std::int64_t& work) {
    Splitter splitter(context, access.path_condition, subjects, plan, quotients, work);
    splitter.split(indices.back(), access.bytes, strides, access.region->element, position.coordinates);
    for (const Term index : llvm::reverse(indices.drop_back())) splitter.split(index, one, {}, 1, position.coordinates);
    splitter.describe_digits(position);
    add_plain_divisions(position);
    for (DividedIndex& index : position.divisions)
      if (has_product(index.dividend))
        Splitter(context, access.path_condition, {index.dividend}, {}, DigitForm::Quotients::AsTheyAre, work)
            .split(index.dividend, one, {}, 1, index.of_dividend);
  });
  return position;
}

/// The part of a linear offset that `stride` does not divide. Quotients of one variable, as in `b % 4 + b / 4 % 4 *
/// 64`, are taken as its digits, which are kept together.
Term part_below(ThreadTables& tables, Term offset, Integer stride) {
  const auto [own, others] = split_by_thread(tables, offset);
  Term low = remainder(own, stride);
  llvm::MapVector<const Node*, std::map<Integer, Integer>> factors_by_divisor;
  for (const auto& [atom, factor] : Polynomial(others).parts) {
    const bool is_quotient = atom->kind == Node::Kind::Quotient && atom->operands[0]->is_variable();
    factors_by_divisor[(is_quotient ? atom->operands[0] : atom).node()][is_quotient ? atom->number : 1] = factor;
  }
  for (const auto& [variable, factors] : factors_by_divisor) {
    Integer weight = 0;
    for (auto place = factors.begin(); place != factors.end(); ++place) {
      const auto next = std::next(place);
      const Integer radix = next != factors.end() && next->first % place->first == 0 ? next->first / place->first : 0;
      const Term above = quotient(Term(variable), place->first);
      weight += place->second;
      if (weight % stride != 0) low = low + (radix != 0 ? remainder(above, radix) : above) * weight;
      weight *= radix;
    }
  }
  return low;
}

/// Strides that are constants make no products. But a solver is slow to see the digits in a sum of many parts.
void split_at_constant_strides(ProofContext& context, const SymbolicAccess& access, Coordinates& coordinates) {
  const Layout declared = context.launch.declared_layout(*access.region);
  for (const Layout::Axis& axis : llvm::drop_end(declared.axes)) {
    const Term whole = coordinates.values.front();
    const Integer stride = axis.stride.constant().value_or(0);
    if (stride <= 0) continue;
    const Term low = part_below(context.tables, whole, stride);
    if (remainder(whole - low, stride).constant() != 0) continue;
    if (!context.rules_out(~(non_negative(low) & at_most(low + access.bytes, axis.stride)), Lemmas::Few)) continue;
    coordinates.values.front() = quotient(whole - low, stride);
    coordinates.values.insert(coordinates.values.begin(), low);
    coordinates.radices.insert(llvm::find(coordinates.radices, Term()), {axis.stride, Term()});
  }
}

Position locate(ProofContext& context, const SymbolicAccess& access, llvm::ArrayRef<Term> plan) {
  const auto indices = access.region->layout->indices(access.offset);
  Position position{.facts = context.terms.truth(true)};
  if (plan.empty() && llvm::all_of(indices, is_linear)) {
    position.coordinates = {Lanes(indices.size()), Lanes(llvm::reverse(indices))};
  } else {
    using enum DigitForm::Quotients;
    const auto rank = [&](const Position& each) {
      return std::tuple(each.coordinates.radices == plan, llvm::none_of(each.coordinates.values, has_product),
                        each.coordinates.values.size());
    };
    position = take_apart(context, access, indices, plan, OfRisingOnly);
    const bool has_quotient =
        has_node(access.offset, Node::Kind::Division) || has_node(access.offset, Node::Kind::Quotient);
    for (const DigitForm::Quotients quotients : {AsDigits, AsTheyAre}) {
      const auto [follows_plan, is_apart, count] = rank(position);
      if (!has_quotient || (plan.empty() ? is_apart : follows_plan)) break;
      if (Position other = take_apart(context, access, indices, plan, quotients); rank(other) > rank(position))
        position = std::move(other);
    }
  }
  const auto divides_block = [](const Monomial& part) {
    return part.term->kind == Node::Kind::Quotient && part.term.depends_on(on::block);
  };
  if (const Term lowest = position.coordinates.values.front();
      indices.size() == 1 && plan.empty() && is_linear(lowest) && llvm::any_of(Polynomial(lowest).parts, divides_block))
    split_at_constant_strides(context, access, position.coordinates);
  position.admitted = context.tables.possibly(access.path_condition);
  for (const auto& [place, value] : llvm::enumerate(position.coordinates.values))
    position.thread_parts.push_back(
        find_thread_part(context.tables, value, place == 0 ? access.bytes->range.high : 1, position.admitted));
  return position;
}

const Position& position_of(ProofContext& context, const SymbolicAccess& access, llvm::ArrayRef<Term> plan = {}) {
  std::vector<const Node*> key = {access.offset.node(), access.bytes.node(), access.path_condition.node()};
  for (const Term radix : plan) key.push_back(radix.node());
  std::shared_ptr<const Position>& known = context.positions[{access.region, std::move(key)}];
  if (!known) known = std::make_shared<const Position>(locate(context, access, plan));
  return *known;
}

} // namespace

bool has_indices_in_range(ProofContext& context, const SymbolicAccess& access, Term offset) {
  const Layout layout = context.launch.declared_layout(*access.region);
  if (layout.axes.size() == 1 || !access.region->layout->is_dense() ||
      !context.shows(layout.is_present, access.path_condition))
    return false;
  Lanes subjects = {offset, access.bytes};
  for (const auto& [extent, stride] : layout.axes) subjects.append({extent, stride});
  bool holds = true;
  context.spend_on_elimination(max_work, [&](std::int64_t& work) {
    const Term given = access.path_condition & context.launch.facts;
    DigitForm form(given, subjects, work, DigitForm::Quotients::OfRisingOnly);
    const auto is_below = [&](const Sparse& index, const Sparse& end) {
      if (form.is_below(index, end, InequalitySystem::Effort::Full)) return true;
      // Where only a quotient is used, as in `k / group`, what is known of the dividend is plainer without digits.
      const auto has_digit = [&](const Part& part) {
        return !part.powers.is_one() && !form.atom(part.powers.highest());
      };
      return !form.digits().empty() && llvm::none_of(index.parts(), has_digit) &&
             llvm::none_of(end.parts(), has_digit) &&
             DigitForm(given, subjects, work, DigitForm::Quotients::AsTheyAre)
                 .is_below(index, end, InequalitySystem::Effort::Full);
    };
    Sparse rest = form.polynomial(offset);
    for (const Layout::Axis& axis : llvm::drop_end(layout.axes)) {
      Sparse index;
      std::tie(index, rest) = rest.divided_by(form.polynomial(axis.stride));
      holds = holds && is_below(index, form.polynomial(axis.extent));
    }
    holds = holds && is_below(rest, form.polynomial(layout.axes.back().extent - access.bytes) + 1);
  });
  return holds;
}

std::optional<PositionPair> find_positions(ProofContext& context, const SymbolicAccess& a, const SymbolicAccess& b) {
  const Layout& left = *a.region->layout;
  const Layout& right = *b.region->layout;
  const auto is_alike = [](const Layout::Axis& one, const Layout::Axis& two) { return one.extent == two.extent; };
  if (!(left.is_dense() && right.is_dense()) && !std::ranges::equal(left.axes, right.axes, is_alike))
    return std::nullopt;
  const Position& ours = position_of(context, a);
  const Position& theirs = position_of(context, b);
  if (ours.coordinates.radices == theirs.coordinates.radices) return PositionPair{ours, theirs};
  // One may not show a radix that it has all the same, as the first row does not. The finer way is tried first.
  const bool is_ours_finer = ours.coordinates.values.size() > theirs.coordinates.values.size();
  for (const bool by_ours : {is_ours_finer, !is_ours_finer}) {
    const Lanes& plan = (by_ours ? ours : theirs).coordinates.radices;
    const Position& again = position_of(context, by_ours ? b : a, plan);
    if (again.coordinates.radices == plan) return by_ours ? PositionPair{ours, again} : PositionPair{again, theirs};
  }
  return std::nullopt;
}

} // namespace ferrule::proof
