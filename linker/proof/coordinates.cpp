// That two threads write different elements is hard to see from `row * cols + col == row' * cols + col'`. But if
// `0 <= col < cols` holds in any one thread, then row and col are the digits of the offset, and the equation is two
// linear ones. So each access is taken apart once, by the strides of its array and by whatever other sizes it is a
// multiple of, and the many pairs of accesses then cost little.
//
// A remainder by a size becomes an unknown function of its operands, of which only its bounds are known, and that it
// gives the dividend back together with the quotient. So no product is left for the solver.
#include "linker/proof/coordinates.hpp"

#include "linker/proof/smt/digits.hpp"

namespace ferrule::proof {
namespace {

using Part = Sparse::Part;

constexpr Sources varying = on::thread | on::block | on::iteration;
/// Of taking one access apart.
constexpr std::int64_t max_work = 20'000;

class Splitter {
public:
  Splitter(ProofContext& context, Term given, llvm::ArrayRef<Term> subjects, std::int64_t& work)
      : context_(context), form_(given & context.launch.facts, subjects, work) {}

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
      if (divisor.constant() && !has_node(index.dividend, Node::Kind::Product)) continue;
      position.divisions.push_back(index);
      position.facts &= non_negative(index.remainder) & less(index.remainder, index.divisor);
    }
  }

private:
  void split(const Sparse& start, const Sparse& width, llvm::ArrayRef<Term> strides, Integer element,
             Coordinates& result) {
    const auto split_by = [&](const Sparse& radix) {
      const auto [high, low] = start.divided_by(radix);
      if (radix.is_lost() || radix.constant() || high.is_lost() || term(radix).depends_on(varying) ||
          !form_.is_below(low, radix - width + 1))
        return false;
      result.radices.push_back(term(radix));
      split(low, width, strides, element, result);
      split(high, 1, {}, 1, result);
      return true;
    };
    const InequalitySystem& system = form_.system();
    llvm::SmallSetVector<Unknown, 4> sizes;
    for (const Part& part : start.parts())
      for (const Unknown unknown : part.powers.unknowns())
        if (system.is_size(unknown) && !system.is_size(part.powers)) sizes.insert(unknown);
    while (!strides.empty() && !sizes.empty())
      if (split_by(form_.polynomial(strides.consume_front()))) return;
    for (const Unknown size : sizes) {
      const Integer content = start.cofactor({1, Powers(size)}).content(true);
      if (content % element == 0 && split_by({element, Powers(size)})) return;
      if (content != element && split_by({content, Powers(size)})) return;
    }
    result.radices.emplace_back();
    result.values.push_back(term(start));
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

Position locate(ProofContext& context, const SymbolicAccess& access) {
  const Layout& layout = *access.region->layout;
  const Term one = context.terms.constant(1);
  const Layout declared = context.launch.declared_layout(*access.region);
  Lanes strides;
  if (layout.is_dense())
    for (const Layout::Axis& axis : llvm::drop_end(declared.axes)) strides.push_back(axis.stride);
  // The launcher has checked that no two elements of a written array are one.
  const auto indices = layout.indices(access.offset);
  Lanes subjects = {access.bytes};
  llvm::append_range(subjects, llvm::concat<const Term>(indices, strides));

  Position position{.facts = context.terms.truth(true), .admitted = context.tables.possibly(access.path_condition)};
  Coordinates& coordinates = position.coordinates;
  for (const Layout::Axis& axis : llvm::drop_end(layout.axes)) coordinates.radices.push_back(axis.extent);
  const auto is_linear = [](Term index) {
    return !has_node(index, Node::Kind::Product) && !has_node(index, Node::Kind::Division);
  };
  if (llvm::all_of(indices, is_linear)) {
    coordinates.radices.append(indices.size(), Term());
    llvm::append_range(coordinates.values, llvm::reverse(indices));
  } else {
    context.spend_on_elimination(max_work, [&](std::int64_t& work) {
      Splitter splitter(context, access.path_condition, subjects, work);
      splitter.split(indices.back(), access.bytes, strides, access.region->element, coordinates);
      for (const Term index : llvm::reverse(llvm::drop_end(indices))) splitter.split(index, one, {}, 1, coordinates);
      splitter.describe_digits(position);
      for (DividedIndex& index : position.divisions)
        if (has_node(index.dividend, Node::Kind::Product))
          Splitter(context, access.path_condition, index.dividend, work)
              .split(index.dividend, one, {}, 1, index.of_dividend);
    });
  }
  for (const auto& [place, value] : llvm::enumerate(coordinates.values))
    position.thread_parts.push_back(
        find_thread_part(context.tables, value, place == 0 ? access.bytes->range.high : 1, position.admitted));
  return position;
}

} // namespace

const Position& position_of(ProofContext& context, const SymbolicAccess& access) {
  std::shared_ptr<const Position>& known =
      context.positions[{access.region, access.offset.node(), access.bytes.node(), access.path_condition.node()}];
  if (!known) known = std::make_shared<const Position>(locate(context, access));
  return *known;
}

} // namespace ferrule::proof
