#include "frontends/simt/dependences.hpp"

#include "frontends/ir/safe_code.hpp"
#include "frontends/ir/target.hpp"
#include "frontends/simt/lowering.hpp"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::simt {
namespace {

using llvm::BasicBlock;
using llvm::Instruction;
using llvm::Value;

/// A struct that a function returned is one value, of which only the part that is taken out matters.
Value* look_through_struct(Value* value) {
  auto* part = llvm::dyn_cast<llvm::ExtractValueInst>(value);
  Value* inserted =
      part != nullptr ? llvm::FindInsertedValue(part->getAggregateOperand(), part->getIndices()) : nullptr;
  return inserted != nullptr ? look_through_struct(inserted) : value;
}

/// From the start of its object, where only constants lead there.
std::optional<std::int64_t> constant_offset(Value* address, const llvm::DataLayout& layout) {
  llvm::APInt offset(64, 0);
  while (true) {
    address = look_through_struct(address);
    if (llvm::isa<llvm::AllocaInst>(address)) return offset.getSExtValue();
    const auto* step = llvm::dyn_cast<llvm::GetElementPtrInst>(address);
    if (step != nullptr ? step->getAddressSpace() != 0 || !step->accumulateConstantOffset(layout, offset)
                        : !is_guard(*address))
      return std::nullopt;
    address = llvm::cast<llvm::User>(address)->getOperand(0);
  }
}

} // namespace

DependenceTracer::Place::Place(const llvm::Use& address, const verifier::Targets& targets) {
  const auto& access = *llvm::cast<Instruction>(address.getUser());
  const verifier::TargetSet found = targets.of(address);
  for (const verifier::Target& target : found) {
    objects.insert(target.object);
    is_writable |= target.is_writable;
  }
  if (!llvm::isa<llvm::LoadInst, llvm::StoreInst>(access)) return;
  const llvm::DataLayout& layout = access.getDataLayout();
  const bool is_exact = found.size() == 1 && found.begin()->is_exact;
  if (const auto start = is_exact ? found.begin()->before : constant_offset(address, layout))
    bytes = {*start, *start + layout.getTypeStoreSize(llvm::getLoadStoreType(&access))};
}

bool DependenceTracer::Place::is_shared() const {
  return llvm::any_of(objects, [](const Value* object) {
    const auto* call = llvm::dyn_cast<llvm::CallInst>(object);
    return call != nullptr && call->getCalledOperand()->getName() == marker::shared;
  });
}

bool DependenceTracer::Place::may_overlap(const Place& other, bool is_in_kernel) const {
  const auto has_parameters = [](const Place& place) {
    return llvm::any_of(place.objects, llvm::IsaPred<llvm::Argument>);
  };
  // A kernel's arrays lie apart, but a function's may be the same.
  if (!is_in_kernel && has_parameters(*this) && has_parameters(other)) return true;
  if (bytes && other.bytes && (bytes->second <= other.bytes->first || other.bytes->second <= bytes->first))
    return false;
  return llvm::any_of(objects, [&](const Value* object) { return other.objects.contains(object); });
}

class DependenceTracer::Slice {
public:
  explicit Slice(DependenceTracer& tracer) : tracer_(tracer) {}

  /// The branches that decide whether the block runs, as far as they lie in a region.
  void add_control_dependences(const BasicBlock* block, Group group,
                               llvm::function_ref<bool(const BasicBlock*)> is_in_region) {
    llvm::SmallSetVector<const BasicBlock*, 8> controlled;
    controlled.insert(block);
    for (std::size_t next = 0; next < controlled.size(); ++next) {
      for (BasicBlock* controller : tracer_.control_dependences_.lookup(controlled[next])) {
        if (!is_in_region(controller)) continue;
        add(controller->getTerminator(), group);
        controlled.insert(controller);
      }
    }
  }

  /// `group` is the widest scope of a collective through which the value has come.
  void add(Value* value, Group group) {
    if (auto* instruction = llvm::dyn_cast<Instruction>(look_through_struct(value)))
      pending_.insert({instruction, static_cast<unsigned>(group)});
  }

  Dependences complete() {
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows meanwhile
    for (std::size_t next = 0; next < pending_.size(); ++next) {
      const auto [instruction, group] = pending_[next];
      visit(*instruction, static_cast<Group>(group));
    }
    return std::move(found_);
  }

private:
  void add_check(Instruction& check, Group group) {
    (group == Group::Thread ? found_.checks : found_.checks_of_others).insert(&check);
  }

