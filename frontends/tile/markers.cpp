#include "frontends/tile/markers.hpp"

#include "frontends/ir/lines.hpp"

#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

namespace ferrule::tile {

using llvm::Value;

std::uint64_t ring_of(const llvm::CallInst& call) {
  if (marker_of(*call.getArgOperand(0)) != marker::ring)
    throw Error(location_of(call),
                "which Prefetched this is must be known at compile time; choose between Staged copies");
  return constant_operand(*llvm::cast<llvm::CallInst>(call.getArgOperand(0)), 0);
}

void replace_calls(llvm::Function& function, llvm::StringRef callee,
                   llvm::function_ref<Value*(llvm::IRBuilder<>&, llvm::CallInst&)> make) {
  for (llvm::CallInst* call : simt::find_calls(function, callee)) {
    llvm::IRBuilder<> ir(call);
    if (Value* value = make(ir, *call)) call->replaceAllUsesWith(value);
    call->eraseFromParent();
  }
}

void replace_calls(llvm::Function& function, llvm::StringRef callee, Value* value) {
  replace_calls(function, callee, [&](llvm::IRBuilder<>&, llvm::CallInst&) { return value; });
}

llvm::CallInst* emit_ptx(llvm::IRBuilder<>& ir, const std::string& text, const std::string& constraints,
                         llvm::ArrayRef<Value*> operands, llvm::Type* result) {
  const auto types = llvm::to_vector(llvm::map_range(operands, [](Value* operand) { return operand->getType(); }));
  auto* type = llvm::FunctionType::get(result != nullptr ? result : ir.getVoidTy(), types, false);
  llvm::CallInst* call = ir.CreateCall(
      llvm::InlineAsm::get(type, text, constraints + (constraints.empty() ? "" : ",") + "~{memory}", true), operands);
  call->setConvergent();
  call->setDoesNotThrow();
  return call;
}

std::vector<llvm::ReturnInst*> find_returns(llvm::Function& function) {
  std::vector<llvm::ReturnInst*> returns;
  for (llvm::BasicBlock& block : function)
    if (auto* exit = llvm::dyn_cast_or_null<llvm::ReturnInst>(block.getTerminator())) returns.push_back(exit);
  return returns;
}

void start_at_entry(llvm::IRBuilder<>& ir, llvm::Function& function) {
  llvm::BasicBlock& entry = function.getEntryBlock();
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::drop_begin(entry)))
    if (const auto* variable = llvm::dyn_cast<llvm::AllocaInst>(&instruction);
        variable != nullptr && variable->isStaticAlloca())
      instruction.moveBefore(entry.begin());
  ir.SetInsertPoint(entry.getFirstNonPHIOrDbgOrAlloca());
  if (llvm::DISubprogram* subprogram = function.getSubprogram())
    ir.SetCurrentDebugLocation(llvm::DILocation::get(ir.getContext(), subprogram->getLine(), 0, subprogram));
}

Value* emit_thread_index(llvm::IRBuilder<>& ir) {
  return ir.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x, {});
}

Value* emit_warp_index(llvm::IRBuilder<>& ir) {
  return ir.CreateCall(ir.GetInsertBlock()->getModule()->getOrInsertFunction(marker::warp, ir.getInt32Ty()));
}

Value* emit_has_pairs(llvm::IRBuilder<>& ir) {
  llvm::CallInst* call =
      ir.CreateCall(ir.GetInsertBlock()->getModule()->getOrInsertFunction(marker::has_pairs, ir.getInt1Ty()));
  call->setDoesNotAccessMemory();
  call->setDoesNotThrow();
  call->addFnAttr(llvm::Attribute::WillReturn);
  return call;
}

void emit_cluster_barrier(llvm::IRBuilder<>& ir) {
  emit_ptx(ir, "barrier.cluster.arrive.relaxed; barrier.cluster.wait;");
}

} // namespace ferrule::tile
