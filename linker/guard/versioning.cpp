// A pipelined loop has a dozen copies in a row, and a branch around each would cost more than the copies do. So
// neighbouring accesses share one test, and the code between them exists twice:
//
//                                       in_range = row0 < rows && row1 < rows;      LLVM moves this out of the loop
//   for (...) {                         for (...) {
//     __syncthreads();                    __syncthreads();
//     copy(a + row0 * cols + k);   ->     if (in_range) { copy(...); copy(...); }
//     copy(a + row1 * cols + k);          else { checked copy; checked copy; }
//   }                                   }
//
// An index that is out of range is no fault yet: only the exact check in the other branch can tell. Threads may take
// different branches, so a group holds no barrier and nothing else that they must execute together.
#include "linker/guard/versioning.hpp"

#include "linker/analysis/inlined_copy.hpp"
#include "linker/guard/deferred_access.hpp"

#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/Analysis/PostDominators.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <llvm/Transforms/Utils/SSAUpdater.h>

namespace ferrule {
namespace {

using llvm::BasicBlock;
using llvm::Instruction;
using llvm::Value;

/// Of a branch and its sides, which a group takes in as a whole.
constexpr std::size_t max_branch_blocks = 16;

/// The code from one instruction up to another, which is reached whenever the first is.
struct Group {
  Instruction* first = nullptr;
  Instruction* end = nullptr;
  std::vector<const FastPath*> paths;
};

class Planner {
public:
  Planner(const CheckedFunction& function, llvm::ArrayRef<FastPath> paths)
      : function_(function), order_(&function.ir), dominators_(function.ir), post_dominators_(function.ir) {
    for (BasicBlock* block : order_) positions_.try_emplace(block, positions_.size());
    for (const FastPath& path : paths) paths_[path.access].push_back(&path);
  }

  std::vector<Group> plan() {
    for (BasicBlock* block : order_) {
      if (taken_.contains(block)) continue;
      for (Instruction* next = &*block->getFirstNonPHIIt(); next != nullptr;) next = visit(*next);
      close();
    }
    return std::move(groups_);
  }

private:
  /// An instruction, or a branch with all that lies before its sides join.
  struct Step {
    std::vector<Instruction*> instructions;
    llvm::SmallVector<BasicBlock*> blocks;
    Instruction* next;
  };

  /// Returns the instruction to go on with, or null where the walk ends.
  Instruction* visit(Instruction& instruction) {
    const std::optional<Step> step = instruction.isTerminator() ? step_over(*instruction.getParent())
                                                                : Step{{&instruction}, {}, instruction.getNextNode()};
    if (!step) return nullptr;
    std::vector<const FastPath*> paths;
    for (Instruction* member : step->instructions) llvm::append_range(paths, paths_.lookup(member));
    const auto are_known_at = [&](const Instruction* place) {
      return llvm::all_of(paths, [&](const FastPath* path) { return is_known_at(*path, place); });
    };
    const bool can_diverge =
        llvm::all_of(step->instructions, [&](Instruction* member) { return may_diverge(*member); });
    if (!can_diverge || !are_known_at(&instruction)) {
      close();
      // The sides of such a branch get groups of their own.
      return instruction.isTerminator() ? nullptr : step->next;
    }
    taken_.insert_range(step->blocks);
    gap_ += step->instructions.size();
    if (paths.empty()) return step->next;
    if (open_.first != nullptr && (gap_ > max_gap || !are_known_at(open_.first))) close();
    if (open_.first == nullptr) open_.first = &instruction;
    llvm::append_range(open_.paths, paths);
    open_.end = step->next;
    gap_ = 0;
    return step->next;
  }

  void close() {
    if (open_.first != nullptr) groups_.push_back(std::exchange(open_, {}));
  }

  /// Nothing unless the blocks up to the next one through which all paths go are few, have no cycle, and are entered
  /// only from `start`.
  std::optional<Step> step_over(BasicBlock& start) const {
    BasicBlock* end = post_dominators_.getNode(&start)->getIDom()->getBlock();
    if (end == nullptr) return std::nullopt;
    llvm::SmallSetVector<BasicBlock*, max_branch_blocks> region;
    region.insert(&start);
    for (std::size_t next = 0; next < region.size(); ++next) {
      for (BasicBlock* successor : llvm::successors(region[next])) {
        if (positions_.at(successor) <= positions_.at(region[next])) return std::nullopt;
        if (successor != end) region.insert(successor);
      }
      if (region.size() > max_branch_blocks) return std::nullopt;
    }
    Step step{{start.getTerminator()}, llvm::to_vector(llvm::drop_begin(region)), &*end->getFirstNonPHIIt()};
    for (BasicBlock* block : step.blocks) llvm::append_range(step.instructions, llvm::make_pointer_range(*block));
    step.blocks.push_back(end);
    const auto is_entered_from_inside = [&](BasicBlock* block) {
      return llvm::all_of(llvm::predecessors(block), [&](BasicBlock* before) { return region.contains(before); });
    };
    return llvm::all_of(step.blocks, is_entered_from_inside) ? std::optional(std::move(step)) : std::nullopt;
  }

