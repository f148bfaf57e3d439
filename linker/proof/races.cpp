// Two threads, which stand for any two, and each pair of accesses that they could make to one place.
#include "abi/support/text.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/ptx/assembly.hpp"
#include "linker/ownership/wording.hpp"
#include "linker/proof/checks.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

constexpr std::size_t max_pairs = 2'000'000;

using ownership::AtomicScope;

/// The threads that the two accesses may come from without a race, if they are not ordered.
AtomicScope common_scope(const Touch& a, const Touch& b) {
  return is_atomic(a.use) && is_atomic(b.use) ? std::min(a.scope, b.scope) : AtomicScope::Thread;
}

llvm::StringRef opcode_of(const Touch& touch) {
  const auto* call = llvm::dyn_cast<llvm::CallBase>(touch.instruction);
  return call != nullptr ? ptx::assembly_opcode(*call) : "";
}

template <class Other> Term are_equal(Terms& terms, const Words& ours, const Words& theirs, Other& other) {
  Term same = terms.truth(true);
  for (const auto& [one, two] : llvm::zip(ours, theirs)) same &= equal(one, other(two));
  return same;
}

/// With any number in place of each choice, so that the solver does not look into them.
Term in_outline(Term formula) {
  Substitution outline;
  for_each_node(formula, on::anything, [&](Term node) {
    if (node->kind == Kind::Choice) outline.set(node, node->pool->variable("", node->range, node->sources));
  });
  return outline(formula);
}

/// The condition under which a load's value has a bearing on a term.
class Bearing {
public:
  explicit Bearing(const Words& loaded) : loaded_(loaded) {}

  Term on(Term term) {
    Term result = term->pool->truth(llvm::is_contained(loaded_, term));
    if (result.is_true() || !term.depends_on(on::memory)) return result;
    if (const Term known = known_.lookup(term.node())) return known;
    const auto& operands = term->operands;
    if (term->kind == Kind::Choice)
      result = on(operands[0]) | (operands[0] & on(operands[1])) | (~operands[0] & on(operands[2]));
    else
      for (const Term operand : operands) result |= on(operand);
    return known_[term.node()] = result;
  }

private:
  const Words& loaded_;
  llvm::DenseMap<const Node*, Term> known_;
};

/// Whether two values that a replay has stored differ, for all but a few inputs.
bool surely_differ(Problem& problem, const Words& ours, const Words& theirs) {
  const auto inputs = [&](const Words& words) {
    std::set<unsigned> atoms;
    for_each_node(words, on::input, [&](Term node) {
      if (problem.launch.loaded_from(node) != nullptr) atoms.insert(node->id);
    });
    return atoms;
  };
  const auto is_plain = [](Term word) { return (word->sources & ~on::input) == 0; };
  if (ours.size() != theirs.size() || !llvm::all_of(llvm::concat<const Term>(ours, theirs), is_plain)) return false;
  return inputs(ours) != inputs(theirs) || llvm::any_of(llvm::zip(ours, theirs), [](const auto& pair) {
           const auto& [one, two] = pair;
           return (one - two).constant().value_or(0) % 256 != 0 ||
                  (one.constant() && two.constant() && (*one.constant() < 0) == (*two.constant() < 0) && one != two);
         });
}

class RaceChecker {
public:
  RaceChecker(Problem& problem, const Trace& trace, const Gaps& gaps)
      : problem_(problem), terms_(problem.terms), subject_(problem.subject), trace_(trace), gaps_(gaps),
        in_block_(problem, trace, OtherThread::Where::SameBlock),
        anywhere_(problem, trace, OtherThread::Where::Anywhere) {}

