// Initialisation: each byte of shared or local memory that is read, and whose value matters, has been written before.
//
// That asks for a writer, which a solver cannot find by itself. Two ways of naming one are tried.
//
// Where threads and iterations can be listed, the stores are: each covers a known set of bytes, under some condition. A
// byte that a load may read must then have one of the conditions of the stores that cover it. This suits swizzled tiles
// and rings of stages.
//
// Otherwise the writer is computed from the byte's offset (writers.hpp). This suits sizes that are not constant, as in
// `if (t < n) s[t] = ...`, and local arrays.
#include "frontends/ir/safe_code.hpp"
#include "linker/checks/symbolic/checks.hpp"
#include "linker/proof/footprint.hpp"
#include "linker/proof/influence.hpp"
#include "linker/proof/order/writers.hpp"
#include "linker/report/wording.hpp"

namespace ferrule::proof {
namespace {

/// A loop with no more iterations than this is listed whole.
constexpr Integer max_listed_iterations = 128;
/// Of any other, this many: the first, and those just before the reader's.
constexpr Integer near_iterations = 6;
constexpr std::size_t max_covers = 4096;
constexpr std::size_t max_bases = 2048;
constexpr std::size_t max_writers = 512;
constexpr Integer max_shared_bytes = 1 << 18;

/// Some bytes that the threads of a group of stores write, in one iteration.
struct Cover {
  const SymbolicAccess* last;
  /// It is for readers in these loops.
  Lanes counters;
  Witness witness;
  /// Unless it holds, the witness is no thread of the cover that fails to write them.
  Term is_member;
  Term happens;
  Term facts;
};

/// Which covers each stretch of an array has.
class Coverage {
public:
  void add(Integer start, Integer end, unsigned cover) {
    for (auto piece = cut(start), last = cut(end); piece != last; ++piece)
      if (piece->second.empty() || piece->second.back() != cover) piece->second.push_back(cover);
  }

  void visit(Integer start, Integer end, llvm::function_ref<void(const std::vector<unsigned>&)> each) const {
    for (auto piece = std::prev(pieces_.upper_bound(start)); piece != pieces_.end() && piece->first < end; ++piece)
      each(piece->second);
  }

private:
  using Pieces = std::map<Integer, std::vector<unsigned>>;

  Pieces::iterator cut(Integer place) {
    return pieces_.try_emplace(place, std::prev(pieces_.upper_bound(place))->second).first;
  }

  Pieces pieces_ = {{-Range::endless, {}}};
};

/// Without threads, and with neighbours joined.
std::vector<Range> runs_of(const Spans& spans) {
  std::vector<Range> runs;
  for (const Span& span : spans.all) {
    if (runs.empty() || span.start > runs.back().high + 1) runs.push_back({span.start, span.start});
    runs.back().high = std::max(runs.back().high, span.end - 1);
  }
  return runs;
}

Term is_one_of(Term term, llvm::ArrayRef<Integer> chosen, llvm::ArrayRef<Integer> all) {
  Term holds = term->pool->truth(chosen.size() == all.size());
  for (std::size_t first = 0, last = 0; first < chosen.size() && !holds.is_true(); first = ++last) {
    for (const auto* next = llvm::find(all, chosen[first]) + 1; last + 1 < chosen.size() && chosen[last + 1] == *next;
         ++next)
      ++last;
    holds |= within(term, {chosen[first], chosen[last]});
  }
  return holds;
}

/// Of one array.
class RegionCheck {
public:
  RegionCheck(ProofContext& context, HappensBefore& order, const Region& region,
              std::vector<const SymbolicAccess*> stores, bool is_race_free)
      : context_(context), terms_(context.terms), order_(order), trace_(order.trace()), stores_(std::move(stores)),
        is_private_(region.visibility == Region::Visibility::Thread),
        is_in_lockstep_(is_race_free && trace_.channels.empty()) {}

