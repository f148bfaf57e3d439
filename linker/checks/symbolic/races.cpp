// Races. Two symbolic threads stand for any two, and each pair of accesses to one array is a question of its own:
//
//   tile[t] = x[i];  __syncthreads();  y[i] = tile[255 - t];
//
// The store with itself: are there threads t and u of one block, t != u, with 4 t = 4 u? No. The store with the load:
// 4 t = 4 (255 - u) can hold, but one happens before the other. A pair that the solver cannot
// rule out gets two more chances: a load whose value has no influence, and two stores of one value, are harmless.
//
// An asynchronous access lasts from its instruction to the wait for it, so it can race with its own thread too. In
// shared memory, whole groups of accesses (footprint.hpp) are tried before their members are.
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/checks/symbolic/checks.hpp"
#include "linker/proof/explain/explain.hpp"
#include "linker/proof/footprint.hpp"
#include "linker/proof/influence.hpp"
#include "linker/proof/order/writers.hpp"
#include "linker/proof/overlap.hpp"
#include "linker/proof/value_numbers.hpp"
#include "linker/report/wording.hpp"

namespace ferrule::proof {
namespace {

constexpr std::size_t max_pairs = 2'000'000;

/// The threads that the two accesses may come from without a race, if they are not ordered.
AtomicScope common_scope(const SymbolicAccess& a, const SymbolicAccess& b) {
  return is_atomic(a.kind) && is_atomic(b.kind) ? std::min(a.scope, b.scope) : AtomicScope::Thread;
}

template <class Other> Term are_equal(Terms& terms, const Lanes& ours, const Lanes& theirs, Other& other) {
  Term same = terms.truth(true);
  for (const auto& [one, two] : llvm::zip(ours, theirs)) same &= equal(one, other(two));
  return same;
}

bool is_synchronous(const SymbolicAccess& access) { return access.completion == Completion::Now; }

bool needs_proxy_fence(const SymbolicAccess& earlier, const SymbolicAccess& later) {
  return is_synchronous(earlier) && writes(earlier.kind) && !earlier.is_to_mbarrier && later.is_in_async_proxy &&
         reads(later.kind);
}

class RaceCheck {
public:
  RaceCheck(ProofContext& context, Concurrency& concurrency, const BoundsResult& bounds)
      : context_(context), terms_(context.terms), function_(context.function), order_(concurrency.order),
        faults_(concurrency.faults), trace_(bounds.in_bounds), bounds_(bounds),
        in_block_(context, trace_, OtherThread::Where::SameBlock),
        anywhere_(context, trace_, OtherThread::Where::Anywhere),
        findings_(discharge_unreached(context, trace_, Property::Races)) {}

  RaceResult run(Memories memories) {
    llvm::MapVector<const Region*, std::vector<const SymbolicAccess*>> shared;
    std::vector<const SymbolicAccess*> global;
    std::optional<Finding> unfit;
    bool is_all_known = llvm::none_of(trace_.unmodelled, [&](const llvm::Instruction* instruction) {
      const auto unmodelled = function_.effects(*instruction).unmodelled;
      return !unmodelled || (unmodelled->writes() & spaces::shared) != 0;
    });
    for (const SymbolicAccess& access : trace_.accesses) {
      const std::string reason = why_unfit(access);
      if (!reason.empty() && !unfit) unfit = Finding::undecided(reason, location_of(*access.instruction));
      is_all_known &=
          reason.empty() || (access.region != nullptr && access.region->visibility == Region::Visibility::Grid);
      if (access.region == nullptr || access.region->visibility == Region::Visibility::Thread ||
          access.region->is_input)
        findings_.record({access.instruction, access.part}, reason.empty());
      else
        (access.region->visibility == Region::Visibility::Block ? shared[access.region] : global).push_back(&access);
    }
    if (unfit) findings_.add(std::move(*unfit));
    const bool is_fit = !findings_.has(Finding::Kind::Undecided);

    Regions race_free;
    for (const auto& [region, accesses] : shared)
      if (region->layout && check_shared(accesses) && is_all_known) race_free.insert(region);
    if (memories == Memories::All && is_fit) {
      // A pipeline's proofs may have left little.
      const bool is_spent = !shared.empty() && findings_.all().empty();
      const std::int64_t left = context_.solver.work_left();
      const Solver::Allowance allowance(context_.solver, is_spent ? std::max(left, 3 * Solver::reduced_budget) : left);
      check_global(global);
    }
    if (findings_.has(Finding::Kind::Undecided) && !findings_.has(Finding::Kind::Certain) && memories == Memories::All)
      if (auto fault = faults_.search(Property::Races)) findings_.add(std::move(*fault));
    return {std::move(findings_), std::move(race_free)};
  }

