#include "linker/proof/explain/fault_search.hpp"

#include "linker/proof/bounds_conditions.hpp"
#include "linker/proof/simulation/simulation.hpp"
#include "linker/report/wording.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule::proof {
namespace {

constexpr std::size_t max_launches = 6;
/// The last of eleven iterations: twice round a ring of up to five stages, and then not at its start.
constexpr Integer busy_iteration = 10;

std::string noun_for(const SymbolicAccess& access) {
  if (access.is_to_mbarrier) return "the use of the mbarrier";
  if (access.completion == Completion::Products) return "the read of a factor";
  if (access.completion == Completion::Now) return std::string(noun(access.kind));
  return writes(access.kind) ? "the asynchronous store" : "the asynchronous load";
}

class Reporter {
public:
  Reporter(ProofContext& context, const Trace& trace, Counterexample& example)
      : context_(context), function_(context.function), trace_(trace), example_(example) {}

  Finding race(const Conflict& conflict) {
    const auto [first, second] = conflict.earlier.block != conflict.later.block ||
                                         conflict.earlier.access->when.step <= conflict.later.access->when.step
                                     ? std::pair(conflict.earlier, conflict.later)
                                     : std::pair(conflict.later, conflict.earlier);
    const SymbolicAccess& a = *first.access;
    const SymbolicAccess& b = *second.access;
    const std::string same_array =
        a.region != b.region ? concat(", where it is the same array as ", describe(function_, b.region->object)) : "";
    std::vector<Note> notes = {note(first), note(second), {{}, example_.spell_sizes() + same_array}};
    if (is_atomic(a.kind) && is_atomic(b.kind)) notes.push_back({{}, "the atomics' scope does not cover both threads"});
    if (conflict.lacks_fence)
      notes.push_back({{}, "an asynchronous read sees an ordinary store only after 'fence.proxy.async'"});
    else if (conflict.earlier.access->completion != Completion::Now && first.block == second.block)
      notes.push_back({{},
                       noun_for(*conflict.earlier.access) +
                           " may still be under way: the other access is not ordered after a wait for it"});
    Term places = context_.terms.constant(0);
    for (const SymbolicAccess& access : trace_.accesses)
      if ((access.instruction == a.instruction || access.instruction == b.instruction) &&
          !places.depends_on(on::free_value))
        places = access.offset;
    return report("has a race on " + spell_element(context_, *a.region, std::max(first.offset, second.offset)),
                  std::move(notes), places, a.region->is_stated);
  }

  Finding unwritten(const Party& read) {
    const Region& region = *read.access->region;
    Term conditions = context_.terms.constant(0);
    for (const SymbolicAccess& access : trace_.accesses)
      if (access.region == &region && !conditions.depends_on(on::free_value))
        conditions = access.offset + as_number(access.path_condition);
    return report(concat("reads ", spell_element(context_, region, read.offset), ", which nothing has written"),
                  {note(read), {{}, example_.spell_sizes()}}, conditions);
  }

  Finding unwritten(ReplayedBlock& block, const llvm::Instruction& variable, unsigned thread) {
    Term conditions = context_.terms.constant(0);
    for (const ValueUse& use : trace_.uses)
      if (use.value.depends_on(on::unwritten) && !conditions.depends_on(on::free_value))
        conditions = use.value + as_number(use.path_condition);
    const auto is_located = [](const llvm::User* user) {
      return static_cast<bool>(llvm::cast<llvm::Instruction>(user)->getDebugLoc());
    };
    const auto reader = llvm::find_if(variable.users(), is_located);
    const auto& place = reader != variable.user_end() ? *llvm::cast<llvm::Instruction>(*reader) : variable;
    return report(
        concat("uses ", describe(function_, &variable), " before anything has written it"),
        {note_at(function_, place, "the use by " + spell_thread(block, thread)), {{}, example_.spell_sizes()}},
        conditions);
  }

  Finding deadlock(ReplayedBlock& block, llvm::ArrayRef<WaitingThread> threads) {
    std::vector<Note> notes;
    for (const auto& [event, thread, arrivals, bytes] : threads) {
      std::vector<std::string> lacks;
      if (arrivals != 0) lacks.push_back(plural(arrivals, "arrival"));
      if (bytes > 0) lacks.push_back(plural(bytes, "byte"));
      std::string state = lacks.empty() ? "" : " for a phase that lacks " + join(lacks, " and ");
      if (bytes < 0) state = concat(" for a phase that has got ", plural(-bytes, "byte"), " more than it expects");
      notes.push_back(
          note_at(function_, *event->instruction, concat("the wait by ", spell_thread(block, thread), state)));
    }
    notes.push_back({{}, example_.spell_sizes()});
    return report("deadlocks", std::move(notes), synchronisation());
  }