  bool is_covered(const AccessGroup& loads, Term condition) {
    if (is_private_ || loads.footprint.all.empty()) return false;
    if (!std::exchange(has_covers_, true)) list_covers();
    const SymbolicAccess& load = loads.first();
    const Term base = loads.footprint.base;
    // It is taken to be in bounds.
    const Integer size = std::min(load.region->layout->axes.front().extent->range.high, max_shared_bytes);
    const auto bases =
        values_of(base, {-loads.footprint.extent.high, size - 1 - loads.footprint.extent.low}, max_bases);
    if (!bases) return false;
    std::map<std::vector<unsigned>, std::vector<Integer>> bases_by_covers;
    const std::vector<Range> runs = runs_of(loads.footprint);
    for (const Integer value : *bases)
      for (const Range& run : runs)
        if (value + run.high >= 0 && value + run.low < size)
          coverage_.visit(std::max<Integer>(value + run.low, 0), std::min(value + run.high + 1, size),
                          [&](const std::vector<unsigned>& covers) {
                            std::vector<Integer>& values = bases_by_covers[covers];
                            if (values.empty() || values.back() != value) values.push_back(value);
                          });

    return rules_out(load, condition, [&](unsigned most_hops) {
      // Longer chains, for so many stores at once, would take the budget that one good guess needs.
      const unsigned hops = std::min(most_hops, 1U);
      Term misses = terms_.truth(false);
      std::map<unsigned, Term> failures;
      for (const auto& [covers, values] : bases_by_covers) {
        Term all_fail = is_one_of(base, values, *bases);
        for (const unsigned cover : covers) {
          if (all_fail.is_false()) break;
          Term& fails = failures[cover];
          if (!fails) fails = does_not_precede(covers_[cover], load, hops);
          all_fail &= fails;
        }
        misses |= all_fail;
      }
      return misses;
    });
  }

  bool has_writer(const SymbolicAccess& load, Term condition) {
    // An aligned load within one aligned store needs only its first byte.
    const auto holds_whole_loads = [&](const SymbolicAccess* store) {
      return store->align >= load.align && remainder(store->bytes, load.align).constant() == 0;
    };
    const bool is_whole = load.bytes.constant() == load.align && load.region->align >= load.align &&
                          llvm::all_of(stores_, holds_whole_loads);
    const Term byte =
        is_whole ? terms_.constant(0) : terms_.variable("", {0, load.bytes->range.high - 1}, on::iteration);
    Term facts = less(byte, load.bytes);
    std::vector<std::pair<const SymbolicAccess*, Writer>> writers;
    for (const SymbolicAccess* store : stores_) {
      if (writers.size() > max_writers || !may_meet(extent_of(*store), extent_of(load)) || !may_precede(*store, load))
        continue;
      for (Writer& writer : guess_writers(context_, order_, *store, load.offset + byte, load.when, facts))
        writers.emplace_back(store, std::move(writer));
    }
    condition &= facts & load.region->layout->contains(load.offset, load.bytes);
    const auto is_among = [&](bool only_nearest) {
      return rules_out(load, condition, [&](unsigned hops) {
        Term misses = terms_.truth(true);
        for (auto& [store, writer] : writers)
          if (writer.is_in_same_iteration || !only_nearest)
            misses &= ~writer.writes | is_not_before(*store, writer.witness, load, hops);
        return misses;
      });
    };
    return (!trace_.channels.empty() && is_among(/*only_nearest=*/true)) || is_among(/*only_nearest=*/false);
  }

private:
  bool rules_out(const SymbolicAccess& load, Term condition, llvm::function_ref<Term(unsigned)> misses) {
    condition &= is_in_real_iteration(terms_, trace_, load.when);
    return is_private_ || is_in_lockstep_ ? context_.rules_out(condition & misses(0))
                                          : order_.rules_out(condition, misses);
  }