  bool rules_out_global_races() {
    wants_examples_ = false;
    std::vector<const SymbolicAccess*> earlier;
    for (const SymbolicAccess& access : trace_.accesses) {
      if (!why_unfit(access).empty()) return false;
      if (access.region == nullptr || access.region->visibility != Region::Visibility::Grid || access.region->is_input)
        continue;
      earlier.push_back(&access);
      if (!llvm::all_of(earlier, [&](const SymbolicAccess* other) { return compare(*other, access); })) return false;
    }
    return true;
  }

private:
  bool should_stop() {
    if (findings_.has(Finding::Kind::Undecided)) context_.solver.reduce_budget();
    return has_enough(findings_) || (!findings_.all().empty() && context_.solver.is_exhausted());
  }

  bool compare(const SymbolicAccess& a, const SymbolicAccess& b) {
    if (++pairs_ > max_pairs) throw Undecided{"it has too many accesses to compare"};
    OtherThread& other = a.region->visibility == Region::Visibility::Block ? in_block_ : anywhere_;
    if (!may_conflict(a, b) || is_race_free(a, b, other)) return true;
    findings_.leave_open({b.instruction, b.part});
    return false;
  }

  void check_global(llvm::ArrayRef<const SymbolicAccess*> accesses) {
    for (const auto& [index, second] : llvm::enumerate(accesses)) {
      for (const SymbolicAccess* first : accesses.take_front(index + 1))
        if (!compare(*first, *second) && should_stop()) return;
      findings_.discharge({second->instruction, second->part});
    }
  }

  /// Returns whether these accesses to one array are free of races.
  bool check_shared(llvm::ArrayRef<const SymbolicAccess*> accesses) {
    if (has_enough(findings_)) return false;
    bool holds = true;
    const std::vector<AccessGroup> groups = group_accesses(context_.tables, accesses);
    for (const auto& [index, later] : llvm::enumerate(groups)) {
      for (const AccessGroup& earlier : llvm::ArrayRef(groups).take_front(index + 1)) {
        if (!may_conflict(earlier.first(), later.first()) || are_groups_race_free(earlier, later)) continue;
        for (const SymbolicAccess* second : later.members) {
          for (const SymbolicAccess* first : earlier.members) {
            if ((&earlier == &later && first > second) || compare(*first, *second)) continue;
            holds = false;
            if (should_stop()) return false;
          }
        }
      }
    }
    for (const SymbolicAccess* access : accesses) {
      if (!is_over_at_exit(*access)) return false;
      findings_.discharge({access->instruction, access->part});
    }
    return holds;
  }

  /// A block's shared memory goes to another block as soon as its threads have left.
  bool is_over_at_exit(const SymbolicAccess& access) {
    if (!access.is_in_async_proxy || access.completion == Completion::Products) return true;
    const Action copy = order_.action(access, unchanged_);
    Triple thread = context_.launch.thread;
    if (!copy.phases.empty() && order_.protocols()[copy.phases.front().channel].waiters.any())
      thread = context_.tables.index_of(
          terms_.constant(order_.protocols()[copy.phases.front().channel].waiters.find_first()));
    for (const Point& exit : trace_.exits) {
      Witness waiter = order_.given_thread(thread);
      order_.vary_iterations(waiter, exit.when);
      const Observer there = order_.observer(exit.when, waiter.renaming);
      if (order_.rules_out(access.path_condition & waiter.renaming(exit.path_condition),
                           [&](unsigned hops) { return order_.unordered(copy, there, hops); }))
        continue;
      findings_.doubt(concat("the block may end while a copy still uses ", describe(function_, access.region->object)),
                      *access.instruction);
      return false;
    }
    return true;
  }

