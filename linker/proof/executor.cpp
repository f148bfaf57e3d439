// Symbolic execution of one thread, which stands for any. Its index, its block and the sizes are variables, so one run
// covers every launch. Paths are not enumerated. Blocks are taken in reverse post-order, and where paths join their
// values become choices, so each instruction is met once, under one path condition:
//
//   i = block * 128 + thread;
//   if (i < n) {                  the path condition is  i < n
//     j = i > 0 ? i - 1 : 0;      j = choose(i > 0, i - 1, 0)
//     y[j] = 1;                   the trace gets: store, 'y', offset 4 * j, 4 bytes, if i < n
//   }                             the two sides cancel, and the path condition is true again
//
// A loop is run twice. The first run has a fresh variable for each value that the loop carries, records nothing, and
// shows what one iteration does to them. Recurrence makes closed forms of that. The second run starts from those, in
// iteration k, and so stands for all iterations.
//
// A replay is the same execution with constants for the sizes and the block, and perhaps the thread. There loops are
// simply unrolled.
#include "linker/proof/executor.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/arbitrary.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/analysis/divisors.hpp"
#include "linker/proof/access_recorder.hpp"
#include "linker/proof/recurrence.hpp"
#include "linker/proof/smt/machine.hpp"
#include "linker/proof/synchroniser.hpp"

#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/Analysis/CFG.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/PostDominators.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::proof {
namespace {

using llvm::BasicBlock;
using llvm::Instruction;

constexpr std::size_t max_steps = 400'000;
/// What an instruction of a replay takes, in the solver's units.
constexpr std::int64_t work_per_step = 4;
/// Of a block's replay, in which each step is then taken for every thread.
constexpr std::size_t max_block_steps = 80'000;
/// No loop is taken to run more often.
constexpr Integer max_iterations = power_of_two(62);
/// A replay gives up on a loop that data has kept going so often.
constexpr unsigned max_doubtful_iterations = 3;
constexpr std::size_t max_blocks_in_choice = 16;

/// A thread on its way to a block.
struct Edge {
  BasicBlock* target;
  Term path_condition;
  /// The terms of its ghost state, and then those of the target's phis.
  Lanes lanes;
};

class Executor {
public:
  /// `threads` are those of a block's replay.
  Executor(ProofContext& context, Substitution& known, Mode mode, const Settings& settings,
           ThreadTables* threads = nullptr)
      : context_(context), terms_(context.terms), function_(context.function.ir),
        loops_(context.function.analyses.getResult<llvm::LoopAnalysis>(function_)),
        run_(context, known, mode, settings.channels), values_(run_.values), trace_(run_.trace),
        path_condition_(run_.path_condition), sync_(run_, loops_), accesses_(run_), is_replay_(run_.is_replay()),
        threads_(threads), opaque_(settings.opaque), state_size_(sync_.initial_state().terms().size()),
        assumed_(terms_.truth(true)) {
    llvm::ReversePostOrderTraversal<llvm::Function*> order(&function_);
    if (llvm::containsIrreducibleCFG<BasicBlock*>(order, loops_)) throw Undecided{"it has a loop with two entries"};
    for (BasicBlock* block : order) {
      const llvm::Loop* loop = loops_.getLoopFor(block);
      members_[loop].push_back(block);
      if (loops_.isLoopHeader(block)) members_[loop->getParentLoop()].push_back(block);
      for (Instruction& instruction : *block) {
        const Effects effects = context.function.effects(instruction);
        if (effects.unmodelled && !effects.unmodelled->footprint)
          throw Undecided{effects.unmodelled->reason, location_of(instruction)};
        positions_.try_emplace(&instruction, (positions_.size() + 1) * Execution::parts_of_instruction);
      }
    }
    values_.decide = [this](Term condition) { return decide(condition); };
    values_.shows = [this](Term goal) {
      return !is_replay_ && context_.shows(goal, assumed_ & path_condition_, ProofContext::Effort::Brief);
    };
    values_.lose = [this](Term value) {
      lost_.push_back(value);
      run_.use(value, ValueUse::Kind::Lost);
    };
  }