  Findings run() {
    std::vector<const Touch*> shared;
    for (const Touch& touch : trace_.touches) {
      if (const std::string reason = why_unfit(touch); !reason.empty()) {
        findings_.doubt(reason, *touch.instruction);
        return std::move(findings_);
      }
      if (touch.region != nullptr && touch.region->reach != Region::Reach::Thread && !touch.region->is_input)
        shared.push_back(&touch);
    }
    std::size_t pairs = 0;
    for (const auto& [index, second] : llvm::enumerate(shared)) {
      for (const Touch* first : llvm::ArrayRef(shared).take_front(index + 1)) {
        if (++pairs > max_pairs) throw Undecided{"it has too many accesses to compare"};
        if (may_conflict(*first, *second)) check(*first, *second);
        if (!findings_.empty() && findings_.back().text != rests_on_assume) problem_.solver.hurry();
        if (findings_.is_enough() || (!findings_.empty() && problem_.solver.is_exhausted()))
          return std::move(findings_);
      }
    }
    return std::move(findings_);
  }

private:
  std::string why_unfit(const Touch& touch) {
    if (touch.region == nullptr)
      return problem_.rules_out(touch.guard) ? "" : "it uses a pointer whose array is not known";
    const Region& region = *touch.region;
    const std::string name = subject_.describe(region.object);
    if (region.is_input) return writes(touch.use) ? concat("it may write ", name, ", which others may be reading") : "";
    if (opcode_of(touch).starts_with("cp.async"))
      return "it copies asynchronously, and when such a copy lands is not modelled";
    if (region.slot && problem_.launch.contract.parameters[*region.slot].access() == Access::Atomic &&
        !is_atomic(touch.use))
      return concat("it accesses ", name, " without an atomic");
    // Where `assume` puts an access in bounds its indices are right, but a guard lets any element through.
    const bool has_indices = !gaps_.accesses.contains({touch.instruction, touch.part}) ||
                             (!problem_.launch.contract.assumptions.empty() && !subject_.program.options.guards);
    const bool is_located = touch.tells_element && region.layout && (region.layout->is_dense() || has_indices);
    return is_located ? "" : concat("it is not known which element of ", name, " it accesses");
  }

  bool may_conflict(const Touch& a, const Touch& b) const {
    const bool is_one_array =
        a.region == b.region ||
        (a.region->slot && b.region->slot && subject_.contract.allows_inplace(*a.region->slot, *b.region->slot));
    const bool is_vouched_for = subject_.function.is_safe() && is_safe(*a.instruction) && is_safe(*b.instruction);
    const AtomicScope needed = a.region->reach == Region::Reach::Block ? AtomicScope::Block : AtomicScope::Device;
    return is_one_array && (writes(a.use) || writes(b.use)) && common_scope(a, b) < needed && !is_vouched_for;
  }

  Term is_in_scope(const OtherThread& other, AtomicScope scope) {
    if (scope == AtomicScope::Thread) return terms_.truth(false);
    const auto cluster = constant_shape(subject_.contract.cluster);
    if (scope == AtomicScope::Block || !cluster) return other.in_same_block;
    Term in_same_cluster = terms_.truth(true);
    for (const auto& [ours, theirs, size] : llvm::zip(problem_.launch.block, other.block, *cluster))
      in_same_cluster &= equal(quotient(ours, size), quotient(theirs, size));
    return in_same_cluster;
  }

  /// The bytes that each thread may touch, in order, if the thread alone decides them.
  using Footprint = std::vector<std::pair<Integer, std::size_t>>;

  const std::optional<Footprint>& footprint(const Touch& touch) {
    const auto [entry, is_new] = footprints_.try_emplace(&touch);
    const auto* offsets = is_new && touch.bytes.constant() ? problem_.tables.of(touch.offset) : nullptr;
    if (offsets == nullptr) return entry->second;
    Footprint& places = entry->second.emplace();
    for (const auto& [thread, is_admitted] : llvm::enumerate(problem_.tables.admitted(touch.guard)))
      if (is_admitted) places.emplace_back((*offsets)[thread], thread);
    llvm::sort(places);
    return entry->second;
  }

  bool are_apart_by_table(const Touch& a, const Touch& b) {
    if (a.region->reach != Region::Reach::Block || !footprint(a) || !footprint(b)) return false;
    const Footprint& theirs = *footprint(b);
    for (const auto& [offset, thread] : *footprint(a))
      for (auto other = llvm::lower_bound(theirs, std::pair(offset - *b.bytes.constant() + 1, std::size_t{0}));
           other != theirs.end() && other->first < offset + *a.bytes.constant(); ++other)
        if (other->second != thread) return false;
    return true;
  }

  Term overlap(const Touch& a, const Touch& b, OtherThread& other) {
    const Layout& left = *a.region->layout;
    const Layout& right = *b.region->layout;
    const auto is_alike = [](const Layout::Axis& one, const Layout::Axis& two) { return one.extent == two.extent; };
    if (!(left.is_dense() && right.is_dense()) && !std::ranges::equal(left.axes, right.axes, is_alike))
      return terms_.truth(true);
    // The launcher has checked that no two elements of a written array are one.
    const auto ours = left.indices(a.offset);
    const auto theirs = right.indices(b.offset);
    Term same = equal(left.axes.back().extent, right.axes.back().extent);
    for (std::size_t axis = 0; axis + 1 < ours.size(); ++axis) same &= equal(ours[axis], other(theirs[axis]));
    const Term distance = ours.back() - other(theirs.back());
    if (const Integer size = a.bytes.constant().value_or(0);
        size > 0 && a.bytes == b.bytes && remainder(distance, size).constant() == 0)
      return same & is_zero(distance);
    return same & less(ours.back(), other(theirs.back() + b.bytes)) & less(other(theirs.back()), ours.back() + a.bytes);
  }

