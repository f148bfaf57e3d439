// Settles what depends on how far each kernel was proved. An assumption that was proved stays for the optimiser, and
// any other goes. And code that a proof rests on is held to the meaning that the proof gave it.
#include "frontends/ir/arbitrary.hpp"
#include "frontends/ir/effects.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/optimiser/division_tests.hpp"
#include "linker/optimiser/passes.hpp"

#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule {
namespace {

constexpr llvm::StringLiteral relied_on_attribute = "ferrule.relied-on";

bool is_from_libdevice(const llvm::Function& function) {
  return function.getSubprogram() != nullptr && function.getSubprogram()->getFilename() == language::libdevice;
}

void withdraw_assumptions(llvm::Function& function) {
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    if (!is_assumption(instruction)) continue;
    if (instruction.isTerminator())
      llvm::IRBuilder<>(&instruction).CreateIntrinsic(llvm::Intrinsic::trap, {});
    else
      instruction.eraseFromParent();
  }
}

/// The proofs took an unwritten variable to hold some one value, and a variable to last as long as its function. The
/// optimiser makes zeros of that, and removes them wherever the variable is written in time.
void define_variables(llvm::Function& function) {
  // Safe code's own start as zeros, but the guard may have inlined foreign code beside it.
  const auto is_foreign = [](const llvm::Value* value) {
    return !llvm::isa<llvm::Instruction>(value) || !is_safe(*llvm::cast<llvm::Instruction>(value));
  };
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function)))
    if (instruction.isLifetimeStartOrEnd() && is_foreign(instruction.getOperand(0))) instruction.eraseFromParent();
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    auto* variable = llvm::dyn_cast<llvm::AllocaInst>(&instruction);
    if (variable == nullptr || !is_foreign(variable)) continue;
    llvm::IRBuilder<> ir(variable->getNextNode());
    fill_variable(ir, *variable);
  }
}

/// What the kernels and listed functions with this property reach, without libdevice.
llvm::SetVector<llvm::Function*> reached_where(const Program& program,
                                               llvm::function_ref<bool(const LinkedFunction&)> holds) {
  std::vector<llvm::GlobalValue*> roots;
  for (const auto& [symbol, function] : program.functions)
    if (program.is_listed(function) && function.ir != nullptr && holds(function)) roots.push_back(function.ir);
  llvm::SetVector<llvm::Function*> reached;
  for (llvm::GlobalValue* value : reachable_from(roots))
    if (auto* function = llvm::dyn_cast<llvm::Function>(value);
        function != nullptr && !function->isDeclaration() && !is_from_libdevice(*function))
      reached.insert(function);
  return reached;
}

/// What runs in some context for which the prover has not shown this.
llvm::SetVector<llvm::Function*> reached_without(const Program& program, bool LinkedFunction::* fact) {
  return reached_where(program, [&](const LinkedFunction& root) {
    // Machine code may call a device function in any way.
    return root.is_kernel ? !(root.*fact) : !program.binaries.owners.empty();
  });
}

void settle_divisions(const Program& program) {
  const auto doubtful = reached_without(program, &LinkedFunction::has_proper_divisors);
  const auto relied_on =
      reached_where(program, [](const LinkedFunction& root) { return !root.has_proper_divisors && root.has_bounds(); });
  for (llvm::Function& function : *program.ir) {
    if (!doubtful.contains(&function))
      optimiser::drop_division_tests(function);
    else if (!relied_on.contains(&function))
      optimiser::defer_division_tests(function);
  }
}

} // namespace

bool is_relied_on(const llvm::Function& function) { return function.hasFnAttribute(relied_on_attribute); }

void settle_assumptions(Program& program) {
  for (llvm::Function* function : reached_without(program, &LinkedFunction::was_executed))
    withdraw_assumptions(*function);
  for (llvm::Function* function : reached_where(program, std::mem_fn(&LinkedFunction::has_proofs)))
    define_variables(*function);
  for (llvm::Function* function : reached_where(program, std::mem_fn(&LinkedFunction::has_bounds)))
    function->addFnAttr(relied_on_attribute);
  settle_divisions(program);
}

} // namespace ferrule