  Trace run() {
    pending_[&function_.getEntryBlock()].push_back({nullptr, terms_.truth(true), sync_.initial_state().terms()});
    try {
      run_region(nullptr);
    } catch (const Undecided&) {
      // What a replay has seen so far has happened.
      if (!is_replay_) throw;
      trace_.is_complete = false;
    }
    trace_.assumes_whole_warps = values_.assumes_whole_warps;
    return std::move(trace_);
  }

private:
  // Control

  void run_region(const llvm::Loop* loop) {
    for (BasicBlock* block : members_[loop]) {
      const std::optional<Edge> entry = merge(std::exchange(pending_[block], {}));
      if (!entry) continue;
      if (const llvm::Loop* inner = loops_.getLoopFor(block); inner != loop)
        run_loop(*inner, *entry);
      else
        run_block(*block, *entry);
    }
  }

  std::optional<Edge> merge(std::vector<Edge> edges) {
    // Two sides of one branch go first, since their path conditions cancel.
    const auto are_sides = [](const Edge& a, const Edge& b) {
      return beyond(a.path_condition, b.path_condition) == ~beyond(b.path_condition, a.path_condition);
    };
    while (edges.size() > 1) {
      for (std::size_t second = edges.size();
           second-- > 1 && edges.size() <= 16 && !are_sides(edges.back(), edges.end()[-2]);)
        for (std::size_t first = 0; first < second; ++first)
          if (are_sides(edges[first], edges[second])) {
            std::swap(edges[second], edges.back());
            std::swap(edges[first], edges.end()[-2]);
            break;
          }
      const Edge last = std::move(edges.back());
      edges.pop_back();
      Edge& kept = edges.back();
      const Term selector = beyond(kept.path_condition, last.path_condition);
      for (auto&& [word, other] : llvm::zip(kept.lanes, last.lanes)) word = choose(selector, word, other);
      kept.path_condition |= last.path_condition;
    }
    return edges.empty() ? std::nullopt : std::optional(std::move(edges.front()));
  }

  void send(Edge edge) {
    if (edge.path_condition.is_false()) return;
    if (!frames_.empty() && edge.target == frames_.back().loop->getHeader())
      frames_.back().repeats.push_back(std::move(edge));
    else if (!frames_.empty() && !frames_.back().loop->contains(edge.target))
      frames_.back().exits.push_back(std::move(edge));
    else
      pending_[edge.target].push_back(std::move(edge));
  }

  /// In a block's replay, a condition is a constant if all threads that may get here agree on it.
  Term among_threads(Term condition) {
    if (threads_ == nullptr || !condition.depends_on(on::thread)) return condition;
    const llvm::BitVector here = threads_->possibly(path_condition_);
    if (!here.anyCommon(threads_->possibly(condition))) return terms_.truth(false);
    return here.anyCommon(threads_->possibly(~condition)) ? condition : terms_.truth(true);
  }

  void move_to(const Instruction& instruction) {
    run_.time.clear();
    for (const auto& [frame, counter] : llvm::zip(frames_, values_.iterations))
      run_.time.append({terms_.constant(positions_.at(&frame.loop->getHeader()->front())), counter});
    run_.time.push_back(terms_.constant(positions_.at(&instruction)));
  }

  void leave(const BasicBlock& block, BasicBlock* target, Term condition) {
    Edge edge{target, path_condition_ & among_threads(condition)};
    if (edge.path_condition.is_false()) return;
    edge.lanes = sync_.state_if(condition)->terms();
    for (const llvm::PHINode& phi : target->phis())
      edge.lanes.append(values_.get(phi.getIncomingValueForBlock(&block)));
    send(std::move(edge));
  }

