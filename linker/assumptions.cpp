// The promises that stay in foreign code until it has been checked: `llvm.assume`, `unreachable`, and the silent one
// that a variable is written before it is read.
#include "frontends/llvm/arbitrary.hpp"
#include "frontends/llvm/safe_code.hpp"
#include "linker/ownership/effects.hpp"
#include "linker/passes.hpp"
#include "linker/wrapping_indices.hpp"

#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule {
namespace {

bool is_from_libdevice(const llvm::Function& function) {
  return function.getSubprogram() != nullptr && function.getSubprogram()->getFilename() == language::libdevice;
}

void withdraw_assumptions(llvm::Function& function) {
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    if (!ownership::is_assumption(instruction)) continue;
    if (instruction.isTerminator())
      llvm::IRBuilder<>(&instruction).CreateIntrinsic(llvm::Intrinsic::trap, {});
    else
      instruction.eraseFromParent();
  }
}

/// The proofs took an unwritten variable to hold some one value, and a variable to last as long as its function. The
/// optimiser makes zeros of that, and removes them wherever the variable is written in time.
void define_variables(llvm::Function& function) {
  if (llvm::any_of(llvm::instructions(function), is_safe)) return;
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function)))
    if (instruction.isLifetimeStartOrEnd()) instruction.eraseFromParent();
  llvm::BasicBlock& entry = function.getEntryBlock();
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(entry)) {
    auto* variable = llvm::dyn_cast<llvm::AllocaInst>(&instruction);
    if (variable == nullptr) continue;
    llvm::IRBuilder<> ir(variable->getNextNode());
    fill_variable(ir, *variable);
  }
}

} // namespace

void settle_assumptions(Program& program) {
  std::vector<llvm::GlobalValue*> unproved;
  std::vector<llvm::GlobalValue*> proved;
  for (const auto& [symbol, function] : program.functions) {
    if (!function.is_defined || function.ir == nullptr) continue;
    // Machine code may call any device function.
    if (function.is_kernel ? !function.was_executed : !program.binaries.owners.empty()) unproved.push_back(function.ir);
    if (program.is_listed(function) && function.has_proofs()) proved.push_back(function.ir);
  }
  const auto for_each_function = [](llvm::ArrayRef<llvm::GlobalValue*> roots, void (*change)(llvm::Function&)) {
    for (llvm::GlobalValue* value : reachable_from(roots))
      if (auto* function = llvm::dyn_cast<llvm::Function>(value);
          function != nullptr && !function->isDeclaration() && !is_from_libdevice(*function))
        change(*function);
  };
  for_each_function(unproved, withdraw_assumptions);
  for_each_function(proved, define_variables);
  for_each_function(proved, keep_indices_wrapping);
}

} // namespace ferrule
