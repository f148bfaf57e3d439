#include "bindings/cpu/instrumentation.hpp"

#include "bindings/cpu/checker/checker.hpp"
#include "frontends/ir/effects.hpp"
#include "frontends/ir/references.hpp"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/InstIterator.h>

namespace ferrule::cpu {
namespace {

constexpr llvm::StringLiteral ordering_metadata = "ferrule.ordering";

Ordering attached_ordering(const llvm::Instruction& access) {
  const llvm::MDNode* node = access.getMetadata(ordering_metadata);
  if (node == nullptr) return {};
  const std::uint32_t bits = llvm::mdconst::extract<llvm::ConstantInt>(node->getOperand(0))->getZExtValue();
  return std::bit_cast<Ordering>(bits);
}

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
  if (effects.is_volatile || is_atomic(access.kind)) {
    if (writes(access.kind))
      site.kind = llvm::isa<llvm::StoreInst>(instruction) ? AccessKind::AtomicStore : AccessKind::Update;
    else
      site.kind = AccessKind::AtomicLoad;
    site.ordering = attached_ordering(instruction);
    site.is_result_used = !instruction.use_empty();
  }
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

void attach_ordering(llvm::Instruction& access, Ordering ordering) {
  llvm::LLVMContext& context = access.getContext();
  auto* bits = llvm::ConstantInt::get(llvm::Type::getInt32Ty(context), std::bit_cast<std::uint32_t>(ordering));
  access.setMetadata(ordering_metadata, llvm::MDNode::get(context, llvm::ConstantAsMetadata::get(bits)));
}

void redirect_indirect_calls(llvm::Module& module, HostMachine& machine,
                             const std::map<std::uint64_t, std::uint64_t>& targets) {
  const auto look_up = [&targets](const Operands& in) {
    const auto found = targets.find(in[0]);
    return found != targets.end() ? found->second : in[0];
  };
  for (llvm::Function& function : module) {
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
      auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
      if (call == nullptr || call->isInlineAsm() || llvm::isa<llvm::Function>(call->getCalledOperand()) ||
          HostMachine::is_host_call(*call))
        continue;
      llvm::IRBuilder<> ir(call);
      llvm::Value* pointer = call->getCalledOperand();
      call->setCalledOperand(ir.CreateIntToPtr(machine.call_pure(ir, look_up, {pointer}), pointer->getType()));
    }
  }
}

} // namespace ferrule::cpu
