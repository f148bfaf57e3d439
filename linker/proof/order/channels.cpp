#include "linker/proof/order/channels.hpp"

#include "linker/proof/footprint.hpp"
#include "linker/report/wording.hpp"

#include <numeric>
#include <set>

namespace ferrule::proof {
namespace {

using Kind = Synchronisation::Kind;

struct Place {
  const Region* region;
  Integer offset;
  /// An mbarrier that is invalidated and initialised again is another one. This is the step of that, or zero.
  std::uint32_t since = 0;

  auto operator<=>(const Place&) const = default;
};

constexpr std::size_t max_slots = 64;
constexpr std::size_t max_channels = 32;
// The hardware's limits
constexpr Integer named_barriers = 16;
constexpr Integer max_count = power_of_two(20) - 1;

bool uses_phases(const SyncEvent& event) {
  return event.is_on_channel() && !event.is(Kind::Initialise) && !event.is(Kind::Invalidate);
}

/// When the mbarrier at that offset was last invalidated before the event, outside any loop.
std::uint32_t start_of_life(const Trace& trace, const SyncEvent& event, Integer offset) {
  std::uint32_t since = 0;
  for (const SyncEvent& end : trace.events)
    if (end.is(Kind::Invalidate) && end.region == event.region && end.place.constant() == offset &&
        end.when.step < event.when.step && end.when.counters().empty())
      since = end.when.step;
  return since;
}

/// The places that an event can reach: a set for each value of the thread's own part. Nothing if they cannot be listed.
std::optional<std::vector<std::vector<Place>>> rings_of(ProofContext& context, const Trace& trace,
                                                        const SyncEvent& event) {
  const auto [own, rest] = split_by_thread(context.tables, event.place);
  const ThreadTables::Table* starts = context.tables.of(own);
  auto steps = values_of(rest, {}, max_slots);
  if (starts == nullptr || !steps || (event.what.is_about_mbarrier() && event.region == nullptr)) return std::nullopt;
  // A counter's range includes the iteration in which its loop only tests and ends.
  while (steps->size() > 1 && context.rules_out(event.path_condition & is_zero(rest - steps->back())))
    steps->pop_back();
  std::set<Integer> distinct;
  const llvm::BitVector threads = context.tables.possibly(event.path_condition);
  for (const unsigned thread : threads.set_bits()) distinct.insert((*starts)[thread]);
  std::vector<std::vector<Place>> rings;
  for (const Integer start : distinct) {
    // Named barriers do not take turns.
    for (const auto& [index, step] : llvm::enumerate(*steps)) {
      if (index == 0 || event.region == nullptr) rings.emplace_back();
      rings.back().emplace_back(event.region, start + step, start_of_life(trace, event, start + step));
    }
  }
  return rings;
}

/// Joins those that share a place.
void add_ring(std::vector<std::set<Place>>& rings, llvm::ArrayRef<Place> places) {
  std::set<Place> joined(places.begin(), places.end());
  std::erase_if(rings, [&](const std::set<Place>& ring) {
    if (llvm::none_of(places, [&](const Place& place) { return ring.contains(place); })) return false;
    joined.insert(ring.begin(), ring.end());
    return true;
  });
  rings.push_back(std::move(joined));
}

void decide_unit(const Trace& trace, Channel& channel) {
  llvm::SmallVector<Term> sizes;
  for (const SyncEvent& event : trace.events)
    if (event.bytes && channel.users.contains(event.instruction)) sizes.push_back(event.bytes);
  channel.counts_copies = !sizes.empty() && llvm::all_equal(sizes) && !sizes.front().constant() &&
                          sizes.front()->range.low > 0 &&
                          (sizes.front()->sources & ~(on::size | on::free_value | on::block)) == 0;
}

class ProtocolInference {
public:
  ProtocolInference(ProofContext& context, const Trace& trace, std::size_t index)
      : context_(context), trace_(trace), channel_(trace.channels[index]), index_(index) {
    for (const SyncEvent& event : trace.events)
      if (channel_.users.contains(event.instruction)) events_.push_back(&event);
  }

  Protocol run() {
    protocol_.place = events_.front()->instruction;
    for (const SyncEvent* event : events_) {
      const SyncState::Counts& counts = counts_at(*event);
      const Term count = event->is(Kind::Deliver) ? counts.delivered : counts.arrivals;
      protocol_.counts[event] = context_.simplified(event->is(Kind::Poll) ? counts.waits : count, happens(*event));
    }
    protocol_.arrivers = threads_that([](const SyncEvent& event) { return event.arrives(); });
    protocol_.waiters = threads_that([](const SyncEvent& event) { return event.waits(); });
    protocol_.deliverers = threads_that([](const SyncEvent& event) { return event.is(Kind::Deliver); });
    if (count_arrivals() && count_bytes() &&
        llvm::all_of(events_, [this](const SyncEvent* event) { return is_in_turn(*event); }))
      find_lead();
    return std::move(protocol_);
  }

private:
  Term happens(const SyncEvent& event) const { return event.path_condition & event.is_on(channel_); }
  const SyncState::Counts& counts_at(const SyncEvent& event) const { return event.when.state->channels[index_]; }
  bool always(const SyncEvent& event, Term holds) { return context_.rules_out(happens(event) & ~holds); }
  Term size_of(const SyncEvent& event) const {
    return channel_.counts_copies ? context_.terms.constant(1) : event.bytes;
  }

