// Tells the optimiser what was proved, and takes back what a producer promised and a GPU does not keep.
//
// LLVM's `noalias` means that nothing else touches the memory while the function runs, other threads included. With it,
// a thread's own store is forwarded across a barrier, and stores that only other threads read are deleted. So an array
// that is written has it only in code through which threads cannot communicate.
#include "linker/optimiser/passes.hpp"
#include "linker/ownership/effects.hpp"
#include "linker/passes.hpp"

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
                     [](llvm::Instruction& instruction) { return ownership::effects_of(instruction).communicates; }))
      found.insert(&function);
  for (std::size_t next = 0; next < found.size(); ++next)
    for (llvm::User* user : found[next]->users())
      if (auto* call = llvm::dyn_cast<llvm::CallBase>(user)) found.insert(call->getFunction());
  return found;
}

void withdraw_noalias(llvm::Function& function) {
  for (llvm::Argument& argument : function.args())
    if (!argument.onlyReadsMemory()) argument.removeAttr(llvm::Attribute::NoAlias);
  // What is left of `noalias` where the producer has already inlined.
  for (llvm::Instruction& instruction : llvm::instructions(function))
    instruction.setMetadata(llvm::LLVMContext::MD_noalias, nullptr);
}

void annotate_kernel(const LinkedFunction& kernel, bool communicates) {
  const Contract& contract = kernel.completed;
  const bool is_proved = kernel.verdicts[Property::Access].status == Status::Proved;
  const Recipe recipe = contract.effective_recipe();
  for (const auto& [argument, step] : llvm::zip(kernel.ir->args(), recipe)) {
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
    // The launch may pass one array twice, whatever the source promises.
    if (!is_alone) argument.removeAttr(llvm::Attribute::NoAlias);
    if (argument.hasNoAliasAttr() && parameter.access() == Access::Read)
      argument.addAttr(llvm::Attribute::get(argument.getContext(), restricted_attribute));
    if (!is_proved || !is_alone || parameter.access() == Access::Atomic ||
        (parameter.access() != Access::Read && communicates))
      continue;
    argument.addAttr(llvm::Attribute::NoAlias);
    if (parameter.access() == Access::Read && !argument.hasAttribute(llvm::Attribute::ReadNone) &&
        !argument.hasAttribute(llvm::Attribute::WriteOnly))
      argument.addAttr(llvm::Attribute::ReadOnly);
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
  for (const auto& [symbol, function] : program.functions)
    if (function.is_kernel && function.is_defined && function.ir != nullptr)
      annotate_kernel(function, communicating.contains(function.ir));
  for (llvm::Function* function : communicating) withdraw_noalias(*function);
}

} // namespace ferrule