  void run_block(BasicBlock& block, const Edge& entry) {
    path_condition_ = entry.path_condition;
    llvm::ArrayRef<Term> lanes = entry.lanes;
    const auto take = [&](std::size_t count) {
      return Lanes(std::exchange(lanes, lanes.drop_front(count)).take_front(count));
    };
    SyncState state = sync_.initial_state();
    state.for_each_term([&](Term& term, bool) { term = take(1).front(); });
    if (!run_.state || state != *run_.state) run_.state = std::make_shared<const SyncState>(std::move(state));
    for (const llvm::PHINode& phi : block.phis()) {
      values_.set(phi, take(values_.widths(phi.getType()).size()));
      note_integer(phi);
    }
    steps_ += block.size();
    if (is_replay_ && threads_ == nullptr)
      context_.solver.charge(work_per_step * static_cast<std::int64_t>(block.size()));
    if (steps_ > (threads_ != nullptr ? max_block_steps : max_steps)) throw Undecided{"it is too long to follow"};
    for (Instruction& instruction : llvm::make_range(block.getFirstNonPHIIt(), block.end())) {
      if (is_recording() && !is_replay_) trace_.reached.insert(&instruction);
      move_to(instruction);
      if (ends_thread(instruction) || llvm::isa<llvm::ReturnInst>(instruction)) return end_thread(instruction);
      if (is_assumption(instruction)) prove_assumption(instruction);
      if (instruction.isTerminator()) break;
      if (!instruction.isIntDivRem() || !opaque_.contains(&instruction)) run_instruction(instruction);
      note_integer(instruction);
    }

    Term is_other = terms_.truth(true);
    const auto test = [&](Term condition) {
      if (!only_chooses_values(block)) run_.use(condition, ValueUse::Kind::Branch);
      if (is_recording()) trace_.branches[&block].push_back({path_condition_, condition});
      is_other &= ~condition;
      return condition;
    };
    Instruction* end = block.getTerminator();
    if (auto* branch = llvm::dyn_cast<llvm::BranchInst>(end)) {
      if (branch->isConditional()) {
        const Term condition = values_.truth(branch->getCondition());
        // Compilers divide in 32 bits if the operands fit, and else in 64.
        leave(block, end->getSuccessor(0),
              test(llvm::all_of(llvm::successors(end), divides) ? decide(condition) : condition));
      }
      leave(block, end->getSuccessor(end->getNumSuccessors() - 1), is_other);
    } else if (auto* table = llvm::dyn_cast<llvm::SwitchInst>(end)) {
      const unsigned width = values_.widths(table->getCondition()->getType())[0];
      if (width > 64) throw Undecided{"it branches on a number of over 64 bits", location_of(*end)};
      for (const auto& row : table->cases())
        leave(block, row.getCaseSuccessor(),
              test(same_word(values_.word(table->getCondition()), values_.word(row.getCaseValue()), width)));
      leave(block, table->getDefaultDest(), is_other);
    } else if (end->getNumSuccessors() != 0) {
      throw Undecided{quote(end->getOpcodeName()) + " has no model", location_of(*end)};
    }
  }

  /// Whether the ways from the block's branch soon meet again, and only compute on the way, as those of `tanhf` do. The
  /// values that come of them are then choices, which show the condition.
  bool only_chooses_values(const BasicBlock& block) {
    const auto [known, is_new] = only_chooses_.try_emplace(&block, false);
    if (!is_new) return known->second;
    const auto* node = context_.function.analyses.getResult<llvm::PostDominatorTreeAnalysis>(function_)[&block];
    const BasicBlock* join = node != nullptr && node->getIDom() != nullptr ? node->getIDom()->getBlock() : nullptr;
    const auto only_computes = [&](const Instruction& instruction) {
      const Effects effects = context_.function.effects(instruction);
      return !effects.unmodelled && effects.operation == Operation::Compute && effects.accesses.empty() &&
             effects.convergence == Convergence::None && !ends_thread(instruction) && !is_marker(instruction);
    };
    llvm::SmallSetVector<const BasicBlock*, 8> ways(llvm::from_range, llvm::successors(&block));
    for (std::size_t next = 0; next < ways.size(); ++next) {
      const BasicBlock* way = ways[next];
      if (join == nullptr || next > max_blocks_in_choice || loops_.isLoopHeader(way) ||
          loops_.getLoopFor(way) != loops_.getLoopFor(&block))
        return false;
      if (way == join) continue;
      if (!llvm::all_of(*way, only_computes)) return false;
      ways.insert_range(llvm::successors(way));
    }
    return known->second = true;
  }