  bool may_precede(const SymbolicAccess& store, const SymbolicAccess& load) const {
    return !trace_.channels.empty() || store.when.step < load.when.step ||
           llvm::any_of(
               store.when.counters(), [&](Term counter) { return llvm::is_contained(load.when.time, counter); });
  }

  Term is_not_before(const SymbolicAccess& store, Witness& writer, const SymbolicAccess& load, unsigned hops) {
    const Time time = substituted(store.when.time, writer.renaming);
    if (is_private_) return ~is_before(terms_, time, load.when.time) | is_before(terms_, time, load.born);
    // With no race, one of the two happens before the other. Barriers cannot make that the later one of a run in
    // lockstep.
    if (is_in_lockstep_ && !is_atomic(store.kind)) return ~is_before(terms_, time, load.when.time);
    return order_.unordered(order_.action(store, writer.renaming), order_.observer(load.when, unchanged_), hops);
  }

  Term does_not_precede(Cover& cover, const SymbolicAccess& load, unsigned hops) {
    const auto is_around_load = [&](Term counter) { return llvm::is_contained(load.when.time, counter); };
    if (!llvm::all_of(cover.counters, is_around_load) || !may_precede(*cover.last, load)) return terms_.truth(true);
    const Term is_late = is_not_before(*cover.last, cover.witness, load, hops);
    const Term fails = ~cover.happens | is_late;
    return fails.is_true() || fails.is_false() ? fails : cover.is_member & cover.facts & fails;
  }

  /// The iterations of a loop that are worth listing.
  Lanes iterations_of(Term counter) const {
    Lanes values;
    const bool is_short = counter->range.high < max_listed_iterations;
    for (Integer each = 0; each <= (is_short ? counter->range.high : near_iterations - 1); ++each) {
      values.push_back(terms_.constant(each));
      if (!is_short) values.push_back(counter - each);
    }
    return values;
  }

  void list_covers() {
    for (const AccessGroup& group : group_accesses(context_.tables, stores_)) {
      const Lanes counters = group.first().when.counters();
      Lanes values;
      std::size_t tries = 0;
      const auto choose_next = [&](const auto& self) -> void {
        ++tries;
        if (values.size() == counters.size()) return add_covers(group, counters, values);
        for (const Term value : iterations_of(counters[values.size()])) {
          // Only the innermost loop is followed far, unless the offset needs the others.
          const bool is_far = value != counters[values.size()] && value.constant() != 0;
          if (std::max(covers_.size(), tries) > max_covers ||
              (is_far && values.size() + 1 < counters.size() && !is_in_offset(group, counters[values.size()])))
            continue;
          values.push_back(value);
          self(self);
          values.pop_back();
        }
      };
      choose_next(choose_next);
    }
  }

  static bool is_in_offset(const AccessGroup& group, Term counter) {
    bool is_found = false;
    for_each_node(group.footprint.base, on::iteration, [&](Term node) { is_found |= node == counter; });
    return is_found;
  }

