#include "frontends/simt/verifier/origins.hpp"

#include "frontends/simt/lowering.hpp"

#include <llvm/Analysis/ConstantFolding.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::simt::verifier {
namespace {

using llvm::BasicBlock;
using llvm::Instruction;
using llvm::Value;

constexpr std::int64_t address_bytes = 8;
/// Past this many states the search stops telling paths apart, which can only find more.
constexpr std::size_t max_precise_states = 100'000;

/// A path condition: `value`, as the condition of `branch`, leads to `taken`.
struct Constraint {
  const Value* value;
  const Instruction* branch;
  const BasicBlock* taken;

  auto operator<=>(const Constraint&) const = default;
};

/// Where the address is, just before an instruction.
struct State {
  const Instruction* next;
  /// A value, or with `is_in_memory` an object.
  const Value* holder;
  std::int64_t offset = 0;
  bool is_in_memory = false;
  bool may_be_null = false;
  std::set<Constraint> constraints;

  auto operator<=>(const State&) const = default;
};

bool leads_to(const Instruction& branch, const llvm::ConstantInt& condition, const BasicBlock* taken) {
  if (const auto* choice = llvm::dyn_cast<llvm::SwitchInst>(&branch))
    return choice->findCaseValue(&condition)->getCaseSuccessor() == taken;
  return branch.getSuccessor(condition.isOne() ? 0 : 1) == taken;
}

bool holds_addresses(const llvm::Type* type) {
  return type->isPointerTy() || llvm::any_of(type->subtypes(), holds_addresses);
}

class Search {
public:
  /// Unless it `follows_paths`, it jumps from each value to its definition. That is quick, and is enough for most.
  Search(const Targets& targets, const llvm::DataLayout& layout, bool follows_paths)
      : targets_(targets), layout_(layout), follows_paths_(follows_paths) {}

  Origin run(State start) {
    add(std::move(start));
    while (!pending_.empty() && worst_ == Origin::Computed) {
      State state = std::move(pending_.back());
      pending_.pop_back();
      advance(std::move(state));
    }
    return worst_;
  }

private:
  void add(State state) {
    if (!follows_paths_ || seen_.size() > max_precise_states) state.constraints.clear();
    if (const auto* definition = llvm::dyn_cast<Instruction>(state.holder);
        definition != nullptr && !state.is_in_memory && !follows_paths_)
      state.next = definition->getNextNode();
    if (seen_.insert(state).second) pending_.push_back(std::move(state));
  }

  void find(Origin origin, const State& state) {
    if (origin != Origin::Null || !state.may_be_null) worst_ = std::max(worst_, origin);
  }

  Origin origin_of_constant(const llvm::Constant* constant, std::int64_t offset) const {
    llvm::Type* type = llvm::PointerType::getUnqual(constant->getContext());
    if (constant->getType()->isAggregateType())
      constant = llvm::ConstantFoldLoadFromConst(const_cast<llvm::Constant*>(constant), type,
                                                 llvm::APInt(64, static_cast<std::uint64_t>(offset)), layout_);
    if (constant == nullptr) return Origin::Forged;
    if (!targets_.of(constant).empty()) return Origin::Computed;
    const Value* base = constant;
    while (llvm::isa<llvm::GEPOperator, llvm::AddrSpaceCastOperator>(base))
      base = llvm::cast<llvm::User>(base)->getOperand(0);
    return llvm::cast<llvm::Constant>(base)->isNullValue() ? Origin::Null : Origin::Forged;
  }

  /// Goes back to where the address moves, or else to the start of the block.
  void advance(State state) {
    if (!state.is_in_memory && !llvm::isa<Instruction>(state.holder)) {
      const auto* constant = llvm::dyn_cast<llvm::Constant>(state.holder);
      const bool is_parameter = state.holder->getType()->isPointerTy();
      const Origin origin = constant != nullptr ? origin_of_constant(constant, state.offset)
                                                : (is_parameter ? Origin::Computed : Origin::Forged);
      if (origin == Origin::Computed || (origin == Origin::Null && state.may_be_null)) return;
      // The phis that decide whether this path exists may lie further back.
      if (!follows_paths_ || state.next->getParent()->isEntryBlock()) return find(origin, state);
    }
    const BasicBlock* block = state.next->getParent();
    for (const Instruction* at = state.next->getPrevNode(); at != nullptr && !llvm::isa<llvm::PHINode>(at);
         at = at->getPrevNode()) {
      state.next = at;
      if (at == state.holder && state.is_in_memory) return find(Origin::Forged, state);
      if (at == state.holder) return follow_definition(*at, std::move(state));
      if (state.is_in_memory && follow_write(*at, state)) return;
    }
    for (const BasicBlock* before : llvm::predecessors(block)) cross_edge(*before, *block, state);
  }

  void cross_edge(const BasicBlock& before, const BasicBlock& block, State state) {
    const auto translate = [&](const Value* value) { return value->DoPHITranslation(&block, &before); };
    state.next = before.getTerminator();
    if (!state.is_in_memory) state.holder = translate(state.holder);
    std::set<Constraint> constraints;
    for (const Constraint& constraint : state.constraints)
      constraints.insert({translate(constraint.value), constraint.branch, constraint.taken});
    if (state.next->getNumSuccessors() > 1) constraints.insert({state.next->getOperand(0), state.next, &block});
    state.constraints.clear();
    for (const Constraint& constraint : constraints) {
      const auto* known = llvm::dyn_cast<llvm::ConstantInt>(constraint.value);
      if (known != nullptr && follows_paths_ && !leads_to(*constraint.branch, *known, constraint.taken)) return;
      if (llvm::isa<llvm::PHINode>(constraint.value)) state.constraints.insert(constraint);
    }
    add(std::move(state));
  }