  bool may_diverge(const Instruction& instruction) const {
    const llvm::Function* callee = direct_callee(instruction);
    return (callee != nullptr && is_deferred_access(*callee)) ||
           can_be_duplicated(instruction, function_.effects(instruction));
  }

  bool is_known_at(const FastPath& path, const Instruction* place) const {
    const auto is_known = [&](const Value* value) { return value == nullptr || dominators_.dominates(value, place); };
    return is_known(path.mask) && llvm::all_of(llvm::make_first_range(path.indices), is_known);
  }

  const CheckedFunction& function_;
  llvm::ReversePostOrderTraversal<llvm::Function*> order_;
  llvm::DominatorTree dominators_;
  llvm::PostDominatorTree post_dominators_;
  llvm::DenseMap<const BasicBlock*, std::size_t> positions_;
  llvm::DenseMap<const Instruction*, llvm::SmallVector<const FastPath*, 2>> paths_;
  llvm::DenseSet<const BasicBlock*> taken_;
  std::vector<Group> groups_;
  Group open_;
  /// The instructions since the last access of the open group.
  std::size_t gap_ = 0;
};

Value* emit_test(const Group& group) {
  llvm::IRBuilder<> ir(group.first);
  Value* all = ir.getTrue();
  for (const FastPath* path : group.paths) {
    Value* holds = ir.getTrue();
    for (const auto& [index, bound] : path->indices)
      holds = ir.CreateAnd(ir.CreateICmpULT(ir.CreateSExt(index, bound->getType()), bound), holds);
    if (path->mask != nullptr) holds = ir.CreateOr(holds, path->is_made_if ? ir.CreateNot(path->mask) : path->mask);
    all = ir.CreateAnd(holds, all);
  }
  return all;
}

} // namespace

bool can_be_duplicated(const Instruction& instruction, const Effects& effects) {
  const auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction);
  // A callee may have a barrier.
  if (effects.operation == Operation::Call && !is_marker(instruction) && call->isConvergent()) return false;
  return effects.convergence == Convergence::None && !effects.unmodelled && !llvm::isa<llvm::AllocaInst>(instruction) &&
         !instruction.getType()->isTokenTy();
}

Isolated isolate(Instruction& first, Instruction& end, Value* holds) {
  BasicBlock* before = first.getParent();
  before->splitBasicBlock(&first);
  return {llvm::cast<llvm::BranchInst>(before->getTerminator()), end.getParent()->splitBasicBlock(&end), holds};
}

void duplicate(const Isolated& region, llvm::ValueToValueMapTy& copies) {
  BasicBlock* start = region.entry->getSuccessor(0);
  llvm::SetVector<BasicBlock*> blocks;
  blocks.insert(start);
  for (std::size_t next = 0; next < blocks.size(); ++next)
    for (BasicBlock* successor : llvm::successors(blocks[next]))
      if (successor != region.exit) blocks.insert(successor);

  llvm::SmallVector<BasicBlock*> fast;
  for (BasicBlock* block : blocks) {
    fast.push_back(llvm::CloneBasicBlock(block, copies));
    fast.back()->insertInto(start->getParent(), start);
    copies[block] = fast.back();
  }
  llvm::remapInstructionsInBlocks(fast, copies);
  llvm::IRBuilder<>(region.entry)
      .CreateCondBr(region.holds, fast.front(), start,
                    llvm::MDBuilder(start->getContext()).createLikelyBranchWeights());
  region.entry->eraseFromParent();

  for (const auto& [block, copy] : llvm::zip(blocks, fast)) {
    for (Instruction& value : *block) {
      llvm::SmallVector<llvm::Use*> outside;
      for (llvm::Use& use : value.uses())
        if (!blocks.contains(llvm::cast<Instruction>(use.getUser())->getParent())) outside.push_back(&use);
      if (outside.empty()) continue;
      llvm::SSAUpdater updater;
      updater.Initialize(value.getType(), "");
      updater.AddAvailableValue(block, &value);
      updater.AddAvailableValue(copy, copies[&value]);
      for (llvm::Use* use : outside) updater.RewriteUse(*use);
    }
  }
}

void add_fast_paths(const CheckedFunction& function, llvm::ArrayRef<FastPath> paths) {
  if (paths.empty()) return;
  // The tests come first, so that an index from an earlier group is joined from its two copies like any other value.
  const std::vector<Group> groups = Planner(function, paths).plan();
  std::vector<Isolated> regions;
  regions.reserve(groups.size());
  for (const Group& group : groups) regions.push_back(isolate(*group.first, *group.end, emit_test(group)));
  for (const Isolated& region : regions) {
    llvm::ValueToValueMapTy copies;
    duplicate(region, copies);
  }
}

} // namespace ferrule
