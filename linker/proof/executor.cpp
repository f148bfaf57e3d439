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
// A replay is the same execution with constants for the sizes and the thread. There loops are simply unrolled.
#include "linker/proof/executor.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/fields.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/analysis/divisors.hpp"
#include "linker/proof/evaluator.hpp"
#include "linker/proof/recurrence.hpp"
#include "linker/proof/smt/machine.hpp"

#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/Analysis/CFG.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::proof {
namespace {

using llvm::BasicBlock;
using llvm::Instruction;

constexpr std::size_t max_steps = 400'000;
/// No loop is taken to run more often.
constexpr Integer max_iterations = power_of_two(62);
/// A replay gives up on a loop that data has kept going so often.
constexpr unsigned max_doubtful_iterations = 3;

/// A thread on its way to a block.
struct Edge {
  BasicBlock* target;
  Term path_condition;
  /// The terms of its barrier interval, and then those of the target's phis.
  Lanes lanes;
};

class Executor {
public:
  Executor(ProofContext& context, Substitution& known, bool is_replay, Instructions opaque = {})
      : context_(context), terms_(context.terms), function_(context.function.ir),
        loops_(context.function.analyses.getResult<llvm::LoopAnalysis>(function_)), values_(context, known),
        is_replay_(is_replay), opaque_(std::move(opaque)), assumed_(terms_.truth(true)) {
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
        if (effects.convergence != Convergence::Block && effects.operation != Operation::WarpBarrier) continue;
        barriers_.try_emplace(&instruction, barriers_.size() + 1);
        interval_size_ = std::max(interval_size_, 1 + loops_.getLoopDepth(block));
      }
    }
    values_.decide = [this](Term condition) { return decide(condition); };
    values_.lose = [this](Term value) { use(value, false); };
  }

  Trace run() {
    pending_[&function_.getEntryBlock()].push_back(
        {nullptr, terms_.truth(true), Lanes(2 * interval_size_, terms_.constant(0))});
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

  void leave(const BasicBlock& block, BasicBlock* target, Term condition) {
    Edge edge{target, path_condition_ & condition, interval_.of_block};
    if (edge.path_condition.is_false()) return;
    edge.lanes.append(interval_.of_warp);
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
    interval_ = {take(interval_size_), take(interval_size_)};
    for (const llvm::PHINode& phi : block.phis()) {
      values_.set(phi, take(values_.widths(phi.getType()).size()));
      note_integer(phi);
    }
    steps_ += block.size();
    if (steps_ > max_steps) throw Undecided{"it is too long to follow"};
    for (Instruction& instruction : llvm::make_range(block.getFirstNonPHIIt(), block.end())) {
      if (is_recording() && !is_replay_) trace_.reached.insert(&instruction);
      if (ends_thread(instruction)) return;
      if (is_assumption(instruction)) prove_assumption(instruction);
      if (instruction.isTerminator()) break;
      if (!instruction.isIntDivRem() || !opaque_.contains(&instruction)) run_instruction(instruction);
      note_integer(instruction);
    }

    Term is_other = terms_.truth(true);
    const auto test = [&](Term condition) {
      use(condition, true);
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
    if (context_.rules_out(~condition, assumed_ & path_condition_, Lemmas::Few)) return terms_.truth(true);
    return context_.rules_out(condition, assumed_ & path_condition_, Lemmas::Few) ? terms_.truth(false) : condition;
  }

  // Loops

  struct Frame {
    const llvm::Loop* loop;
    std::vector<Edge> repeats;
    std::vector<Edge> exits;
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
      if (is_replay_ && entry && entry->path_condition != path_condition) ++doubtful;
    }
    if (is_replay_ && entry) trace_.is_complete = false;
  }

  std::vector<LoopCarried> describe_carried(const llvm::Loop& loop, const Edge& entry) {
    std::vector<LoopCarried> carried(2 * interval_size_, {LoopCarried::Kind::Interval, 0});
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
    if (is_replay_) return unroll(loop, entry, max_steps);
    const Term counter = terms_.variable("", {0, max_iterations}, on::iteration);
    std::vector<LoopCarried> carried = describe_carried(loop, entry);
    Edge probe{nullptr, terms_.truth(true)};
    for (const LoopCarried& word : carried) probe.lanes.push_back(word.variable);
    const Term outer_assumed = std::exchange(assumed_, assumed_ & entry.path_condition);
    ++probes_;
    const Frame probed = run_iteration(loop, probe, counter);
    const std::optional<Edge> repeat = merge(probed.repeats);
    --probes_;
    const Term entered = std::exchange(assumed_, outer_assumed);
    if (!repeat) return unroll(loop, entry, 1);
    for (auto&& [word, next] : llvm::zip(carried, repeat->lanes)) word.next = next;
    Term exits = terms_.truth(false);
    for (const Edge& exit : probed.exits) exits = exits.is_false() ? exit.path_condition : exits | exit.path_condition;
    Recurrence recurrence(context_, counter, std::move(carried), repeat->path_condition, exits);
    if (const auto length = recurrence.unrolled_length()) return unroll(loop, entry, *length);

    const Recurrence::Iteration iteration = recurrence.any_iteration(
        entered, probes_ == 0 ? Recurrence::Invariants::Wanted : Recurrence::Invariants::Skipped);
    const auto outer_values = next_values_;
    note_next_values(loop, iteration);
    Frame frame = run_iteration(loop, {nullptr, entry.path_condition & iteration.is_reached, iteration.values},
                                iteration.counter);
    next_values_ = outer_values;
    path_condition_ = terms_.truth(true);
    for (const Edge& edge : llvm::concat<const Edge>(llvm::ArrayRef(entry), frame.repeats, frame.exits))
      for (const Term word : edge.lanes) use(word, false);
    Substitution last;
    last.set(iteration.counter, iteration.last);
    for (Edge& exit : frame.exits) {
      exit.path_condition = last(exit.path_condition);
      for (Term& word : exit.lanes) word = last(word);
      send(std::move(exit));
    }
  }

  // Instructions

  bool is_recording() const { return probes_ == 0; }

  void use(Term value, bool is_effect) {
    if (is_recording() && value.depends_on(on::memory)) trace_.uses.push_back({value, path_condition_, is_effect});
  }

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
    if (!is_safe(instruction)) check_casts(instruction);
    if (is_marker(instruction)) return run_marker(llvm::cast<llvm::CallBase>(instruction));
    const Effects effects = context_.function.effects(instruction);
    if (effects.unmodelled) return run_unmodelled(instruction);
    if (const unsigned barrier = barriers_.lookup(&instruction);
        barrier != 0 && effects.convergence != Convergence::Partial) {
      interval_.of_warp = {terms_.constant(barrier)};
      interval_.of_warp.append(values_.iterations);
      interval_.of_warp.resize(interval_size_, terms_.constant(0));
      if (effects.convergence == Convergence::Block) interval_.of_block = interval_.of_warp;
      if (effects.convergence == Convergence::Block && is_recording())
        trace_.barriers.emplace_back(&instruction, path_condition_);
    }
    for (const unsigned part : llvm::seq<unsigned>(effects.accesses.size())) run_access(instruction, effects, part);
    // What NVIDIA's maths returns is a function of its arguments.
    if (!instruction.getType()->isVoidTy() && (effects.accesses.empty() || effects.operation == Operation::Call))
      values_.set(instruction, values_.compute(instruction));
  }

  /// Its obligations stay open. Its results may be anything, and may come from other threads.
  void run_unmodelled(Instruction& instruction) {
    trace_.has_unmodelled = true;
    for (const llvm::Value* operand : llvm::cast<llvm::CallBase>(instruction).args())
      for (const Term lane : values_.get(operand)) use(lane, false);
    if (!instruction.getType()->isVoidTy())
      values_.set(instruction, values_.unknown(instruction, on::unmodelled | on::atomic));
  }

  /// Addresses are numbers here, so a cast into the wrong state space and back would change nothing. On a GPU it does.
  void check_space(const llvm::Value* pointer, const Instruction& place) {
    const unsigned space = pointer->getType()->getPointerAddressSpace();
    const auto is_elsewhere = [&](const Pointer& target) {
      return target.region != nullptr && target.region->space != space;
    };
    if (space != 0 && llvm::any_of(values_.resolve(values_.generic_address(pointer)), is_elsewhere))
      throw Undecided{"it takes an address to be in a state space that it may not be in", location_of(place)};
  }

  /// The source of each cast in the instruction or in its constants.
  void check_casts(const Instruction& instruction) {
    llvm::SmallVector<const llvm::User*, 4> pending = {&instruction};
    while (!pending.empty()) {
      const llvm::User* user = pending.pop_back_val();
      if (llvm::isa<llvm::AddrSpaceCastOperator>(user) && user->getType()->isPointerTy())
        check_space(user->getOperand(0), instruction);
      for (const llvm::Value* operand : user->operands())
        if (const auto* constant = llvm::dyn_cast<llvm::ConstantExpr>(operand)) pending.push_back(constant);
    }
  }

  Term size_of(const Instruction& instruction, const MemoryAccess& access) {
    if (access.bytes == 0 && !llvm::isa<llvm::MemIntrinsic>(instruction))
      throw Undecided{"the size of an access is not known", location_of(instruction)};
    if (access.length != nullptr)
      return as_unsigned(values_.word(access.length), values_.widths(access.length->getType())[0]);
    if (access.is_skipped != nullptr) return as_number(~values_.truth(access.is_skipped)) * access.bytes;
    return terms_.constant(access.bytes);
  }

  /// Records each operand of a write as a use. Returns what it stores, if it is a plain store.
  Lanes use_operands(const Instruction& write, const Effects& effects, const MemoryAccess& access) {
    const auto* call = llvm::dyn_cast<llvm::CallBase>(&write);
    Lanes stored;
    for (const llvm::Value* operand : call != nullptr ? call->args() : write.operands()) {
      const Lanes lanes = values_.get(operand);
      for (const Term lane : lanes) use(lane, true);
      if (effects.operation == Operation::Store && (call == nullptr ? stored.empty() : operand != access.address))
        stored.append(lanes);
    }
    return stored;
  }

  void run_access(Instruction& instruction, const Effects& effects, unsigned part) {
    const MemoryAccess& access = effects.accesses[part];
    const Term address = values_.generic_address(access.address);
    const auto targets = values_.resolve(address);
    if (!is_safe(instruction)) check_space(access.address, instruction);
    Lanes value;
    if (access.kind == AccessKind::Load && !instruction.getType()->isVoidTy())
      values_.set(instruction, value = values_.load(instruction, effects, address, targets));
    else if (!instruction.getType()->isVoidTy())
      values_.set(instruction, values_.unknown(instruction, on::atomic));
    if (!is_recording()) return;

    use(address, false);
    if (access.kind != AccessKind::Load) value = use_operands(instruction, effects, access);
    const Term bytes = size_of(instruction, access);
    use(bytes, false);
    SymbolicAccess record{&instruction, part,         access.kind, nullptr,   {},
                          bytes,        access.align, {},          interval_, std::move(value)};
    record.scope = access.scope;
    if (!is_safe(instruction)) locate_in_fields(record, access.address, address);
    for (const llvm::CallBase* marker : context_.calls.around(instruction))
      record.calls.push_back(last_calls_.at(marker));
    for (const auto& [region, offset, condition] : targets) {
      record.region = region;
      record.offset = offset;
      record.path_condition = path_condition_ & condition & ~is_zero(bytes);
      if (record.path_condition.is_false())
        trace_.empty_accesses.emplace_back(&instruction, part);
      else
        trace_.accesses.push_back(record);
    }
  }

  void locate_in_fields(SymbolicAccess& access, llvm::Value* pointer, Term address) {
    for (const auto& choices : array_fields_around(pointer, function_.getDataLayout())) {
      auto& offsets = access.fields.emplace_back();
      for (const auto& [start, size, has_neighbours] : choices)
        offsets.push_back({as_signed(reduce(address - values_.generic_address(start), 64), 64), size, has_neighbours});
    }
  }

  void run_marker(llvm::CallBase& marker) {
    const Interface* callee = callee_starting_at(context_.function.interfaces, marker);
    if (callee != nullptr && is_recording()) record_call(marker, *callee);
  }

  void record_call(llvm::CallBase& marker, const Interface& callee) {
    last_calls_[&marker] = trace_.calls.size();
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
  Evaluator values_;
  bool is_replay_;
  Instructions opaque_;
  Trace trace_;

  /// The blocks of each loop in order, with its inner loops' headers standing for those loops.
  std::map<const llvm::Loop*, std::vector<BasicBlock*>> members_;
  llvm::DenseMap<const Instruction*, unsigned> barriers_;
  unsigned interval_size_ = 0;

  llvm::DenseMap<const BasicBlock*, std::vector<Edge>> pending_;
  llvm::SmallVector<Frame, 4> frames_;
  llvm::DenseMap<const llvm::CallBase*, std::size_t> last_calls_;
  /// What the loops around have a closed form for, besides their phis.
  llvm::DenseMap<const Instruction*, Term> next_values_;
  /// How many loops are being probed. A probe's path conditions start at true, and `assumed_` holds what they leave
  /// out.
  int probes_ = 0;
  Term assumed_;
  Term path_condition_;
  BarrierInterval interval_;
  std::size_t steps_ = 0;
};

} // namespace

Trace execute(ProofContext& context, const Instructions& opaque) {
  Substitution nothing;
  return Executor(context, nothing, false, opaque).run();
}

Trace replay(ProofContext& context, Substitution& known) { return Executor(context, known, true).run(); }

} // namespace ferrule::proof