  Finding uninitialised(ReplayedBlock& block, const WaitingThread& use) {
    return report(concat("uses an mbarrier in ", describe(function_, use.event->region->object),
                         " that may not be initialised yet"),
                  {note_at(function_, *use.event->instruction, "the use by " + spell_thread(block, use.thread)),
                   {{}, example_.spell_sizes()}},
                  synchronisation());
  }

private:
  Term synchronisation() const {
    const auto is_free = [](const SyncEvent& event) {
      return event.is_on_channel() && event.path_condition.depends_on(on::free_value);
    };
    const auto free = llvm::find_if(trace_.events, is_free);
    return free != trace_.events.end() ? free->path_condition : context_.terms.constant(0);
  }

  std::string spell_thread(ReplayedBlock& block, unsigned thread) const {
    Triple index = context_.launch.block;
    for (Term& each : index) each = block.known(each);
    return proof::spell_thread(context_.launch, block.tables.index_of(context_.terms.constant(thread)), index);
  }

  Note note(const Party& party) const {
    return note_at(function_, *party.access->instruction,
                   concat(noun_for(*party.access), " by ", spell_thread(*party.block, party.thread)));
  }

  /// It is certain unless it takes an unusual launch, or `cause` depends on what the contract leaves open.
  Finding report(const std::string& fault, std::vector<Note> notes, Term cause, bool is_stated = true) {
    Advice advice;
    if (function_.contract.grid.empty() || function_.contract.block.empty())
      advice = {launch_advice};
    else if (cause.depends_on(on::free_value) || !is_stated)
      advice = {concat("a 'requires' clause should bound ", free_values_in(cause)), true};
    else if (!example_.is_ordinary)
      advice = example_.advice();
    return Finding::counterexample(function_.contract, fault, std::move(notes), std::move(advice));
  }

  ProofContext& context_;
  const CheckedFunction& function_;
  const Trace& trace_;
  Counterexample& example_;
};

} // namespace

const FaultSearch::Faults& FaultSearch::faults_in(Counterexample& example) {
  Launch& launch = context_.launch;
  std::vector<Substitution> blocks = {example.known_block(false), example.known_block(true)};
  std::vector<const Node*> key;
  key.reserve(launch.sizes.size() + 2 * launch.block.size());
  for (const Monomial& size : launch.sizes) key.push_back(blocks[0](size.term).node());
  for (const Term index : launch.block) key.insert(key.end(), {blocks[0](index).node(), blocks[1](index).node()});
  if (llvm::all_of(launch.block, [&](Term index) { return blocks[0](index) == blocks[1](index); })) blocks.pop_back();
  const auto [entry, is_new] = launches_.try_emplace(key);
  Faults& faults = entry->second;
  if (!is_new || launches_.size() > max_launches) return faults;

  Simulation simulation(context_, blocks);
  Reporter reporter(context_, trace_, example);
  ReplayedBlock& first = simulation.blocks.front();
  if (simulation.race) faults.emplace(Property::Races, reporter.race(*simulation.race));
  if (simulation.unwritten_read)
    faults.emplace(Property::Initialisation, reporter.unwritten(*simulation.unwritten_read));
  if (const auto& variable = simulation.unwritten_variable)
    faults.emplace(Property::Initialisation, reporter.unwritten(first, *variable->first, variable->second));
  if (simulation.outcome.uninitialised)
    faults.emplace(Property::Barriers, reporter.uninitialised(first, *simulation.outcome.uninitialised));
  if (!simulation.outcome.deadlock.empty())
    faults.emplace(Property::Barriers, reporter.deadlock(first, simulation.outcome.deadlock));
  return faults;
}

std::optional<Finding> FaultSearch::try_launch(Counterexample& example, Property property) {
  if (!context_.function.interface.is_kernel) return std::nullopt;
  const Faults& faults = faults_in(example);
  const auto found = faults.find(property);
  return found != faults.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<Finding> FaultSearch::search(Property property) {
  const Contract& contract = context_.function.contract;
  if (!std::exchange(has_searched_, true) && contract.is_kernel() && !contract.grid.empty() &&
      !contract.block.empty()) {
    // The proof may have used all of its budget.
    const Solver::Allowance allowance(context_.solver, Solver::reduced_budget);
    Terms& terms = context_.terms;
    OtherThread other(context_, trace_, OtherThread::Where::Anywhere);
    Term is_busy = terms.truth(trace_.loops.empty());
    Term is_busy_again = terms.truth(false);
    for (const LoopFacts& loop : trace_.loops) {
      if (loop.last.constant()) continue;
      const Term runs = loop.is_entered & loop.is_reached & is_zero(loop.counter - busy_iteration);
      is_busy |= runs;
      if (!loop.outer.empty()) is_busy_again |= runs & non_negative(loop.outer.back() - 1);
    }
    const Term has_two_blocks = other.exists & ~other.in_same_block;
    for (const Term wish : {is_busy_again & other.exists, is_busy & has_two_blocks, is_busy & other.exists,
                            has_two_blocks, other.exists}) {
      if (wish.is_false()) continue;
      Counterexample example(context_, wish, &other);
      if (!example.is_ordinary) continue;
      faults_in(example);
      break;
    }
  }
  for (const Faults& faults : llvm::make_second_range(launches_))
    if (const auto found = faults.find(property); found != faults.end() && found->second.kind == Finding::Kind::Certain)
      return found->second;
  return std::nullopt;
}

} // namespace ferrule::proof
