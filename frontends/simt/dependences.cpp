#include "frontends/simt/dependences.hpp"

#include "frontends/llvm/safe_code.hpp"
#include "frontends/llvm/target.hpp"
#include "frontends/simt/lowering.hpp"

#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::simt {
namespace {

using llvm::BasicBlock;
using llvm::Instruction;
using llvm::Value;

llvm::StringRef callee_of(const Value* value) {
  const auto* call = llvm::dyn_cast<llvm::CallInst>(value);
  return call != nullptr ? call->getCalledOperand()->getName() : "";
}

/// The bytes that an access may touch.
struct Place {
  /// An address that was itself loaded stands for any object.
  llvm::SmallPtrSet<const Value*, 2> objects;
  /// From the start of the object, if that is known.
  std::optional<std::pair<std::int64_t, std::int64_t>> bytes;

  explicit Place(const llvm::Use& address) {
    const auto& access = *llvm::cast<Instruction>(address.getUser());
    const llvm::DataLayout& layout = access.getDataLayout();
    llvm::APInt offset(64, 0);
    bool is_exact = llvm::isa<llvm::LoadInst, llvm::StoreInst>(access);
    llvm::SmallSetVector<const Value*, 8> seen;
    seen.insert(address.get());
    for (std::size_t next = 0; next < seen.size(); ++next) {
      const Value* value = seen[next];
      const auto* step = llvm::dyn_cast<llvm::GEPOperator>(value);
      is_exact = is_exact && (step == nullptr || (step->getPointerAddressSpace() == 0 && step->accumulateConstantOffset(layout, offset)));
      if (step != nullptr || llvm::isa<llvm::AddrSpaceCastOperator>(value) || is_guard(*value) || callee_of(value) == marker::phase) {
        seen.insert(llvm::cast<llvm::User>(value)->getOperand(0));
      } else if (llvm::isa<llvm::PHINode, llvm::SelectInst>(value)) {
        is_exact = false;
        seen.insert_range(llvm::drop_begin(llvm::cast<llvm::User>(value)->operand_values(), llvm::isa<llvm::SelectInst>(value) ? 1 : 0));
      } else {
        objects.insert(value);
      }
    }
    if (is_exact)
      bytes = {offset.getSExtValue(), offset.getSExtValue() + layout.getTypeStoreSize(llvm::getLoadStoreType(&access))};
  }

  bool is_unknown() const { return llvm::any_of(objects, llvm::IsaPred<llvm::LoadInst, llvm::ExtractValueInst>); }
  bool has_parameters() const { return llvm::any_of(objects, llvm::IsaPred<llvm::Argument>); }
  bool is_shared() const { return llvm::any_of(objects, [](const Value* object) { return callee_of(object) == marker::shared; }); }

  /// A kernel's arrays lie apart, but a function's may be the same.
  bool may_overlap(const Place& other, bool is_in_kernel) const {
    if (is_unknown() || other.is_unknown() || (!is_in_kernel && has_parameters() && other.has_parameters())) return true;
    if (bytes && other.bytes && (bytes->second <= other.bytes->first || other.bytes->second <= bytes->first)) return false;
    return llvm::any_of(objects, [&](const Value* object) { return other.objects.contains(object); });
  }
};

} // namespace

class DependenceTracer::Slice {
public:
  explicit Slice(const DependenceTracer& tracer) : tracer_(tracer) {}

  /// The branches that decide whether the block runs, as far as they lie in a region.
  void add_deciders(const BasicBlock* block, Group group, llvm::function_ref<bool(const BasicBlock*)> is_in_region) {
    llvm::SmallSetVector<const BasicBlock*, 8> decided;
    decided.insert(block);
    for (std::size_t next = 0; next < decided.size(); ++next) {
      for (BasicBlock* decider : tracer_.deciders_.lookup(decided[next])) {
        if (!is_in_region(decider)) continue;
        add(decider->getTerminator(), group);
        decided.insert(decider);
      }
    }
  }

  /// `group` is the widest across which the value has come.
  void add(Value* value, Group group) {
    if (auto* instruction = llvm::dyn_cast<Instruction>(value)) pending_.insert({instruction, static_cast<unsigned>(group)});
  }

