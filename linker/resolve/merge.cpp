// Joins the units into one LLVM module. Symbols are resolved and signatures agree by now, so nothing can conflict.
#include "frontends/ir/pointer_recovery.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/ir/target.hpp"
#include "linker/resolve/passes.hpp"

#include <llvm/Linker/Linker.h>

namespace ferrule {
namespace {

/// Leaves each name with one strong definition, or none.
void settle_linkage(Unit& unit, const Program& program) {
  for (llvm::GlobalValue& value : llvm::make_early_inc_range(unit.ir->global_values())) {
    if (value.hasLocalLinkage()) continue;
    if (value.isDeclaration() && value.use_empty()) {
      value.eraseFromParent();
      continue;
    }
    auto* variable = llvm::dyn_cast<llvm::GlobalVariable>(&value);
    const bool chosen = program.definitions.lookup(value.getName()) == &value;
    if (variable != nullptr && !chosen) variable->setInitializer(nullptr);
    if (variable != nullptr && is_dynamic_shared(value)) variable->setName("ferrule_dynamic_shared");
    const bool stays_weak = chosen && program.mode == LinkMode::Partial && value.isWeakForLinker();
    value.setLinkage(stays_weak ? llvm::GlobalValue::WeakODRLinkage : llvm::GlobalValue::ExternalLinkage);
  }
}

// All `extern __shared__` arrays start at one address, but LLVM takes two names for two objects.
void unify_dynamic_shared(llvm::Module& module, llvm::Align align) {
  llvm::GlobalVariable* first = nullptr;
  for (llvm::GlobalVariable& variable : llvm::make_early_inc_range(module.globals())) {
    if (!is_dynamic_shared(variable)) continue;
    variable.setAlignment(align);
    if (first == nullptr) {
      first = &variable;
    } else {
      variable.replaceAllUsesWith(first);
      variable.eraseFromParent();
    }
  }
}

} // namespace

void merge_units(Program& program) {
  llvm::Align dynamic_align(16);
  for (Unit& unit : program.units) {
    settle_linkage(unit, program);
    for (const llvm::GlobalVariable& variable : unit.ir->globals())
      if (is_dynamic_shared(variable)) dynamic_align = std::max(dynamic_align, variable.getAlign().valueOrOne());
  }
  program.definitions.clear();
  program.ir = create_module("", program.context.llvm);
  llvm::Linker linker(*program.ir);
  for (Unit& unit : program.units)
    if (linker.linkInModule(std::move(unit.ir)))
      program.diagnostics.add({Severity::Error, {unit.path}, "LLVM cannot link this input"});
  unify_dynamic_shared(*program.ir, dynamic_align);
  if (program.ir->getFunction(fault_function) != nullptr) declare_fault_function(*program.ir);

  for (auto& [symbol, function] : program.functions) {
    function.ir = program.ir->getFunction(symbol);
    if (function.ir != nullptr && function.ir->hasLocalLinkage()) function.ir = nullptr;
    for (View& view : function.views) view.ir = nullptr;
  }
  for (llvm::Function& function : *program.ir) recover_pointers(function);
}

} // namespace ferrule
