#include "bindings/cpu/instrumentation.hpp"

#include "frontends/ir/effects.hpp"
#include "frontends/ir/references.hpp"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/InstIterator.h>

namespace ferrule::cpu {
namespace {

void instrument(llvm::Instruction& instruction, HostMachine& machine) {
  const Effects effects = effects_of(instruction);
  const MemoryAccess& access = effects.accesses.front();
  const bool is_store = effects.operation == Operation::Store;
  llvm::Use& address = instruction.getOperandUse(is_store ? 1 : 0);
  const llvm::DataLayout& layout = instruction.getDataLayout();
  const std::uint64_t bytes = access.bytes;
  llvm::Value* object = llvm::getUnderlyingObject(address, 0);
  if (object == instruction.getFunction()->getArg(0)) return;

  AccessSite site{access.kind, static_cast<std::uint32_t>(access.align)};
  if (effects.is_volatile || is_atomic(access.kind))
    site.kind = writes(access.kind) ? AccessKind::AtomicStore : AccessKind::AtomicLoad;
  if (const auto* local = llvm::dyn_cast<llvm::AllocaInst>(object)) {
    site.variable_size = local->getAllocationSize(layout).value_or(llvm::TypeSize::getZero());
    if (site.variable_size != 0) site.variable = "its local memory";
    std::int64_t offset = 0;
    if (llvm::GetPointerBaseWithConstantOffset(address, offset, layout) == local && offset >= 0 &&
        offset + bytes <= site.variable_size)
      return;
  } else if (const auto* global = llvm::dyn_cast<llvm::GlobalVariable>(object)) {
    site.variable = describe_variable(*global);
    site.variable_size =
        is_dynamic_shared(*global) ? 0 : layout.getTypeAllocSize(global->getValueType()).getFixedValue();
  }
  llvm::IRBuilder<> ir(&instruction);
  llvm::Value* variable = site.variable.empty() ? nullptr : object;
  address.set(machine.check_access(ir, std::move(site), address, ir.getInt64(bytes), variable));
  if (!is_store) return;
  ir.SetInsertPoint(instruction.getNextNode());
  machine.call(ir, [](ThreadState& thread, const Operands&) {
    thread.block->checker()->after_store();
    return 0;
  });
}

} // namespace

void instrument(llvm::Function& function, HostMachine& machine) {
  std::vector<llvm::Instruction*> accesses;
  for (llvm::Instruction& instruction : llvm::instructions(function))
    if (llvm::isa<llvm::LoadInst, llvm::StoreInst, llvm::AtomicRMWInst, llvm::AtomicCmpXchgInst>(instruction))
      accesses.push_back(&instruction);
  for (llvm::Instruction* access : accesses) instrument(*access, machine);
}

} // namespace ferrule::cpu
