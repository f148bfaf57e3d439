#include "linker/proof/order/writers.hpp"

#include "linker/proof/smt/machine.hpp"

namespace ferrule::proof {
namespace {

bool mentions(Term term, Term node) {
  bool is_found = false;
  for_each_node(term, node->sources, [&](Term each) { is_found |= each == node; });
  return is_found;
}

/// A variable of the store that is to be solved for, or the quotient or remainder of one.
struct Digit {
  Term variable;
  /// What one more adds to the offset.
  Term weight;
  bool descends = false;
};

/// Values for the variables, such that `store` is the last offset at or before `target` that they can give.
class Inversion {
public:
  Inversion(Term store, Lanes variables) : variables_(std::move(variables)), values_(variables_), digits_(variables_) {
    offset_ = without_any_wraps(store);
    for (Term& value : values_) split(value);
  }

  /// Null for a variable that does not show in the offset. Of one that does in part, the rest is `low` or the most it
  /// can be.
  Lanes solve(Term target, bool is_low) const {
    llvm::SmallVector<Digit> found;
    Term rest = target - offset_;
    for (const Term variable : digits_) {
      const Term weight = cofactor(offset_, {variable, 1});
      if (weight.constant() == 0 || weight.depends_on(on::thread | on::iteration)) continue;
      rest = rest + weight * variable;
      const bool descends = weight->range.high <= 0;
      if (descends) rest = rest - weight * variable->range.high;
      found.push_back({variable, descends ? -weight : weight, descends});
    }
    std::ranges::sort(found, std::greater(), [](const Digit& digit) {
      const Polynomial whole(digit.weight);
      return std::pair(whole.parts.empty() ? 0 : atoms_of(whole.parts.back().term).size(),
                       whole.constant + whole.common_factor());
    });

    Substitution solved;
    for (const auto& [variable, weight, descends] : found) {
      const Term digit = weight.constant() ? quotient(rest, *weight.constant()) : divide(rest, weight);
      rest = rest - digit * weight;
      solved.set(variable, descends ? -digit + variable->range.high : digit);
    }
    const auto is_found = [&](Term variable) {
      return llvm::is_contained(llvm::map_range(found, std::mem_fn(&Digit::variable)), variable);
    };
    for (const Term variable : llvm::drop_begin(digits_, variables_.size()))
      if (!is_found(variable)) solved.set(variable, target->pool->constant(is_low ? 0 : variable->range.high));
    Lanes result;
    for (const Term value : values_)
      result.push_back(value->is_variable() && !is_found(value) ? Term() : solved(value));
    return result;
  }

  bool has_free_digit() const { return digits_.size() > variables_.size(); }

private:
  /// An index that the offset divides, as in `t / 32`, is two digits.
  void split(Term& variable) {
    Integer divisor = 0;
    for_each_node(offset_, variable->sources, [&](Term node) {
      if (node->kind == Node::Kind::Quotient && node->operands[0] == variable)
        divisor = std::max(divisor, node->number);
    });
    if (divisor == 0) return;
    Terms& terms = *variable->pool;
    const Term high = terms.variable("", variable->range.divided_by(divisor), variable->sources);
    const Term low = terms.variable("", {0, divisor - 1}, variable->sources);
    Substitution digits;
    digits.set(variable, high * divisor + low);
    offset_ = digits(offset_);
    variable = digits(variable);
    digits_.append({high, low});
  }

  Lanes variables_;
  /// Each variable, in terms of the digits.
  Lanes values_;
  Lanes digits_;
  Term offset_;
};

/// The value that the condition demands of the variable, as `t == 0` does. Null if there is none.
Term demanded_value(Term condition, Term variable) {
  for (const Term part : conjuncts(condition)) {
    if (part->kind != Node::Kind::Zero) continue;
    const Term difference = without_any_wraps(part->operands[0]);
    const Integer factor = cofactor(difference, {variable, 1}).constant().value_or(0);
    const Term value = variable - difference * factor;
    if ((factor == 1 || factor == -1) && !value.depends_on(on::thread | on::iteration)) return value;
  }
  return {};
}

class Guesser {
public:
  Guesser(ProofContext& context, HappensBefore& order, const SymbolicAccess& store, Term offset, const Moment& now,
          Term& facts)
      : launch_(context.launch), terms_(context.terms), order_(order), store_(store), offset_(offset), facts_(facts) {
    for (const Term counter : store.when.counters())
      (llvm::is_contained(now.time, counter) ? common_ : own_).push_back(counter);
  }

