#include "frontends/ptx/parameter_addresses.hpp"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/IR/IRBuilder.h>

namespace ferrule::ptx {
namespace {

bool is_widening(const llvm::User& user) { return llvm::isa<llvm::ZExtInst, llvm::SExtInst, llvm::IntToPtrInst>(user); }

bool stays_an_address(const llvm::Use& use) {
  const auto& user = *llvm::cast<llvm::Instruction>(use.getUser());
  return llvm::isa<llvm::PHINode, llvm::SelectInst>(user) || user.getOpcode() == llvm::Instruction::Add ||
         (user.getOpcode() == llvm::Instruction::Sub && use.getOperandNo() == 0);
}

/// All parameters lie close together, so the distance from any of them fits in 32 bits.
void widen(llvm::Instruction& widening, llvm::Argument& parameter) {
  llvm::IRBuilder<> ir(&widening);
  llvm::Value* narrow = widening.getOperand(0);
  llvm::Value* distance = ir.CreateSub(narrow, ir.CreatePtrToInt(&parameter, narrow->getType()));
  llvm::Value* pointer = ir.CreatePtrAdd(&parameter, ir.CreateSExt(distance, ir.getInt64Ty()));
  widening.replaceAllUsesWith(ir.CreateBitOrPointerCast(pointer, widening.getType()));
  widening.eraseFromParent();
}

} // namespace

bool widen_parameter_addresses(llvm::Function& kernel) {
  llvm::MapVector<llvm::Instruction*, llvm::Argument*> widenings;
  for (llvm::Argument& parameter : kernel.args()) {
    if (!parameter.hasByValAttr()) continue;
    llvm::SetVector<llvm::Value*> narrow;
    for (llvm::User* address : parameter.users())
      for (llvm::User* user : address->users())
        if (llvm::isa<llvm::PtrToIntInst>(address) && llvm::isa<llvm::TruncInst>(user)) narrow.insert(user);
    for (std::size_t next = 0; next < narrow.size(); ++next) {
      for (llvm::Use& use : narrow[next]->uses()) {
        auto* user = llvm::cast<llvm::Instruction>(use.getUser());
        if (is_widening(*user))
          widenings.insert({user, &parameter});
        else if (stays_an_address(use))
          narrow.insert(user);
        else if (!llvm::isa<llvm::ICmpInst>(user))
          return false;
      }
    }
  }
  for (const auto& [widening, parameter] : widenings) widen(*widening, *parameter);
  return true;
}

} // namespace ferrule::ptx
