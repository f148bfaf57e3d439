// The usual pipeline reads a stage, arrives at an mbarrier, and lets a bulk copy refill the stage:
//
//   consumer    v = stage[i]; __syncwarp(); if (lane == 0) arrive(empty);
//   producer    wait(empty); cp.async.bulk stage, ...
//
// An H100 does not hold the arrival back until the load has been served, and the copy engine does not queue behind
// loads. So on a busy SM the load now and then finds the next tile. PTX asks for a proxy fence between the two, which
// most kernels lack. The proofs take the order for granted, so we add that fence: before each arrival or bulk copy that
// a load from shared memory can reach with no fence or block barrier on the way. Kernels that read their stages only
// through wgmma get none.
#include "linker/program/proxy_fences.hpp"

#include "frontends/ir/assembly.hpp"
#include "frontends/ir/effects.hpp"
#include "frontends/ir/references.hpp"
#include "frontends/ir/space.hpp"
#include "frontends/ir/target.hpp"

#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule {
namespace {

using llvm::Instruction;

/// Its assembly, or the name of its intrinsic.
llvm::StringRef text_of(const Instruction& instruction) {
  const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
  if (call == nullptr || !call->isInlineAsm()) return nvvm_name(instruction);
  return llvm::cast<llvm::InlineAsm>(call->getCalledOperand())->getAsmString();
}

bool is_bulk_load(const Instruction& instruction) {
  const llvm::StringRef text = text_of(instruction);
  return text.contains(".async.bulk") &&
         (text.contains("complete_tx") || text.contains(".g2s") || text.contains(".to.shared"));
}

bool may_point_to_shared(const llvm::Value* address, const llvm::Function& function) {
  llvm::SmallVector<const llvm::Value*> objects;
  llvm::getUnderlyingObjects(address, objects, nullptr, 0);
  return llvm::any_of(objects, [&](const llvm::Value* object) {
    const auto space = static_cast<Space>(object->getType()->getPointerAddressSpace());
    if (space != Space::Generic) return space == Space::Shared;
    return !llvm::isa<llvm::AllocaInst>(object) && !(llvm::isa<llvm::Argument>(object) && is_kernel(function));
  });
}

bool may_read_shared(const Instruction& instruction) {
  if (llvm::isa<llvm::LoadInst, llvm::MemTransferInst>(instruction))
    return may_point_to_shared(instruction.getOperand(llvm::isa<llvm::LoadInst>(instruction) ? 0 : 1),
                               *instruction.getFunction());
  const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
  if (call == nullptr) return false;
  const llvm::StringRef text = text_of(instruction);
  if (text.empty()) return !call->isInlineAsm() && !llvm::isa<llvm::IntrinsicInst>(call) && call->mayReadFromMemory();
  return text.contains("ldmatrix") || (text.contains("wmma.") && text.contains("load")) ||
         (text.contains("ld.") && !text.contains(".global") && !text.contains("ld.param"));
}

bool ends_reads(Instruction& instruction) {
  const llvm::StringRef text = text_of(instruction);
  return text.contains("fence.proxy.async") ||
         (!text.empty() && !text.contains("arrive") && effects_of(instruction).operation == Operation::Barrier);
}

bool releases(const Instruction& instruction) {
  const llvm::StringRef text = text_of(instruction);
  return is_bulk_load(instruction) || (text.contains("mbarrier.arrive") && !text.contains("cp.async"));
}

void find_unfenced_releases(llvm::Function& function, llvm::SetVector<Instruction*>& found) {
  // Each is a place that a load may still be under way at. A device function's caller may have made one.
  llvm::SetVector<Instruction*> starts;
  if (!is_kernel(function)) starts.insert(&function.getEntryBlock().front());
  for (Instruction& instruction : llvm::instructions(function))
    if (may_read_shared(instruction)) starts.insert(instruction.getNextNode());
  for (std::size_t next = 0; next < starts.size(); ++next) {
    Instruction* at = starts[next];
    while (!at->isTerminator() && !ends_reads(*at) && !releases(*at) && !may_read_shared(*at)) at = at->getNextNode();
    if (releases(*at)) found.insert(at);
    if (at->isTerminator())
      for (llvm::BasicBlock* successor : llvm::successors(at)) starts.insert(&successor->front());
  }
}

llvm::SetVector<Instruction*> find_unfenced_releases(llvm::Module& module) {
  llvm::SetVector<Instruction*> found;
  llvm::SmallPtrSet<const llvm::GlobalValue*, 8> loaders;
  for (llvm::Function& function : module)
    if (llvm::any_of(llvm::instructions(function), is_bulk_load)) loaders.insert(&function);
  if (loaders.empty()) return found;
  GlobalSet affected;
  for (llvm::Function& kernel : llvm::make_filter_range(module, is_kernel))
    if (const GlobalSet own = reachable_from({&kernel});
        llvm::any_of(own, [&](const llvm::GlobalValue* value) { return loaders.contains(value); }))
      affected.insert(own.begin(), own.end());
  for (llvm::Function& function : module)
    if (!function.isDeclaration() && affected.contains(&function)) find_unfenced_releases(function, found);
  return found;
}

} // namespace

bool lacks_proxy_fences(llvm::Module& module) { return !find_unfenced_releases(module).empty(); }

void add_proxy_fences(llvm::Module& module) {
  for (Instruction* release : find_unfenced_releases(module)) {
    llvm::IRBuilder<> ir(release);
    ir.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(ir.getVoidTy(), false), "fence.proxy.async.shared::cta;",
                                       "~{memory}", true));
  }
}

} // namespace ferrule