  std::string why_unfit(const SymbolicAccess& access) {
    if (access.region == nullptr)
      return context_.rules_out(access.path_condition) ? "" : "it uses a pointer whose array is not known";
    const Region& region = *access.region;
    const std::string name = describe(function_, region.object);
    if (region.is_input)
      return writes(access.kind) ? concat("it may write ", name, ", which others may be reading") : "";
    if (region.slot && context_.launch.contract.parameters[*region.slot].access() == Access::Atomic &&
        !is_atomic(access.kind))
      return concat("it accesses ", name, " without an atomic");
    // A guard lets any element of a strided array through, so only a proof tells the indices, or else `assume` may.
    const bool has_indices =
        region.layout && (region.layout->is_dense() || access.is_clipped ||
                          bounds_.findings.is_discharged({access.instruction, access.part}) ||
                          bounds_.checked_for_overflow.contains({access.instruction, access.part}));
    const bool is_assumed = region.layout && !has_indices && !context_.launch.contract.assumptions.empty();
    if (is_assumed) findings_.add(Finding::assumed(location_of(*access.instruction)));
    const bool is_located = access.tells_element && (has_indices || is_assumed);
    return is_located ? "" : concat("it is not known which element of ", name, " it accesses");
  }

  bool may_conflict(const SymbolicAccess& a, const SymbolicAccess& b) const {
    const bool is_one_array =
        a.region == b.region ||
        (a.region->slot && b.region->slot && function_.contract.allows_inplace(*a.region->slot, *b.region->slot));
    const bool is_vouched_for =
        function_.interface.is_safe && is_race_free_by_type(*a.instruction) && is_race_free_by_type(*b.instruction);
    const AtomicScope needed =
        a.region->visibility == Region::Visibility::Block ? AtomicScope::Block : AtomicScope::Device;
    return is_one_array && (writes(a.kind) || writes(b.kind)) && common_scope(a, b) < needed && !is_vouched_for;
  }

  Term is_in_scope(const OtherThread& other, AtomicScope scope) {
    if (scope == AtomicScope::Thread) return terms_.truth(false);
    const auto cluster = constant_shape(function_.contract.cluster);
    if (scope == AtomicScope::Block || !cluster) return other.in_same_block;
    Term in_same_cluster = terms_.truth(true);
    for (const auto& [ours, theirs, size] : llvm::zip(context_.launch.block, other.block, *cluster))
      in_same_cluster &= equal(quotient(ours, size), quotient(theirs, size));
    return in_same_cluster;
  }

  /// Two runs of accesses, each from its first to its last: the first thread's and the other's.
  struct Pair {
    const SymbolicAccess& first_of_ours;
    const SymbolicAccess& last_of_ours;
    const SymbolicAccess& first_of_theirs;
    const SymbolicAccess& last_of_theirs;
    OtherThread& other;

    bool is_asynchronous() const { return !is_synchronous(first_of_ours) || !is_synchronous(first_of_theirs); }
  };

  /// That both are made, and by threads that need something between them.
  Term both_happen(const Pair& pair) {
    const auto& [a, last_a, b, last_b, other] = pair;
    const AtomicScope scope = common_scope(a, b);
    return (pair.is_asynchronous() ? other.exists : other.is_other) & a.path_condition & other(b.path_condition) &
           ~is_in_scope(other, scope);
  }

  Term is_same_iteration(const SymbolicAccess& access, OtherThread& other) {
    return are_equal(terms_, access.when.time, access.when.time, other);
  }

  /// That neither happens before the other.
  Term unordered(const Pair& pair, unsigned hops) {
    const auto& [a, last_a, b, last_b, other] = pair;
    Term in_block = terms_.truth(true);
    if (!pair.is_asynchronous()) {
      // All threads pass the same barriers, so two accesses whose last barriers differ have one between them.
      const SyncState& ours = *a.when.state;
      const SyncState& theirs = *b.when.state;
      in_block = are_equal(terms_, ours.block_barrier, theirs.block_barrier, other) &
                 implies(other.in_same_warp, are_equal(terms_, ours.warp_barrier, theirs.warp_barrier, other));
      if (trace_.channels.empty()) return implies(other.in_same_block, in_block);
    }
    const auto is_not_before = [&](const SymbolicAccess& earlier, Substitution& its, const SymbolicAccess& later,
                                   Substitution& theirs) {
      if (in_block.is_false()) return in_block;
      const Action action = order_.action(earlier, its);
      const Observer observer = order_.observer(later.when, theirs);
      if (!needs_proxy_fence(earlier, later)) return order_.unordered(action, observer, hops);
      // The ghost state has only the fences that cover shared memory.
      return later.region->visibility == Region::Visibility::Block ? order_.unfenced(action, observer, hops)
                                                                   : terms_.truth(true);
    };
    in_block &= is_not_before(last_a, unchanged_, b, other.renaming());
    in_block &= is_not_before(last_b, other.renaming(), a, unchanged_);
    return implies(other.in_same_block, in_block);
  }