  void follow(const Value* value, std::int64_t offset, State state) {
    state.holder = value;
    state.offset = offset;
    state.is_in_memory = false;
    add(std::move(state));
  }

  void follow_read(const Value* address, std::int64_t offset, const State& state) {
    for (const Target& source : targets_.of(address)) {
      const auto* table = llvm::dyn_cast<llvm::GlobalVariable>(source.object);
      const auto* variable = llvm::dyn_cast<llvm::AllocaInst>(source.object);
      if (table == nullptr && variable == nullptr) {
        find(Origin::Forged, state);
      } else if (!source.is_exact) {
        // An element of an array of views, or the zeros that a failed check gives.
        const bool has_views =
            holds_addresses(table != nullptr ? table->getValueType() : variable->getAllocatedType()) ||
            !targets_.of(state.next).empty();
        find(has_views ? Origin::Null : Origin::Forged, state);
      } else if (table != nullptr) {
        follow(table->getInitializer(), source.before + offset, state);
      } else {
        add({state.next, variable, source.before + offset, true, state.may_be_null, state.constraints});
      }
    }
  }

  void follow_definition(const Instruction& definition, State state) {
    const std::int64_t offset = state.offset;
    switch (definition.getOpcode()) {
    case Instruction::Alloca: return;
    case Instruction::Load: return follow_read(definition.getOperand(0), offset, state);
    case Instruction::Select:
      follow(definition.getOperand(1), offset, state);
      return follow(definition.getOperand(2), offset, state);
    case Instruction::AddrSpaceCast:
    case Instruction::Freeze:
    case Instruction::GetElementPtr:
    case Instruction::IntToPtr:
    case Instruction::PtrToInt: return follow(definition.getOperand(0), offset, std::move(state));
    case Instruction::ExtractValue: {
      const auto& part = llvm::cast<llvm::ExtractValueInst>(definition);
      const Value* aggregate = part.getAggregateOperand();
      return follow(aggregate, offset + offset_of_part(aggregate->getType(), part.getIndices(), layout_),
                    std::move(state));
    }
    case Instruction::InsertValue: {
      const auto& part = llvm::cast<llvm::InsertValueInst>(definition);
      const std::int64_t inner = offset - offset_of_part(part.getType(), part.getIndices(), layout_);
      const bool is_inside = inner >= 0 && inner < size_of(part.getOperand(1));
      return follow(part.getOperand(is_inside ? 1 : 0), is_inside ? inner : offset, std::move(state));
    }
    case Instruction::Call: {
      const llvm::StringRef name = llvm::cast<llvm::CallInst>(definition).getCalledOperand()->getName();
      state.may_be_null |= name == marker::masked || name == marker::guard;
      if (llvm::is_contained({marker::guard, marker::masked, marker::phase}, name))
        return follow(definition.getOperand(0), offset, std::move(state));
      if (!targets_.of(&definition).empty()) return;
      [[fallthrough]];
    }
    default: find(Origin::Forged, state);
    }
  }

  std::int64_t size_of(const Value* value) const {
    return static_cast<std::int64_t>(layout_.getTypeStoreSize(value->getType()));
  }

  /// Returns whether the instruction is sure to overwrite the address. One at a run-time index stays in its own array.
  bool follow_write(const Instruction& instruction, const State& state) {
    const auto* store = llvm::dyn_cast<llvm::StoreInst>(&instruction);
    const auto* bulk = llvm::dyn_cast<llvm::MemIntrinsic>(&instruction);
    const auto* length = bulk != nullptr ? llvm::dyn_cast<llvm::ConstantInt>(bulk->getLength()) : nullptr;
    if (store == nullptr && length == nullptr) return false;
    const std::int64_t bytes = store != nullptr ? size_of(store->getValueOperand()) : length->getSExtValue();
    const TargetSet destinations = targets_.of(instruction.getOperand(store != nullptr ? 1 : 0));
    bool is_hit = false;
    for (const Target& destination : destinations) {
      const std::int64_t inner = state.offset - destination.before;
      if (destination.object != state.holder || !destination.is_exact || inner <= -address_bytes || inner >= bytes)
        continue;
      is_hit = true;
      const auto* fill = llvm::dyn_cast<llvm::MemSetInst>(&instruction);
      const Value* data = store != nullptr ? store->getValueOperand() : instruction.getOperand(1);
      const auto* constant = llvm::dyn_cast<llvm::Constant>(data);
      const bool is_whole = inner >= 0 && inner + address_bytes <= bytes;
      if (!is_whole || (fill != nullptr && (constant == nullptr || !constant->isNullValue())))
        find(Origin::Forged, state);
      else if (store != nullptr || fill != nullptr)
        follow(data, store != nullptr ? inner : 0, state);
      else
        follow_read(data, inner, state);
    }
    return is_hit && destinations.size() == 1;
  }

  const Targets& targets_;
  const llvm::DataLayout& layout_;
  bool follows_paths_;
  std::set<State> seen_;
  std::vector<State> pending_;
  Origin worst_ = Origin::Computed;
};

} // namespace

Origin find_origin(const llvm::Use& address, const Targets& targets) {
  const auto& user = *llvm::cast<Instruction>(address.getUser());
  const State start{.next = &user, .holder = address.get()};
  if (Search(targets, user.getDataLayout(), false).run(start) == Origin::Computed) return Origin::Computed;
  return Search(targets, user.getDataLayout(), true).run(start);
}

} // namespace ferrule::simt::verifier