  void end_thread(const Instruction& instruction) {
    if (const auto* exit = llvm::dyn_cast<llvm::ReturnInst>(&instruction);
        exit != nullptr && exit->getReturnValue() != nullptr)
      for (const Term lane : values_.get(exit->getReturnValue())) run_.use(lane, ValueUse::Kind::Lost);
    for (Frame& frame : frames_) frame.ends_threads = true;
    if (is_recording()) (is_trap(instruction) ? trace_.stops : trace_.exits).push_back(run_.here());
  }

  /// The optimiser will drop whatever tests the same, so the code is as it was proved only if the promise holds.
  void prove_assumption(const Instruction& promise) {
    const auto* assume = llvm::dyn_cast<llvm::AssumeInst>(&promise);
    const Term holds = assume != nullptr ? values_.truth(assume->getArgOperand(0)) : terms_.truth(false);
    if (is_replay_) path_condition_ &= holds;
    if (is_replay_ || !is_recording()) return;
    if (!context_.rules_out(path_condition_ & ~holds))
      throw Undecided{"it tells the optimiser something that the contract does not show", location_of(promise)};
    trace_.proved_assumptions.push_back(&promise);
  }

  Term decide(Term condition) {
    if (is_replay_ || condition.is_true() || condition.is_false()) return condition;
    if (values_.shows(~condition)) return terms_.truth(false);
    if (context_.rules_out(~condition, assumed_ & path_condition_, Lemmas::Few)) return terms_.truth(true);
    return context_.rules_out(condition, assumed_ & path_condition_, Lemmas::Few) ? terms_.truth(false) : condition;
  }

  // Loops

  struct Frame {
    const llvm::Loop* loop;
    std::vector<Edge> repeats;
    std::vector<Edge> exits;
    bool ends_threads = false;
  };

  Frame run_iteration(const llvm::Loop& loop, Edge entry, Term counter) {
    frames_.push_back({&loop});
    values_.iterations.push_back(counter);
    pending_[loop.getHeader()] = {std::move(entry)};
    run_region(&loop);
    values_.iterations.pop_back();
    return frames_.pop_back_val();
  }

  void unroll(const llvm::Loop& loop, std::optional<Edge> entry, std::size_t most) {
    for (std::size_t count = 0, doubtful = 0; entry && count < most && doubtful <= max_doubtful_iterations; ++count) {
      const Term path_condition = entry->path_condition;
      Frame frame = run_iteration(loop, std::move(*entry), terms_.constant(count));
      for (Edge& exit : frame.exits) send(std::move(exit));
      entry = merge(std::move(frame.repeats));
      if (is_replay_ && entry && entry->path_condition != path_condition && is_in_doubt(entry->path_condition))
        ++doubtful;
    }
    if (is_replay_ && entry) give_up_on(loop, *entry);
  }

  bool is_in_doubt(Term condition) {
    return threads_ == nullptr || threads_->possibly(condition) != threads_->surely(condition);
  }

