// Races. Two symbolic threads stand for any two, and each pair of accesses to one array is a question of its own:
//
//   tile[t] = x[i];  __syncthreads();  y[i] = tile[255 - t];
//
// The store with itself: are there threads t and u of one block, t != u, with 4 t = 4 u? No. The store with the load:
// 4 t = 4 (255 - u) can hold, but the two lie in different barrier intervals (trace.hpp). A pair that the solver cannot
// rule out gets two more chances: a load whose value has no influence, and two stores of one value, are harmless.
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/checks/symbolic/checks.hpp"
#include "linker/proof/explain/explain.hpp"
#include "linker/proof/influence.hpp"
#include "linker/proof/overlap.hpp"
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

class RaceCheck {
public:
  RaceCheck(ProofContext& context, const BoundsResult& bounds)
      : context_(context), terms_(context.terms), function_(context.function), trace_(bounds.in_bounds),
        bounds_(bounds.findings), in_block_(context, trace_, OtherThread::Where::SameBlock),
        anywhere_(context, trace_, OtherThread::Where::Anywhere),
        findings_(discharge_unreached(context, trace_, Property::Races)) {}

  Findings run() {
    std::vector<const SymbolicAccess*> shared;
    for (const SymbolicAccess& access : trace_.accesses) {
      if (const std::string reason = why_unfit(access); !reason.empty()) {
        findings_.doubt(reason, *access.instruction);
        return std::move(findings_);
      }
      if (access.region != nullptr && access.region->visibility != Region::Visibility::Thread &&
          !access.region->is_input)
        shared.push_back(&access);
      else
        findings_.discharge({access.instruction, access.part});
    }
    std::size_t pairs = 0;
    for (const auto& [index, second] : llvm::enumerate(shared)) {
      bool holds = true;
      for (const SymbolicAccess* first : llvm::ArrayRef(shared).take_front(index + 1)) {
        if (++pairs > max_pairs) throw Undecided{"it has too many accesses to compare"};
        holds &= !may_conflict(*first, *second) || is_race_free(*first, *second);
        if (findings_.has(Finding::Kind::Undecided)) context_.solver.reduce_budget();
        if (has_enough(findings_) || (!findings_.all().empty() && context_.solver.is_exhausted()))
          return std::move(findings_);
      }
      findings_.record({second->instruction, second->part}, holds);
    }
    return std::move(findings_);
  }

private:
  std::string why_unfit(const SymbolicAccess& access) {
    if (access.region == nullptr)
      return context_.rules_out(access.path_condition) ? "" : "it uses a pointer whose array is not known";
    const Region& region = *access.region;
    const std::string name = describe(function_, region.object);
    if (region.is_input)
      return writes(access.kind) ? concat("it may write ", name, ", which others may be reading") : "";
    if (effects_of(*access.instruction).operation == Operation::AsyncCopy)
      return "it copies asynchronously, and when such a copy lands is not modelled";
    if (region.slot && context_.launch.contract.parameters[*region.slot].access() == Access::Atomic &&
        !is_atomic(access.kind))
      return concat("it accesses ", name, " without an atomic");
    // A guard lets any element of a strided array through, so only a proof tells the indices, or else `assume` may.
    const bool has_indices =
        region.layout && (region.layout->is_dense() || bounds_.is_discharged({access.instruction, access.part}));
    const bool is_assumed = region.layout && !has_indices && !context_.launch.contract.assumptions.empty();
    if (is_assumed) findings_.add(Finding::assumed(location_of(*access.instruction)));
    const bool is_located = access.tells_element && (has_indices || is_assumed);
    return is_located ? "" : concat("it is not known which element of ", name, " it accesses");
  }

