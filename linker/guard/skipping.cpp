#include "linker/guard/skipping.hpp"

#include "abi/fault.hpp"
#include "frontends/ir/safe_code.hpp"

#include <llvm/IR/InlineAsm.h>

namespace ferrule {

void skip_unless(llvm::IRBuilder<>& ir, llvm::Instruction& access, llvm::Value* holds) {
  ir.SetInsertPoint(predicate({&access}, holds));
  ir.SetCurrentDebugLocation(access.getDebugLoc());
  llvm::Type* type = access.getType();
  if (!type->isIntOrPtrTy()) return;
  // If LLVM saw that the skipped load gives zero, and that this is divided by or followed, it would drop the report.
  auto* zero = llvm::InlineAsm::get(llvm::FunctionType::get(ir.getInt64Ty(), false), "mov.u64 $0, 0;", "=l", false);
  llvm::CallInst* opaque = ir.CreateCall(zero);
  opaque->setDoesNotAccessMemory();
  llvm::PHINode& result = *ir.GetInsertBlock()->getSingleSuccessor()->phis().begin();
  result.setIncomingValueForBlock(ir.GetInsertBlock(), type->isPointerTy() ? ir.CreateIntToPtr(opaque, type)
                                                                           : ir.CreateZExtOrTrunc(opaque, type));
}

llvm::Value* pin(llvm::IRBuilder<>& ir, llvm::Value* value) {
  if (llvm::isa<llvm::ConstantInt>(value)) return value;
  llvm::Type* type = value->getType();
  llvm::CallInst* copy =
      ir.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(type, type, false), "", "=l,0", true), value);
  copy->setOnlyAccessesInaccessibleMemory();
  copy->setDoesNotThrow();
  return copy;
}

bool is_pin(const llvm::CallInst& call) {
  return call.isInlineAsm() && call.onlyAccessesInaccessibleMemory() &&
         llvm::cast<llvm::InlineAsm>(call.getCalledOperand())->getAsmString().empty();
}

AddressTest retest(llvm::IRBuilder<>& ir, AllowedMemory memory, llvm::Value* offset, llvm::Value* bytes) {
  memory.run = pin(ir, memory.run);
  return test_offset(ir, memory, pin(ir, offset), bytes);
}

void report_access(llvm::IRBuilder<>& ir, const AllowedMemory& memory, const AddressTest& test, std::uint64_t align,
                   llvm::Value* fits) {
  const auto kind = [&](FaultKind which) { return ir.getInt32(static_cast<unsigned>(which)); };
  llvm::Value* if_inside = kind(FaultKind::Alignment);
  if (fits != nullptr) if_inside = ir.CreateSelect(fits, if_inside, kind(FaultKind::Overflow));
  llvm::Value* which = ir.CreateSelect(test.is_inside, if_inside,
                                       kind(memory.axes.empty() ? FaultKind::Element : FaultKind::StridedElement));
  emit_fault(ir, which, ir.CreateSelect(test.is_inside, ir.getInt64(align), test.index), test.extent, memory.name);
}

} // namespace ferrule
