// Makes a loop end if a failed check could keep it going for ever.
//
// A load that fails its check gives zero, so `while (x[i] != 5) ++i;` would never end once `i` leaves the array, and
// the host would never hear of the fault. Such a loop gets a flag that a failed check clears, and that joins its
// condition:
//
//   bool ok = true;
//   while ((ok &= i < x.size(), x[i] != 5) && ok) ++i;
//
// Leaving there is what a `break` would do, so it is as safe as the rest of the user's code, and runs the same
// destructors.
//
// Which checks clear the flag is the hard part, because threads that later reach a barrier together must still agree on
// the trip count. There are three kinds:
//
//   - The checks in the backward slice of the loop's exits (dependences.hpp) are as uniform as the exits are, so they
//     always count.
//   - Checks in other threads, whose zeros arrive through a collective operation, count through a vote.
//   - In a loop with no bound of its own, every check counts, unless a later collective has a wider scope than those in
//     the loop.
//
// Safety never rests on the way that a user's branch goes. But that stops being true once the optimiser has drawn
// conclusions from a loop's condition, so this must come before it.
#include "frontends/ir/failure_query.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/simt/dependences.hpp"
#include "frontends/simt/lowering.hpp"

#include <llvm/ADT/DepthFirstIterator.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/ScalarEvolutionExpressions.h>
#include <llvm/IR/CycleInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>

namespace ferrule::simt {
namespace {

using llvm::BasicBlock;
using llvm::CallInst;
using llvm::Instruction;
using llvm::Value;
using Builder = llvm::IRBuilder<>;

constexpr llvm::StringLiteral vote_metadata = "ferrule.vote";
/// A loop with at most this many iterations ends soon enough by itself, whatever it reads.
constexpr std::uint64_t short_trip_count = 1 << 16;
/// A constant bound beyond this is a way to write an endless loop.
constexpr std::uint64_t endless_trip_count = 1 << 30;

struct Loop {
  CallInst* marker;
  /// The uses of the loop's condition.
  std::vector<llvm::Use*> uses;
  Dependences causes;
  /// The threads that vote on the flag in each iteration.
  Group vote_scope = Group::Thread;
};

class Planner {
public:
  Planner(llvm::Function& function, llvm::FunctionAnalysisManager& analyses, const Dialect& dialect)
      : function_(function), analyses_(analyses), dialect_(dialect),
        dominators_(analyses.getResult<llvm::DominatorTreeAnalysis>(function)),
        tracer_(function, dominators_, dialect) {
    cycles_.compute(function);
  }

  void plan(Loop& loop) {
    const llvm::Cycle* cycle = cycles_.getCycle(loop.marker->getParent());
    if (cycle == nullptr || !is_in_every_iteration(*loop.marker->getParent(), *cycle)) return;
    const llvm::Loop* natural = cycle->isReducible()
                                    ? analyses_.getResult<llvm::LoopAnalysis>(function_).getLoopFor(cycle->getHeader())
                                    : nullptr;
    if (natural != nullptr && is_at_most(evolution().getConstantMaxBackedgeTakenCount(natural), short_trip_count))
      return;

    llvm::SmallVector<BasicBlock*> exits;
    cycle->getExitingBlocks(exits);
    bool has_bound = false;
    for (BasicBlock* exit : exits) {
      if (!is_in_every_iteration(*exit, *cycle)) continue;
      const llvm::SCEV* count = natural != nullptr ? evolution().getExitCount(natural, exit) : nullptr;
      const bool is_counted = count != nullptr && !llvm::isa<llvm::SCEVCouldNotCompute>(count);
      if (is_counted && llvm::isa<llvm::SCEVConstant>(count) && !is_at_most(count, endless_trip_count)) continue;
      const auto* comparison = llvm::dyn_cast<llvm::ICmpInst>(exit->getTerminator()->getOperand(0));
      const auto is_inside = [&](const Instruction* check) { return cycle->contains(check->getParent()); };
      has_bound |= is_counted || (comparison != nullptr && comparison->isRelational() &&
                                  llvm::none_of(tracer_.trace(exit, nullptr).checks, is_inside));
    }
    loop.causes = tracer_.trace(exits, cycle);
    choose_vote_scope(loop, *cycle, has_bound);
  }

private:
  llvm::ScalarEvolution& evolution() { return analyses_.getResult<llvm::ScalarEvolutionAnalysis>(function_); }

  static bool is_at_most(const llvm::SCEV* count, std::uint64_t limit) {
    const auto* constant = llvm::dyn_cast<llvm::SCEVConstant>(count);
    return constant != nullptr && constant->getAPInt().ule(limit);
  }

  bool is_in_every_iteration(const BasicBlock& block, const llvm::Cycle& cycle) const {
    return !cycle.isReducible() || llvm::all_of(llvm::predecessors(cycle.getHeader()), [&](const BasicBlock* before) {
      return !cycle.contains(before) || dominators_.dominates(&block, before);
    });
  }

  template <class Blocks> Group widest_collective(const Blocks& blocks) const {
    Group widest = Group::Thread;
    for (const BasicBlock* block : blocks)
      for (const Instruction& instruction : *block) widest = std::max(widest, dialect_.group_of(instruction));
    return widest;
  }

