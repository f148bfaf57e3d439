// A tile program reads as the work of one agent, and runs in many threads. Its scalars are the same in all of them,
// unless an element has leaked out of a function that was mapped, or a foreign function has looked at its thread. This
// finds where that would matter, which is why the linker need not check a tile program's barriers again.
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/tile/steps.hpp"
#include "frontends/tile/uniformity_rules.hpp"

#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

namespace ferrule::tile {
namespace {

using llvm::Value;

std::string explain(const llvm::Instruction& origin) {
  const auto* call = llvm::dyn_cast<llvm::CallInst>(&origin);
  const llvm::Function* callee = call != nullptr ? call->getCalledFunction() : nullptr;
  if (callee != nullptr && !callee->isIntrinsic() && marker_of(origin).empty())
    return "it comes from a foreign function, which may give each thread something else; map that over a tile of one "
           "element, and take item()";
  return "it comes from a tile's elements; reduce the tile to a scalar, or use select()";
}

/// Whether only values that all threads have are stored in the variable.
bool holds_scalars(const Value& address, const Uniformity& uniformity) {
  return llvm::all_of(address.users(), [&](const llvm::User* user) {
    if (const auto* store = llvm::dyn_cast<llvm::StoreInst>(user))
      return !uniformity.is_divergent(store->getValueOperand()) &&
             uniformity.divergent_branch(store->getParent()) == nullptr;
    return !llvm::isa<llvm::GetElementPtrInst>(user) || holds_scalars(*user, uniformity);
  });
}

} // namespace

void settle_uniformity(llvm::Function& function, const Boundary& boundary) {
  const Uniformity uniformity = analyse_uniformity(function, boundary, Among::Consumers);
  for (const llvm::CallInst* call : simt::find_calls(function, marker::together)) {
    if (!uniformity.is_divergent(call)) continue;
    const llvm::Instruction& origin = llvm::cast<llvm::Instruction>(*uniformity.source_of(call));
    const llvm::Instruction* branch = uniformity.divergent_branch(call->getParent());
    if (branch == nullptr)
      throw Error(location_of(*call), "a tile has one place, but a coordinate of this one may differ between threads",
                  {{location_of(origin), explain(origin)}});
    throw Error(
        location_of(*call), "a tile operation needs the whole block, but only some threads may get to this one",
        {{location_of(*branch), "this condition may differ between them"}, {location_of(origin), explain(origin)}});
  }
  std::vector<llvm::CallInst*> messages = simt::find_calls(function, "vprintf");
  std::erase_if(messages, [&](const llvm::CallInst* call) {
    const auto* arguments = llvm::dyn_cast<llvm::Instruction>(call->getArgOperand(1));
    return !call->use_empty() || uniformity.divergent_branch(call->getParent()) != nullptr ||
           (arguments != nullptr && !holds_scalars(*arguments, uniformity));
  });
  for (llvm::CallInst* message : messages) {
    llvm::IRBuilder<> ir(message);
    predicate({message}, ir.CreateIsNull(emit_thread_index(ir)));
  }
}

std::uint64_t bytes_to_guard_arguments(const llvm::Function& function) { return 8 * function.arg_size(); }

void guard_arguments(llvm::Function& function, const Boundary& boundary, Value* memory) {
  llvm::IRBuilder<> ir(function.getContext());
  const auto synchronise = [&] {
    ir.CreateIntrinsic(llvm::Intrinsic::nvvm_barrier_cta_sync_aligned_all, {}, {ir.getInt32(0)});
  };
  // What it has written is then there for all threads of the caller.
  for (llvm::BasicBlock& block : function) {
    ir.SetInsertPoint(block.getTerminator());
    if (llvm::isa<llvm::ReturnInst>(block.getTerminator())) synchronise();
  }

  start_at_entry(ir, function);
  Value* agrees = ir.getTrue();
  std::vector<Value*> words;
  for (llvm::Argument& argument : function.args()) {
    // A struct or a reference is each thread's own, and counts as varying.
    const bool is_address = argument.getType()->isPointerTy();
    if (is_address && boundary.passing_of(argument.getArgNo()).kind != simt::Passing::Kind::View) continue;
    if (is_address)
      agrees =
          ir.CreateAnd(agrees, ir.CreateNot(ir.CreateIntrinsic(llvm::Intrinsic::nvvm_isspacep_local, {&argument})));
    llvm::Type* bits = ir.getIntNTy(function.getDataLayout().getTypeSizeInBits(argument.getType()));
    words.push_back(ir.CreateZExt(ir.CreateBitOrPointerCast(&argument, bits), ir.getInt64Ty()));
  }
  const auto place = [&](std::size_t index) { return ir.CreateConstGEP1_64(ir.getInt64Ty(), memory, index); };
  synchronise();
  llvm::IRBuilder<> first(emit_unless(ir, ir.CreateIsNotNull(emit_thread_index(ir))));
  for (const auto& [index, word] : llvm::enumerate(words)) first.CreateStore(word, place(index));
  synchronise();
  for (const auto& [index, word] : llvm::enumerate(words))
    agrees = ir.CreateAnd(agrees, ir.CreateICmpEQ(ir.CreateLoad(ir.getInt64Ty(), place(index)), word));

  llvm::Instruction* refusal = emit_unless(ir, emit_vote(ir, agrees, true));
  const llvm::DebugLoc line = ir.getCurrentDebugLocation();
  ir.SetInsertPoint(refusal);
  ir.SetCurrentDebugLocation(line);
  emit_fault(ir, ir.getInt32(static_cast<unsigned>(FaultKind::Requirement)), ir.getInt64(0), ir.getInt64(0),
             "the same arguments from all threads, in global or shared memory");
  llvm::Type* result = function.getReturnType();
  ir.CreateRet(result->isVoidTy() ? nullptr : llvm::Constant::getNullValue(result));
  refusal->eraseFromParent();
}

} // namespace ferrule::tile
