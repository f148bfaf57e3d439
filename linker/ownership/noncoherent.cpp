// LLVM and ptxas move such a load across stores, and a GPU serves it from a cache that stores do not update. So
//
//   y[i] = __ldg(y + i) + 1;
//   y[i] = __ldg(y + i) + 1;
//
// adds one. The load is only a hint about speed, so where its promise may be false it becomes a plain load.
#include "linker/ownership/noncoherent.hpp"

#include "frontends/ir/safe_code.hpp"
#include "frontends/ptx/assembly.hpp"
#include "frontends/ptx/syntax.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule::ownership {
namespace {

using llvm::Instruction;
using llvm::Value;

constexpr llvm::StringLiteral number_metadata = "ferrule.noncoherent";

bool is_noncoherent(const Instruction& instruction) {
  const auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction);
  return call != nullptr ? ptx::has_modifier(*call, "nc")
                         : instruction.hasMetadata(llvm::LLVMContext::MD_invariant_load);
}

/// The variables that the kernel, or a function that it still calls, may write.
llvm::DenseSet<const Value*> find_written_variables(Subject& subject) {
  llvm::DenseSet<const Value*> written;
  const auto add = [&](const Value* address) {
    const Pointees pointees = subject.provenance.of(address);
    for (const Origin& origin : pointees.origins) written.insert(origin.object);
    written.insert_range(pointees.traces);
  };
  for (Instruction& instruction : llvm::instructions(subject.ir)) {
    for (const MemoryAccess& access : effects_of(instruction).accesses)
      if (writes(access.use)) add(access.address);
    if (llvm::Function* callee = direct_callee(instruction)) {
      llvm::for_each(instruction.operands(), add);
      written.insert_range(reachable_from({callee}));
    }
  }
  return written;
}

bool may_change(Subject& subject, const Value* object, const llvm::DenseSet<const Value*>& written_variables) {
  const auto* variable = llvm::dyn_cast<llvm::GlobalVariable>(object);
  if (variable != nullptr && variable->isConstant()) return false;
  // A device function does not know what its callers write.
  if (!subject.function.is_kernel || is_private(object)) return true;
  const auto slot = subject.slot_of(object);
  if (!slot) return written_variables.contains(object);
  // The launch lets two arrays overlap if they are `inplace`, or both `atomic`.
  const auto is_paired = [&](const auto& pair) { return pair[0].slot == *slot || pair[1].slot == *slot; };
  return subject.summary.arrays[*slot].is_written() || llvm::any_of(subject.contract.inplace, is_paired) ||
         subject.contract.parameters[*slot].access() == Access::Atomic;
}

} // namespace

NoncoherentLoads::NoncoherentLoads(llvm::Module& module) {
  llvm::IRBuilder<> ir(module.getContext());
  for (llvm::Function& function : module) {
    for (Instruction& instruction : llvm::instructions(function)) {
      if (!is_noncoherent(instruction) || is_safe(instruction)) continue;
      instruction.setMetadata(number_metadata, llvm::MDNode::get(module.getContext(), llvm::ConstantAsMetadata::get(
                                                                                          ir.getInt64(loads_.size()))));
      loads_.emplace_back(&instruction);
    }
  }
}

bool NoncoherentLoads::withdraw_false(Subject& subject) {
  if (loads_.empty() || subject.function.is_libdevice()) return false;
  const llvm::DenseSet<const Value*> written = find_written_variables(subject);
  bool found = false;
  for (Instruction& instruction : llvm::instructions(subject.ir)) {
    const llvm::MDNode* number = instruction.getMetadata(number_metadata);
    if (number == nullptr) continue;
    // Where the address has no known origin, the verdicts are trusted.
    const Pointees pointees = subject.provenance.of(effects_of(instruction).accesses.front().address);
    if (llvm::none_of(pointees.origins,
                      [&](const Origin& origin) { return may_change(subject, origin.object, written); }))
      continue;
    found = true;
    Value* original = loads_[llvm::mdconst::extract<llvm::ConstantInt>(number->getOperand(0))->getZExtValue()];
    if (auto* call = llvm::dyn_cast_or_null<llvm::CallInst>(original))
      ptx::drop_modifier(*call, "nc");
    else if (original != nullptr)
      llvm::cast<Instruction>(original)->setMetadata(llvm::LLVMContext::MD_invariant_load, nullptr);
  }
  return found;
}

} // namespace ferrule::ownership
