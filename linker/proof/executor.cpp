// Runs a function on terms. Blocks are taken in order, and where paths join so do their values, so each instruction is
// met once, with one guard. A loop is run twice: once to see what an iteration does, and once for any iteration.
#include "abi/support/text.hpp"
#include "frontends/ir/fields.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/ptx/assembly.hpp"
#include "linker/proof/divisors.hpp"
#include "linker/proof/evaluator.hpp"
#include "linker/proof/machine.hpp"
#include "linker/proof/recurrence.hpp"

#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/Analysis/CFG.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InlineAsm.h>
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
  Term guard;
  /// The words of its phase, and then those of the target's phis.
  Words words;
};

bool is_warp_barrier(const Instruction& instruction) {
  const auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction);
  return call != nullptr && (call->getCalledOperand()->getName() == "llvm.nvvm.bar.warp.sync" ||
                             ptx::assembly_opcode(*call) == "bar.warp.sync");
}

class Executor {
public:
  Executor(Problem& problem, Substitution& known, bool is_replay)
      : problem_(problem), terms_(problem.terms), function_(problem.subject.ir),
        loops_(problem.subject.analyses.getResult<llvm::LoopAnalysis>(function_)), values_(problem, known),
        is_replay_(is_replay), context_(terms_.truth(true)) {
    llvm::ReversePostOrderTraversal<llvm::Function*> order(&function_);
    if (llvm::containsIrreducibleCFG<BasicBlock*>(order, loops_)) throw Undecided{"it has a loop with two entries"};
    for (BasicBlock* block : order) {
      const llvm::Loop* loop = loops_.getLoopFor(block);
      members_[loop].push_back(block);
      if (loops_.isLoopHeader(block)) members_[loop->getParentLoop()].push_back(block);
      for (Instruction& instruction : *block) {
        if (const std::string reason = why_opaque(problem.subject.program, instruction); !reason.empty())
          throw Undecided{reason, location_of(instruction)};
        if (ownership::effects_of(instruction).meeting != Meeting::Block && !is_warp_barrier(instruction)) continue;
        barriers_.try_emplace(&instruction, barriers_.size() + 1);
        phase_size_ = std::max(phase_size_, 1 + loops_.getLoopDepth(block));
      }
    }
    values_.decide = [this](Term condition) { return decide(condition); };
    values_.lose = [this](Term value) { use(value, false); };
  }

  Trace run() {
    pending_[&function_.getEntryBlock()].push_back(
        {nullptr, terms_.truth(true), Words(2 * phase_size_, terms_.constant(0))});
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
    // Two sides of one branch go first, since their guards cancel.
    const auto are_sides = [](const Edge& a, const Edge& b) {
      return beyond(a.guard, b.guard) == ~beyond(b.guard, a.guard);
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
      const Term selector = beyond(kept.guard, last.guard);
      for (auto&& [word, other] : llvm::zip(kept.words, last.words)) word = choose(selector, word, other);
      kept.guard |= last.guard;
    }
    return edges.empty() ? std::nullopt : std::optional(std::move(edges.front()));
  }

  void send(Edge edge) {
    if (edge.guard.is_false()) return;
    if (!frames_.empty() && edge.target == frames_.back().loop->getHeader())
      frames_.back().repeats.push_back(std::move(edge));
    else if (!frames_.empty() && !frames_.back().loop->contains(edge.target))
      frames_.back().exits.push_back(std::move(edge));
    else
      pending_[edge.target].push_back(std::move(edge));
  }

  void leave(const BasicBlock& block, BasicBlock* target, Term condition) {
    Edge edge{target, guard_ & condition, phase_.of_block};
    if (edge.guard.is_false()) return;
    edge.words.append(phase_.of_warp);
    for (const llvm::PHINode& phi : target->phis())
      edge.words.append(values_.get(phi.getIncomingValueForBlock(&block)));
    send(std::move(edge));
  }

