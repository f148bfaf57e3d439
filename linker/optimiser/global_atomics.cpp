// LLVM infers the state space of its own accesses only, and a generic access costs more than a global one.
#include "frontends/ir/assembly.hpp"
#include "frontends/ir/space.hpp"
#include "frontends/ir/target.hpp"
#include "linker/optimiser/function_passes.hpp"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>

namespace ferrule::optimiser {

void narrow_to_global(llvm::CallInst& call) {
  const std::optional<Assembly> assembly = Assembly::of(call);
  if (!assembly || !llvm::is_contained({Operation::Load, Operation::Store, Operation::Atomic}, assembly->operation()) ||
      assembly->addresses().empty() ||
      call.getArgOperand(0)->getType()->getPointerAddressSpace() != static_cast<unsigned>(Space::Generic))
    return;
  const llvm::StringRef opcode = assembly->opcode();
  std::size_t after_scope = llvm::StringRef::npos;
  for (const llvm::StringRef scope : {".cta.", ".gpu.", ".sys."})
    if (opcode.contains(scope)) after_scope = opcode.find(scope) + scope.size();
  llvm::SmallVector<const llvm::Value*> objects;
  llvm::getUnderlyingObjects(call.getArgOperand(0), objects, nullptr, 0);
  const auto is_global = [](const llvm::Value* object) {
    const auto* argument = llvm::dyn_cast<llvm::Argument>(object);
    return argument != nullptr && is_kernel(*argument->getParent()) && !argument->hasByValAttr();
  };
  if (after_scope == llvm::StringRef::npos || !llvm::all_of(objects, is_global)) return;

  llvm::IRBuilder<> ir(&call);
  call.setArgOperand(0,
                     ir.CreateAddrSpaceCast(call.getArgOperand(0), ir.getPtrTy(static_cast<unsigned>(Space::Global))));
  const auto types = llvm::to_vector(llvm::map_range(call.args(), [](llvm::Value* input) { return input->getType(); }));
  const auto& old = llvm::cast<llvm::InlineAsm>(*call.getCalledOperand());
  llvm::InlineAsm* narrowed = llvm::InlineAsm::get(llvm::FunctionType::get(call.getType(), types, false),
                                                   old.getAsmString().str().insert(after_scope, "global."),
                                                   old.getConstraintString(), old.hasSideEffects());
  call.setCalledFunction(narrowed->getFunctionType(), narrowed);
}

} // namespace ferrule::optimiser
