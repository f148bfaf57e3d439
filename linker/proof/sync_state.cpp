#include "linker/proof/sync_state.hpp"

#include <llvm/ADT/STLExtras.h>

namespace ferrule::proof {
namespace {

Term lane_of(Terms& terms, const Time& time, std::size_t lane) {
  return lane < time.size() ? time[lane] : terms.constant(0);
}

} // namespace

Term is_before(Terms& terms, const Time& a, const Time& b) {
  Term result = terms.truth(false);
  for (std::size_t lane = std::max(a.size(), b.size()); lane-- > 0;) {
    const Term ours = lane_of(terms, a, lane);
    const Term theirs = lane_of(terms, b, lane);
    if (result.is_true())
      result = at_most(ours, theirs);
    else
      result = less(ours, theirs) | (equal(ours, theirs) & result);
  }
  return result;
}

Term is_same_time(Terms& terms, const Time& a, const Time& b) {
  Term same = terms.truth(true);
  for (std::size_t lane = 0; lane < std::max(a.size(), b.size()) && !same.is_false(); ++lane)
    same &= equal(lane_of(terms, a, lane), lane_of(terms, b, lane));
  return same;
}

void SyncState::for_each_term(llvm::function_ref<void(Term&, bool)> visit) {
  const auto visit_time = [&](Time& time) {
    for (Term& lane : time) visit(lane, false);
  };
  for (Time* time : {&block_barrier, &warp_barrier, &proxy_fence}) visit_time(*time);
  for (Groups& queue : queues) {
    llvm::for_each(queue.committed, visit_time);
    visit_time(queue.done);
  }
  for (Counts& counts : channels) {
    for (Term* count : {&counts.arrivals, &counts.waits, &counts.expected, &counts.delivered}) visit(*count, true);
    visit_time(counts.attached);
  }
}

Lanes SyncState::waits() const { return Lanes(llvm::map_range(channels, std::mem_fn(&Counts::waits))); }

Lanes SyncState::terms() const {
  Lanes all;
  SyncState(*this).for_each_term([&](Term& term, bool) { all.push_back(term); });
  return all;
}

SyncState SyncState::substituted(Substitution& substitution) const {
  SyncState result = *this;
  result.for_each_term([&](Term& term, bool) { term = substitution(term); });
  return result;
}

Lanes Moment::counters() const {
  Lanes found = time;
  llvm::erase_if(found, [](Term lane) { return !lane->is_variable(); });
  return found;
}

Lanes substituted(Lanes lanes, Substitution& substitution) {
  for (Term& lane : lanes) lane = substitution(lane);
  return lanes;
}

} // namespace ferrule::proof