  void visit(Instruction& instruction, Group group) {
    if (const Group collective = tracer_.dialect_.group_of(instruction);
        collective != Group::Unknown && collective != Group::Thread) {
      // A warp's vote would not be the same in all warps, as what a block has agreed on is.
      if (collective >= group) found_.collectives.insert(&instruction);
      group = std::max(group, collective);
    }
    if (is_guard(instruction) && instruction.getOperand(1) != llvm::ConstantInt::getTrue(instruction.getContext()))
      add_check(instruction, group);
    for (Value* operand : instruction.operand_values()) add(operand, group);
    if (auto* phi = llvm::dyn_cast<llvm::PHINode>(&instruction)) visit_phi(*phi, group);
    // A check is a branch to a report. What comes after it may use its condition, and not a phi that the branch
    // chooses.
    Instruction* end = instruction.getParent()->getTerminator();
    if (end->getNumSuccessors() > 1 && (end == &instruction || end->getOperand(0) == &instruction))
      for (BasicBlock* arm : llvm::successors(end))
        for (Instruction& report : *arm)
          if (is_fault_report(report)) add_check(report, group);

    const bool is_opaque = is_import(instruction) || (llvm::isa<llvm::CallInst>(instruction) &&
                                                      llvm::cast<llvm::CallInst>(instruction).isInlineAsm());
    if (!is_opaque && !llvm::isa<llvm::LoadInst, llvm::MemTransferInst>(instruction)) return;
    if (is_import(instruction)) add_check(instruction, group);
    for (const llvm::Use& operand : instruction.operands())
      if (operand->getType()->isPointerTy() && !llvm::isa<llvm::Function, llvm::InlineAsm>(operand) &&
          (!llvm::isa<llvm::MemTransferInst>(instruction) || operand.getOperandNo() == 1))
        visit_read(operand, group);
  }

  void visit_phi(llvm::PHINode& phi, Group group) {
    const llvm::DominatorTree& dominators = tracer_.dominators_;
    const BasicBlock* start = dominators.getNode(phi.getParent())->getIDom()->getBlock();
    for (BasicBlock* from : phi.blocks()) {
      // A value on a back edge depends on the branches inside the loop, and not on those that lead into it.
      const bool is_back_edge = dominators.dominates(phi.getParent(), from);
      if (from->getSingleSuccessor() == nullptr) add(from->getTerminator(), group);
      add_control_dependences(from, group, [&](const BasicBlock* block) {
        return dominators.dominates(is_back_edge ? phi.getParent() : start, block);
      });
    }
  }

  void visit_read(const llvm::Use& address, Group group) {
    const Place place(address, tracer_.targets());
    const auto& read = *llvm::cast<Instruction>(address.getUser());
    // Shared memory that this thread may write can change between two barriers too.
    if (!place.is_shared() || place.is_writable) add_writers(place, read, group);
    if (!place.is_shared()) return;
    found_.collectives.insert_range(tracer_.barriers_);
    add_writers(place, read, Group::Block);
  }

  void add_writers(const Place& place, const Instruction& read, Group group) {
    for (const auto& [write, written] : llvm::zip(tracer_.writes_, tracer_.written_)) {
      if (!place.may_overlap(written, is_kernel(*read.getFunction()))) continue;
      auto* writer = llvm::cast<Instruction>(write->getUser());
      const BasicBlock* start = tracer_.dominators_.findNearestCommonDominator(writer->getParent(), read.getParent());
      add(writer, group);
      add_control_dependences(writer->getParent(), group,
                              [&](const BasicBlock* block) { return tracer_.dominators_.dominates(start, block); });
    }
  }

  DependenceTracer& tracer_;
  llvm::SetVector<std::pair<Instruction*, unsigned>> pending_;
  Dependences found_;
};

DependenceTracer::DependenceTracer(llvm::Function& function, const llvm::DominatorTree& dominators,
                                   const Dialect& dialect)
    : function_(function), dominators_(dominators), dialect_(dialect) {
  const llvm::PostDominatorTree tree(function);
  for (BasicBlock& block : function)
    for (BasicBlock* arm : llvm::successors(&block))
      for (const auto* node = tree.getNode(arm); node != nullptr && node != tree.getNode(&block)->getIDom();
           node = node->getIDom())
        control_dependences_[node->getBlock()].push_back(&block);
  for (Instruction& instruction : llvm::instructions(function)) {
    const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
    if (llvm::isa<llvm::StoreInst, llvm::MemIntrinsic>(instruction))
      writes_.push_back(&instruction.getOperandUse(call != nullptr ? 0 : 1));
    else if (call != nullptr && (call->isInlineAsm() || is_import(instruction)))
      for (llvm::Use& argument : llvm::cast<llvm::CallInst>(instruction).args())
        if (argument->getType()->isPointerTy()) writes_.push_back(&argument);
    if (dialect.group_of(instruction) == Group::Block) barriers_.push_back(&instruction);
  }
}

const verifier::Targets& DependenceTracer::targets() {
  if (targets_) return *targets_;
  const verifier::Targets& targets =
      targets_.emplace(function_, std::vector<verifier::Parameter>(function_.arg_size()), dialect_);
  for (const llvm::Use* write : writes_) written_.emplace_back(*write, targets);
  return targets;
}

Dependences DependenceTracer::trace(llvm::ArrayRef<BasicBlock*> blocks, const llvm::Cycle* cycle) {
  Slice slice(*this);
  for (BasicBlock* block : blocks) {
    slice.add(block->getTerminator(), Group::Thread);
    slice.add_control_dependences(block, Group::Thread, [&](const BasicBlock* controller) {
      return cycle != nullptr && cycle->contains(controller);
    });
  }
  return slice.complete();
}

} // namespace ferrule::simt
