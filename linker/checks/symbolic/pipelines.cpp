// That the phases of each channel are what its protocol takes them to be, and that no thread waits for ever.
//
// An mbarrier knows only the parity of its phase. So counting is right only if nobody laps anybody:
//
//   - an arrival or a copy for a phase comes after the end of that mbarrier's previous phase, or it would count there;
//   - a wait for a phase comes before the end of that mbarrier's next phase, or it would see the wrong parity.
//
// Each is shown by happens-before, which in turn takes the counting to be right. That is no circle: the first event of
// a run to break either rule would have only well-behaved events before it, and they would put it in order.
//
// A wait ends if the arrivals and bytes of its phase are made at all, and are not held up by the wait itself. For the
// latter, suppose a deadlock, and take the first incomplete phase of each channel. One that is waited for lacks some
// arrival, whose thread is held at a wait for another of these phases. The solver shows that no such circle exists.
#include "frontends/ir/lines.hpp"
#include "linker/checks/symbolic/checks.hpp"
#include "linker/proof/footprint.hpp"
#include "linker/proof/order/writers.hpp"
#include "linker/report/wording.hpp"

namespace ferrule::proof {
namespace {

using Kind = Synchronisation::Kind;

constexpr std::size_t few_uses = 8;
/// A loop that may have no end must do its part for a phase at least this often.
constexpr int iterations_per_phase = 1024;

/// An event, as far as it is on one channel.
struct Use {
  const SyncEvent* event;
  std::size_t channel;
  Term happens;
  Term phase;

  bool completes() const { return event->arrives() || event->is(Kind::Deliver); }
};

class PipelineCheck {
public:
  PipelineCheck(ProofContext& context, HappensBefore& order)
      : context_(context), terms_(context.terms), order_(order), trace_(order.trace()), protocols_(order.protocols()) {}

  std::optional<Finding> run() {
    if (is_understood() &&
        llvm::all_of(llvm::seq(protocols_.size()), [this](std::size_t channel) { return is_set_up(channel); }) &&
        llvm::all_of(uses_, [this](const Use& use) { return is_in_phase(use) && is_in_time(use) && is_answered(use); }))
      rule_out_circles();
    return std::move(doubt_);
  }

private:
  bool fail(std::string reason, const llvm::Instruction& place) {
    doubt_ = Finding::undecided(std::move(reason), location_of(place));
    return false;
  }
  bool fail(const char* question, const Use& use) {
    return fail(concat("it is not known ", question, ' ', describe(context_, trace_.channels[use.channel])),
                *use.event->instruction);
  }

  bool is_understood() {
    for (const Protocol& protocol : protocols_)
      if (!protocol.is_regular()) return fail(protocol.flaw, *protocol.place);
    // Any poll may be repeated until it succeeds, so each is taken for a wait.
    for (const SymbolicAccess& poll : trace_.accesses)
      if (poll.is_to_mbarrier && poll.kind == AccessKind::AtomicLoad &&
          !llvm::is_contained(llvm::map_range(trace_.events, std::mem_fn(&SyncEvent::instruction)), poll.instruction))
        return fail("it is not known which phase of an mbarrier is tested here", *poll.instruction);
    for (const SyncEvent& event : trace_.events) {
      if (!event.is_on_channel() || event.is(Kind::Initialise) || event.is(Kind::Invalidate)) continue;
      Term is_stray = event.path_condition;
      for (const auto& [index, channel] : llvm::enumerate(trace_.channels)) {
        const Term is_on = event.is_on(channel);
        if (is_on.is_false()) continue;
        is_stray &= ~is_on;
        uses_.push_back({&event, index, event.path_condition & is_on, protocols_[index].phase_of(event)});
      }
      if (!context_.rules_out(is_stray))
        return fail(context_.tables.threads() == 0
                        ? "mbarriers and named barriers are proved only for a block of constant size"
                        : "it is not known which mbarrier or named barrier this is",
                    *event.instruction);
    }
    return true;
  }

  auto uses_of(std::size_t channel) const {
    return llvm::make_filter_range(uses_, [channel](const Use& use) { return use.channel == channel; });
  }

  Witness anyone_at(const Moment& moment) {
    Witness witness = order_.any_thread();
    order_.vary_iterations(witness, moment);
    witness.exists &= witness.renaming(facts_of_loops(terms_, trace_, moment));
    return witness;
  }