  /// A block's replay takes a loop to end, if nothing in it concerns another thread or a later load.
  void give_up_on(const llvm::Loop& loop, const Edge& entry) {
    BasicBlock* exit = loop.getUniqueExitBlock();
    const auto concerns_others = [&](const Instruction& instruction) {
      const Effects effects = context_.function.effects(instruction);
      const auto is_kept = [&](const MemoryAccess& access) {
        const Pointees pointees = context_.function.provenance().of(access.address);
        return writes(access.kind) &&
               (!pointees.is_traceable() || !llvm::all_of(pointees.origins, [&](const Origin& origin) {
                 return context_.function.slot_of(origin.object).has_value();
               }));
      };
      return effects.unmodelled || effects.communicates || llvm::any_of(effects.accesses, is_kept);
    };
    if (threads_ == nullptr || exit == nullptr ||
        llvm::any_of(loop.blocks(), [&](const BasicBlock* block) { return llvm::any_of(*block, concerns_others); })) {
      trace_.is_complete = false;
      return trace_.stops.push_back({entry.path_condition, run_.now()});
    }
    Edge edge{exit, entry.path_condition};
    for (const llvm::PHINode& phi : exit->phis()) edge.lanes.append(values_.unknown(phi));
    send(std::move(edge));
  }

  std::vector<LoopCarried> describe_carried(const llvm::Loop& loop, const Edge& entry) {
    std::vector<LoopCarried> carried;
    SyncState(sync_.initial_state()).for_each_term([&](Term&, bool is_count) {
      carried.push_back(is_count ? LoopCarried{LoopCarried::Kind::Index, 64}
                                 : LoopCarried{LoopCarried::Kind::Interval, 0});
    });
    for (const llvm::PHINode& phi : loop.getHeader()->phis())
      for (const unsigned width : values_.widths(phi.getType()))
        carried.push_back(
            {values_.is_index(phi) && width <= 64 ? LoopCarried::Kind::Index : LoopCarried::Kind::Data, width});
    for (auto&& [word, first] : llvm::zip(carried, entry.lanes)) {
      word.first = word.kind == LoopCarried::Kind::Index && is_recording()
                       ? context_.simplified(first, entry.path_condition)
                       : first;
      // A word is known only modulo 2^width, so the variable may be any number, but for a truth value.
      word.variable = terms_.variable("", word.width == 1 ? Range{0, 1} : Range(), on::iteration);
    }
    return carried;
  }

  /// The instructions still have the values of the loop's probe.
  void note_next_values(const llvm::Loop& loop, const Recurrence::Iteration& iteration) {
    for (const llvm::PHINode& phi : loop.getHeader()->phis())
      for (const llvm::Value* incoming : phi.incoming_values())
        if (const auto* next = llvm::dyn_cast<Instruction>(incoming);
            next != nullptr && next->getType()->isIntegerTy() && loops_.getLoopFor(next->getParent()) == &loop)
          if (const auto known = iteration.next_values.find(values_.word(next).node());
              known != iteration.next_values.end())
            next_values_[next] = known->second;
  }

  void run_loop(const llvm::Loop& loop, const Edge& entry) {
    // A failed poll leaves no trace, and the last is followed by at most the loop's test.
    if (sync_.is_wait(loop)) return unroll(loop, entry, 2);
    if (is_replay_) return unroll(loop, entry, max_steps);
    const Term counter = terms_.variable("", {0, max_iterations}, on::iteration);
    std::vector<LoopCarried> carried = describe_carried(loop, entry);
    Edge probe{nullptr, terms_.truth(true)};
    for (const LoopCarried& word : carried) probe.lanes.push_back(word.variable);
    const Term outer_assumed = std::exchange(assumed_, assumed_ & entry.path_condition);
    ++run_.probes;
    const Frame probed = run_iteration(loop, probe, counter);
    const std::optional<Edge> repeat = merge(probed.repeats);
    --run_.probes;
    const Term entered = std::exchange(assumed_, outer_assumed);
    if (!repeat) return unroll(loop, entry, 1);
    for (auto&& [word, next] : llvm::zip(carried, repeat->lanes)) word.next = next;
    const std::vector<std::size_t> unwritten = find_unwritten(carried);
    Recurrence recurrence(context_, counter, std::move(carried), repeat->path_condition, any_of(probed.exits));
    if (const auto length = recurrence.unrolled_length()) return unroll(loop, entry, *length);

    const Recurrence::Iteration iteration = recurrence.any_iteration(
        entered, is_recording() && (context_.function.interface.has_stated_contract || !context_.solver.is_exhausted())
                     ? Recurrence::Invariants::Wanted
                     : Recurrence::Invariants::Skipped);
    Edge start{nullptr, entry.path_condition & iteration.is_reached, iteration.values};
    for (const std::size_t lane : unwritten)
      start.lanes[lane] = choose(is_zero(iteration.counter), entry.lanes[lane], start.lanes[lane]);
    const auto outer_values = next_values_;
    note_next_values(loop, iteration);
    Frame frame = run_iteration(loop, start, iteration.counter);
    next_values_ = outer_values;
    if (is_recording()) note_carried(entry, iteration, frame);
    if (is_recording()) lose_carried(entry, start, frame, iteration.counter);
    Substitution last;
    last.set(iteration.counter, iteration.last);
    const Term is_left = last(any_of(frame.exits));
    for (Edge& exit : frame.exits) {
      exit.path_condition = last(exit.path_condition);
      for (Term& word : exit.lanes) word = last(word);
      send(std::move(exit));
    }
    if (is_recording() && !frame.ends_threads && !is_left.is_false())
      trace_.loops.push_back({iteration.counter, entry.path_condition, iteration.last, iteration.is_reached, is_left,
                              Moment{values_.iterations}.counters(), iteration.is_counted});
  }