  void run_block(BasicBlock& block, const Edge& entry) {
    guard_ = entry.guard;
    llvm::ArrayRef<Term> words = entry.words;
    const auto take = [&](std::size_t count) {
      return Words(std::exchange(words, words.drop_front(count)).take_front(count));
    };
    phase_ = {take(phase_size_), take(phase_size_)};
    for (const llvm::PHINode& phi : block.phis()) values_.set(phi, take(values_.widths(phi.getType()).size()));
    steps_ += block.size();
    if (steps_ > max_steps) throw Undecided{"it is too long to follow"};
    for (Instruction& instruction : llvm::make_range(block.getFirstNonPHIIt(), block.end())) {
      if (ownership::ends_thread(instruction)) return;
      if (ownership::is_assumption(instruction)) keep_promise(instruction);
      if (!instruction.isTerminator()) run_instruction(instruction);
    }

    Term is_other = terms_.truth(true);
    const auto test = [&](Term condition) {
      use(condition, true);
      if (is_recording()) trace_.branches[&block].push_back({guard_, condition});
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
  void keep_promise(const Instruction& promise) {
    const auto* assume = llvm::dyn_cast<llvm::AssumeInst>(&promise);
    const Term holds = assume != nullptr ? values_.truth(assume->getArgOperand(0)) : terms_.truth(false);
    if (is_replay_)
      guard_ &= holds;
    else if (is_recording() && !problem_.rules_out(guard_ & ~holds))
      throw Undecided{"it tells the optimiser something that the contract does not show", location_of(promise)};
  }

  Term decide(Term condition) {
    if (is_replay_ || condition.is_true() || condition.is_false()) return condition;
    if (problem_.rules_out(~condition, context_ & guard_, Lemmas::Few)) return terms_.truth(true);
    return problem_.rules_out(condition, context_ & guard_, Lemmas::Few) ? terms_.truth(false) : condition;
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
      const Term guard = entry->guard;
      Frame frame = run_iteration(loop, std::move(*entry), terms_.constant(count));
      for (Edge& exit : frame.exits) send(std::move(exit));
      entry = merge(std::move(frame.repeats));
      if (is_replay_ && entry && entry->guard != guard) ++doubtful;
    }
    if (is_replay_ && entry) trace_.is_complete = false;
  }

  std::vector<Carried> describe_carried(const llvm::Loop& loop, const Edge& entry) {
    std::vector<Carried> carried(2 * phase_size_, {Carried::Kind::Phase, 0});
    for (const llvm::PHINode& phi : loop.getHeader()->phis())
      for (const unsigned width : values_.widths(phi.getType()))
        carried.push_back({values_.is_index(phi) && width <= 64 ? Carried::Kind::Index : Carried::Kind::Data, width});
    for (auto&& [word, first] : llvm::zip(carried, entry.words)) {
      word.first =
          word.kind == Carried::Kind::Index && is_recording() ? problem_.simplified(first, entry.guard) : first;
      // A word is known only modulo 2^width, so the variable may be any number, but for a truth value.
      word.variable = terms_.variable("", word.width == 1 ? Range{0, 1} : Range(), on::iteration);
    }
    return carried;
  }

  void run_loop(const llvm::Loop& loop, const Edge& entry) {
    if (is_replay_) return unroll(loop, entry, max_steps);
    const Term counter = terms_.variable("", {0, max_iterations}, on::iteration);
    std::vector<Carried> carried = describe_carried(loop, entry);
    Edge probe{nullptr, terms_.truth(true)};
    for (const Carried& word : carried) probe.words.push_back(word.variable);
    const Term outer_context = std::exchange(context_, context_ & entry.guard);
    ++probes_;
    const std::optional<Edge> repeat = merge(run_iteration(loop, probe, counter).repeats);
    --probes_;
    const Term entered = std::exchange(context_, outer_context);
    if (!repeat) return unroll(loop, entry, 1);
    for (auto&& [word, next] : llvm::zip(carried, repeat->words)) word.next = next;
    Recurrence recurrence(problem_, counter, std::move(carried), repeat->guard);
    if (const auto length = recurrence.unrolled_length()) return unroll(loop, entry, *length);

    const Recurrence::Iteration iteration = recurrence.any_iteration(probes_ == 0 ? entered : Term());
    Frame frame =
        run_iteration(loop, {nullptr, entry.guard & iteration.is_reached, iteration.values}, iteration.counter);
    guard_ = terms_.truth(true);
    for (const Edge& edge : llvm::concat<const Edge>(llvm::ArrayRef(entry), frame.repeats, frame.exits))
      for (const Term word : edge.words) use(word, false);
    Substitution last;
    last.set(iteration.counter, iteration.last);
    for (Edge& exit : frame.exits) {
      exit.guard = last(exit.guard);
      for (Term& word : exit.words) word = last(word);
      send(std::move(exit));
    }
  }

  // Instructions

  bool is_recording() const { return probes_ == 0; }

  void use(Term value, bool is_effect) {
    if (is_recording() && value.depends_on(on::memory)) trace_.usages.push_back({value, guard_, is_effect});
  }

  void run_instruction(Instruction& instruction) {
    if (is_fault_report(instruction)) return;
    if (is_recording() && trace_.has_proper_divisors && is_divisor_marker(instruction))
      trace_.has_proper_divisors = decide(values_.truth(instruction.getOperand(0))).is_false();
    if (!is_safe(instruction)) check_casts(instruction);
    const ownership::Effects effects = ownership::effects_of(instruction);
    if (ownership::direct_callee(instruction) != nullptr && !run_call(llvm::cast<llvm::CallBase>(instruction))) return;
    if (const unsigned barrier = barriers_.lookup(&instruction); barrier != 0 && effects.meeting != Meeting::Some) {
      phase_.of_warp = {terms_.constant(barrier)};
      phase_.of_warp.append(values_.iterations);
      phase_.of_warp.resize(phase_size_, terms_.constant(0));
      if (effects.meeting == Meeting::Block) phase_.of_block = phase_.of_warp;
      if (effects.meeting == Meeting::Block && is_recording()) trace_.barriers.emplace_back(&instruction, guard_);
    }
    for (const auto& [part, access] : llvm::enumerate(effects.accesses)) touch(instruction, part, access);
    if (!instruction.getType()->isVoidTy() && effects.accesses.empty())
      values_.set(instruction, values_.compute(instruction));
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

  Term size_of(const Instruction& instruction, unsigned part, std::uint64_t bytes) {
    if (const auto* fill = llvm::dyn_cast<llvm::MemIntrinsic>(&instruction))
      return as_unsigned(values_.word(fill->getLength()), values_.widths(fill->getLength()->getType())[0]);
    if (bytes == 0) throw Undecided{"the size of an access is not known", location_of(instruction)};
    const llvm::Value* limit = part == 1 ? copied_size(instruction) : nullptr;
    if (limit == nullptr) return terms_.constant(bytes);
    return limit->getType()->isIntegerTy(1) ? as_number(~values_.truth(limit)) * bytes
                                            : as_unsigned(values_.word(limit), 32);
  }

  void touch(Instruction& instruction, unsigned part, const ownership::MemoryAccess& access) {
    const Term address = values_.generic_address(access.address);
    const auto targets = values_.resolve(address);
    if (!is_safe(instruction)) check_space(access.address, instruction);
    Words value;
    if (access.use == Use::Load && !instruction.getType()->isVoidTy())
      values_.set(instruction, value = values_.load(instruction, address, targets));
    else if (!instruction.getType()->isVoidTy())
      values_.set(instruction, values_.unknown(instruction, on::signal));
    if (!is_recording()) return;

    use(address, false);
    const auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction);
    const bool is_store =
        llvm::isa<llvm::StoreInst>(instruction) || (call != nullptr && ptx::assembly_opcode(*call).starts_with("st."));
    for (const llvm::Value* operand : call != nullptr ? call->args() : std::as_const(instruction).operands()) {
      if (access.use == Use::Load) break;
      const Words words = values_.get(operand);
      for (const Term word : words) use(word, true);
      if (is_store && (call == nullptr ? value.empty() : operand != access.address)) value.append(words);
    }
    const Term bytes = size_of(instruction, part, access.bytes);
    use(bytes, false);
    Touch touch{&instruction, part, access.use, nullptr, {}, bytes, access.align, {}, phase_, std::move(value)};
    touch.scope = access.scope;
    if (!is_safe(instruction)) locate_in_fields(touch, access.address, address);
    for (const llvm::CallBase* marker : problem_.calls.around(instruction))
      touch.calls.push_back(last_calls_.at(marker));
    for (const auto& [region, offset, condition] : targets) {
      touch.region = region;
      touch.offset = offset;
      touch.guard = guard_ & condition & ~is_zero(bytes);
      if (!touch.guard.is_false()) trace_.touches.push_back(touch);
    }
  }

  void locate_in_fields(Touch& touch, llvm::Value* pointer, Term address) {
    for (const auto& choices : array_fields_around(pointer, function_.getDataLayout())) {
      auto& offsets = touch.fields.emplace_back();
      for (const auto& [start, size, has_neighbours] : choices)
        offsets.push_back({as_signed(reduce(address - values_.generic_address(start), 64), 64), size, has_neighbours});
    }
  }

  /// Returns whether the call is left to be computed as a function of its arguments.
  bool run_call(llvm::CallBase& call) {
    const LinkedFunction* inlined = callee_starting_at(problem_.subject.program, call);
    if (inlined != nullptr && is_recording()) record_call(call, *inlined);
    if (is_marker(call) || call.getCalledFunction()->isDeclaration()) return false;
    for (const auto& [part, access] : llvm::enumerate(accesses_of(problem_.subject.program, call)))
      touch(call, part, access);
    return true;
  }

  void record_call(llvm::CallBase& marker, const LinkedFunction& callee) {
    last_calls_[&marker] = trace_.calls.size();
    Call& call = trace_.calls.emplace_back(&marker, &callee, guard_);
    for (const auto& [parameter, argument] : llvm::zip(callee.contract.parameters, marker.args())) {
      Term& value = call.arguments.emplace_back();
      auto& targets = call.loans.emplace_back();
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

  Problem& problem_;
  Terms& terms_;
  llvm::Function& function_;
  const llvm::LoopInfo& loops_;
  Evaluator values_;
  bool is_replay_;
  Trace trace_;

  /// The blocks of each loop in order, with its inner loops' headers standing for those loops.
  std::map<const llvm::Loop*, std::vector<BasicBlock*>> members_;
  llvm::DenseMap<const Instruction*, unsigned> barriers_;
  unsigned phase_size_ = 0;

  llvm::DenseMap<const BasicBlock*, std::vector<Edge>> pending_;
  llvm::SmallVector<Frame, 4> frames_;
  llvm::DenseMap<const llvm::CallBase*, std::size_t> last_calls_;
  /// How many loops are being probed. A probe's guards start at true, and `context_` holds what they leave out.
  int probes_ = 0;
  Term context_;
  Term guard_;
  Phase phase_;
  std::size_t steps_ = 0;
};

} // namespace

Trace execute(Problem& problem) {
  Substitution nothing;
  return Executor(problem, nothing, false).run();
}

Trace replay(Problem& problem, Substitution& known) { return Executor(problem, known, true).run(); }

} // namespace ferrule::proof
