// Each run-time check has a cold block that calls the fault reporter, and a string that names its line. ptxas's time
// grows with the square of the number of such calls and strings, so a thousand checks take it seconds. A thread goes on
// after a failed check, and only the first fault is recorded, so neighbouring checks can share one call:
//
//   if (i < n) y[i] = a; else report(line 1, i, n);        if (i < n) y[i] = a;
//   if (j < n) y[j] = b; else report(line 2, j, n);   ->   if (j < n) y[j] = b;
//                                                          if (i >= n || j >= n)
//                                                            report(i >= n ? line 1 : line 2, i >= n ? i : j, n);
//
// The selects are in the cold block, so a check that passes costs one more `or` of predicates.
//
// A group is a sequence of small acyclic regions, each with one entry and one exit, so the shared report is reached
// whenever one of the original ones was. It holds only arithmetic and plain loads and stores. No report therefore moves
// past a barrier, an atomic, a call or an exit, and no other thread can act on a failure before it is recorded.
#include "linker/optimiser/report_merging.hpp"

#include "frontends/ir/safe_code.hpp"
#include "linker/guard/skipping.hpp"

#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/PostDominators.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Operator.h>
#include <llvm/Transforms/Utils/SSAUpdater.h>

namespace ferrule {
namespace {

using llvm::BasicBlock;
using llvm::CallInst;
using llvm::Instruction;
using llvm::Value;
using Builder = llvm::IRBuilder<>;

/// The operands of a group's reports stay in registers until its end.
constexpr std::size_t group_size = 16;
/// A larger region is not merged as a whole, but the regions inside it are.
constexpr std::size_t max_region_blocks = 16;

struct Group {
  /// The group runs from the terminator of `entry` to the start of `exit`.
  BasicBlock* entry;
  BasicBlock* exit;
  /// In the order in which a thread would reach them.
  std::vector<CallInst*> reports;
};

/// The variable that holds the report's file and line, as global_text() makes it. Null if the site is computed.
llvm::GlobalVariable* site_of(const CallInst& report) {
  auto* address = llvm::dyn_cast<llvm::PtrToIntOperator>(report.getArgOperand(site_operand));
  auto* text = address != nullptr
                   ? llvm::dyn_cast<llvm::GlobalVariable>(address->getPointerOperand()->stripPointerCasts())
                   : nullptr;
  const bool is_string = text != nullptr && text->isConstant() && text->hasDefinitiveInitializer() &&
                         llvm::isa<llvm::ConstantDataArray>(text->getInitializer());
  return is_string ? text : nullptr;
}

bool report_may_move_past(const Instruction& instruction) {
  if (const auto* call = llvm::dyn_cast<CallInst>(&instruction);
      call != nullptr && !llvm::isa<llvm::MemIntrinsic>(call))
    return (call->doesNotAccessMemory() || is_pin(*call)) && !call->isConvergent() && !call->doesNotReturn();
  return !instruction.isAtomic() && !instruction.isVolatile();
}

class Planner {
public:
  explicit Planner(llvm::Function& function) : order_(&function), post_dominators_(function) {
    for (BasicBlock* block : order_) positions_.try_emplace(block, positions_.size());
  }

  std::vector<Group> plan() {
    std::vector<Group> groups;
    for (BasicBlock* entry : order_) {
      if (taken_.contains(entry)) continue;
      Group group{entry, entry, {}};
      while (group.reports.size() < group_size &&
             (group.exit == entry || llvm::all_of(*group.exit, report_may_move_past)))
        if (!extend(group)) break;
      if (group.reports.size() > 1) groups.push_back(std::move(group));
    }
    return groups;
  }

private:
  /// Adds the region between the group's exit and the next block through which all paths go, if it qualifies.
  bool extend(Group& group) {
    BasicBlock* start = group.exit;
    BasicBlock* end = post_dominators_.getNode(start)->getIDom()->getBlock();
    if (end == nullptr) return false;
    llvm::SmallSetVector<BasicBlock*, max_region_blocks> region;
    region.insert(start);
    for (std::size_t next = 0; next < region.size(); ++next) {
      for (BasicBlock* successor : llvm::successors(region[next])) {
        if (positions_.at(successor) <= positions_.at(region[next])) return false;
        if (successor != end) region.insert(successor);
      }
      if (region.size() > max_region_blocks) return false;
    }
    const auto is_entered_from_inside = [&](BasicBlock* block) {
      return llvm::all_of(llvm::predecessors(block), [&](BasicBlock* before) { return region.contains(before); });
    };
    auto inside = llvm::to_vector(llvm::drop_begin(region));
    if (!llvm::all_of(inside, is_entered_from_inside) || !is_entered_from_inside(end)) return false;

    llvm::sort(inside, [&](BasicBlock* left, BasicBlock* right) { return positions_.at(left) < positions_.at(right); });
    std::vector<CallInst*> reports;
    for (BasicBlock* block : inside) {
      for (Instruction& instruction : *block) {
        if (is_fault_report(instruction) && site_of(llvm::cast<CallInst>(instruction)) != nullptr)
          reports.push_back(llvm::cast<CallInst>(&instruction));
        else if (!report_may_move_past(instruction))
          return false;
      }
    }
    taken_.insert_range(region);
    llvm::append_range(group.reports, reports);
    group.exit = end;
    return true;
  }