  Term any_of(llvm::ArrayRef<Edge> edges) {
    Term any = terms_.truth(false);
    for (const Edge& edge : edges) any = any.is_false() ? edge.path_condition : any | edge.path_condition;
    return any;
  }

  /// The words that start as what a variable holds before it is written. The first iteration must show that.
  std::vector<std::size_t> find_unwritten(llvm::ArrayRef<LoopCarried> carried) const {
    std::vector<std::size_t> lanes;
    for (const auto& [lane, word] : llvm::enumerate(carried))
      if (lane >= state_size_ && word.kind == LoopCarried::Kind::Data && word.first.depends_on(on::unwritten))
        lanes.push_back(lane);
    return lanes;
  }

  void note_carried(const Edge& entry, const Recurrence::Iteration& iteration, const Frame& frame) {
    const std::optional<Edge> repeat = merge(frame.repeats);
    for (std::size_t lane = state_size_; repeat && lane < entry.lanes.size(); ++lane) {
      const Term now = iteration.values[lane];
      if (now->kind == Node::Kind::Application && !now->is_variable() && now->operands.front() == iteration.counter &&
          now->symbol->name.empty())
        trace_.carried.push_back({now, entry.lanes[lane], repeat->lanes[lane]});
    }
  }

  /// A value that goes from one iteration to another is no longer seen to be what a load gave.
  void lose_carried(const Edge& entry, const Edge& start, const Frame& frame, Term counter) {
    const auto lose = [&](const Edge& edge, llvm::function_ref<bool(std::size_t)> is_followed) {
      for (const auto& [lane, word] : llvm::enumerate(edge.lanes)) {
        if (word.depends_on(on::memory))
          trace_.uses.push_back({word, terms_.truth(true), ValueUse::Kind::Lost, on::memory});
        if (word.depends_on(on::unwritten) && !is_followed(lane))
          trace_.uses.push_back({word, edge.path_condition, ValueUse::Kind::Lost, on::unwritten});
      }
    };
    Substitution first;
    first.set(counter, terms_.constant(0));
    lose(entry, [&](std::size_t lane) { return first(start.lanes[lane]) == entry.lanes[lane]; });
    for (const Edge& repeat : frame.repeats)
      lose(repeat, [&](std::size_t lane) {
        return llvm::all_equal({repeat.lanes[lane], start.lanes[lane], entry.lanes[lane]});
      });
    for (const Edge& exit : frame.exits) {
      lose(exit, [&](std::size_t lane) {
        bool is_renamed = false;
        for_each_node(exit.lanes[lane], on::unwritten, [&](Term node) {
          is_renamed |=
              node->symbol != nullptr && !node->symbol->is_function && llvm::is_contained(node->operands, counter);
        });
        return !is_renamed;
      });
    }
  }