  bool is_ordered(const Pair& pair, Term given) {
    if (!pair.is_asynchronous() && trace_.channels.empty()) return context_.rules_out(given & unordered(pair, 0));
    return order_.rules_out(given, [&](unsigned hops) { return unordered(pair, hops); });
  }

  /// The condition for a byte in common, as far as the spans tell.
  Term may_share_byte(const Pair& pair, const Spans& ours, const Spans& theirs) {
    const Term distance = ours.base - pair.other(theirs.base);
    const Range near{theirs.extent.low - ours.extent.high, theirs.extent.high - ours.extent.low};
    if (near.low > near.high || !may_meet(near, tight_range(distance))) return terms_.truth(false);
    Term meet = within(distance, near);
    if (spans_overlap(ours, theirs, pair.is_asynchronous() ? Threads::Any : Threads::Different))
      return spans_overlap(ours, theirs, Threads::OfDifferentWarps)
                 ? meet
                 : meet & (~is_zero(distance) | pair.other.in_same_warp);
    // A copy can still meet itself, in another iteration.
    const bool may_repeat = pair.is_asynchronous() && &ours == &theirs;
    return meet & (~is_zero(distance) |
                   (may_repeat ? ~is_same_iteration(pair.first_of_ours, pair.other) : terms_.truth(false)));
  }

  bool are_groups_race_free(const AccessGroup& a, const AccessGroup& b) {
    const Pair pair{a.first(), a.last(), b.first(), b.last(), in_block_};
    if (unordered(pair, 0).is_false()) return true;
    // The solver would be asked the same again.
    if (a.members.size() * b.members.size() == 1 && a.footprint.all.empty()) return false;
    return is_ordered(pair, may_share_byte(pair, a.footprint, b.footprint) & both_happen(pair));
  }

  const Spans& spans_of(const SymbolicAccess& access) {
    const auto [entry, is_new] = spans_.try_emplace(&access);
    if (is_new) entry->second = Spans::of(context_.tables, access.offset, access.bytes, access.path_condition);
    return entry->second;
  }

  bool are_apart_by_table(const Pair& pair) {
    const SymbolicAccess& a = pair.first_of_ours;
    const SymbolicAccess& b = pair.first_of_theirs;
    if (a.region->visibility != Region::Visibility::Block) return false;
    return may_share_byte(pair, spans_of(a), spans_of(b)).is_false();
  }

  /// A condition under which any two threads that store to one place store the same.
  Term store_the_same_by_table(const SymbolicAccess& a, const SymbolicAccess& b, OtherThread& other) {
    const Term never = terms_.truth(false);
    if (!are_alike(a, b) || a.region != b.region || !a.bytes.constant()) return never;
    const Spans& ours = spans_of(a);
    const Spans& theirs = spans_of(b);
    if (ours.all.empty() || theirs.all.empty() || !spans_overlap(ours, theirs, Threads::Different)) return never;
    if (!numbers_) numbers_.emplace(context_.tables, trace_);
    // Numbers hold only until a loop's classes are split, which the first of these does for both.
    Lanes both = a.value;
    both.append(b.value);
    numbers_->of(both);
    const ValueNumbers::Numbers first = numbers_->of(a.value);
    const ValueNumbers::Numbers second = numbers_->of(b.value);
    for (const Span& span : ours.all)
      for (auto near = std::ranges::upper_bound(theirs.all, span.start, {}, &Span::end);
           near != theirs.all.end() && near->start < span.end; ++near)
        if (near->thread != span.thread && (near->start != span.start || first[span.thread] != second[near->thread]))
          return never;
    return other.in_same_block & ~other.is_same & is_same_iteration(a, other) & is_same_iteration(b, other) &
           equal(ours.base, other(theirs.base));
  }

