// Lets a launch overlap the one before it, which CUDA calls a programmatic dependent launch.
//
// Between two kernels of a stream, a GPU idles for some microseconds: the first drains, and only then is the second
// scheduled, and sets up its barriers. A decoding step has hundreds of such gaps. So from sm_90 a tile kernel may be
// started early. Before it touches global memory, it waits until the kernel before it has ended and its writes are
// visible. Only then does it allow the next kernel to start in the same way. So at most two kernels overlap, and to a
// program nothing has changed.
//
// A kernel with a producer allows that as it fetches its last stage. Were it sooner, what the next kernel prefetches
// would leave the L2 cache again before its use.
#include "frontends/ir/safe_code.hpp"
#include "frontends/tile/steps.hpp"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/InstIterator.h>

namespace ferrule::tile {

bool can_overlap_launches(llvm::Function& function, const Boundary& boundary, Architecture architecture) {
  // Other code may have told LLVM that its loads can move anywhere, even to before the wait.
  return architecture.number >= 90 && boundary.contract.is_kernel() &&
         !boundary.symbol.safety.value_or(Safety()).unsafe_block &&
         llvm::none_of(llvm::instructions(function), simt::is_import);
}

void emit_wait_for_previous_kernel(llvm::IRBuilder<>& ir, const Schedule& schedule) {
  emit_ptx(ir, "griddepcontrol.wait;");
  if (!schedule.has_producer) emit_ptx(ir, "griddepcontrol.launch_dependents;");
}

void overlap_producer(llvm::Function& producer, const Schedule& schedule) {
  llvm::IRBuilder<> ir(producer.getContext());
  start_at_entry(ir, producer);
  for (llvm::Argument& map : producer.args())
    if (llvm::any_of(map.users(), llvm::IsaPred<llvm::GetElementPtrInst>) && map.hasAttribute("nvvm.grid_constant"))
      emit_ptx(ir, "prefetch.tensormap [$0];", "l", {&map});
  if (!schedule.overlaps_launches) return replace_calls(producer, marker::is_first_fill, ir.getFalse());

  for (llvm::ReturnInst* exit : find_returns(producer)) {
    ir.SetInsertPoint(exit);
    llvm::IRBuilder<> first_warp(emit_unless(ir, ir.CreateICmpNE(emit_warp_index(ir), ir.getInt32(threads / 32))));
    emit_ptx(first_warp, "griddepcontrol.wait;");
    emit_ptx(first_warp, "griddepcontrol.launch_dependents;");
  }

  // The library waits as it fills the first stage. That is too late if the way there depends on an array.
  const llvm::SetVector<llvm::BasicBlock*> filling = isolate_producer_code(producer);
  const auto reads_array = [&](llvm::Instruction& instruction) {
    const llvm::Value* address = llvm::getLoadStorePointerOperand(&instruction);
    const auto* array =
        address != nullptr ? llvm::dyn_cast<llvm::Argument>(llvm::getUnderlyingObject(address)) : nullptr;
    return address != nullptr && !filling.contains(instruction.getParent()) &&
           (array == nullptr || !array->hasByValAttr());
  };
  start_at_entry(ir, producer);
  if (llvm::any_of(llvm::instructions(producer), reads_array)) {
    emit_ptx(ir, "griddepcontrol.wait;");
    return replace_calls(producer, marker::is_first_fill, ir.getFalse());
  }
  llvm::AllocaInst* is_first = ir.CreateAlloca(ir.getInt1Ty());
  ir.CreateStore(ir.getTrue(), is_first);
  replace_calls(producer, marker::is_first_fill, [&](llvm::IRBuilder<>& here, llvm::CallInst&) {
    llvm::Value* was_first = here.CreateLoad(here.getInt1Ty(), is_first);
    here.CreateStore(here.getFalse(), is_first);
    return was_first;
  });
}

} // namespace ferrule::tile