  // Instructions

  bool is_recording() const { return run_.is_recording(); }

  void note_integer(const Instruction& instruction) {
    if (is_replay_ || !instruction.getType()->isIntegerTy() || instruction.getType()->getIntegerBitWidth() > 64) return;
    if (const Term next = next_values_.lookup(&instruction)) values_.set(instruction, {next});
    if (opaque_.contains(&instruction)) values_.set(instruction, values_.unknown(instruction));
    if (!is_recording()) return;
    const auto [known, is_first] = trace_.integers.try_emplace(&instruction, values_.word(&instruction));
    if (!is_first) known->second = {};
  }

  void run_instruction(Instruction& instruction) {
    if (is_fault_report(instruction)) return;
    if (is_recording() && trace_.has_proper_divisors && is_divisor_marker(instruction))
      trace_.has_proper_divisors = decide(values_.truth(instruction.getOperand(0))).is_false();
    if (!is_safe(instruction)) accesses_.check_casts(instruction);
    if (is_marker(instruction)) return run_marker(llvm::cast<llvm::CallBase>(instruction));
    if (const auto* lifetime = llvm::dyn_cast<llvm::LifetimeIntrinsic>(&instruction))
      return accesses_.note_lifetime(*lifetime);
    const Effects effects = context_.function.effects(instruction);
    if ((effects.unmodelled || effects.operation != Operation::Compute) && !run_effects(instruction, effects))
      return run_unmodelled(instruction, effects);
    // What NVIDIA's maths returns is a function of its arguments.
    if (!instruction.getType()->isVoidTy() && (effects.accesses.empty() || effects.operation == Operation::Call))
      compute(instruction, effects);
  }

  /// Returns whether they have a model.
  bool run_effects(Instruction& instruction, const Effects& effects) {
    const std::optional<AccessRecorder::Plan> plan = accesses_.plan(instruction, effects);
    if (!plan) return false;
    sync_.run(instruction, effects, plan->delivered);
    accesses_.run(instruction, effects, *plan);
    sync_.finish(instruction, effects);
    if (effects.convergence == Convergence::None || effects.convergence == Convergence::Block || !is_recording() ||
        is_replay_)
      return true;
    const bool has_mask = effects.convergence == Convergence::Partial && effects.mask != nullptr;
    trace_.warp_operations.push_back(
        {&instruction, run_.here(), has_mask ? as_unsigned(values_.word(effects.mask), 32) : Term()});
    return true;
  }

  /// Where the result hides what it is made from, the trace gets a Flow.
  void compute(Instruction& instruction, const Effects& effects) {
    lost_.clear();
    values_.has_renamed = false;
    const Lanes results = values_.compute(instruction);
    values_.set(instruction, results);
    if (!is_recording() || results.empty() || results.front()->kind != Node::Kind::Application) return;
    if (is_unwritten_variable(&instruction)) trace_.unwritten.push_back({&instruction, results});
    if (lost_.empty() || llvm::is_contained(lost_, results.front())) return;
    const std::optional<Shuffle> shuffle =
        effects.operation == Operation::Shuffle ? shuffle_of(instruction) : std::nullopt;
    Flow& flow = trace_.flows.emplace_back(&instruction, path_condition_, results, lost_);
    flow.is_copy = values_.has_renamed;
    flow.step = run_.now().step;
    if (shuffle) flow.source_lane = values_.source_lane(*shuffle);
    if (flow.source_lane)
      std::tie(flow.results, flow.inputs) = std::pair(Lanes{results.front()}, Lanes{values_.word(shuffle->value)});
    flow.is_collective = !flow.source_lane && effects.convergence != Convergence::None;
    for (const SymbolicAccess& access : llvm::reverse(trace_.accesses)) {
      if (access.instruction != &instruction || access.when.time != run_.time) break;
      flow.inputs.append(access.value);
    }
    if (effects.operation == Operation::WarpgroupMatrix && !is_replay_ && run_.has_own_past())
      flow.inputs.push_back(context_.launch.identity);
  }