  /// If not, it says why.
  bool is_race_free(const SymbolicAccess& a, const SymbolicAccess& b, OtherThread& other) {
    const Pair pair{a, a, b, b, other};
    if ((unordered(pair, 0) & ~is_in_scope(other, common_scope(a, b))).is_false() || are_apart_by_table(pair))
      return true;
    Term race = overlap(a, b, other);
    if (race.is_false()) return true;
    // Within one block, much of what the two threads compute is plainly the same.
    if (&other == &anywhere_ && are_blocks_apart(context_, a, b, other)) return is_race_free(a, b, in_block_);
    if (are_apart(context_, a, b, other)) {
      if (!pair.is_asynchronous()) return true;
      race &= other.is_same;
    }
    race &= both_happen(pair);
    // They help a proof, and hinder the search for an example.
    const Term hints = beyond(consequences_of_overlap(context_, a, b, other), race);
    race &= hints;
    if (&a == &b && pair.is_asynchronous()) race &= ~(other.is_same & is_same_iteration(a, other));
    race &= ~store_the_same_by_table(a, b, other);
    const Term loops = facts_of_loops(terms_, trace_, a.when) & other(facts_of_loops(terms_, trace_, b.when));
    if (is_ordered(pair, race & loops)) return true;

    const Term in_any_order = race;
    race &= is_used(trace_, a) & other(is_used(trace_, b));
    if (are_alike(a, b)) race &= ~(equal(a.offset, other(b.offset)) & are_equal(terms_, a.value, b.value, other));
    if (race != in_any_order && is_ordered(pair, race & loops)) return true;
    const Term assumed = context_.launch.assumptions(race);
    race &= assumed;
    if (!assumed.is_true() && is_ordered(pair, race)) return holds_by(assumed, a);
    if (!wants_examples_) return false;
    race = beyond(race, hints) & unordered(pair, 1);

    // Lanes of one warp often get away with it.
    std::optional<Counterexample> example(std::in_place, context_, race & ~other.in_same_warp, &other);
    const Answer across_warps = example->answer;
    if (across_warps != Answer::Sat) example.emplace(context_, race & other.in_same_warp, &other);
    if (across_warps == Answer::Unsat && example->answer == Answer::Unsat) return holds_by(assumed, a);
    std::optional<Finding> finding =
        example->answer == Answer::Sat ? faults_.try_launch(*example, Property::Races) : std::nullopt;
    if (!finding && example->answer == Answer::Sat)
      finding = explain_race_by_data(context_, trace_, a, b, race, *example, across_warps != Answer::Sat);
    if (finding)
      findings_.add(std::move(*finding));
    else
      findings_.doubt(why_undecided(context_,
                                    concat("whether two threads race on ", describe(function_, a.region->object)),
                                    a.offset + b.offset),
                      *b.instruction);
    return false;
  }

  /// Of a race that is ruled out, given what the `assume` clauses say.
  bool holds_by(Term assumed, const SymbolicAccess& access) {
    if (!assumed.is_true()) findings_.add(Finding::assumed(location_of(*access.instruction)));
    return assumed.is_true();
  }

  /// Whether they are stores for which equal words mean equal bytes. Assembly may have constants in its text.
  static bool are_alike(const SymbolicAccess& a, const SymbolicAccess& b) {
    if (a.kind != AccessKind::Store || b.kind != AccessKind::Store || a.bytes != b.bytes || a.value.empty() ||
        a.value.size() != b.value.size())
      return false;
    const auto* first = llvm::dyn_cast<llvm::CallBase>(a.instruction);
    const auto* second = llvm::dyn_cast<llvm::CallBase>(b.instruction);
    return first == nullptr ? second == nullptr
                            : second != nullptr && first->getCalledOperand() == second->getCalledOperand();
  }

  ProofContext& context_;
  Terms& terms_;
  const CheckedFunction& function_;
  HappensBefore& order_;
  FaultSearch& faults_;
  const Trace& trace_;
  const BoundsResult& bounds_;
  OtherThread in_block_;
  OtherThread anywhere_;
  Substitution unchanged_;
  std::map<const SymbolicAccess*, Spans> spans_;
  std::optional<ValueNumbers> numbers_;
  std::size_t pairs_ = 0;
  bool wants_examples_ = true;
  Findings findings_;
};

} // namespace

RaceResult check_races(ProofContext& context, Concurrency& concurrency, const BoundsResult& bounds, Memories memories) {
  return RaceCheck(context, concurrency, bounds).run(memories);
}

bool are_global_races_ruled_out(ProofContext& context, Concurrency& concurrency, const BoundsResult& bounds) {
  return RaceCheck(context, concurrency, bounds).rules_out_global_races();
}

} // namespace ferrule::proof