  Dependences complete() {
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
    if (const Group meeting = tracer_.dialect_.group_of(instruction); meeting != Group::Unknown && meeting != Group::Thread) {
      // A warp's vote would not be the same in all warps, as what a block has agreed on is.
      if (meeting >= group) found_.meetings.insert(&instruction);
      group = std::max(group, meeting);
    }
    if (is_guard(instruction) && instruction.getOperand(1) != llvm::ConstantInt::getTrue(instruction.getContext()))
      add_check(instruction, group);
    for (Value* operand : instruction.operand_values()) add(operand, group);
    if (auto* phi = llvm::dyn_cast<llvm::PHINode>(&instruction)) visit_phi(*phi, group);
    if (instruction.getNumOperands() > 1 && instruction.isTerminator())
      for (BasicBlock* arm : llvm::successors(&instruction))
        for (Instruction& report : *arm)
          if (is_fault_report(report)) add_check(report, group);

    const bool is_opaque = is_import(instruction) || (llvm::isa<llvm::CallInst>(instruction) && llvm::cast<llvm::CallInst>(instruction).isInlineAsm());
    if (!is_opaque && !llvm::isa<llvm::LoadInst, llvm::MemTransferInst>(instruction)) return;
    found_.reads.push_back(&instruction);
    found_.has_imports |= is_import(instruction);
    for (const llvm::Use& operand : instruction.operands())
      if (operand->getType()->isPointerTy() && !llvm::isa<llvm::Function, llvm::InlineAsm>(operand) &&
          (!llvm::isa<llvm::MemTransferInst>(instruction) || operand.getOperandNo() == 1))
        visit_read(operand, group);
  }

  void visit_phi(llvm::PHINode& phi, Group group) {
    const llvm::DominatorTree& dominators = tracer_.dominators_;
    const BasicBlock* start = dominators.getNode(phi.getParent())->getIDom()->getBlock();
    for (BasicBlock* from : phi.blocks()) {
      // The turns of a loop tell its values apart, and not the way into it.
      const bool returns = dominators.dominates(phi.getParent(), from);
      if (from->getSingleSuccessor() == nullptr) add(from->getTerminator(), group);
      add_deciders(from, group, [&](const BasicBlock* block) { return dominators.dominates(returns ? phi.getParent() : start, block); });
    }
  }

  void visit_read(const llvm::Use& address, Group group) {
    const Place place(address);
    const auto& read = *llvm::cast<Instruction>(address.getUser());
    if (place.is_shared()) {
      group = Group::Block;
      found_.meetings.insert_range(tracer_.barriers_);
    }
    if (written_.empty())
      for (const llvm::Use* write : tracer_.writes_) written_.emplace_back(*write);
    for (const auto& [write, written] : llvm::zip(tracer_.writes_, written_)) {
      if (!place.may_overlap(written, is_kernel(*read.getFunction()))) continue;
      auto* writer = llvm::cast<Instruction>(write->getUser());
      const BasicBlock* start = tracer_.dominators_.findNearestCommonDominator(writer->getParent(), read.getParent());
      add(writer, group);
      add_deciders(writer->getParent(), group, [&](const BasicBlock* block) { return tracer_.dominators_.dominates(start, block); });
    }
  }

  const DependenceTracer& tracer_;
  llvm::SetVector<std::pair<Instruction*, unsigned>> pending_;
  /// One for each of the tracer's writes, once they are needed.
  std::vector<Place> written_;
  Dependences found_;
};

DependenceTracer::DependenceTracer(llvm::Function& function, const llvm::DominatorTree& dominators, const Dialect& dialect)
    : dominators_(dominators), dialect_(dialect) {
  const llvm::PostDominatorTree tree(function);
  for (BasicBlock& block : function)
    for (BasicBlock* arm : llvm::successors(&block))
      for (const auto* node = tree.getNode(arm); node != nullptr && node != tree.getNode(&block)->getIDom(); node = node->getIDom())
        deciders_[node->getBlock()].push_back(&block);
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

Dependences DependenceTracer::trace(llvm::ArrayRef<BasicBlock*> blocks, const llvm::Cycle* cycle) const {
  Slice slice(*this);
  for (BasicBlock* block : blocks) {
    slice.add(block->getTerminator(), Group::Thread);
    slice.add_deciders(block, Group::Thread, [&](const BasicBlock* decider) { return cycle != nullptr && cycle->contains(decider); });
  }
  return slice.complete();
}

} // namespace ferrule::simt