  /// Its obligations stay open. Its results may be anything, and may come from other threads.
  void run_unmodelled(Instruction& instruction, const Effects& effects) {
    trace_.unmodelled.insert(&instruction);
    const bool is_harmless = effects.unmodelled && !effects.unmodelled->may_synchronise() &&
                             (effects.unmodelled->writes() & ~spaces::global) == 0;
    if (is_replay_ && !is_harmless) trace_.stops.push_back(run_.here());
    for (const llvm::Value* operand : llvm::cast<llvm::CallBase>(instruction).args())
      for (const Term lane : values_.get(operand)) run_.use(lane, ValueUse::Kind::Lost);
    if (!instruction.getType()->isVoidTy())
      values_.set(instruction, values_.unknown(instruction, on::unmodelled | on::atomic));
  }

  void run_marker(llvm::CallBase& marker) {
    const Interface* callee = callee_starting_at(context_.function.interfaces, marker);
    if (callee != nullptr && is_recording()) record_call(marker, *callee);
  }

  void record_call(llvm::CallBase& marker, const Interface& callee) {
    accesses_.note_call(marker, trace_.calls.size());
    Call& call = trace_.calls.emplace_back(&marker, &callee, path_condition_);
    for (const auto& [parameter, argument] : llvm::zip(callee.contract.parameters, marker.args())) {
      Term& value = call.arguments.emplace_back();
      auto& targets = call.borrows.emplace_back();
      const unsigned width = argument->getType()->isIntegerTy() ? argument->getType()->getIntegerBitWidth() : 0;
      if (parameter.array && argument->getType()->isPointerTy())
        targets = values_.resolve(value = values_.generic_address(argument));
      else if (parameter.array)
        throw Undecided{concat("an array is passed to ", quote(callee.contract.name), " as a number"),
                        location_of(marker)};
      else if (width != 0 && width <= 64)
        value = as_integer(values_.word(argument), std::min<unsigned>(width, 8 * parameter.type.size),
                           parameter.type.is(ScalarClass::Signed));
    }
  }

  ProofContext& context_;
  Terms& terms_;
  llvm::Function& function_;
  const llvm::LoopInfo& loops_;
  Execution run_;
  Evaluator& values_;
  Trace& trace_;
  Term& path_condition_;
  Synchroniser sync_;
  AccessRecorder accesses_;
  bool is_replay_;
  ThreadTables* threads_;
  Instructions opaque_;
  std::size_t state_size_;

  /// The blocks of each loop in order, with its inner loops' headers standing for those loops.
  std::map<const llvm::Loop*, std::vector<BasicBlock*>> members_;
  llvm::DenseMap<const Instruction*, unsigned> positions_;
  llvm::DenseMap<const BasicBlock*, bool> only_chooses_;

  llvm::DenseMap<const BasicBlock*, std::vector<Edge>> pending_;
  llvm::SmallVector<Frame, 4> frames_;
  /// What the loops around have a closed form for, besides their phis.
  llvm::DenseMap<const Instruction*, Term> next_values_;
  /// What the path conditions of a probe leave out.
  Term assumed_;
  /// The inputs of the current instruction that its result does not show.
  Lanes lost_;
  std::size_t steps_ = 0;
};

} // namespace

Trace execute(ProofContext& context, const Settings& settings) {
  Substitution nothing;
  return Executor(context, nothing, Mode::Proof, settings).run();
}

Trace replay(ProofContext& context, Substitution& known) {
  return Executor(context, known, Mode::ThreadReplay, {}).run();
}

Trace replay_block(ProofContext& context, Substitution& known, ThreadTables& threads) {
  return Executor(context, known, Mode::BlockReplay, {}, &threads).run();
}

} // namespace ferrule::proof