  llvm::ReversePostOrderTraversal<llvm::Function*> order_;
  llvm::PostDominatorTree post_dominators_;
  llvm::DenseMap<const BasicBlock*, std::size_t> positions_;
  llvm::DenseSet<const BasicBlock*> taken_;
};

/// At the group's exit: `value` if the thread came through `block`, and else `otherwise`.
Value* carry_to_exit(const Group& group, BasicBlock* block, Value* value, Value* otherwise) {
  llvm::SSAUpdater updater;
  updater.Initialize(value->getType(), "");
  updater.AddAvailableValue(group.entry, otherwise);
  updater.AddAvailableValue(block, value);
  return updater.GetValueInMiddleOfBlock(group.exit);
}

/// A condition at the group's exit, and the value that it has if the thread came through `block`. Usually it is that of
/// one branch.
std::pair<Value*, bool> find_condition(const Group& group, BasicBlock* block, const llvm::DominatorTree& dominators) {
  Builder ir(block->getContext());
  const BasicBlock* before = block->getSinglePredecessor();
  const auto* branch = before != nullptr ? llvm::dyn_cast<llvm::BranchInst>(before->getTerminator()) : nullptr;
  if (branch == nullptr || !branch->isConditional() || !dominators.dominates(before, group.exit))
    return {carry_to_exit(group, block, ir.getTrue(), ir.getFalse()), true};
  return {branch->getCondition(), branch->getSuccessor(0) == block};
}

/// A report as the group's exit sees it.
struct Candidate {
  const CallInst* report;
  Value* has_failed;
  /// The site is an offset in the group's text.
  llvm::SmallVector<Value*, 4> arguments;
};

/// Changes no edge of the control-flow graph, so that one dominator tree serves all groups.
std::vector<Candidate> gather(const Group& group, Instruction* place, const llvm::DominatorTree& dominators) {
  Builder ir(place);
  std::vector<Candidate> candidates;
  llvm::SmallDenseSet<std::pair<Value*, unsigned>, group_size> conditions;
  for (CallInst* report : group.reports) {
    const auto [condition, fails_if] = find_condition(group, report->getParent(), dominators);
    // A check that repeats an earlier one cannot be the first to fail.
    if (!conditions.insert({condition, fails_if}).second) continue;
    Candidate& candidate = candidates.emplace_back(report, fails_if ? condition : ir.CreateNot(condition));
    for (Value* argument : report->args())
      candidate.arguments.push_back(
          dominators.dominates(argument, place)
              ? argument
              : carry_to_exit(group, report->getParent(), argument, llvm::Constant::getNullValue(argument->getType())));
  }
  return candidates;
}

void emit_shared_report(const Group& group, Instruction* place, std::vector<Candidate> candidates) {
  Builder ir(place);
  ir.SetCurrentDebugLocation(group.reports.front()->getDebugLoc());
  std::string sites;
  for (Candidate& candidate : candidates) {
    candidate.arguments[site_operand] = ir.getInt32(sites.size());
    sites += llvm::cast<llvm::ConstantDataArray>(site_of(*candidate.report)->getInitializer())->getRawDataValues();
  }
  Value* any_failed = candidates.front().has_failed;
  for (const Candidate& candidate : llvm::drop_begin(candidates))
    any_failed = ir.CreateOr(any_failed, candidate.has_failed);
  ir.SetInsertPoint(emit_unless(ir, ir.CreateNot(any_failed)));

  llvm::SmallVector<Value*, 4> first = candidates.back().arguments;
  for (const Candidate& candidate : llvm::drop_begin(llvm::reverse(candidates)))
    for (auto&& [chosen, argument] : llvm::zip(first, candidate.arguments))
      if (chosen != argument) chosen = ir.CreateSelect(candidate.has_failed, argument, chosen);
  first[site_operand] =
      ir.CreateAdd(global_text(*place->getModule(), sites), ir.CreateZExt(first[site_operand], ir.getInt64Ty()));
  ir.CreateCall(group.reports.front()->getCalledFunction(), first);
}

void erase(CallInst& report) {
  llvm::GlobalVariable* site = site_of(report);
  report.eraseFromParent();
  site->removeDeadConstantUsers();
  if (site->use_empty() && site->hasLocalLinkage()) site->eraseFromParent();
}

} // namespace

std::vector<CallInst*> merge_fault_reports(llvm::Function& function) {
  const std::vector<Group> groups = Planner(function).plan();
  const llvm::DominatorTree dominators(function);
  std::vector<std::pair<Instruction*, std::vector<Candidate>>> gathered;
  for (const Group& group : groups) {
    Instruction* place = &*group.exit->getFirstInsertionPt();
    gathered.emplace_back(place, gather(group, place, dominators));
  }
  for (auto&& [group, found] : llvm::zip(groups, gathered))
    emit_shared_report(group, found.first, std::move(found.second));
  for (const Group& group : groups)
    for (CallInst* report : group.reports) erase(*report);

  std::vector<CallInst*> reports;
  for (Instruction& instruction : llvm::instructions(function))
    if (is_fault_report(instruction)) reports.push_back(llvm::cast<CallInst>(&instruction));
  return reports;
}

} // namespace ferrule
