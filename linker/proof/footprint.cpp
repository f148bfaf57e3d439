#include "linker/proof/footprint.hpp"

#include "frontends/ir/safe_code.hpp"

namespace ferrule::proof {
namespace {

Range intersection(const Range& a, const Range& b) { return {std::max(a.low, b.low), std::min(a.high, b.high)}; }

bool can_share_group(const SymbolicAccess& a, const SymbolicAccess& b) {
  const auto traits = [](const SymbolicAccess& access) {
    return std::tuple(access.region, access.kind, access.scope, access.path_condition.node(), access.completion,
                      access.delivery, access.is_in_async_proxy, access.is_to_mbarrier, is_safe(*access.instruction),
                      is_unowned_access(*access.instruction), access.when.state.get());
  };
  return traits(a) == traits(b) && llvm::ArrayRef(a.when.time).drop_back() == llvm::ArrayRef(b.when.time).drop_back();
}

/// Of the spans so far, the one that reaches furthest, and the one that does so among those of other threads.
class Frontier {
public:
  explicit Frontier(Threads threads) : threads_(threads) {}

  void add(Span span) {
    span.thread = owner_of(span);
    if (span.end > first_.end) {
      if (span.thread != first_.thread) second_ = first_;
      first_ = span;
    } else if (span.thread != first_.thread && span.end > second_.end) {
      second_ = span;
    }
  }
  bool reaches(const Span& span) const {
    return (threads_ == Threads::Any || owner_of(span) != first_.thread ? first_ : second_).end > span.start;
  }

private:
  unsigned owner_of(const Span& span) const {
    return threads_ == Threads::OfDifferentWarps ? span.thread / warp_size : span.thread;
  }

  Threads threads_;
  Span first_{0, -Range::endless, ~0U};
  Span second_ = first_;
};

} // namespace

Range tight_range(Term term) {
  if (term->kind == Node::Kind::Choice) {
    const Range first = tight_range(term->operands[1]);
    const Range second = tight_range(term->operands[2]);
    return intersection(term->range, {std::min(first.low, second.low), std::max(first.high, second.high)});
  }
  if (term->kind != Node::Kind::Sum) return term->range;
  Range range{term->number, term->number};
  for (const auto& [part, factor] : llvm::zip(term->operands, term->factors)) {
    const bool is_quotient = part->kind == Node::Kind::Quotient || part->kind == Node::Kind::Wrap;
    if (is_quotient && factor % part->number == 0) {
      const Integer times = -factor / part->number;
      const Term rest = term - (part->operands[0] - part * part->number) * times;
      if (Polynomial(rest).parts.size() < term->operands.size())
        return intersection(term->range, tight_range(rest) + Range{0, part->number - 1} * Range{times, times});
    }
    range = range + tight_range(part) * Range{factor, factor};
  }
  return intersection(term->range, range);
}

Range extent_of(const SymbolicAccess& access) {
  return tight_range(access.offset) + Range{0, access.bytes->range.high - 1};
}

std::optional<std::vector<Integer>> values_of(Term term, Range limits, std::size_t most) {
  const Range range = intersection(tight_range(term), limits);
  const Polynomial whole(term);
  // A choice between constants has their step.
  const Integer step =
      std::max<Integer>({whole.common_factor(), power_of_two(std::min(term->bits.countMinTrailingZeros(), 20U)), 1});
  if ((range.high - range.low) / step >= static_cast<Integer>(most)) return std::nullopt;
  const Integer residue = step == whole.common_factor() ? whole.constant : 0;
  if (const auto only = term.constant()) return std::vector{*only};
  std::vector<Integer> values;
  for (Integer value = residue - floor_divide(residue - range.low, step) * step; value <= range.high; value += step)
    values.push_back(value);
  return values;
}

std::pair<Term, Term> split_by_thread(ThreadTables& tables, Term offset) {
  Polynomial listed(offset);
  llvm::erase_if(listed.parts, [&](const Monomial& part) { return tables.of(part.term) == nullptr; });
  const Term own = offset->pool->sum(std::move(listed));
  return {own, offset - own};
}

Spans Spans::of(ThreadTables& tables, Term offset, Term bytes, Term condition) {
  const auto [own, base] = split_by_thread(tables, offset);
  const ThreadTables::Table* starts = tables.of(own);
  const Integer size = bytes->range.high;
  if (starts == nullptr) return {offset, {}, {0, size - 1}};
  Spans spans{base, {}, {Range::endless, -Range::endless}};
  const llvm::BitVector threads = tables.possibly(condition);
  for (const unsigned thread : threads.set_bits()) {
    const Integer start = (*starts)[thread];
    spans.all.push_back({start, start + size, thread});
    spans.extent = {std::min(spans.extent.low, start), std::max(spans.extent.high, start + size - 1)};
  }
  std::ranges::sort(spans.all, {}, &Span::start);
  return spans;
}

void Spans::add(const Spans& other) {
  std::vector<Span> both;
  std::ranges::merge(all, other.all, std::back_inserter(both), {}, &Span::start, &Span::start);
  all = std::move(both);
  extent = {std::min(extent.low, other.extent.low), std::max(extent.high, other.extent.high)};
}

std::vector<AccessGroup> group_accesses(ThreadTables& tables, llvm::ArrayRef<const SymbolicAccess*> accesses) {
  std::vector<AccessGroup> groups;
  for (const SymbolicAccess* access : accesses) {
    Spans spans = Spans::of(tables, access->offset, access->bytes, access->path_condition);
    const auto joins = [&](const AccessGroup& group) {
      return group.footprint.base == spans.base && group.footprint.all.empty() == spans.all.empty() &&
             can_share_group(group.first(), *access);
    };
    if (const auto group = llvm::find_if(llvm::reverse(groups), joins); group != groups.rend()) {
      group->members.push_back(access);
      group->footprint.add(spans);
    } else {
      groups.push_back({{access}, std::move(spans)});
    }
  }
  return groups;
}

bool spans_overlap(const Spans& a, const Spans& b, Threads threads) {
  if (a.all.empty() || b.all.empty()) return true;
  std::array frontiers = {Frontier(threads), Frontier(threads)};
  if (&a == &b)
    return llvm::any_of(a.all, [&](const Span& span) {
      const bool is_reached = frontiers[0].reaches(span);
      frontiers[0].add(span);
      return is_reached;
    });
  std::array<llvm::ArrayRef<Span>, 2> left = {a.all, b.all};
  while (!left[0].empty() || !left[1].empty()) {
    const std::size_t side =
        left[1].empty() || (!left[0].empty() && left[0].front().start <= left[1].front().start) ? 0 : 1;
    const Span& span = left[side].consume_front();
    if (frontiers[1 - side].reaches(span)) return true;
    frontiers[side].add(span);
  }
  return false;
}

} // namespace ferrule::proof
