// Tiles make many accesses that differ only by constants. Each coordinate of theirs is a part that the block and the
// iteration decide, which is the same for all of them, and a part that the thread decides. The threads' parts are
// compared by listing them, and what is left is one question to the solver, however many pairs there are.
#include "linker/proof/overlap.hpp"

#include "linker/proof/coordinates.hpp"

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

/// With any number in place of each choice, so that the solver does not look into them.
Term in_outline(Term formula) {
  Substitution outline;
  for_each_node(formula, on::anything, [&](Term node) {
    if (node->kind == Kind::Choice) outline.set(node, node->pool->variable("", node->range, node->sources));
  });
  return outline(formula);
}

Term share_a_byte(Term ours, Term our_bytes, Term theirs, Term their_bytes) {
  const Term distance = ours - theirs;
  if (const Integer size = our_bytes.constant().value_or(0);
      size > 0 && our_bytes == their_bytes && remainder(distance, size).constant() == 0)
    return is_zero(distance);
  return less(ours, theirs + their_bytes) & less(theirs, ours + our_bytes);
}

/// What follows if `number` equals one that has these coordinates, with this radix.
Term has_coordinates(Term number, Term radix, Term low, Term high) {
  const Term own_high = cofactor(number, Polynomial(radix).parts.back());
  const Term own_low = number - own_high * radix;
  return implies(non_negative(own_low) & less(own_low, radix), equal(own_low, low) & equal(own_high, high));
}

Term have_same_dividend(const DividedIndex& one, const DividedIndex& two, OtherThread& other) {
  const auto& [our_radices, ours] = one.of_dividend;
  const auto& [their_radices, theirs] = two.of_dividend;
  Term same = equal(one.dividend, other(two.dividend));
  if (!ours.empty() && our_radices == their_radices) {
    same = same->pool->truth(true);
    for (const auto& [left, right] : llvm::zip(ours, theirs)) same &= equal(left, other(right));
  } else if (ours.size() == 2) {
    same &= has_coordinates(other(two.dividend), our_radices[0], ours[0], ours[1]);
  } else if (theirs.size() == 2) {
    same &= has_coordinates(one.dividend, their_radices[0], other(theirs[0]), other(theirs[1]));
  }
  return same;
}

/// Equal digits make equal dividends.
Term digit_facts(const Position& ours, const Position& theirs, OtherThread& other) {
  Term facts = ours.facts & other(theirs.facts);
  for (const DividedIndex& one : ours.divisions)
    for (const DividedIndex& two : theirs.divisions)
      if (one.divisor == two.divisor)
        facts &= implies(equal(one.divisor, other(two.divisor)) & equal(one.quotient, other(two.quotient)) &
                             equal(one.remainder, other(two.remainder)),
                         have_same_dividend(one, two, other));
  return facts;
}

bool have_same_step(const Position& ours, const Position& theirs, std::size_t place) {
  const auto& left = ours.thread_parts[place];
  const auto& right = theirs.thread_parts[place];
  return left && right && left->step == right->step;
}

/// For each thread that may make the access: a hash of its parts of the coordinates but the first, that part of the
/// first, and the thread. They are in order.
std::vector<std::tuple<std::size_t, Integer, std::size_t>> list_threads(ThreadTables& tables, const Position& ours,
                                                                        const Position& theirs) {
  std::vector<std::tuple<std::size_t, Integer, std::size_t>> rows(ours.admitted.size());
  for (const auto& [place, part] : llvm::enumerate(ours.thread_parts)) {
    if (!part || !have_same_step(ours, theirs, place)) continue;
    const ThreadTables::Table* table = tables.of(part->low);
    if (table == nullptr) throw Undecided{"it has too many accesses to compare"};
    for (auto&& [row, value] : llvm::zip(rows, *table)) {
      if (place == 0)
        std::get<1>(row) = value;
      else
        std::get<0>(row) = std::get<0>(row) * 1'000'003 + static_cast<std::size_t>(value);
    }
  }
  for (auto&& [thread, row] : llvm::enumerate(rows)) std::get<2>(row) = thread;
  std::erase_if(rows, [&](const auto& row) { return !ours.admitted[std::get<2>(row)]; });
  llvm::sort(rows);
  return rows;
}

/// Which threads of two blocks, or of one, may agree in their own parts of the coordinates.
enum class Meeting : std::uint8_t { None, SameIndex, Any };

Meeting find_meeting(ProofContext& context, PositionPair positions, const SymbolicAccess& a, const SymbolicAccess& b) {
  const auto& [ours, theirs] = positions;
  if (ours.admitted.empty()) return Meeting::Any;
  const auto others = list_threads(context.tables, theirs, ours);
  const Integer reach = std::max<Integer>(a.bytes->range.high, 1);
  const Integer their_reach = std::max<Integer>(b.bytes->range.high, 1);
  Meeting meeting = Meeting::None;
  for (const auto& [key, start, thread] : list_threads(context.tables, ours, theirs)) {
    for (auto row = llvm::lower_bound(others, std::tuple(key, start - their_reach + 1, std::size_t{0}));
         row != others.end() && std::get<0>(*row) == key && std::get<1>(*row) < start + reach; ++row) {
      if (std::get<2>(*row) != thread) return Meeting::Any;
      meeting = Meeting::SameIndex;
    }
  }
  return meeting;
}

