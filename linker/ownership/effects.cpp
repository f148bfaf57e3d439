#include "linker/ownership/effects.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/ptx/assembly.hpp"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>

namespace ferrule::ownership {
namespace {

Meeting masked_meeting(const llvm::Value* mask) {
  const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(mask);
  return constant != nullptr && constant->isMinusOne() ? Meeting::Warp : Meeting::Some;
}

Meeting assembly_meeting(const llvm::CallBase& call, ptx::Effect effect) {
  const llvm::StringRef opcode = ptx::assembly_opcode(call);
  const llvm::StringRef text = llvm::cast<llvm::InlineAsm>(call.getCalledOperand())->getAsmString();
  if (effect == ptx::Effect::Warp) return Meeting::Warp;
  if (effect == ptx::Effect::Barrier) {
    const bool is_aligned = opcode.starts_with("bar.") || opcode.contains(".aligned");
    const bool has_count = text.count(',') > (opcode.contains(".red") ? 2 : 0);
    // Which barrier it is must not depend on the thread.
    const bool is_fixed = llvm::all_of(call.args(), [](const llvm::Value* input) {
      return input->getType()->isIntegerTy(1) || llvm::isa<llvm::Constant>(input);
    });
    return is_aligned && !has_count && is_fixed ? Meeting::Block : Meeting::Some;
  }
  if (effect != ptx::Effect::MaskedWarp && effect != ptx::Effect::WarpBarrier) return Meeting::None;
  const llvm::StringRef mask = text.rsplit(' ').second.drop_back();
  if (mask.starts_with("$") && !call.arg_empty()) return masked_meeting(call.getArgOperand(call.arg_size() - 1));
  return mask == "-1" || mask == "4294967295" ? Meeting::Warp : Meeting::Some;
}

/// PTX and NVVM's intrinsics name the narrow scopes in one way, among the other parts of a name.
AtomicScope scope_in_name(llvm::StringRef name) {
  if (llvm::is_contained(llvm::split(name, '.'), "cta")) return AtomicScope::Block;
  return llvm::is_contained(llvm::split(name, '.'), "cluster") ? AtomicScope::Cluster : AtomicScope::Device;
}

AtomicScope scope_of(const llvm::Instruction& instruction) {
  const auto id = llvm::getAtomicSyncScopeID(&instruction);
  const llvm::StringRef name = id ? instruction.getContext().getSyncScopeName(*id).value_or("?") : "";
  if (name.empty() || name == "device") return AtomicScope::Device;
  if (name == "cluster") return AtomicScope::Cluster;
  return name == "block" ? AtomicScope::Block : AtomicScope::Thread;
}

Effects assembly_effects(const llvm::CallBase& call) {
  const ptx::Effect effect = ptx::assembly_effect(call);
  const llvm::StringRef opcode = ptx::assembly_opcode(call);
  if (effect == ptx::Effect::Unknown) {
    const llvm::StringRef text = llvm::cast<llvm::InlineAsm>(call.getCalledOperand())->getAsmString().trim();
    if (text.empty() && call.getType()->isVoidTy()) return {};
    const llvm::StringRef shown =
        opcode.empty() ? text.take_until([](char letter) { return letter == ';' || letter == '\n'; }).take_front(48)
                       : opcode;
    return {.communicates = true, .unknown = quote(shown) + " has no model"};
  }
  Effects effects{.meeting = assembly_meeting(call, effect)};
  const bool is_ordered = opcode.contains(".relaxed") || opcode.contains(".acquire") || opcode.contains(".release");
  for (unsigned index = 0; index < call.arg_size(); ++index) {
    const ptx::AssemblyAddress address = ptx::assembly_address(call, index);
    if (address.role == 0 || address.role == 'p') continue;
    Use use = is_ordered ? Use::AtomicStore : Use::Store;
    if (address.role == 'r') use = is_ordered ? Use::AtomicLoad : Use::Load;
    if (address.role == 'a') use = Use::Update;
    effects.accesses.push_back({call.getArgOperand(index), use, address.bytes,
                                std::max<std::uint64_t>(address.bytes, 1), scope_in_name(opcode)});
  }
  effects.communicates = effect != ptx::Effect::Pure && !opcode.starts_with("%");
  return effects;
}

Effects nvvm_effects(llvm::CallBase& call, llvm::StringRef name) {
  const auto starts = [&](std::initializer_list<const char*> prefixes) {
    return llvm::any_of(prefixes, [&](const char* prefix) { return name.starts_with(prefix); });
  };
  if (starts({"read.ptx.sreg.", "activemask", "nanosleep", "exit"})) return {};
  if (starts({"membar", "fence"})) return {.communicates = true};
  if (starts({"barrier.cta."})) {
    const bool is_whole = name.contains("aligned.all") && llvm::isa<llvm::Constant>(call.getArgOperand(0));
    return {.meeting = is_whole ? Meeting::Block : Meeting::Some, .communicates = true};
  }
  if (starts({"bar.warp.sync", "shfl.sync", "match.", "redux.sync"}) || (starts({"vote."}) && name.ends_with(".sync")))
    return {.meeting = masked_meeting(call.getArgOperand(starts({"redux"}) ? 1 : 0)), .communicates = true};
  const std::uint64_t bytes =
      call.getType()->isSized() ? call.getDataLayout().getTypeStoreSize(call.getType()).getFixedValue() : 0;
  if (starts({"atomic."}))
    return {.accesses = {{call.getArgOperand(0), Use::Update, bytes, bytes, scope_in_name(name)}},
            .communicates = true};
  if (call.doesNotAccessMemory() && starts({"mma.", "wmma."})) return {.meeting = Meeting::Warp};
  if (call.doesNotAccessMemory() && !call.getCalledFunction()->isConvergent()) return {};
  return {.communicates = true, .unknown = quote(call.getCalledFunction()->getName()) + " has no model"};
}

Effects call_effects(llvm::CallBase& call) {
  if (call.isInlineAsm()) return assembly_effects(call);
  const llvm::Function* callee = call.getCalledFunction();
  if (callee == nullptr) return {.communicates = true, .unknown = "it calls through a function pointer"};
  if (!callee->isIntrinsic()) return {};
  if (auto* fill = llvm::dyn_cast<llvm::MemIntrinsic>(&call)) {
    const auto* length = llvm::dyn_cast<llvm::ConstantInt>(fill->getLength());
    const std::uint64_t bytes = length != nullptr ? length->getZExtValue() : 0;
    Effects effects{.accesses = {{fill->getRawDest(), Use::Store, bytes, fill->getDestAlign().valueOrOne().value()}},
                    .communicates = fill->isVolatile()};
    if (auto* copy = llvm::dyn_cast<llvm::MemTransferInst>(fill))
      effects.accesses.push_back({copy->getRawSource(), Use::Load, bytes, copy->getSourceAlign().valueOrOne().value()});
    return effects;
  }
  if (llvm::StringRef name = callee->getName(); name.consume_front("llvm.nvvm.")) return nvvm_effects(call, name);
  const llvm::Intrinsic::ID id = callee->getIntrinsicID();
  if (call.onlyAccessesInaccessibleMemory() || llvm::cast<llvm::IntrinsicInst>(call).isAssumeLikeIntrinsic() ||
      id == llvm::Intrinsic::trap || id == llvm::Intrinsic::stacksave || id == llvm::Intrinsic::stackrestore)
    return {};
  return {.communicates = true, .unknown = quote(callee->getName()) + " has no model"};
}

} // namespace

Effects effects_of(llvm::Instruction& instruction) {
  const auto access = [&](llvm::Value* address, Use use, llvm::Type* type, llvm::Align align) -> Effects {
    return {.accesses = {{address, use, instruction.getDataLayout().getTypeStoreSize(type), align.value(),
                          scope_of(instruction)}},
            .communicates = instruction.isAtomic() || instruction.isVolatile()};
  };
  if (auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction))
    return access(load->getPointerOperand(), load->isAtomic() ? Use::AtomicLoad : Use::Load, load->getType(),
                  load->getAlign());
  if (auto* store = llvm::dyn_cast<llvm::StoreInst>(&instruction))
    return access(store->getPointerOperand(), store->isAtomic() ? Use::AtomicStore : Use::Store,
                  store->getValueOperand()->getType(), store->getAlign());
  if (auto* update = llvm::dyn_cast<llvm::AtomicRMWInst>(&instruction))
    return access(update->getPointerOperand(), Use::Update, update->getType(), update->getAlign());
  if (auto* swap = llvm::dyn_cast<llvm::AtomicCmpXchgInst>(&instruction))
    return access(swap->getPointerOperand(), Use::Update, swap->getNewValOperand()->getType(), swap->getAlign());
  if (auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction)) return call_effects(*call);
  if (llvm::isa<llvm::FenceInst>(instruction)) return {.communicates = true};
  if (!instruction.mayReadOrWriteMemory()) return {};
  return {.communicates = true, .unknown = quote(instruction.getOpcodeName()) + " has no model"};
}

llvm::Function* direct_callee(const llvm::Instruction& instruction) {
  const auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction);
  llvm::Function* callee = call == nullptr ? nullptr : call->getCalledFunction();
  return callee == nullptr || callee->isIntrinsic() ? nullptr : callee;
}

bool ends_thread(const llvm::Instruction& instruction) {
  const auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction);
  const llvm::Function* callee = call == nullptr ? nullptr : call->getCalledFunction();
  return callee != nullptr && callee->isDeclaration() &&
         llvm::is_contained({"llvm.trap", "llvm.nvvm.exit", "__assertfail"}, callee->getName());
}

bool is_assumption(const llvm::Instruction& instruction) {
  if (!llvm::isa<llvm::AssumeInst, llvm::UnreachableInst>(instruction) || is_safe(instruction)) return false;
  return !instruction.isTerminator() || llvm::none_of(*instruction.getParent(), ends_thread);
}

} // namespace ferrule::ownership