  void add_covers(const AccessGroup& group, const Lanes& counters, const Lanes& values) {
    Substitution iteration;
    Cover cover{&group.last(), {}, order_.any_thread()};
    Term exists = terms_.truth(true);
    for (const auto& [counter, value] : llvm::zip(counters, values)) {
      iteration.set(counter, value);
      cover.witness.renaming.set(counter, value);
      if (!value.constant()) cover.counters.push_back(counter);
      exists &= non_negative(value);
    }
    const Term condition = iteration(group.first().path_condition);
    if (context_.tables.rules_out(condition)) return;
    std::optional<Spans> spans;
    for (const SymbolicAccess* store : group.members) {
      const Spans own = Spans::of(context_.tables, iteration(store->offset), store->bytes, condition);
      if (!store->bytes.constant() || own.base.depends_on(on::thread) || (spans && spans->base != own.base)) continue;
      spans ? spans->add(own) : void(spans = own);
    }
    const auto bases =
        spans ? values_of(spans->base, {-max_shared_bytes, max_shared_bytes}, near_iterations * 4) : std::nullopt;
    if (!spans || !bases) return;

    const Term rank = order_.rank_of(cover.witness.thread);
    cover.is_member = cover.witness.exists & is_among(context_.tables.possibly(condition), rank);
    cover.facts = terms_.truth(true);
    const Term happens = exists & surely_happens(trace_, group.first(), cover.witness.renaming, cover.facts);
    cover.facts = implies(exists, cover.facts);
    // What the thread alone decides has been taken care of by its spans.
    const bool is_listed = counters.empty() && context_.tables.possibly(condition) == context_.tables.surely(condition);
    for (const Integer base : *bases) {
      cover.happens = (is_listed ? terms_.truth(true) : happens) & is_zero(spans->base - base);
      for (const Range& run : runs_of(*spans)) coverage_.add(base + run.low, base + run.high + 1, covers_.size());
      covers_.push_back(cover);
    }
  }

  ProofContext& context_;
  Terms& terms_;
  HappensBefore& order_;
  const Trace& trace_;
  std::vector<const SymbolicAccess*> stores_;
  bool is_private_;
  bool is_in_lockstep_;
  Substitution unchanged_;
  bool has_covers_ = false;
  std::vector<Cover> covers_;
  Coverage coverage_;
};

Synchronisation::Kind synchronisation_by(const SymbolicAccess& access) {
  return synchronisation_of(*access.instruction, effects_of(*access.instruction)).value_or(Synchronisation()).kind;
}

bool starts_unwritten(const Region& region) {
  return region.visibility == Region::Visibility::Block || llvm::isa_and_present<llvm::AllocaInst>(region.object);
}

class InitialisationCheck {
public:
  InitialisationCheck(ProofContext& context, Concurrency& concurrency, const Trace& in_bounds)
      : context_(context), function_(context.function), concurrency_(concurrency), trace_(concurrency.order.trace()),
        in_bounds_(in_bounds), findings_(discharge_unreached(context, trace_, Property::Initialisation)) {}

  Findings run(const Regions& race_free) {
    for (const UnwrittenValue& variable : trace_.unwritten) {
      const bool is_unused = context_.rules_out(is_used(trace_, variable.value));
      findings_.record({variable.instruction}, is_unused);
      if (!is_unused) doubt(variable.instruction, *variable.instruction, is_used(trace_, variable.value));
    }
    sort_accesses();
    for (auto& [key, accesses] : regions_) {
      const Region* region = key.first;
      RegionCheck check(context_, concurrency_.order, *region, std::move(accesses.stores), race_free.contains(region));
      for (const AccessGroup& group : group_accesses(context_.tables, accesses.loads))
        if (findings_.all().empty()) check_loads(check, group);
    }
    if (!findings_.all().empty() && !findings_.has(Finding::Kind::Certain))
      if (auto fault = concurrency_.faults.search(Property::Initialisation)) findings_.add(std::move(*fault));
    return std::move(findings_);
  }

private:
  struct Accesses {
    std::vector<const SymbolicAccess*> stores;
    std::vector<const SymbolicAccess*> loads;
  };

  /// An mbarrier is apart from its array's data. Only `mbarrier.init` makes one, since the last `mbarrier.inval`.
  Accesses& accesses_beside(const SymbolicAccess& read) {
    if (!read.is_to_mbarrier) return regions_[{read.region, 0}];
    const auto is = [&](const SymbolicAccess& store, Synchronisation::Kind kind) {
      return store.is_to_mbarrier && store.region == read.region && synchronisation_by(store) == kind;
    };
    std::uint32_t since = 0;
    for (const SymbolicAccess& store : stores_)
      if (is(store, Synchronisation::Kind::Invalidate) && may_meet(extent_of(store), extent_of(read)))
        since = store.when.step;
    Accesses& accesses = regions_[{read.region, since + 1}];
    for (const SymbolicAccess& store : stores_)
      if (store.when.step > since && is(store, Synchronisation::Kind::Initialise) &&
          !llvm::is_contained(accesses.stores, &store))
        accesses.stores.push_back(&store);
    return accesses;
  }