  bool may_conflict(const SymbolicAccess& a, const SymbolicAccess& b) const {
    const bool is_one_array =
        a.region == b.region ||
        (a.region->slot && b.region->slot && function_.contract.allows_inplace(*a.region->slot, *b.region->slot));
    const bool is_vouched_for = function_.interface.is_safe && is_safe(*a.instruction) && is_safe(*b.instruction);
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

  /// The bytes that each thread may access, in order, if the thread alone decides them.
  using Footprint = std::vector<std::pair<Integer, std::size_t>>;

  const std::optional<Footprint>& footprint(const SymbolicAccess& access) {
    const auto [entry, is_new] = footprints_.try_emplace(&access);
    const auto* offsets = is_new && access.bytes.constant() ? context_.tables.of(access.offset) : nullptr;
    if (offsets == nullptr) return entry->second;
    Footprint& places = entry->second.emplace();
    for (const auto& [thread, is_admitted] : llvm::enumerate(context_.tables.admitted(access.path_condition)))
      if (is_admitted) places.emplace_back((*offsets)[thread], thread);
    llvm::sort(places);
    return entry->second;
  }

  bool are_apart_by_table(const SymbolicAccess& a, const SymbolicAccess& b) {
    if (a.region->visibility != Region::Visibility::Block || !footprint(a) || !footprint(b)) return false;
    const Footprint& theirs = *footprint(b);
    for (const auto& [offset, thread] : *footprint(a))
      for (auto other = llvm::lower_bound(theirs, std::pair(offset - *b.bytes.constant() + 1, std::size_t{0}));
           other != theirs.end() && other->first < offset + *a.bytes.constant(); ++other)
        if (other->second != thread) return false;
    return true;
  }

  Term is_used(const SymbolicAccess& load) {
    if (load.kind != AccessKind::Load || load.value.empty() || !load.value.front().depends_on(on::memory))
      return terms_.truth(true);
    Influence influence(load.value);
    Term used = terms_.truth(false);
    for (const ValueUse& use : trace_.uses) used |= use.path_condition & influence.on(use.value);
    return used;
  }

  /// If not, it says why.
  bool is_race_free(const SymbolicAccess& a, const SymbolicAccess& b) {
    OtherThread& other = a.region->visibility == Region::Visibility::Block ? in_block_ : anywhere_;
    const Term same_interval =
        are_equal(terms_, a.interval.of_block, b.interval.of_block, other) &
        implies(other.in_same_warp, are_equal(terms_, a.interval.of_warp, b.interval.of_warp, other));
    const Term unordered = implies(other.in_same_block, same_interval) & ~is_in_scope(other, common_scope(a, b));
    if (unordered.is_false() || are_apart_by_table(a, b)) return true;
    Term race = unordered & overlap(a, b, other);
    if (race.is_false() || are_apart(context_, a, b, other)) return true;
    race &= other.is_other & a.path_condition & other(b.path_condition);
    if (context_.rules_out(race)) return true;

    race &= is_used(a) & other(is_used(b));
    if (a.kind == AccessKind::Store && b.kind == AccessKind::Store && a.bytes == b.bytes && !a.value.empty() &&
        a.value.size() == b.value.size() && has_same_form(a, b))
      race &= ~(equal(a.offset, other(b.offset)) & are_equal(terms_, a.value, b.value, other));
    if (context_.rules_out(race)) return true;
    const Term assumed = context_.launch.assumptions(race);
    race &= assumed;
    if (!assumed.is_true() && context_.rules_out(race)) return holds_by(assumed, a);

    // Lanes of one warp often get away with it.
    std::optional<Counterexample> example(std::in_place, context_, race & ~other.in_same_warp, &other);
    const Answer across_warps = example->answer;
    if (across_warps != Answer::Sat) example.emplace(context_, race & other.in_same_warp, &other);
    if (across_warps == Answer::Unsat && example->answer == Answer::Unsat) return holds_by(assumed, a);
    if (auto finding = example->answer == Answer::Sat
                           ? explain_race(context_, trace_, a, b, race, *example, across_warps != Answer::Sat)
                           : std::nullopt)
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

  /// Equal words then mean equal bytes. Assembly may have constants in its text.
  static bool has_same_form(const SymbolicAccess& a, const SymbolicAccess& b) {
    const auto* first = llvm::dyn_cast<llvm::CallBase>(a.instruction);
    const auto* second = llvm::dyn_cast<llvm::CallBase>(b.instruction);
    return first == nullptr ? second == nullptr
                            : second != nullptr && first->getCalledOperand() == second->getCalledOperand();
  }

  ProofContext& context_;
  Terms& terms_;
  const CheckedFunction& function_;
  const Trace& trace_;
  const Findings& bounds_;
  OtherThread in_block_;
  OtherThread anywhere_;
  std::map<const SymbolicAccess*, std::optional<Footprint>> footprints_;
  Findings findings_;
};

} // namespace

Findings check_races(ProofContext& context, const BoundsResult& bounds) { return RaceCheck(context, bounds).run(); }

} // namespace ferrule::proof
