// LLVM and ptxas move such a load across stores, and a GPU serves it from a cache that stores do not update. So
//
//   y[i] = __ldg(y + i) + 1;
//   y[i] = __ldg(y + i) + 1;
//
// adds one. The load is only a hint about speed, so where its promise may be false it becomes a plain load.
#include "linker/analysis/noncoherent.hpp"

#include "frontends/ir/assembly.hpp"
#include "frontends/ir/safe_code.hpp"

namespace ferrule {
namespace {

using llvm::Value;
using Objects = llvm::DenseSet<const Value*>;

/// The variables that the function, or one that it still calls, may write.
Objects find_written_variables(const CheckedFunction& function, const Behaviour& behaviour) {
  Objects written;
  const auto add = [&](const Pointees& pointees) {
    for (const Origin& origin : pointees.origins) written.insert(origin.object);
    written.insert_range(pointees.traces);
  };
  for (const Step& step : behaviour.steps) {
    for (const LocatedAccess& access : step.accesses)
      if (writes(access.kind)) add(access.pointees);
    if (llvm::Function* callee = direct_callee(step.instruction)) {
      for (const Value* operand : step.instruction.operands()) add(function.provenance().of(operand));
      written.insert_range(reachable_from({callee}));
    }
  }
  return written;
}

bool may_change(const CheckedFunction& function, const FunctionUsage& usage, const Value* object,
                const Objects& written_variables) {
  const auto* variable = llvm::dyn_cast<llvm::GlobalVariable>(object);
  if (variable != nullptr && variable->isConstant()) return false;
  // A device function does not know what its callers write.
  if (!function.interface.is_kernel || is_thread_private(object)) return true;
  const auto slot = function.slot_of(object);
  if (!slot) return written_variables.contains(object);
  // The launch lets two arrays overlap if they are `inplace`, or both `atomic`.
  const auto is_paired = [&](const auto& pair) { return pair[0].slot == *slot || pair[1].slot == *slot; };
  return usage.arrays[*slot].is_written() || llvm::any_of(function.contract.inplace, is_paired) ||
         function.contract.parameters[*slot].access() == Access::Atomic;
}

} // namespace

std::vector<const llvm::Instruction*> find_false_noncoherent_loads(const CheckedFunction& function,
                                                                   const Behaviour& behaviour) {
  std::vector<const llvm::Instruction*> found;
  std::optional<Objects> written;
  for (const Step& step : behaviour.steps) {
    if (!step.effects.is_noncoherent || is_safe(step.instruction) || step.accesses.empty()) continue;
    if (!written) written = find_written_variables(function, behaviour);
    // Where the address has no known origin, the verdicts are trusted.
    if (llvm::any_of(step.accesses.front().pointees.origins, [&](const Origin& origin) {
          return may_change(function, behaviour.usage, origin.object, *written);
        }))
      found.push_back(&step.instruction);
  }
  return found;
}

void make_coherent(llvm::Instruction& load) {
  if (Assembly::of(load))
    Assembly::drop_modifier(llvm::cast<llvm::CallInst>(load), "nc");
  else
    load.setMetadata(llvm::LLVMContext::MD_invariant_load, nullptr);
}

} // namespace ferrule
