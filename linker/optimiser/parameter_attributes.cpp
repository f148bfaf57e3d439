// Takes the inputs' claims off all parameters, and tells the optimiser what the launch and the checks establish.
//
// LLVM's `noalias` means that nothing else touches the memory while the function runs, other threads included. With it,
// a thread's own store is forwarded across a barrier, and stores that only other threads read are deleted. So an array
// that is written has it only in code through which threads cannot communicate.
#include "frontends/ir/effects.hpp"
#include "frontends/ir/promises.hpp"
#include "linker/guard/deferred_access.hpp"
#include "linker/optimiser/function_passes.hpp"
#include "linker/optimiser/passes.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule {
namespace {

/// Of a kernel's `__restrict__` array that its contract says is only read. No launch lets it overlap a written one.
constexpr llvm::StringLiteral restricted_attribute = "ferrule.restricted";

/// The functions in which a thread may communicate with others, directly or in a callee.
llvm::SetVector<llvm::Function*> find_communicating(llvm::Module& module) {
  llvm::SetVector<llvm::Function*> found;
  for (llvm::Function& function : module)
    if (llvm::any_of(llvm::instructions(function),
                     [](llvm::Instruction& instruction) { return effects_of(instruction).communicates; }))
      found.insert(&function);
  for (std::size_t next = 0; next < found.size(); ++next)
    for (llvm::User* user : found[next]->users())
      if (auto* call = llvm::dyn_cast<llvm::CallBase>(user)) found.insert(call->getFunction());
  return found;
}

void annotate_kernel(const LinkedFunction& kernel, bool communicates) {
  const Contract& contract = kernel.completed;
  const bool is_proved = kernel.verdicts[Property::Access].status == Status::Proved;
  const Recipe recipe = contract.effective_recipe();
  const llvm::AttributeList claimed = kernel.ir->getAttributes();
  // The kernel before it may still be writing its arrays as it starts, and `noalias` would let a load move up to there.
  const bool starts_early = kernel.definition().symbol->safety.value_or(Safety()).overlaps_launches;
  drop_claims(*kernel.ir);
  for (const auto& [argument, step] : llvm::zip(kernel.ir->args(), recipe)) {
    // The launch gives each parameter a value.
    argument.addAttr(llvm::Attribute::NoUndef);
    if (step.kind != RecipeStep::Kind::Argument || !argument.getType()->isPointerTy() || argument.hasByValAttr())
      continue;
    const std::size_t slot = step.value.slot;
    const Parameter& parameter = contract.parameters[slot];
    if (!parameter.array) continue;
    // An empty array's address is not checked, and is never used either.
    if (parameter.alignment() > argument.getParamAlign().valueOrOne().value())
      argument.addAttr(llvm::Attribute::getWithAlignment(argument.getContext(), llvm::Align(parameter.alignment())));
    const bool is_alone =
        llvm::count_if(recipe,
                       [&](const RecipeStep& other) {
                         return other.kind == RecipeStep::Kind::Argument && other.value.slot == slot;
                       }) == 1 &&
        llvm::none_of(contract.inplace, [&](const auto& pair) { return pair[0].slot == slot || pair[1].slot == slot; });
    // The launch checks that a written array overlaps no other. So `__restrict__` adds only that the code keeps to its
    // arrays, which is what a trusted verdict on access says too.
    const bool is_restricted = claimed.hasParamAttr(argument.getArgNo(), llvm::Attribute::NoAlias);
    const bool is_read = parameter.access() == Access::Read;
    if (!is_alone || starts_early || !(is_proved || is_restricted) || parameter.access() == Access::Atomic) continue;
    if (is_read && is_proved) argument.addAttr(llvm::Attribute::ReadOnly);
    if ((is_read && is_proved) || !communicates)
      argument.addAttr(llvm::Attribute::NoAlias);
    else if (is_read)
      argument.addAttr(llvm::Attribute::get(argument.getContext(), restricted_attribute));
  }
}

} // namespace

bool optimiser::restore_noalias(llvm::Function& function, llvm::FunctionAnalysisManager& /*analyses*/) {
  bool changed = false;
  for (llvm::Argument& argument : function.args()) {
    if (!argument.hasAttribute(restricted_attribute) || argument.hasNoAliasAttr() || !argument.onlyReadsMemory())
      continue;
    argument.addAttr(llvm::Attribute::NoAlias);
    changed = true;
  }
  return changed;
}

void promise_ownership(Program& program) {
  const llvm::SetVector<llvm::Function*> communicating = find_communicating(*program.ir);
  for (llvm::Function& function : *program.ir) {
    if (is_deferred_access(function)) continue;
    const LinkedFunction* linked = program.find(function);
    if (linked != nullptr && linked->is_kernel && linked->is_defined && linked->ir != nullptr)
      annotate_kernel(*linked, communicating.contains(&function));
    else if (linked == nullptr || !linked->is_defined || !linked->is_libdevice())
      drop_claims(function);
    // What is left of a callee's `noalias` where the guard has inlined it.
    for (llvm::Instruction& instruction : llvm::instructions(function))
      instruction.setMetadata(llvm::LLVMContext::MD_noalias, nullptr);
  }
}

} // namespace ferrule
