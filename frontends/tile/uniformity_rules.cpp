// Divergence starts at each thread's index, at shared memory and at foreign calls.
#include "frontends/tile/uniformity_rules.hpp"

#include "frontends/ir/effects.hpp"

#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/PostDominators.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::tile {

using llvm::Instruction;

namespace {

llvm::SmallVector<const llvm::Value*> objects_of(const llvm::Value* address) {
  llvm::SmallVector<const llvm::Value*> objects;
  llvm::getUnderlyingObjects(address, objects, nullptr, 0);
  return objects;
}

/// Whether something may write the variable that does not visibly do so.
bool escapes(const Instruction& variable) {
  llvm::SetVector<const llvm::Value*> addresses;
  addresses.insert(&variable);
  for (std::size_t next = 0; next < addresses.size(); ++next) {
    for (const llvm::Use& use : addresses[next]->uses()) {
      const llvm::User* user = use.getUser();
      if (llvm::isa<llvm::GetElementPtrInst, llvm::PHINode, llvm::SelectInst>(user))
        addresses.insert(user);
      else if (llvm::isa<llvm::StoreInst>(user) ? use.getOperandNo() == 0
                                                : !llvm::isa<llvm::LoadInst, llvm::ICmpInst, llvm::MemIntrinsic>(user))
        return true;
    }
  }
  return false;
}

/// Whether it holds the same for all threads, throughout.
bool is_unchanging(const llvm::Value* object, const simt::Boundary& boundary) {
  // A variable that comes to diverge makes what is read from it diverge.
  if (llvm::isa<llvm::AllocaInst>(object)) return true;
  if (const auto* table = llvm::dyn_cast<llvm::GlobalVariable>(object)) return table->isConstant();
  if (llvm::isa<llvm::ConstantPointerNull>(object) || marker_of(*object) == marker::tensor_map) return true;
  const auto* argument = llvm::dyn_cast<llvm::Argument>(object);
  if (argument == nullptr) return false;
  const Contract& contract = boundary.contract;
  // The program works on a copy.
  if (argument->hasByValAttr()) return contract.is_kernel();
  const std::size_t slot = contract.recipe ? (*contract.recipe)[argument->getArgNo()].value.slot : argument->getArgNo();
  return boundary.passing_of(argument->getArgNo()).kind == simt::Passing::Kind::View &&
         contract.parameters[slot].access() == Access::Read;
}

bool is_source(const Instruction& instruction, const simt::Boundary& boundary, Among among) {
  if (llvm::isa<llvm::LoadInst, llvm::MemTransferInst>(instruction))
    return !llvm::all_of(objects_of(instruction.getOperand(llvm::isa<llvm::LoadInst>(instruction) ? 0 : 1)),
                         [&](const llvm::Value* object) { return is_unchanging(object, boundary); });
  // The producer makes no stores of the program's.
  if (llvm::isa<llvm::AllocaInst>(instruction)) return among == Among::AllThreads || escapes(instruction);
  const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
  if (call == nullptr) return instruction.mayReadOrWriteMemory();
  const llvm::StringRef name = call->getCalledOperand()->getName();
  if (name == marker::agreed) return among == Among::AllThreads;
  if (name.starts_with(marker::prefix)) return name == marker::warp || name == marker::produce;
  if (const auto read = special_register_of(*call))
    return read->kind != SpecialRegister::Kind::BlockIndex && read->kind != SpecialRegister::Kind::GridSize;
  // libdevice's maths follows from its operands. The producer has too few registers for it.
  if (name.starts_with("__nv_")) return among == Among::AllThreads;
  return !llvm::isa<llvm::IntrinsicInst>(call) || effects_of(*call).operation != Operation::Compute;
}

} // namespace

Uniformity analyse_uniformity(llvm::Function& function, const simt::Boundary& boundary, Among among) {
  return {function,
          llvm::PostDominatorTree(function),
          {.is_source = [&](const Instruction& instruction) { return is_source(instruction, boundary, among); },
           .is_absorbed = [](const llvm::Use& use) { return marker_of(*use.getUser()) == marker::agreed; }}};
}

} // namespace ferrule::tile
