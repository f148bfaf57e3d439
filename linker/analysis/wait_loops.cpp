#include "linker/analysis/wait_loops.hpp"

#include "frontends/ir/synchronisation.hpp"
#include "linker/analysis/folding.hpp"

#include <llvm/IR/Constants.h>

namespace ferrule {
namespace {

using llvm::BasicBlock;
using llvm::Instruction;

constexpr int max_blocks_followed = 256;

bool is_idle(const Instruction& instruction) {
  return llvm::is_contained({Operation::Compute, Operation::SideEffect, Operation::ReadRegister},
                            effects_of(instruction).operation) &&
         !is_assumption(instruction);
}

bool only_traps(const BasicBlock& block) { return is_trap(*llvm::find_if_not(block, is_idle)); }

bool is_same_each_time(const llvm::Value* value, const llvm::Loop& loop) {
  const auto* instruction = llvm::dyn_cast<Instruction>(value);
  if (instruction == nullptr || !loop.contains(instruction)) return true;
  return !llvm::isa<llvm::PHINode, llvm::FreezeInst>(instruction) &&
         effects_of(*instruction).operation == Operation::Compute &&
         llvm::all_of(instruction->operand_values(),
                      [&](const llvm::Value* operand) { return is_same_each_time(operand, loop); });
}

/// Follows every path from the poll, given its result.
class PathWalk {
public:
  PathWalk(const llvm::Loop& loop, const Instruction& poll, bool has_succeeded)
      : loop_(loop), poll_(poll), has_succeeded_(has_succeeded) {}

  /// Whether they all leave the loop after a success, and all come back to the poll after a failure.
  bool run() {
    return follow(*poll_.getParent(), {{&poll_, llvm::ConstantInt::getBool(poll_.getContext(), has_succeeded_)}});
  }

private:
  bool follow(const BasicBlock& block, const KnownConstants& given) {
    KnownConstants known = given;
    const BasicBlock* chosen = chosen_successor(block, known);
    // Which way it leaves must not tell how many polls have failed either.
    const llvm::Instruction& branch = *block.getTerminator();
    if (has_succeeded_ && chosen == nullptr && branch.getNumSuccessors() > 1 &&
        !is_same_each_time(branch.getOperand(0), loop_))
      return false;
    return --blocks_left_ > 0 && llvm::all_of(llvm::successors(&block), [&](const BasicBlock* next) {
      if (chosen != nullptr && next != chosen) return true;
      if (!loop_.contains(next)) return has_succeeded_ ? takes_nothing_out(block, *next, known) : traps(*next);
      if (!has_succeeded_ && traps(*next)) return true;
      if (has_succeeded_ && llvm::any_of(*next, is_trap)) return false;
      if (next == poll_.getParent()) return !has_succeeded_;
      // The values of the iteration that ends are not those of the next.
      KnownConstants entered = next == loop_.getHeader() ? KnownConstants() : known;
      for (const llvm::PHINode& phi : next->phis()) entered[&phi] = fold(phi.getIncomingValueForBlock(&block), known);
      return follow(*next, entered);
    });
  }

  static bool traps(const BasicBlock& block) { return !llvm::all_of(block, is_idle) && only_traps(block); }

  /// No value that leaves the loop tells how many polls have failed.
  bool takes_nothing_out(const BasicBlock& from, const BasicBlock& to, KnownConstants& known) const {
    return llvm::all_of(to.phis(), [&](const llvm::PHINode& phi) {
      llvm::Value* value = phi.getIncomingValueForBlock(&from);
      return is_same_each_time(value, loop_) || fold(value, known) != nullptr;
    });
  }

  const llvm::Loop& loop_;
  const Instruction& poll_;
  bool has_succeeded_;
  int blocks_left_ = max_blocks_followed;
};

} // namespace

const Instruction* find_awaited_poll(const llvm::Loop& loop) {
  llvm::SmallVector<const Instruction*, 2> busy;
  for (const BasicBlock* block : loop.blocks())
    for (const Instruction& instruction : *block)
      if (!is_idle(instruction) && !is_trap(instruction) && busy.emplace_back(&instruction) != busy.front())
        return nullptr;
  if (busy.empty() || !loop.isInnermost()) return nullptr;
  const Instruction& poll = *busy.front();
  const bool is_poll =
      poll.getType()->isIntegerTy(1) &&
      synchronisation_of(poll, effects_of(poll)).value_or(Synchronisation()).kind == Synchronisation::Kind::Poll;
  const auto is_fixed = [&](const llvm::Value* operand) { return is_same_each_time(operand, loop); };
  return is_poll && llvm::all_of(poll.operand_values(), is_fixed) && PathWalk(loop, poll, true).run() &&
                 PathWalk(loop, poll, false).run()
             ? &poll
             : nullptr;
}

} // namespace ferrule