  /// A named barrier is not in use when the whole block meets at its number.
  bool has_own_number(std::size_t channel) {
    for (const SyncEvent& barrier : trace_.events) {
      if (!barrier.is_of_block || barrier.place.constant() != trace_.channels[channel].first) continue;
      for (const Use& use : uses_of(channel)) {
        Witness witness = anyone_at(barrier.when);
        if (!context_.rules_out(use.happens & ~is_before(terms_, substituted(barrier.when.time, witness.renaming),
                                                         use.event->when.time)))
          return fail("that the whole block does not meet while some of its threads use", use);
      }
    }
    return true;
  }

  bool is_reused() const {
    return llvm::any_of(trace_.events, [](const SyncEvent& event) { return event.is(Kind::Invalidate); });
  }

  /// Whether the access is one of the channel's own, or else to another mbarrier than the channel's.
  bool is_of_life(const SymbolicAccess& access, const Channel& channel) const {
    return !is_reused() || channel.users.contains(access.instruction) ||
           context_.rules_out(access.path_condition & channel.contains(access.region, access.offset));
  }

  /// An mbarrier is initialised before all of its uses, and nothing else writes there between that and the last of
  /// them.
  bool is_set_up(std::size_t index) {
    const Channel& channel = trace_.channels[index];
    if (channel.region == nullptr) return has_own_number(index);
    const Range bytes{channel.first, channel.first + (channel.slots - 1) * channel.stride + 7};
    const auto is_on_it = [&](const SyncEvent& event) { return channel.users.contains(event.instruction); };
    const std::uint32_t first_use = llvm::find_if(trace_.events, is_on_it)->when.step;
    const std::uint32_t last_use = llvm::find_if(llvm::reverse(trace_.events), is_on_it)->when.step;
    std::vector<const SymbolicAccess*> starts;
    std::vector<const SymbolicAccess*> others;
    for (const SymbolicAccess& access : trace_.accesses) {
      if (access.region != channel.region || !may_meet(extent_of(access), bytes)) continue;
      // What an earlier mbarrier in the same place has done is like any other store. A later one starts with its own.
      const bool is_use = access.is_to_mbarrier && is_atomic(access.kind);
      if (is_use ? access.when.step > last_use || is_of_life(access, channel) : !writes(access.kind)) continue;
      const Kind kind =
          synchronisation_of(*access.instruction, effects_of(*access.instruction)).value_or(Synchronisation()).kind;
      if (kind == Kind::Invalidate && access.when.step < first_use)
        llvm::append_range(others, std::exchange(starts, {}));
      (kind == Kind::Initialise && (access.when.step < last_use || !is_reused()) ? starts : others).push_back(&access);
    }
    std::erase_if(others, [&](const SymbolicAccess* write) {
      return write->when.step < first_use &&
             llvm::all_of(
                 starts,
                 [&](const SymbolicAccess* start) {
                   return comes_after(*write, start->path_condition, start->offset, start->when);
                 });
    });
    return llvm::all_of(uses_of(index), [&](const Use& use) {
      const auto follows = [&](const SymbolicAccess* start) {
        return comes_after(*start, use.happens, use.event->place, use.event->when);
      };
      const auto is_clear_of = [&](const SymbolicAccess* write) { return comes_before(use, *write); };
      return (llvm::all_of(starts, follows) || fail("that each use comes after the initialisation of", use)) &&
             (llvm::all_of(others, is_clear_of) || fail("that no store disturbs", use));
    });
  }

  static Term reaches(const SymbolicAccess& write, Witness& witness, Term place) {
    const Term start = witness.renaming(write.offset);
    return witness.exists & witness.renaming(write.path_condition) & less(start, place + 8) &
           less(place, start + witness.renaming(write.bytes));
  }

  /// Whether the first thread, where `condition` holds, is after every such write to the mbarrier at `place`.
  bool comes_after(const SymbolicAccess& write, Term condition, Term place, const Moment& when) {
    Witness writer = anyone_at(write.when);
    return order_.rules_out(condition & reaches(write, writer, place), [&](unsigned hops) {
      return order_.unordered(order_.action(write, writer.renaming), order_.observer(when, unchanged_), hops);
    });
  }

  bool comes_before(const Use& use, const SymbolicAccess& write) {
    Witness writer = anyone_at(write.when);
    return order_.rules_out(use.happens & reaches(write, writer, use.event->place), [&](unsigned hops) {
      return order_.unordered(order_.action(*use.event, unchanged_), order_.observer(write.when, writer.renaming),
                              hops);
    });
  }