  void sort_accesses() {
    for (const auto& [original, access] : llvm::zip(trace_.accesses, in_bounds_.accesses)) {
      const bool is_unwritten = access.region != nullptr && starts_unwritten(*access.region) && access.region->layout;
      if (is_unwritten && access.initialises()) {
        // What has been taken for granted of a store does not show that it happens.
        stores_.push_back(access);
        stores_.back().path_condition = original.path_condition;
        if (!access.is_to_mbarrier) regions_[{access.region, 0}].stores.push_back(&stores_.back());
      }
      if (!reads(access.kind)) continue;
      // Safe code zeroes its variables.
      const bool is_vouched_for = function_.interface.is_safe && is_safe(*access.instruction);
      const bool is_overwritten = access.initialises() && access.instruction->use_empty();
      if (is_vouched_for || is_overwritten || (access.region != nullptr && !starts_unwritten(*access.region)) ||
          (!is_unwritten && context_.rules_out(access.path_condition)))
        findings_.discharge({access.instruction, access.part});
      else if (is_unwritten && access.region->visibility == Region::Visibility::Block && !function_.interface.is_kernel)
        findings_.doubt(concat("only its callers show whether ", describe(function_, access.region->object),
                               " is written before it is read"),
                        *access.instruction);
      else if (is_unwritten)
        accesses_beside(access).loads.push_back(&access);
      else
        findings_.doubt("it reads through a pointer whose array is not known", *access.instruction);
    }
  }

  void check_loads(RegionCheck& check, const AccessGroup& group) {
    const bool is_covered = check.is_covered(group, group.first().path_condition);
    for (const SymbolicAccess* load : group.members) {
      const auto is_written = [&](Term condition) {
        const AccessGroup alone{{load}, Spans::of(context_.tables, load->offset, load->bytes, condition)};
        const bool is_new = group.members.size() > 1 || condition != load->path_condition;
        return context_.tables.rules_out(condition) || check.has_writer(*load, condition) ||
               (is_new && check.is_covered(alone, condition));
      };
      bool holds = is_covered || is_written(load->path_condition);
      const Term matters = holds ? Term() : load->path_condition & is_used(in_bounds_, *load);
      holds = holds || (matters != load->path_condition && is_written(matters));
      findings_.record({load->instruction, load->part}, holds);
      if (!holds) return doubt(load->region->object, *load->instruction, matters);
    }
  }

  /// `happens` is the condition for the read.
  void doubt(const llvm::Value* object, const llvm::Instruction& place, Term happens) {
    if (!findings_.all().empty()) return;
    findings_.doubt(concat("it is not known whether ", describe(function_, object), " is written before it is read"),
                    place);
    context_.solver.reduce_budget();
    Counterexample example(context_, happens);
    if (auto fault = example.answer == Answer::Sat ? concurrency_.faults.try_launch(example, Property::Initialisation)
                                                   : std::nullopt)
      findings_.add(std::move(*fault));
  }

  ProofContext& context_;
  const CheckedFunction& function_;
  Concurrency& concurrency_;
  const Trace& trace_;
  const Trace& in_bounds_;
  std::deque<SymbolicAccess> stores_;
  /// With zero for an array's data, and else a number for the mbarriers of one time.
  llvm::MapVector<std::pair<const Region*, unsigned>, Accesses> regions_;
  Findings findings_;
};

} // namespace

Findings check_initialisation(ProofContext& context, Concurrency& concurrency, const Trace& in_bounds,
                              const Regions& race_free) {
  return InitialisationCheck(context, concurrency, in_bounds).run(race_free);
}

} // namespace ferrule::proof