  Term is_used(const Touch& load) {
    if (load.use != Use::Load || load.value.empty() || !load.value.front().depends_on(on::memory))
      return terms_.truth(true);
    Bearing bearing(load.value);
    Term used = terms_.truth(false);
    for (const Usage& usage : trace_.usages) used |= usage.guard & bearing.on(usage.value);
    return used;
  }

  void check(const Touch& a, const Touch& b) {
    OtherThread& other = a.region->reach == Region::Reach::Block ? in_block_ : anywhere_;
    const Term same_phase = are_equal(terms_, a.phase.of_block, b.phase.of_block, other) &
                            implies(other.in_same_warp, are_equal(terms_, a.phase.of_warp, b.phase.of_warp, other));
    const Term unordered = implies(other.in_same_block, same_phase) & ~is_in_scope(other, common_scope(a, b));
    if (unordered.is_false() || are_apart_by_table(a, b)) return;
    Term race = unordered & overlap(a, b, other);
    // Mostly the addresses alone keep threads apart.
    if (race.is_false() || problem_.rules_out(in_outline(overlap(a, b, other)) & other.is_other, Lemmas::Few)) return;
    race &= other.is_other & a.guard & other(b.guard);
    if (problem_.rules_out(race)) return;

    race &= is_used(a) & other(is_used(b));
    if (a.use == Use::Store && b.use == Use::Store && a.bytes == b.bytes && !a.value.empty() &&
        a.value.size() == b.value.size() && has_same_form(a, b))
      race &= ~(equal(a.offset, other(b.offset)) & are_equal(terms_, a.value, b.value, other));
    if (problem_.rules_out(race)) return;
    const Term assumed = problem_.launch.assumptions(race);
    race &= assumed;
    if (!assumed.is_true() && problem_.rules_out(race)) return findings_.doubt(rests_on_assume, *a.instruction);

    // Lanes of one warp often get away with it.
    std::optional<Example> example(std::in_place, problem_, race & ~other.in_same_warp, &other);
    const Answer across_warps = example->answer;
    if (across_warps != Answer::Possible) example.emplace(problem_, race & other.in_same_warp, &other);
    if (across_warps == Answer::Impossible && example->answer == Answer::Impossible) {
      if (!assumed.is_true()) findings_.doubt(rests_on_assume, *a.instruction);
    } else if (example->answer != Answer::Possible || !explain(a, b, *example, across_warps != Answer::Possible)) {
      findings_.doubt(why_undecided(problem_,
                                    concat("whether two threads race on ", subject_.describe(a.region->object)),
                                    a.offset + b.offset),
                      *b.instruction);
    }
  }

  /// Equal words then mean equal bytes. Assembly may have constants in its text.
  static bool has_same_form(const Touch& a, const Touch& b) {
    const auto* first = llvm::dyn_cast<llvm::CallBase>(a.instruction);
    const auto* second = llvm::dyn_cast<llvm::CallBase>(b.instruction);
    return first == nullptr ? second == nullptr
                            : second != nullptr && first->getCalledOperand() == second->getCalledOperand();
  }

  /// Whether threads may be ordered in some way that a replay does not show.
  bool has_hidden_order(bool is_in_one_warp) const {
    for (llvm::Instruction& instruction : llvm::instructions(subject_.ir)) {
      const Meeting meeting = ownership::effects_of(instruction).meeting;
      if (meeting == Meeting::Some || (meeting == Meeting::Warp && is_in_one_warp)) return true;
    }
    for (const auto& [block, branches] : trace_.branches)
      if (llvm::any_of(branches, [](const Branch& branch) { return branch.condition.depends_on(on::signal); }))
        return true;
    return false;
  }

  static bool is_surely_used(const Trace& trace, const Touch& load) {
    Bearing bearing(load.value);
    return llvm::any_of(trace.usages, [&](const Usage& usage) {
      return usage.is_effect && usage.guard.is_true() && bearing.on(usage.value).is_true();
    });
  }