  bool is_in_phase(const Use& use) {
    if (use.event->is(Kind::Poll)) return true;
    const Term previous = use.phase - trace_.channels[use.channel].slots;
    const Action end{context_.launch.thread, {}, Completion::Phase, {{use.channel, terms_.truth(true), previous}}};
    const Observer here = order_.observer(use.event->when, unchanged_);
    return order_.rules_out(use.happens & non_negative(previous), [&](unsigned hops) {
      return order_.unordered(end, here, hops);
    }) || fail("that one phase has ended before the next gets its arrivals and bytes, at", use);
  }

  bool is_in_time(const Use& wait) {
    if (!wait.event->is(Kind::Poll)) return true;
    const Protocol& protocol = protocols_[wait.channel];
    const Term next = wait.phase + trace_.channels[wait.channel].slots;
    // A phase cannot end without the waiter, if it has yet to arrive there itself.
    const Term holds_it_up =
        is_among(protocol.arrivers, context_.launch.thread_rank()) &
        less(wait.event->when.state->channels[wait.channel].arrivals, (next + 1) * protocol.arrivals);
    Action action = order_.action(*wait.event, unchanged_);
    // A warpgroup's product is not done until all of its threads have started it.
    Action product = action;
    product.completion = Completion::Products;
    const auto is_before_all = [&](bool deliveries) {
      return llvm::all_of(uses_of(wait.channel), [&](const Use& use) {
        if (deliveries ? !use.event->is(Kind::Deliver) : !use.event->arrives()) return true;
        Witness witness = anyone_at(use.event->when);
        const Observer there = order_.observer(use.event->when, witness.renaming);
        const Term is_next = witness.exists & witness.renaming(use.happens) & equal(witness.renaming(use.phase), next);
        return order_.rules_out(wait.happens & ~holds_it_up & is_next, [&](unsigned hops) {
          return order_.unordered(action, there, hops) &
                 (order_.has_products() ? order_.unordered(product, there, hops) : terms_.truth(true));
        });
      });
    };
    return is_before_all(false) || (protocol.deliverers.any() && is_before_all(true)) ||
           fail("that a thread cannot miss the phase that it waits for, at", wait);
  }

  /// Where a thread has done all that it ever does for a phase: at an exit, or far into a loop that may have no end.
  std::vector<Point> last_chances(Term phase) {
    std::vector<Point> points(trace_.exits.begin(), trace_.exits.end());
    for (const Use& use : uses_) {
      if (!use.event->waits()) continue;
      for (const Term counter : use.event->when.counters())
        if (llvm::none_of(trace_.loops, [&](const LoopFacts& it) { return it.counter == counter && it.is_counted; }))
          points.push_back({use.happens & less((phase + 2) * iterations_per_phase, counter), use.event->when});
    }
    return points;
  }

  /// No thread ends, or goes on for ever, without having done its part for the phase.
  bool is_answered(const Use& wait) {
    if (!wait.event->waits()) return true;
    const Protocol& protocol = protocols_[wait.channel];
    // It stands for the waiter's phase, which must not be renamed with the other thread's terms.
    const Term phase = terms_.variable("", {0, Range::endless}, on::iteration);
    for (const Point& exit : last_chances(phase)) {
      Witness witness = anyone_at(exit.when);
      witness.renaming.set(phase, wait.phase);
      const SyncState::Counts counts = exit.when.state->substituted(witness.renaming).channels[wait.channel];
      const Term rank = order_.rank_of(witness.thread);
      const Term falls_short =
          (is_among(protocol.arrivers, rank) & less(counts.arrivals, (wait.phase + 1) * protocol.arrivals)) |
          protocol.owes_bytes(counts.delivered, wait.phase + 1, witness.renaming);
      if (!context_.rules_out(wait.happens & non_negative(wait.phase) & witness.exists &
                              witness.renaming(exit.path_condition) & falls_short))
        return fail("that a phase which a thread waits for ever ends, at", wait);
    }
    return true;
  }

  /// Of a deadlock, by channel: the first incomplete phase, and whether a thread is held at it.
  struct Deadlock {
    Lanes phases;
    Lanes is_awaited;
  };

