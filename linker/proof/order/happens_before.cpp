#include "linker/proof/order/happens_before.hpp"

namespace ferrule::proof {
namespace {

using Kind = Synchronisation::Kind;

constexpr unsigned max_hops = 3;
constexpr int max_witnesses = 200;

bool is_start(const Time& time) {
  return llvm::all_of(time, [](Term lane) { return lane.constant() == 0; });
}

} // namespace

HappensBefore::HappensBefore(ProofContext& context, const Trace& trace)
    : context_(context), terms_(context.terms), trace_(trace) {
  for (const std::size_t channel : llvm::seq(trace.channels.size())) {
    const Protocol& protocol = protocols_.emplace_back(infer_protocol(context, trace, channel));
    if (protocol.is_regular() && protocol.waiters.any() && !protocol.waiters.all())
      leaders_.insert(protocol.waiters.find_first());
  }
  for (const Channel& channel : trace.channels) {
    std::vector<llvm::BitVector>& roles = roles_.emplace_back();
    for (const SyncEvent& event : trace.events) {
      const llvm::BitVector threads = context.tables.possibly(event.path_condition & event.is_on(channel));
      if (event.arrives() && threads.any() && !llvm::is_contained(roles, threads)) roles.push_back(threads);
    }
  }
  if (!protocols_.empty()) leaders_.insert(0);
  for (const SyncEvent& event : trace.events) {
    if (event.is_of_block) block_barriers_.push_back(&event);
    if (event.is(Kind::WarpBarrier) && event.mask.constant() == UINT32_MAX) warp_barriers_.push_back(&event);
    if (event.is(Kind::ProxyFence)) proxy_fences_.push_back(&event);
    has_products_ |= event.is(Kind::Commit) && event.what.queue == Queue::Products;
    has_groups_ |= event.is(Kind::WaitForGroups) || event.is(Kind::ProxyFence);
  }
}

Witness HappensBefore::given_thread(const Triple& thread) {
  Witness witness{thread, {}, terms_.truth(true)};
  const Launch& launch = context_.launch;
  for (const auto& [from, to] : llvm::zip(launch.thread, thread)) witness.renaming.set(from, to);
  if (thread != launch.thread) witness.renaming.set(launch.identity, terms_.variable("", {}, launch.identity->sources));
  return witness;
}

Witness HappensBefore::any_thread() {
  Triple thread = context_.launch.thread;
  for (Term& index : thread) index = terms_.variable("", index->range, index->sources);
  Witness witness = given_thread(thread);
  for (const auto& [index, size] : llvm::zip(thread, context_.launch.block_size)) witness.exists &= less(index, size);
  return witness;
}

void HappensBefore::vary_iterations(Witness& witness, const Moment& moment) {
  for (const Term counter : moment.counters())
    witness.renaming.set(counter, terms_.variable("", counter->range, counter->sources));
}

Term HappensBefore::rank_of(const Triple& thread) const {
  const Triple& size = context_.launch.block_size;
  return thread[0] + size[0] * (thread[1] + size[1] * thread[2]);
}

Term HappensBefore::in_same(unsigned group, const Triple& a, const Triple& b) const {
  if (group == 1) return equal(a[0], b[0]) & equal(a[1], b[1]) & equal(a[2], b[2]);
  return equal(quotient(rank_of(a), group), quotient(rank_of(b), group));
}

Observer HappensBefore::observer(const Moment& moment, Substitution& renaming) const {
  Observer result{context_.launch.thread, substituted(moment.time, renaming), moment.state->substituted(renaming)};
  for (Term& index : result.thread) index = renaming(index);
  return result;
}

Action HappensBefore::action(const SyncEvent& event, Substitution& renaming) const {
  Action result{context_.launch.thread, substituted(event.when.time, renaming)};
  for (Term& index : result.thread) index = renaming(index);
  if (!event.is(Kind::Deliver) && !event.is(Kind::AttachCopies)) return result;
  result.completion = Completion::Phase;
  for (const auto& [index, channel, protocol] : llvm::enumerate(trace_.channels, protocols_))
    if (const Term is_meant = event.is_on(channel); protocol.is_regular() && !is_meant.is_false())
      result.phases.push_back({index, renaming(is_meant), renaming(protocol.phase_of(event))});
  return result;
}

Action HappensBefore::action(const SymbolicAccess& access, Substitution& renaming) const {
  if (access.completion == Completion::Phase) return action(trace_.events[access.delivery], renaming);
  Action result{context_.launch.thread, substituted(access.when.time, renaming), access.completion};
  for (Term& index : result.thread) index = renaming(index);
  return result;
}

Term HappensBefore::is_known(const Action& action, const Observer& observer) const {
  const SyncState& state = observer.state;
  const auto is_after = [&](const Time& time) { return is_before(terms_, action.time, time); };
  const auto in_one = [&](unsigned group) { return in_same(group, action.thread, observer.thread); };
  switch (action.completion) {
  case Completion::Now:
    return is_after(state.block_barrier) | (in_one(warp_size) & is_after(state.warp_barrier)) |
           (in_one(1) & is_after(observer.time));
  case Completion::Fence: return in_one(1) & is_after(state.proxy_fence);
  case Completion::Copies:
    return in_one(1) & (is_after(state.groups(action.completion).done) | is_after(observer.copied));
  // A warpgroup starts its products together, and each is one operation.
  case Completion::Products: return in_one(warpgroup_size) & is_after(state.groups(action.completion).done);
  case Completion::BulkReads:
  case Completion::BulkWrites: return in_one(1) & is_after(state.groups(action.completion).done);
  case Completion::Phase: break;
  }
  Term is_seen = terms_.truth(false);
  for (const auto& [channel, is_meant, number] : action.phases)
    is_seen |= is_meant & less(number, protocols_[channel].seen(state.channels[channel]));
  return is_seen;
}

Term HappensBefore::at_event(llvm::ArrayRef<const SyncEvent*> events, const Time& time, const Triple& thread,
                             llvm::function_ref<Term(const Observer&)> holds) {
  Term all = terms_.truth(true);
  for (const SyncEvent* event : events) {
    const Time& own = event->when.time;
    if (is_same_time(terms_, own, time).is_false() || --witnesses_left_ < 0) continue;
    Witness witness = given_thread(thread);
    for (const auto& [counter, iteration] : llvm::zip(own, time))
      if (counter->is_variable()) witness.renaming.set(counter, iteration);
    const Observer there = observer(event->when, witness.renaming);
    all &= implies(is_same_time(terms_, there.time, time), witness.renaming(event->path_condition) & holds(there));
  }
  return all;
}

Term HappensBefore::at_arrival(std::size_t channel, Term phase, const Witness& arriver,
                               llvm::function_ref<Term(const Observer&)> holds) {
  Term any = terms_.truth(false);
  for (const SyncEvent& event : trace_.events) {
    if (!event.arrives() || event.is_on(trace_.channels[channel]).is_false()) continue;
    if (--witnesses_left_ < 0) return terms_.truth(true);
    Witness witness = given_thread(arriver.thread);
    vary_iterations(witness, event.when);
    Observer there = observer(event.when, witness.renaming);
    const SyncState::Counts& counts = there.state.channels[channel];
    const Term is_last = equal(witness.renaming(protocols_[channel].counts.lookup(&event) + event.weight()),
                               (phase + 1) * protocols_[channel].arrivals);
    const Term happens = witness.renaming(event.path_condition & event.is_on(trace_.channels[channel])) & is_last;
    // Such an arrival is made for the thread once its copies are done, and says nothing of its other accesses.
    there.copied = event.is(Kind::AttachCopies) ? std::exchange(there.time, {}) : counts.attached;
    if (!happens.is_false()) any |= happens & holds(there);
  }
  return any;
}

Term HappensBefore::follow_channel(const Action& action, const Observer& observer, std::size_t channel, unsigned hops) {
  const Protocol& protocol = protocols_[channel];
  const SyncState::Counts& counts = observer.state.channels[channel];
  Term result = terms_.truth(true);
  if (!protocol.is_regular() || counts.waits.constant() == 0) return result;
  const Term phase = protocol.seen(counts) - 1;
  const auto ask = [&](const Witness& witness, Term is_found, Term is_near) {
    const Term arrives = witness.exists & is_near & is_among(protocol.arrivers, rank_of(witness.thread));
    const auto is_unordered = [&](const Observer& there) { return follow(action, there, hops - 1, Link::None); };
    result &= implies(non_negative(phase) & is_found, arrives & at_arrival(channel, phase, witness, is_unordered));
  };

  if (action.completion != Completion::Phase) {
    const Term rank = rank_of(action.thread);
    ask(given_thread(action.thread), is_among(protocol.arrivers, rank), terms_.truth(true));
    llvm::BitVector covered = protocol.arrivers;
    for (const unsigned group : {warp_size, warpgroup_size}) {
      const llvm::BitVector near = widened(protocol.arrivers, group);
      if (near == std::exchange(covered, near)) continue;
      const Witness witness = any_thread();
      ask(witness, is_among(near, rank), in_same(group, witness.thread, action.thread));
    }
    if (covered.all() && roles_[channel].size() == 1) return result;
  }
  for (const llvm::BitVector& role : roles_[channel]) {
    const Witness witness = any_thread();
    ask(witness, terms_.truth(true), is_among(role, rank_of(witness.thread)));
  }
  return result;
}

Term HappensBefore::follow(const Action& action, const Observer& observer, unsigned hops, Link last) {
  Term result = ~is_known(action, observer);
  if (hops == 0 || result.is_false()) return result;
  for (const std::size_t channel : llvm::seq(protocols_.size()))
    result &= follow_channel(action, observer, channel, hops);

  // A barrier passes on what any of its threads has waited for: its own groups, or a phase.
  llvm::SmallVector<Triple> threads;
  if (is_grouped(action.completion) || action.completion == Completion::Fence) threads.push_back(action.thread);
  const std::size_t own = threads.size();
  if (action.completion == Completion::Phase || hops > 1)
    for (const unsigned leader : leaders_) threads.push_back(context_.tables.index_of(terms_.constant(leader)));
  const auto through = [&](Link link) {
    return [&, link](const Observer& there) { return follow(action, there, hops - 1, link); };
  };
  const SyncState& state = observer.state;
  if (last != Link::BlockBarrier && !is_start(state.block_barrier))
    for (const Triple& thread : threads)
      result &= at_event(block_barriers_, state.block_barrier, thread, through(Link::BlockBarrier));
  if (last != Link::None || state.warp_barrier == state.block_barrier) return result;
  for (auto&& [index, thread] : llvm::enumerate(threads)) {
    // The leader of the observer's own warp.
    if (index >= own)
      thread = context_.tables.index_of(quotient(rank_of(observer.thread), warp_size) * warp_size +
                                        leaders_[index - own] % warp_size);
    result &= implies(in_same(warp_size, thread, observer.thread),
                      at_event(warp_barriers_, state.warp_barrier, thread, through(Link::WarpBarrier)));
  }
  return result;
}

Term HappensBefore::unordered(const Action& action, const Observer& observer, unsigned hops) {
  witnesses_left_ = max_witnesses;
  return follow(action, observer, hops, Link::None);
}

Term HappensBefore::unfenced(Action store, const Observer& observer, unsigned hops) {
  witnesses_left_ = max_witnesses;
  const Term by_reader = at_event(proxy_fences_, observer.state.proxy_fence, observer.thread,
                                  [&](const Observer& there) { return follow(store, there, hops, Link::None); });
  store.completion = Completion::Fence;
  return by_reader & unordered(store, observer, hops);
}

bool HappensBefore::rules_out(Term given, llvm::function_ref<Term(unsigned)> formula) {
  if (given.is_false()) return true;
  const unsigned most = !protocols_.empty() ? max_hops : has_groups_ ? 1 : 0;
  // Most pairs have a barrier between them that takes no solver to see.
  if (most > 0 && (given & formula(0)).is_false()) return true;
  for (unsigned hops = protocols_.empty() ? most : 0; hops <= most; ++hops)
    if (context_.rules_out(given & formula(hops))) return true;
  return false;
}

} // namespace ferrule::proof