  std::vector<Writer> run() {
    const bool is_private = store_.region->visibility == Region::Visibility::Thread;
    // The same iteration of the loops that both are in, the one before, the first, or whichever has the offset.
    std::vector<Lanes> iterations = {common_};
    if (!common_.empty()) {
      iterations.insert(iterations.end(), 2, common_);
      iterations[1].back() = common_.back() - 1;
      iterations[2].back() = terms_.constant(0);
      if (mentions(store_.offset, common_.back())) iterations.emplace_back(llvm::drop_end(common_));
    }
    for (const Lanes& iteration : iterations) {
      guess(iteration, /*is_own_thread=*/true);
      if (!is_private) guess(iteration, /*is_own_thread=*/false);
    }
    return std::move(writers_);
  }

private:
  void guess(const Lanes& iteration, bool is_own_thread) {
    // The variables to solve for get other names first, since the reader's offset has the same.
    Lanes originals(llvm::drop_begin(common_, iteration.size()));
    originals.append(own_);
    if (!is_own_thread)
      llvm::copy_if(launch_.thread, std::back_inserter(originals), [](Term index) { return !index.constant(); });
    Substitution apart;
    Lanes variables;
    for (const Term original : originals)
      apart.set(original, variables.emplace_back(terms_.variable("", original->range, original->sources)));
    for (const auto& [counter, value] : llvm::zip(common_, iteration)) apart.set(counter, value);

    const Inversion inversion(apart(store_.offset), variables);
    for (const bool is_low : {true, false}) {
      if (!is_low && !inversion.has_free_digit()) break;
      Lanes values = inversion.solve(offset_, is_low);
      for (auto&& [value, original] : llvm::zip(values, originals)) {
        if (!value) value = demanded_value(store_.path_condition, original);
        if (!value) value = terms_.constant(0);
      }
      add(llvm::to_vector(llvm::concat<const Term>(llvm::ArrayRef(common_).take_front(iteration.size()), originals)),
          llvm::to_vector(llvm::concat<const Term>(iteration, values)));
    }
  }

  void add(llvm::ArrayRef<Term> variables, llvm::ArrayRef<Term> values) {
    Triple thread = launch_.thread;
    for (const auto& [variable, value] : llvm::zip(variables, values)) std::ranges::replace(thread, variable, value);
    Witness witness = order_.given_thread(thread);
    Term exists = terms_.truth(true);
    for (const auto& [index, size] : llvm::zip(thread, launch_.block_size))
      exists &= non_negative(index) & less(index, size);
    for (const auto& [variable, value] : llvm::zip(variables, values)) {
      witness.renaming.set(variable, value);
      exists &= within(value, variable->range);
    }
    const Term start = witness.renaming(store_.offset);
    Term writes = exists & at_most(start, offset_) & less(offset_, start + witness.renaming(store_.bytes));
    if (writes.is_false()) return;
    Term facts = terms_.truth(true);
    writes &= surely_happens(order_.trace(), store_, witness.renaming, facts);
    facts_ &= implies(exists, facts);
    const auto is_same = [&](const Writer& other) { return other.writes == writes && other.witness.thread == thread; };
    if (!writes.is_false() && llvm::none_of(writers_, is_same))
      writers_.push_back({std::move(witness), writes, llvm::equal(common_, values.take_front(common_.size()))});
  }

  const Launch& launch_;
  Terms& terms_;
  HappensBefore& order_;
  const SymbolicAccess& store_;
  Term offset_;
  Term& facts_;
  /// The counters of the loops around the store that the reader is in too, and those of the others.
  Lanes common_;
  Lanes own_;
  std::vector<Writer> writers_;
};

} // namespace

Term surely_happens(const Trace& trace, const SymbolicAccess& store, Substitution& renaming, Term& facts) {
  const Lanes counters = store.when.counters();
  Term happens = store.path_condition;
  std::size_t bounded = 0;
  for (const LoopFacts& loop : trace.loops) {
    const bool is_around = llvm::is_contained(counters, loop.counter);
    if (!llvm::equal(loop.outer, llvm::ArrayRef(counters).take_front(loop.outer.size()))) continue;
    const Term left = beyond(loop.is_left, loop.is_entered);
    if (!is_around && common_part(left, store.path_condition).is_true() &&
        (loop.last.constant() || !mentions(store.path_condition, loop.last)))
      continue;
    // The loops around this one must be in a real iteration for it to be entered.
    Term is_entered = loop.is_entered;
    for (const LoopFacts& outer : trace.loops)
      if (llvm::is_contained(loop.outer, outer.counter)) is_entered &= at_most(outer.counter, outer.last);
    facts &= renaming(implies(is_entered, left));
    if (!is_around) continue;
    ++bounded;
    happens &= at_most(loop.counter, loop.last);
    facts &= renaming(implies(is_entered & at_most(loop.counter, loop.last), loop.is_reached));
  }
  return bounded == counters.size() ? renaming(happens) : facts->pool->truth(false);
}

Term is_in_real_iteration(Terms& terms, const Trace& trace, const Moment& moment) {
  Term holds = terms.truth(true);
  for (const LoopFacts& loop : trace.loops)
    if (llvm::is_contained(moment.time, loop.counter)) holds &= at_most(loop.counter, loop.last);
  return holds;
}

Term facts_of_loops(Terms& terms, const Trace& trace, const Moment& moment) {
  Term holds = is_in_real_iteration(terms, trace, moment);
  for (const LoopFacts& loop : trace.loops)
    if (loop.is_counted && llvm::is_contained(moment.time, loop.counter)) holds &= loop.is_left;
  return holds;
}

std::vector<Writer> guess_writers(ProofContext& context, HappensBefore& order, const SymbolicAccess& store, Term offset,
                                  const Moment& now, Term& facts) {
  return Guesser(context, order, store, offset, now, facts).run();
}

} // namespace ferrule::proof