  /// Some thread is held at a wait on the channel, and `later` cannot get past that.
  Term is_held_before(const Observer& later, std::size_t channel, const Deadlock& deadlock) {
    Term any = terms_.truth(false);
    for (const Use& wait : uses_of(channel)) {
      if (!wait.event->waits()) continue;
      Witness witness = anyone_at(wait.event->when);
      const Observer held = order_.observer(wait.event->when, witness.renaming);
      const Term is_near =
          order_.in_same(order_.has_products() ? warpgroup_size : warp_size, held.thread, later.thread);
      Term is_held = witness.exists & witness.renaming(wait.happens) & deadlock.is_awaited[wait.channel] &
                     equal(witness.renaming(wait.phase), deadlock.phases[wait.channel]) &
                     ((is_near & is_before(terms_, held.time, later.time)) |
                      is_before(terms_, held.time, later.state.block_barrier));
      for (const auto& [protocol, counts, phase] : llvm::zip(protocols_, held.state.channels, deadlock.phases))
        is_held &= at_most(protocol.seen(counts), phase);
      any |= is_held;
    }
    return any;
  }

  /// For each event that the channel's incomplete phase may lack: that a wait on the channel `cause` holds it up.
  Lanes ways_to_hold_up(std::size_t channel, std::size_t cause, const Deadlock& deadlock) {
    Lanes cases;
    for (const Use& use : uses_of(channel)) {
      if (!use.completes()) continue;
      Witness witness = anyone_at(use.event->when);
      cases.push_back(witness.exists & witness.renaming(use.happens) &
                      equal(witness.renaming(use.phase), deadlock.phases[channel]) &
                      is_held_before(order_.observer(use.event->when, witness.renaming), cause, deadlock));
    }
    return cases;
  }

  /// What each of those cases implies of the two phases: a producer is held up by the phase one lap back, and a
  /// consumer by the same phase.
  Term bound_on_lag(llvm::ArrayRef<Term> cases, std::size_t channel, std::size_t cause, const Deadlock& deadlock) {
    const Term lag = deadlock.phases[channel] - deadlock.phases[cause];
    const Lanes bounds = {terms_.truth(false), non_negative(lag - trace_.channels[cause].slots), non_negative(lag - 1),
                          non_negative(lag), terms_.truth(true)};
    const Term* bound = bounds.begin();
    for (const Term each : cases)
      while (!bound->is_true() && !context_.rules_out(each & ~*bound, Lemmas::Few)) ++bound;
    return deadlock.is_awaited[cause] & *bound;
  }

  void rule_out_circles() {
    if (uses_.empty()) return;
    Deadlock deadlock;
    Term is_stuck = terms_.truth(false);
    for (std::size_t channel = 0; channel < protocols_.size(); ++channel) {
      deadlock.phases.push_back(terms_.variable("", {0, Range::endless}, on::iteration));
      is_stuck |= deadlock.is_awaited.emplace_back(is_zero(terms_.variable("", {0, 1}, on::iteration)));
    }
    const auto is_impossible = [&](bool is_exact) {
      Term is_circle = is_stuck;
      for (const std::size_t channel : llvm::seq(protocols_.size())) {
        Term lacks = terms_.truth(false);
        for (const std::size_t cause : llvm::seq(protocols_.size())) {
          const Lanes cases = ways_to_hold_up(channel, cause, deadlock);
          if (!is_exact) lacks |= bound_on_lag(cases, channel, cause, deadlock);
          for (const Term each : is_exact ? cases : Lanes()) lacks |= each;
        }
        is_circle &= implies(deadlock.is_awaited[channel], lacks);
      }
      return context_.rules_out(is_circle);
    };
    // The exact question grows with the square of the number of events, and an unrolled loop has many.
    if ((uses_.size() <= few_uses || !is_impossible(/*is_exact=*/false)) && !is_impossible(/*is_exact=*/true))
      fail("that threads do not wait for each other in a circle, at", uses_.front());
  }

  ProofContext& context_;
  Terms& terms_;
  HappensBefore& order_;
  const Trace& trace_;
  llvm::ArrayRef<Protocol> protocols_;
  std::vector<Use> uses_;
  Substitution unchanged_;
  std::optional<Finding> doubt_;
};

} // namespace

std::optional<Finding> check_pipelines(ProofContext& context, HappensBefore& order) {
  return PipelineCheck(context, order).run();
}

} // namespace ferrule::proof