/// With or without what the coordinates say about the threads' own parts.
Term have_same_coordinates(PositionPair positions, const SymbolicAccess& a, const SymbolicAccess& b, OtherThread& other,
                           bool with_thread_parts) {
  const auto& [ours, theirs] = positions;
  Term same = digit_facts(ours, theirs, other);
  for (const auto& [place, left, right] : llvm::enumerate(ours.coordinates.values, theirs.coordinates.values)) {
    const auto meet = [&](Term one, Term two) {
      return place == 0 ? share_a_byte(one, a.bytes, other(two), other(b.bytes)) : equal(one, other(two));
    };
    const auto& our_part = ours.thread_parts[place];
    const auto& their_part = theirs.thread_parts[place];
    if (!our_part || !their_part || !have_same_step(ours, theirs, place)) {
      same &= meet(left, right);
      continue;
    }
    same &= equal(our_part->high, other(their_part->high));
    if (with_thread_parts) same &= meet(our_part->low, their_part->low);
  }
  return same;
}

} // namespace

Term overlap(const SymbolicAccess& a, const SymbolicAccess& b, OtherThread& other) {
  const Layout& left = *a.region->layout;
  const Layout& right = *b.region->layout;
  const auto is_alike = [](const Layout::Axis& one, const Layout::Axis& two) { return one.extent == two.extent; };
  if (!(left.is_dense() && right.is_dense()) && !std::ranges::equal(left.axes, right.axes, is_alike))
    return a.offset->pool->truth(true);
  // The launcher has checked that no two elements of a written array are one.
  const auto ours = left.indices(a.offset);
  const auto theirs = right.indices(b.offset);
  Term same = equal(left.axes.back().extent, right.axes.back().extent);
  for (std::size_t axis = 0; axis + 1 < ours.size(); ++axis) same &= equal(ours[axis], other(theirs[axis]));
  return same & share_a_byte(ours.back(), a.bytes, other(theirs.back()), other(b.bytes));
}

Term consequences_of_overlap(ProofContext& context, const SymbolicAccess& a, const SymbolicAccess& b,
                             OtherThread& other) {
  const std::optional<PositionPair> positions = find_positions(context, a, b);
  const bool is_taken_apart = positions && (positions->ours.coordinates.values.size() > a.region->layout->axes.size() ||
                                            !positions->ours.divisions.empty());
  return is_taken_apart ? have_same_coordinates(*positions, a, b, other, true) : context.terms.truth(true);
}

bool are_apart(ProofContext& context, const SymbolicAccess& a, const SymbolicAccess& b, OtherThread& other) {
  const std::optional<PositionPair> positions = find_positions(context, a, b);
  if (!positions) return context.rules_out(in_outline(overlap(a, b, other)) & other.is_other, Lemmas::Few);
  const Meeting meeting = find_meeting(context, *positions, a, b);
  if (meeting == Meeting::None) return true;
  Term meet = have_same_coordinates(*positions, a, b, other, false);
  if (meeting == Meeting::Any && meet.depends_on(on::thread))
    meet = have_same_coordinates(*positions, a, b, other, true);
  if (meeting == Meeting::SameIndex)
    for (const auto& [ours, theirs] : llvm::zip(context.launch.thread, other.index)) meet &= equal(ours, theirs);
  const auto [known, is_new] = context.apart.try_emplace((meet & other.is_other).node());
  if (!is_new) return known->second;
  // A divisor may be a choice, such as the height of the last group of tiles.
  const bool has_digits = !positions->ours.divisions.empty();
  return known->second = context.rules_out((has_digits ? meet : in_outline(meet)) & other.is_other, Lemmas::Few);
}

bool are_blocks_apart(ProofContext& context, const SymbolicAccess& a, const SymbolicAccess& b, OtherThread& other) {
  const std::optional<PositionPair> positions = find_positions(context, a, b);
  if (!positions || positions->ours.divisions.empty()) return false;
  const auto& [ours, theirs] = *positions;
  Term meet = digit_facts(ours, theirs, other) & other.exists & ~other.in_same_block;
  constexpr Sources own = on::anything & ~(on::size | on::free_value | on::block);
  bool has_any = false;
  for (const auto& [left, right] : llvm::drop_begin(llvm::zip(ours.coordinates.values, theirs.coordinates.values))) {
    if (left.depends_on(own) || right.depends_on(own)) continue;
    meet &= equal(left, other(right));
    has_any = true;
  }
  if (!has_any) return false;
  const auto [known, is_new] = context.apart.try_emplace(meet.node());
  return is_new ? known->second = context.rules_out(meet, Lemmas::Few) : known->second;
}

} // namespace ferrule::proof
