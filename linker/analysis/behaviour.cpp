#include "linker/analysis/behaviour.hpp"

#include "frontends/ir/arbitrary.hpp"
#include "frontends/ir/assembly.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/ir/types.hpp"

#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule {
namespace {

using llvm::Instruction;
using llvm::Value;

bool is_unused_load(const Instruction& instruction) {
  const auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction);
  return load != nullptr && load->isSimple() && load->use_empty();
}

/// The type that a PTX load or store moves. Where it moves bits, the arithmetic beside it may tell more.
std::optional<Type> accessed_type(const Instruction& instruction) {
  if (llvm::isa<llvm::CallBase>(instruction)) {
    std::string name = opcode_of(instruction).rsplit('.').second.str();
    if (name.size() == 3 && name[0] != 'f') name[0] = 'i';
    const auto scalar = scalar_named(name);
    return scalar ? std::optional(Type::of(*scalar)) : std::nullopt;
  }
  if (!llvm::isa<llvm::LoadInst, llvm::StoreInst>(instruction)) return std::nullopt;
  llvm::Type* type = llvm::getLoadStoreType(&instruction)->getScalarType();
  llvm::SmallVector<const Value*> neighbours(instruction.users());
  neighbours.push_back(instruction.getOperand(0));
  for (const Value* neighbour : neighbours)
    if (const auto* cast = llvm::dyn_cast<llvm::BitCastInst>(neighbour))
      for (llvm::Type* side : {cast->getSrcTy(), cast->getDestTy()})
        if (side->isFloatingPointTy() && side->getPrimitiveSizeInBits() == type->getPrimitiveSizeInBits()) type = side;
  const Type found = type_of(type, instruction.getDataLayout());
  return found.is(Type::Kind::Scalar) ? std::optional(Type::of(found.scalar)) : std::nullopt;
}

class Observer {
public:
  Observer(const CheckedFunction& function, UsageLookup usage_of, Behaviour& behaviour)
      : function_(function), provenance_(function.provenance()), usage_of_(usage_of), steps_(behaviour.steps),
        usage_(behaviour.usage) {}

  void run() {
    for (Instruction& instruction : llvm::instructions(function_.ir)) {
      Effects effects = effects_of(instruction);
      if (effects.is_compare_and_swap)
        for (const MemoryAccess& access : effects.accesses)
          for (const Origin& origin : provenance_.of(access.address).origins) swapped_.insert(origin.object);
      const bool only_computes = effects.operation == Operation::Compute && !is_assumption(instruction) &&
                                 !is_unwritten_variable(&instruction) && !llvm::isa<llvm::ReturnInst>(instruction);
      if (!only_computes) steps_.push_back({instruction, std::move(effects)});
    }
    for (Step& step : steps_) {
      if (is_fault_report(step.instruction)) continue;
      if (step.effects.unmodelled && !is_tile_code(step.instruction) &&
          function_.is_affected(Property::Access, step.instruction, *step.effects.unmodelled))
        lose_operands(step.instruction);
      for (const auto& [part, access] : llvm::enumerate(step.effects.accesses))
        step.accesses.push_back(observe_access(step.instruction, access, part));
      observe_escapes(step);
      if (const RecipeStep* map = is_safe(step.instruction) ? nullptr : function_.tensor_map_of(step.instruction))
        observe_tensor_copy(step, map->value.slot);
      if (const llvm::Function* callee = direct_callee(step.instruction)) observe_call(step, *callee);
    }
  }

private:
  /// Null unless the object is one of the function's arrays.
  ArrayUsage* array_of(const Value* object) {
    const auto slot = function_.slot_of(object);
    return slot ? &usage_.arrays[*slot] : nullptr;
  }

  void lose(const Value* object) {
    if (ArrayUsage* array = array_of(object)) array->escapes = true;
  }

  void lose(const Pointees& pointees) {
    for (const Origin& origin : pointees.origins) lose(origin.object);
    for (const Value* object : pointees.traces) lose(object);
  }

  void lose_operands(const Instruction& instruction) {
    for (const Value* operand : instruction.operands()) {
      lose(provenance_.of(operand));
      lose(provenance_.behind(operand));
    }
  }

