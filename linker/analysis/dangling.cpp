#include "linker/analysis/dangling.hpp"

#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/Instructions.h>

namespace ferrule {

const llvm::Instruction* find_dangling_address(llvm::Function& function) {
  llvm::SetVector<const llvm::Value*> addresses;
  for (const llvm::Instruction& instruction : function.getEntryBlock())
    if (llvm::isa<llvm::AllocaInst>(instruction)) addresses.insert(&instruction);
  for (std::size_t next = 0; next < addresses.size(); ++next) {
    for (const llvm::Use& use : addresses[next]->uses()) {
      const auto* user = llvm::cast<llvm::Instruction>(use.getUser());
      const auto* store = llvm::dyn_cast<llvm::StoreInst>(user);
      const bool is_stored_outside =
          store != nullptr && use.getOperandNo() == 0 &&
          llvm::isa<llvm::Argument, llvm::GlobalValue>(llvm::getUnderlyingObject(store->getPointerOperand(), 0));
      if (is_stored_outside || llvm::isa<llvm::ReturnInst>(user)) return user;
      if (llvm::isa<llvm::GetElementPtrInst, llvm::CastInst, llvm::PHINode, llvm::SelectInst, llvm::InsertValueInst>(
              user) ||
          user->getOpcode() == llvm::Instruction::Add)
        addresses.insert(user);
    }
  }
  return nullptr;
}

} // namespace ferrule
