#include "linker/analysis/checked_function.hpp"

#include "frontends/ir/assembly.hpp"
#include "frontends/ir/space.hpp"
#include "linker/analysis/inlined_copy.hpp"

#include <llvm/Analysis/PostDominators.h>

namespace ferrule {

namespace {

std::uint64_t required_alignment(const Expression& condition, std::size_t slot) {
  const auto& operands = condition.operands;
  if (condition.op == Operator::And)
    return std::max(required_alignment(operands[0], slot), required_alignment(operands[1], slot));
  if (condition.op != Operator::Aligned || operands[0].slot != slot) return 1;
  return llvm::MinAlign(static_cast<std::uint64_t>(std::max<Integer>(try_evaluate(operands[1], {}).value_or(1), 1)),
                        4096);
}

} // namespace

CheckedFunction::CheckedFunction(const Interfaces& interfaces, const Interface& interface, llvm::Function& ir,
                                 Form form, llvm::FunctionAnalysisManager& analyses)
    : interfaces(interfaces), interface(interface), contract(interface.contract), ir(ir), form(form),
      analyses(analyses), addresses_(ir, analyses), provenance_(ir, addresses_, interface.is_kernel) {
  // A device function has its logical parameters by now. A kernel keeps those of its recipe.
  if (interface.is_kernel) recipe_ = contract.effective_recipe();
  for (const llvm::Argument& argument : ir.args()) {
    if (interface.is_kernel && recipe_[argument.getArgNo()].kind != RecipeStep::Kind::Argument) continue;
    const std::size_t slot = interface.is_kernel ? recipe_[argument.getArgNo()].value.slot : argument.getArgNo();
    if (!contract.parameters[slot].array || !argument.getType()->isPointerTy() || argument.hasByValAttr()) continue;
    slots_[&argument] = slot;
  }
}

std::optional<std::size_t> CheckedFunction::slot_of(const llvm::Value* object) const {
  const auto found = slots_.find(object);
  return found == slots_.end() ? std::nullopt : std::optional(found->second);
}

const RecipeStep* CheckedFunction::tensor_map_in(const llvm::Value* object) const {
  const auto* parameter = llvm::dyn_cast<llvm::Argument>(object);
  if (parameter == nullptr || !interface.is_kernel || !parameter->hasByValAttr()) return nullptr;
  // Any other parameter is copied to local memory, where TMA cannot read it.
  if (!parameter->hasAttribute("nvvm.grid_constant")) return nullptr;
  const RecipeStep& step = recipe_[parameter->getArgNo()];
  return step.is_map() && !provenance_.is_stored_to(parameter) ? &step : nullptr;
}

const RecipeStep* CheckedFunction::tensor_map_of(const llvm::Instruction& instruction) const {
  const Effects effects = effects_of(instruction);
  if (effects.operation != Operation::TensorCopy) return nullptr;
  const Address map = addresses_.locate(effects.accesses[copies_into_shared(opcode_of(instruction)) ? 1 : 0].address);
  return map.base != nullptr && map.is_constant() && map.constant == 0 ? tensor_map_in(map.base) : nullptr;
}

Effects CheckedFunction::effects(const llvm::Instruction& instruction) const {
  return form == Form::Inlined ? effects_once_inlined(interfaces, instruction) : effects_of(instruction);
}

bool CheckedFunction::is_affected(Property property, const llvm::Instruction& instruction,
                                  const Unmodelled& unmodelled) const {
  const Spaces accessed = unmodelled.accessed();
  // All that is left to know is which part of the array it copies.
  if (tensor_map_of(instruction) != nullptr) return property == Property::Bounds || property == Property::Races;
  // A kernel's arrays are in global memory. A device function's may be anywhere.
  const bool may_reach_arrays = (accessed & (interface.is_kernel ? ~spaces::shared : spaces::any)) != 0;
  const auto holds_address = [&](const llvm::Value* operand) {
    const Pointees pointees = provenance_.of(operand);
    return !llvm::all_of(pointees.traces, is_in_shared_memory) ||
           !llvm::all_of(pointees.origins, [](const Origin& origin) { return is_in_shared_memory(origin.object); });
  };
  const auto may_leak_address = [&] {
    if (instruction.getType()->isVoidTy() && unmodelled.writes() == spaces::none) return false;
    return llvm::any_of(instruction.operand_values(), holds_address) ||
           (unmodelled.reads() != spaces::none && provenance_.has_address_in_shared());
  };
  switch (property) {
  case Property::Signature: return false;
  case Property::Access: return may_reach_arrays || may_leak_address();
  // It could change the pointers in a local variable, or reach by name what a caller has passed.
  case Property::Aliasing: return (unmodelled.writes() & spaces::local) != 0 || (!interface.is_kernel && accessed != 0);
  // A branch around a barrier may depend on what it writes.
  case Property::Barriers: return unmodelled.may_synchronise() || unmodelled.writes() != spaces::none;
  case Property::Initialisation: return (unmodelled.reads() & ~spaces::global) != 0;
  case Property::Bounds:
  case Property::Races: break;
  }
  return accessed != spaces::none;
}

std::optional<std::uint64_t> CheckedFunction::size_of(const llvm::Value* object) const {
  const llvm::DataLayout& layout = ir.getDataLayout();
  if (const auto slot = slot_of(object)) {
    const auto span = span_of(contract.parameters[*slot], Environment());
    return span ? std::optional(static_cast<std::uint64_t>(*span)) : std::nullopt;
  }
  if (const auto* local = llvm::dyn_cast<llvm::AllocaInst>(object)) {
    const auto size = local->getAllocationSize(layout);
    return size ? std::optional(size->getFixedValue()) : std::nullopt;
  }
  if (const auto* global = llvm::dyn_cast<llvm::GlobalVariable>(object); global != nullptr && !global->isDeclaration())
    return layout.getTypeAllocSize(global->getValueType());
  if (is_thread_private(object))
    return layout.getTypeAllocSize(llvm::cast<llvm::Argument>(object)->getParamByValType());
  return std::nullopt;
}

std::uint64_t CheckedFunction::alignment_of(const llvm::Value* object) const {
  const std::uint64_t own = object->getPointerAlignment(ir.getDataLayout()).value();
  const auto slot = slot_of(object);
  if (!slot) return own;
  std::uint64_t known = std::max(own, contract.parameters[*slot].alignment());
  for (const Expression& requirement : contract.requirements)
    known = std::max(known, required_alignment(requirement, *slot));
  return known;
}

unsigned CheckedFunction::space_of(const llvm::Value& object) {
  const auto* global = llvm::dyn_cast<llvm::GlobalVariable>(&object);
  if (global != nullptr && global->getAddressSpace() != 0) return global->getAddressSpace();
  const auto* parameter = llvm::dyn_cast<llvm::Argument>(&object);
  const bool is_global = global != nullptr || (parameter != nullptr && !parameter->hasByValAttr());
  return static_cast<unsigned>(is_global ? Space::Global : Space::Local);
}

bool CheckedFunction::runs_on_every_path(const llvm::Instruction& instruction) const {
  return analyses.getResult<llvm::PostDominatorTreeAnalysis>(ir).dominates(instruction.getParent(),
                                                                           &ir.getEntryBlock());
}

bool is_constant_memory(const llvm::Value* object) {
  const auto* global = llvm::dyn_cast<llvm::GlobalVariable>(object);
  return global != nullptr &&
         (global->isConstant() || global->getAddressSpace() == static_cast<unsigned>(Space::Const));
}

bool permits(Access access, AccessKind kind) {
  switch (access) {
  case Access::Read: return !writes(kind);
  case Access::Write: return kind == AccessKind::Store || kind == AccessKind::AtomicStore;
  case Access::Atomic: return kind != AccessKind::Load && kind != AccessKind::Store;
  case Access::Mut: break;
  }
  return true;
}

std::optional<Integer> try_evaluate(const Expression& expression, const Environment& environment) {
  try {
    return evaluate(expression, environment);
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<Integer> span_of(const Parameter& parameter, const Environment& environment) {
  const ArraySpec spec = parameter.array.value_or(ArraySpec());
  Integer last = 0;
  for (std::size_t axis = 0; axis < spec.extents.size(); ++axis) {
    const Size& size = spec.extents[axis];
    const Size step = stride_of(spec, axis);
    const auto extent = size ? try_evaluate(*size, environment) : std::nullopt;
    const auto stride = step ? try_evaluate(*step, environment) : std::nullopt;
    if (extent && *extent <= 0) return extent;
    if (!extent || !stride || *stride < 0 || *extent >> 48 != 0 || *stride >> 48 != 0) return std::nullopt;
    last += (*extent - 1) * *stride;
  }
  const Integer bytes = (last + 1) * parameter.type.size;
  return bytes >> 62 == 0 ? std::optional(bytes) : std::nullopt;
}

} // namespace ferrule