  void record(const Instruction& instruction, const ObjectAccess& access) {
    const auto& [object, is_plausible] = access.origin;
    if (const auto* parameter = llvm::dyn_cast<llvm::Argument>(object); parameter != nullptr && writes(access.kind))
      usage_.written_parameters.insert(parameter);
    if (ArrayUsage* array = array_of(object)) {
      ArrayUsage::Accesses& same_kind = array->accesses[access.kind];
      if (same_kind.example == nullptr || (is_plausible && !same_kind.is_plausible)) same_kind.example = &instruction;
      same_kind.is_plausible |= is_plausible;
      same_kind.blocks.insert(instruction.getParent());
    } else if (!is_thread_private(object) && (!is_constant_memory(object) || writes(access.kind))) {
      usage_.globals.insert(object);
    }
  }

  LocatedAccess observe_access(const Instruction& instruction, const MemoryAccess& plain, unsigned part) {
    LocatedAccess access{plain, part, provenance_.of(plain.address)};
    access.is_unused = is_unused_load(instruction);
    if (access.pointees.is_traceable()) observe_offset(instruction, access);
    if (access.is_unused) return access;
    for (const Value* object : access.pointees.traces) lose(object);
    for (const Origin& origin : access.pointees.origins) {
      // Libraries build their atomics as a plain load, and then a loop of compare-and-swap.
      const bool may_seed_swap = access.kind == AccessKind::Load && swapped_.contains(origin.object);
      access.objects.push_back({{origin.object, origin.is_plausible && !may_seed_swap}, access.kind});
      record(instruction, access.objects.back());
      ArrayUsage* array = array_of(origin.object);
      if (array == nullptr) continue;
      array->align = std::max(array->align, access.align);
      if (const auto type = accessed_type(instruction); type && (!array->element || type->is(ScalarClass::Float)))
        array->element = type;
    }
    return access;
  }

  void observe_offset(const Instruction& instruction, LocatedAccess& access) {
    llvm::APInt distance(64, 0);
    const Value* base = access.address->stripAndAccumulateConstantOffsets(function_.ir.getDataLayout(), distance, true);
    if (base == access.pointees.origins.front().object && access.bytes != 0 && distance.isSignedIntN(48) &&
        (access.length == nullptr || llvm::isa<llvm::MemIntrinsic>(instruction)))
      access.start = distance.getSExtValue();
    const std::int64_t start = access.start.value_or(-1);
    for (const Origin& origin : access.pointees.origins) {
      ArrayUsage* array = array_of(origin.object);
      if (array == nullptr) continue;
      array->has_variable_offsets |= start < 0 || start % access.align != 0;
      if (start >= 0)
        extend_reach(*array, start + access.bytes, !access.is_unused && function_.runs_on_every_path(instruction));
    }
  }

  static void extend_reach(ArrayUsage& array, std::uint64_t end, bool is_certain) {
    array.reach = std::max(array.reach, end);
    if (is_certain) array.certain_reach = std::max(array.certain_reach, end);
  }

  void observe_tensor_copy(Step& step, std::size_t slot) {
    step.mapped = {slot, kind_of_tensor_copy(step.instruction)};
    ArrayUsage::Accesses& same_kind = usage_.arrays[slot].accesses[step.mapped->kind];
    if (!same_kind.is_plausible) same_kind.example = &step.instruction;
    same_kind.is_plausible = true;
    same_kind.blocks.insert(step.instruction.getParent());
  }

  void observe_escapes(Step& step) {
    const auto& accesses = step.accesses;
    const auto* target = llvm::find_if(accesses, [](const MemoryAccess& access) { return writes(access.kind); });
    if (target == accesses.end()) return;
    const auto& destinations = target->pointees.origins;
    const auto* outside =
        llvm::find_if(destinations, [&](const Origin& origin) { return !provenance_.is_tracked(origin.object); });
    if (target->pointees.is_traceable() && outside == destinations.end()) return;
    for (const llvm::Use& operand : step.instruction.operands()) {
      const bool is_source = accesses.size() >= 2 && operand == accesses[1].address;
      const bool is_stored_too = llvm::isa<llvm::StoreInst>(step.instruction) && operand.getOperandNo() == 0;
      if ((operand == target->address && !is_stored_too) || (accesses.size() == 3 && operand == accesses[2].address))
        continue;
      const Pointees stored = is_source ? provenance_.behind(operand) : provenance_.of(operand);
      if (!stored.holds_address()) continue;
      lose(stored);
      step.escapes.push_back({stored, outside != destinations.end() ? std::optional(*outside) : std::nullopt});
    }
  }