  llvm::BitVector threads_that(llvm::function_ref<bool(const SyncEvent&)> does) {
    llvm::BitVector threads(context_.tables.threads());
    for (const SyncEvent* event : events_)
      if (does(*event)) threads |= context_.tables.possibly(happens(*event));
    return threads;
  }

  bool fail(const std::string& question, const SyncEvent& event) {
    protocol_.flaw = concat("it is not known ", question, ' ', describe(context_, channel_));
    protocol_.place = event.instruction;
    return false;
  }

  /// The arrivals that a phase takes. Nothing unless all agree on it.
  std::optional<Integer> stated_count() {
    std::set<std::optional<Integer>> counts;
    for (const SyncEvent& event : trace_.events) {
      if (event.is(Kind::Barrier) && channel_.users.contains(event.instruction))
        counts.insert(event.count ? event.count.constant() : context_.tables.threads());
      if (event.is(Kind::Initialise) && event.region == channel_.region &&
          !context_.rules_out(event.path_condition & channel_.contains(event.region, event.place)))
        counts.insert(event.count.constant());
    }
    return counts.size() == 1 ? *counts.begin() : std::nullopt;
  }

  bool count_arrivals() {
    const std::optional<Integer> count = stated_count();
    const Integer threads = protocol_.arrivers.count();
    const auto is_in_whole_warp = [&](unsigned thread) {
      const unsigned first = thread - thread % warp_size;
      return first + warp_size <= protocol_.arrivers.size() &&
             protocol_.arrivers.find_first_unset_in(first, first + warp_size) < 0;
    };
    if (channel_.region == nullptr && channel_.first >= named_barriers)
      return fail("what a GPU, which has sixteen barriers, does at", *events_.front());
    if (!count || *count > max_count || threads == 0 || *count < threads || *count % threads != 0 ||
        (channel_.region == nullptr &&
         (*count != threads || !llvm::all_of(protocol_.arrivers.set_bits(), is_in_whole_warp))))
      return fail("that the threads which arrive make up the count of", *events_.front());
    protocol_.arrivals = *count / threads;
    return true;
  }

  /// Each thread that expects bytes has expected its share by its last arrival at the phase.
  bool count_bytes() {
    const auto expects = [](const SyncEvent& event) { return event.bytes && !event.is(Kind::Deliver); };
    const llvm::BitVector expecters = threads_that(expects);
    if (expecters.none() && protocol_.deliverers.none()) return true;
    const Term is_expecter = is_among(expecters, context_.launch.thread_rank());
    const auto expected_after = [&](const SyncEvent& event) {
      return counts_at(event).expected + (expects(event) ? size_of(event) : context_.terms.constant(0));
    };
    std::optional<Integer> share;
    for (const SyncEvent* event : events_) {
      if (!event->arrives()) continue;
      const Term arrivals = protocol_.counts[event] + event->weight();
      std::vector<Integer> values;
      if (!share && context_.solver.solve(happens(*event) & is_expecter & is_zero(arrivals - protocol_.arrivals),
                                          expected_after(*event), &values) == Answer::Sat)
        share = values.front();
    }
    const Integer total = share.value_or(0) * expecters.count();
    if (total <= 0 || (total > max_count && !channel_.counts_copies) || expecters.test(protocol_.arrivers) ||
        !share_out(total))
      return fail("that copies deliver the bytes which are expected at", *events_.front());
    return llvm::all_of(events_, [&](const SyncEvent* event) {
      if (!event->arrives()) return true;
      const Term arrivals = protocol_.counts[event] + event->weight();
      const Term is_last = is_expecter & is_zero(remainder(arrivals, protocol_.arrivals));
      return always(*event, implies(is_last, equal(expected_after(*event) * protocol_.arrivals, arrivals * *share))) ||
             fail("that equally many bytes are expected in each phase of", *event);
    });
  }

  /// Guesses that each thread's share of a phase is in proportion to the sizes of all its copies.
  bool share_out(Integer total) {
    std::vector<Integer> weights(context_.tables.threads());
    for (const SyncEvent* event : events_) {
      if (!event->is(Kind::Deliver)) continue;
      const llvm::BitVector threads = context_.tables.possibly(happens(*event));
      for (const unsigned thread : threads.set_bits()) weights[thread] += size_of(*event).constant().value_or(1);
    }
    const Integer sum = std::reduce(weights.begin(), weights.end());
    std::map<Integer, llvm::BitVector> by_weight;
    for (const auto& [thread, weight] : llvm::enumerate(weights))
      if (weight > 0) by_weight.try_emplace(weight, weights.size()).first->second.set(thread);
    for (const auto& [weight, threads] : by_weight) {
      if (total * weight % sum != 0) return false;
      protocol_.shares.push_back({is_among(threads, context_.launch.thread_rank()), total * weight / sum});
    }
    return sum > 0;
  }