  void choose_vote_scope(Loop& loop, const llvm::Cycle& cycle, bool has_bound) const {
    Dependences& causes = loop.causes;
    const Group inside = widest_collective(cycle.blocks());
    if (inside == Group::Unknown) return;
    const auto is_inside = [&](const Instruction* collective) { return dialect_.group_of(*collective) <= inside; };
    // One vote in each iteration is cheaper than one at each collective.
    if (!causes.checks_of_others.empty() && llvm::all_of(causes.collectives, is_inside)) {
      causes.checks.insert_range(std::exchange(causes.checks_of_others, {}));
      loop.vote_scope = inside;
    }
    if (has_bound || widest_collective(llvm::depth_first(cycle.getHeader())) != inside) return;
    for (BasicBlock* block : cycle.blocks())
      for (Instruction& instruction : *block)
        if (is_fault_report(instruction) && causes.checks.insert(&instruction)) loop.vote_scope = inside;
  }

  llvm::Function& function_;
  llvm::FunctionAnalysisManager& analyses_;
  const Dialect& dialect_;
  const llvm::DominatorTree& dominators_;
  llvm::CycleInfo cycles_;
  DependenceTracer tracer_;
};

void clear_unless(Builder& ir, Value* flag, Value* holds) {
  ir.CreateStore(ir.CreateAnd(ir.CreateLoad(ir.getInt1Ty(), flag), holds), flag);
}

/// A variable that is true until one of the checks fails in this thread.
Value* watch(llvm::Function& function, llvm::ArrayRef<Instruction*> checks) {
  Builder ir(&function.getEntryBlock().front());
  llvm::AllocaInst* flag = ir.CreateAlloca(ir.getInt1Ty());
  ir.CreateStore(ir.getTrue(), flag);
  for (Instruction* check : checks) {
    ir.SetInsertPoint(check);
    if (is_guard(*check)) {
      clear_unless(ir, flag, check->getOperand(1));
    } else if (is_import(*check)) {
      ir.SetInsertPoint(check->getNextNode());
      const llvm::FunctionCallee query = function.getParent()->getOrInsertFunction(failure_query, ir.getInt32Ty());
      clear_unless(ir, flag, ir.CreateIsNull(ir.CreateCall(query)));
    } else {
      ir.CreateStore(ir.getFalse(), flag);
    }
  }
  return flag;
}

void add_exit(const Loop& loop, const Dialect& dialect) {
  const Dependences& causes = loop.causes;
  if (causes.checks.empty() && causes.checks_of_others.empty()) return;
  llvm::Function& function = *loop.marker->getFunction();
  Builder ir(loop.marker);
  const auto vote = [&](Value* flag, Group group) -> Value* {
    Value* is_sound = ir.CreateLoad(ir.getInt1Ty(), flag);
    if (group == Group::Thread) return is_sound;
    const auto [ballot, result] = dialect.emit_vote(ir, is_sound, group);
    ballot->setMetadata(vote_metadata, llvm::MDNode::get(ir.getContext(), {}));
    return result;
  };
  Value* flag = watch(function, causes.checks.getArrayRef());
  if (!causes.checks_of_others.empty()) {
    Value* shared_flag = watch(function, causes.checks_of_others.getArrayRef());
    for (Instruction* collective : causes.collectives) {
      ir.SetInsertPoint(collective);
      clear_unless(ir, flag, vote(shared_flag, dialect.group_of(*collective)));
    }
  }
  ir.SetInsertPoint(loop.marker);
  Value* goes_on = ir.CreateAnd(loop.marker->getArgOperand(0), vote(flag, loop.vote_scope));
  for (llvm::Use* use : loop.uses) {
    use->set(goes_on);
    // The flag is true in the body anyway. Saying so keeps it from being a loop-carried value.
    const auto* branch = llvm::dyn_cast<llvm::BranchInst>(use->getUser());
    if (BasicBlock* body = branch != nullptr ? branch->getSuccessor(0) : nullptr;
        body != nullptr && body->hasNPredecessors(1))
      Builder(&*body->getFirstInsertionPt()).CreateStore(ir.getTrue(), flag);
  }
}

} // namespace

void bound_loops(llvm::Function& function, llvm::FunctionAnalysisManager& analyses, const Dialect& dialect) {
  std::vector<Loop> loops;
  for (CallInst* marker : find_calls(function, marker::loop_condition)) {
    loops.push_back({marker, {llvm::pointer_iterator(marker->use_begin()), llvm::pointer_iterator(marker->use_end())}});
    marker->replaceAllUsesWith(marker->getArgOperand(0));
  }
  if (loops.empty()) return;
  Planner planner(function, analyses, dialect);
  for (Loop& loop : loops) planner.plan(loop);
  analyses.clear(function, "");
  for (const Loop& loop : loops) {
    add_exit(loop, dialect);
    loop.marker->eraseFromParent();
  }
}

bool remove_idle_votes(llvm::Function& function) {
  bool changed = false;
  for (Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    if (!instruction.hasMetadata(vote_metadata)) continue;
    const auto& vote = llvm::cast<CallInst>(instruction);
    Value* predicate = vote.getArgOperand(vote.arg_size() - 1);
    if (!llvm::isa<llvm::ConstantInt>(predicate)) continue;
    instruction.replaceAllUsesWith(predicate);
    instruction.eraseFromParent();
    changed = true;
  }
  return changed;
}

} // namespace ferrule::simt