  /// The byte at which a replay of both threads shows the race.
  std::optional<Integer> confirm(const Touch& a, const Touch& b, Example& example) {
    std::array<Substitution, 2> known = {example.known(false), example.known(true)};
    const std::array traces = {replay(problem_, known[0]), replay(problem_, known[1])};
    const Launch& launch = problem_.launch;
    const bool in_one_block =
        llvm::all_of(launch.block, [&](Term index) { return known[0](index) == known[1](index); });
    const bool in_one_warp = in_one_block && known[0](launch.warp()) == known[1](launch.warp());
    const auto certain = [&](std::size_t side, const Touch& wanted) {
      std::vector<const Touch*> found;
      for (const Touch& touch : traces[side].touches)
        if (touch.instruction == wanted.instruction && touch.part == wanted.part && touch.region == wanted.region &&
            touch.guard.is_true() && touch.offset.constant() && touch.bytes.constant() && found.size() < 2000)
          found.push_back(&touch);
      return found;
    };
    const auto is_settled = [](const Touch& touch) {
      return llvm::all_of(touch.phase.of_warp, [](Term word) { return word.constant().has_value(); });
    };
    const std::vector<const Touch*> seconds = certain(1, b);
    for (const Touch* first : certain(0, a)) {
      for (const Touch* second : seconds) {
        const Integer start = std::max(*first->offset.constant(), *second->offset.constant());
        if (start >= *(first->offset + first->bytes).constant() ||
            start >= *(second->offset + second->bytes).constant())
          continue;
        if (in_one_block &&
            (!is_settled(*first) || !is_settled(*second) || first->phase.of_block != second->phase.of_block ||
             (in_one_warp && first->phase.of_warp != second->phase.of_warp)))
          continue;
        if (a.use == Use::Store && b.use == Use::Store
                ? first->offset == second->offset && first->bytes == second->bytes &&
                      surely_differ(problem_, first->value, second->value)
                : (a.use != Use::Load || is_surely_used(traces[0], *first)) &&
                      (b.use != Use::Load || is_surely_used(traces[1], *second)))
          return start;
      }
    }
    return std::nullopt;
  }

  bool explain(const Touch& a, const Touch& b, Example& example, bool is_in_one_warp) {
    const auto report = [&](Finding::Kind kind, std::string text, const std::string& advice) {
      std::vector<Note> notes = {
          subject_.note(*a.instruction, concat(ownership::noun(a.use), " by ", example.spell_thread(false))),
          subject_.note(*b.instruction, concat(ownership::noun(b.use), " by ", example.spell_thread(true))),
          {{},
           example.spell_sizes() +
               (a.region != b.region ? concat(", where it is the same array as ", subject_.describe(b.region->object))
                                     : "")}};
      if (is_atomic(a.use) && is_atomic(b.use)) notes.push_back({{}, "the atomics' scope does not cover both threads"});
      if (!advice.empty()) notes.push_back({{}, advice});
      findings_.push_back({kind, std::move(text), std::move(notes)});
      return true;
    };
    const auto is_volatile = [](const Touch& touch) {
      return touch.instruction->isVolatile() || opcode_of(touch).contains(".volatile");
    };
    const auto is_collective = [](const Touch& touch) {
      return ownership::effects_of(*touch.instruction).meeting != Meeting::None;
    };
    if (has_hidden_order(is_in_one_warp) || is_volatile(a) || is_volatile(b) || is_collective(a) || is_collective(b))
      return false;
    const Term places = a.offset + b.offset;
    if (const auto offset = confirm(a, b, example)) {
      const std::string text = "has a race on " + spell_element(problem_, *a.region, *offset);
      if (subject_.contract.grid.empty() || subject_.contract.block.empty())
        return report(Finding::Kind::Possible, text,
                      "its contract should say how it is launched, with 'grid' and 'block'");
      if (places.depends_on(on::free_value) || !a.region->is_stated)
        return report(Finding::Kind::Possible, text,
                      concat("a 'requires' clause should bound ", free_values_in(places)));
      return example.is_ordinary ? report(Finding::Kind::Certain, text, "")
                                 : report(Finding::Kind::Possible, text, example.advice());
    }
    const auto inputs = inputs_in(problem_, places);
    return !inputs.empty() && !places.depends_on(on::guess | on::memory | on::signal) &&
           report(Finding::Kind::Possible,
                  concat("has a race on ", subject_.describe(a.region->object), " for some contents of ",
                         join(inputs, " and ", quote)),
                  concat("use atomics, or say that it has no repeats: assume distinct(", inputs.front(), ')'));
  }

  Problem& problem_;
  Terms& terms_;
  ownership::Subject& subject_;
  const Trace& trace_;
  const Gaps& gaps_;
  OtherThread in_block_;
  OtherThread anywhere_;
  std::map<const Touch*, std::optional<Footprint>> footprints_;
  Findings findings_;
};

} // namespace

Findings check_races(Problem& problem, const Trace& trace, const Gaps& gaps) {
  return RaceChecker(problem, trace, gaps).run();
}

} // namespace ferrule::proof