  bool is_in_turn(const SyncEvent& event) {
    if (event.is(Kind::Poll)) return true;
    const Term count = protocol_.counts[&event];
    const Term phase = protocol_.phase_of(event);
    Substitution same;
    Term holds = equal(event.place, channel_.place_of(phase));
    if (event.arrives())
      holds &= non_negative(event.weight() - 1) & at_most(count + event.weight(), (phase + 1) * protocol_.arrivals);
    if (event.is(Kind::Deliver))
      holds &= non_negative(size_of(event) - 1) & protocol_.owes_bytes(count + size_of(event) - 1, phase + 1, same);
    return always(event, holds) || fail("that each phase in turn gets its arrivals and its bytes at", event);
  }

  bool waits_in_turn(const SyncEvent& event) {
    if (!event.is(Kind::Poll)) return true;
    const Term phase = protocol_.phase_of(event);
    const Term names_phase = event.parity
                                 ? equal(event.parity, remainder(quotient(phase, channel_.slots), 2))
                                 : equal(quotient(event.token, protocol_.arrivals), phase) & non_negative(phase);
    return always(event, equal(event.place, channel_.place_of(phase)) & names_phase);
  }

  /// A new mbarrier looks as if a phase of odd parity had just ended. Producers use that to fill a ring without
  /// waiting.
  void find_lead() {
    const SyncEvent* stray = nullptr;
    for (const Integer lead : {Integer{0}, channel_.slots}) {
      protocol_.lead = lead;
      const auto found = llvm::find_if_not(events_, [this](const SyncEvent* event) { return waits_in_turn(*event); });
      if (found == events_.end()) return;
      if (stray == nullptr) stray = *found;
    }
    fail("that a thread waits for each phase in turn of", *stray);
  }

  ProofContext& context_;
  const Trace& trace_;
  const Channel& channel_;
  std::size_t index_;
  std::vector<const SyncEvent*> events_;
  Protocol protocol_;
};

} // namespace

std::vector<Channel> find_channels(ProofContext& context, const Trace& trace) {
  std::vector<std::set<Place>> rings;
  llvm::MapVector<const llvm::Instruction*, std::vector<Place>> reached;
  for (const SyncEvent& event : trace.events) {
    if (!uses_phases(event)) continue;
    const auto own = rings_of(context, trace, event);
    // It could be on any channel, and upset its counts.
    if (!own) return {};
    for (const std::vector<Place>& ring : *own) {
      add_ring(rings, ring);
      reached[event.instruction].push_back(ring.front());
    }
  }
  if (rings.size() > max_channels) return {};
  std::ranges::sort(rings, {},
                    [](const std::set<Place>& ring) { return std::pair(ring.begin()->offset, ring.begin()->since); });

  std::vector<Channel> channels;
  for (const std::set<Place>& ring : rings) {
    Channel& channel = channels.emplace_back(ring.begin()->region, ring.begin()->offset, 1, std::ssize(ring));
    if (ring.size() > 1) channel.stride = std::next(ring.begin())->offset - channel.first;
    for (const auto& [slot, place] : llvm::enumerate(ring))
      if (channel.stride <= 0 || place.region != channel.region ||
          place.offset != channel.first + slot * channel.stride)
        return {};
    const auto is_on_it = [&](const Place& place) { return ring.contains(place); };
    for (const auto& [instruction, places] : reached)
      if (llvm::any_of(places, is_on_it)) channel.users[instruction] = llvm::all_of(places, is_on_it);
    // An instruction that is on several channels is told to one by its address alone.
    const auto is_reused = [](const Place& place) { return place.since != 0; };
    if (llvm::any_of(rings, [&](const auto& other) { return llvm::any_of(other, is_reused); }) &&
        llvm::is_contained(llvm::make_second_range(channel.users), false))
      return {};
    decide_unit(trace, channel);
  }
  return channels;
}

Term Protocol::phase_of(const SyncEvent& event) const {
  const Term count = counts.lookup(&event);
  if (event.is(Kind::Poll)) return count - lead;
  if (!event.is(Kind::Deliver)) return quotient(count, arrivals);
  Term phase = quotient(count, shares.front().bytes);
  for (const Share& share : llvm::drop_begin(shares))
    phase = choose(share.is_among, quotient(count, share.bytes), phase);
  return phase;
}

Term Protocol::owes_bytes(Term delivered, Term phases, Substitution& thread) const {
  Term owes = phases->pool->truth(false);
  for (const Share& share : shares) owes |= thread(share.is_among) & less(delivered, phases * share.bytes);
  return owes;
}

Protocol infer_protocol(ProofContext& context, const Trace& trace, std::size_t channel) {
  return ProtocolInference(context, trace, channel).run();
}

std::string describe(const ProofContext& context, const Channel& channel) {
  if (channel.region == nullptr) return concat("barrier ", to_string(channel.first));
  return concat("an mbarrier in ", describe(context.function, channel.region->object));
}

} // namespace ferrule::proof
