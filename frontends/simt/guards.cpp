// Turns the library's guard markers into run-time checks. An access through a reference that failed its check must do
// nothing. The library cannot say that in C++, since `y[i]` returns a plain reference, so it passes the address through
// a marker together with the outcome. Once everything is inlined, each load and store behind the marker gets that
// condition:
//
//   %p = guard(%address, %is_valid, 4)            old = is_valid ? *address : 0;
//   %old = load %p                          ->    if (is_valid) *address = old + 1;
//   store (%old + 1), %p
//
// If the reference goes anywhere else, as in `(c ? y[i] : y[j]) = 1`, its accesses cannot all be found. Then the
// address itself is chosen, between the element and a zeroed variable of the thread's.
#include "frontends/ir/safe_code.hpp"
#include "frontends/simt/lowering.hpp"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::simt {
namespace {

using llvm::CallInst;
using llvm::Instruction;
using llvm::Value;
using Builder = llvm::IRBuilder<>;

/// Returns whether the address goes nowhere but into accesses.
bool find_accesses(Value& address, std::vector<llvm::Use*>& accesses) {
  return llvm::all_of(address.uses(), [&](llvm::Use& use) {
    auto& user = *llvm::cast<Instruction>(use.getUser());
    if (llvm::isa<llvm::GetElementPtrInst, llvm::AddrSpaceCastInst>(user)) return find_accesses(user, accesses);
    accesses.push_back(&use);
    const auto* call = llvm::dyn_cast<CallInst>(&user);
    return llvm::isa<llvm::LoadInst, llvm::MemIntrinsic>(user) || is_guard(user) ||
           (call != nullptr && call->isInlineAsm()) || (llvm::isa<llvm::StoreInst>(user) && use.getOperandNo() == 1);
  });
}

void guard_accesses(const std::vector<llvm::Use*>& accesses, Value* is_valid) {
  llvm::SmallSetVector<Instruction*, 8> plain;
  std::vector<llvm::MemTransferInst*> copies_out;
  for (const llvm::Use* access : accesses) {
    auto& user = *llvm::cast<Instruction>(access->getUser());
    auto* copy = llvm::dyn_cast<llvm::MemTransferInst>(&user);
    if (is_guard(user)) {
      user.setOperand(1, Builder(&user).CreateAnd(user.getOperand(1), is_valid));
    } else if (copy != nullptr && access->getOperandNo() == 1) {
      copies_out.push_back(copy);
    } else {
      plain.insert(&user);
    }
  }
  // A copy from a failed reference gives zeros, unless it goes into the same one.
  for (llvm::MemTransferInst* copy : copies_out) {
    if (plain.contains(copy)) continue;
    Builder ir(predicate({copy}, is_valid));
    ir.CreateMemSet(copy->getRawDest(), ir.getInt8(0), copy->getLength(), copy->getDestAlign());
  }
  // The fields of a struct go under one branch, where they can become one wide access again.
  const auto is_plain = [&](Instruction* neighbour) { return neighbour != nullptr && plain.contains(neighbour); };
  std::vector<std::vector<Instruction*>> runs;
  for (Instruction* first : plain) {
    if (is_plain(first->getPrevNode())) continue;
    runs.emplace_back();
    for (Instruction* next = first; is_plain(next); next = next->getNextNode()) runs.back().push_back(next);
  }
  for (const std::vector<Instruction*>& run : runs) predicate(run, is_valid);
}

/// For a reference that is stored, or goes into a phi or a select. If its check failed, it refers to a local variable.
Value* substitute_on_failure(CallInst& guard) {
  const std::uint64_t size = llvm::cast<llvm::ConstantInt>(guard.getArgOperand(2))->getZExtValue();
  const llvm::Align align(llvm::MinAlign(size, 4096));
  Builder ir(&guard.getFunction()->getEntryBlock().front());
  llvm::AllocaInst* spare = ir.CreateAlloca(llvm::ArrayType::get(ir.getInt8Ty(), size));
  spare->setAlignment(align);
  ir.SetInsertPoint(&guard);
  Builder(emit_unless(ir, guard.getArgOperand(1))).CreateMemSet(spare, ir.getInt8(0), size, align);
  return ir.CreateSelect(guard.getArgOperand(1), guard.getArgOperand(0), spare);
}

} // namespace

void locate_faults(llvm::Function& function) {
  for (CallInst* call : find_calls(function, marker::fault)) {
    llvm::StringRef detail;
    llvm::getConstantStringInfo(call->getArgOperand(3)->stripPointerCasts(), detail);
    Builder ir(call);
    emit_fault(ir, call->getArgOperand(0), call->getArgOperand(1), call->getArgOperand(2), detail);
    call->eraseFromParent();
  }
}

void lower_guards(llvm::Function& function) {
  for (CallInst* guard : find_calls(function, marker::guard)) {
    Value* address = guard->getArgOperand(0);
    std::vector<llvm::Use*> accesses;
    for (llvm::User* user : guard->users())
      if (auto* field = llvm::dyn_cast<llvm::GetElementPtrInst>(user);
          field != nullptr && field->hasAllConstantIndices())
        field->moveAfter(guard);
    const bool always_holds = guard->getArgOperand(1) == llvm::ConstantInt::getTrue(function.getContext());
    if (!always_holds && find_accesses(*guard, accesses))
      guard_accesses(accesses, guard->getArgOperand(1));
    else if (!always_holds)
      address = substitute_on_failure(*guard);
    guard->replaceAllUsesWith(address);
    guard->eraseFromParent();
  }
}

} // namespace ferrule::simt