  void observe_call(Step& step, const llvm::Function& callee) {
    auto& call = llvm::cast<llvm::CallBase>(step.instruction);
    const FunctionUsage* usage = usage_of_(callee);
    const Interface* interface = function_.interfaces.find(callee);
    if (interface != nullptr && (usage != nullptr || interface->has_stated_contract) &&
        call.arg_size() == interface->contract.parameters.size())
      observe_arguments(step, step.call.emplace(function_, call, *interface, usage));
    if (call.hasFnAttr(contract_only_attribute)) return;
    if (calls_driver(call))
      observe_driver_call(step, call);
    else if (usage == nullptr)
      lose_operands(call);
    else
      usage_.globals.insert_range(usage->globals);
  }

  void add_other_read(Step& step, const Value* object) {
    record(step.instruction, step.other_reads.emplace_back(Origin{object, false}, AccessKind::Load));
  }

  /// printf reads what its arguments point to, if the format says so.
  void observe_driver_call(Step& step, const llvm::CallBase& call) {
    if (is_safe(call)) return;
    for (const Value* argument : call.args())
      for (const Pointees& pointees : {provenance_.of(argument), provenance_.behind(argument)})
        for (const Origin& origin : pointees.origins)
          if (function_.slot_of(origin.object)) add_other_read(step, origin.object);
  }

  void observe_arguments(Step& step, const CallSite& site) {
    if (is_safe(site.call))
      for (const Pointees& source : site.copied)
        for (const Origin& origin : source.origins) add_other_read(step, origin.object);
    for (const Pointees& data : site.data) lose({.origins = data.origins});
    for (const Borrow& borrow : site.borrows) {
      for (const Value* object : borrow.pointees.traces) lose(object);
      if (borrow.usage->escapes && !borrow.stated_access() && !site.is_inlined) lose(borrow.pointees);
      for (const ObjectAccess& access : borrow.accesses) record(site.call, access);
      if (!is_safe(site.call) && !borrow.is_vacuous && borrow.span.value_or(0) >= 0) add_needs(site, borrow);
    }
  }

  /// Adds what a callee needs of an array to what this function needs of it.
  void add_needs(const CallSite& site, const Borrow& borrow) {
    const auto start = static_cast<std::uint64_t>(borrow.address.constant);
    for (const Origin& origin : borrow.pointees.origins) {
      ArrayUsage* array = array_of(origin.object);
      if (array == nullptr) continue;
      array->has_variable_offsets |= !borrow.is_constant_range();
      array->align = std::max(array->align, borrow.align);
      if (!array->element)
        array->element = site.callee.has_stated_contract ? borrow.parameter->type : borrow.usage->element;
      if (borrow.is_constant_range()) extend_reach(*array, start + static_cast<std::uint64_t>(*borrow.span), false);
      if (borrow.has_constant_start() && borrow.required > 0 && function_.runs_on_every_path(site.call))
        array->certain_reach = std::max(array->certain_reach, start + static_cast<std::uint64_t>(borrow.required));
    }
  }

  const CheckedFunction& function_;
  Provenance& provenance_;
  UsageLookup usage_of_;
  std::deque<Step>& steps_;
  FunctionUsage& usage_;
  /// The objects that a compare-and-swap accesses.
  llvm::DenseSet<const Value*> swapped_;
};

} // namespace

Behaviour::Behaviour(const CheckedFunction& function, const llvm::Function& original, UsageLookup usage_of) {
  usage.arrays.resize(function.contract.parameters.size());
  for (const auto& [argument, claims] : llvm::zip(function.ir.args(), original.args())) {
    const auto slot = function.slot_of(&argument);
    if (!slot) continue;
    ArrayUsage& array = usage.arrays[*slot];
    array.is_noalias = claims.hasNoAliasAttr();
    array.is_readonly = claims.hasAttribute(llvm::Attribute::ReadOnly);
    array.dereferenceable = claims.getDereferenceableBytes();
  }
  Observer(function, usage_of, *this).run();
}

bool calls_driver(const llvm::Instruction& instruction) {
  const llvm::Function* callee = direct_callee(instruction);
  return callee != nullptr && callee->isDeclaration() && is_system_call(callee->getName());
}

} // namespace ferrule
