// The verifier's third step: every use of an address, in an entry that has everything inlined.
#include "abi/support/text.hpp"
#include "frontends/simt/lowering.hpp"
#include "frontends/simt/verifier/origins.hpp"

#include <llvm/ADT/DepthFirstIterator.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::simt::verifier {
namespace {

using llvm::Instruction;
using Reach = Target::Reach;

struct Access {
  const llvm::Use& address;
  /// Nothing if it is known only at run time.
  std::optional<std::uint64_t> bytes;
  llvm::Align align;
  bool writes = false;
};

class AccessChecker {
public:
  AccessChecker(const llvm::Function& entry, llvm::ArrayRef<Parameter> parameters, const Dialect& dialect)
      : layout_(entry.getDataLayout()), dialect_(dialect), targets_(entry, parameters, dialect) {}

  void visit(const Instruction& instruction) {
    // This is what SROA has left of a read beyond a variable. The exceptions build a value, or choose another.
    if (llvm::any_of(instruction.operand_values(), llvm::IsaPred<llvm::PoisonValue>) &&
        !llvm::isa<llvm::InsertValueInst, llvm::InsertElementInst, llvm::ShuffleVectorInst, llvm::PHINode,
                   llvm::SelectInst, llvm::FreezeInst>(instruction))
      refuse(instruction, "it uses an undefined value");
    if (const auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction)) {
      check({load->getOperandUse(0), layout_.getTypeStoreSize(load->getType()), load->getAlign()});
    } else if (const auto* store = llvm::dyn_cast<llvm::StoreInst>(&instruction)) {
      check({store->getOperandUse(1), layout_.getTypeStoreSize(store->getOperand(0)->getType()), store->getAlign(),
             true});
    } else if (const auto* bulk = llvm::dyn_cast<llvm::MemIntrinsic>(&instruction)) {
      check({bulk->getRawDestUse(), constant(bulk->getLength()), bulk->getDestAlign().valueOrOne(), true});
      if (const auto* copy = llvm::dyn_cast<llvm::MemTransferInst>(bulk))
        check({copy->getRawSourceUse(), constant(copy->getLength()), copy->getSourceAlign().valueOrOne()});
    } else if (const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction)) {
      visit_call(*call);
    } else if (llvm::isa<llvm::AddrSpaceCastInst>(instruction) &&
               instruction.getType()->getPointerAddressSpace() != 0) {
      // The library is about to give it to an instruction of its own, perhaps as an integer.
      check({instruction.getOperandUse(0), 0});
    } else if (llvm::isa<llvm::UnreachableInst>(instruction)) {
      refuse(instruction, "it has the instruction 'unreachable'");
    } else if (instruction.mayReadOrWriteMemory()) {
      refuse(instruction, concat("it has the instruction ", quote(instruction.getOpcodeName())));
    } else if (llvm::isa<llvm::ReturnInst>(instruction) && instruction.getNumOperands() != 0 &&
               !targets_.of(instruction.getOperand(0)).empty()) {
      refuse(instruction, "an address is returned to other code");
    }
  }

private:
  static std::optional<std::uint64_t> constant(const llvm::Value* value) {
    const auto* number = llvm::dyn_cast<llvm::ConstantInt>(value);
    return number != nullptr ? std::optional(number->getZExtValue()) : std::nullopt;
  }

  void visit_call(const llvm::CallInst& call) {
    const llvm::StringRef name = call.getCalledOperand()->getName();
    if (!call.isInlineAsm() && (call.getCalledFunction() == nullptr || !call.getCalledFunction()->isDeclaration()))
      refuse(call, "a call could not be inlined");
    if (name == marker::spans) return check({call.getArgOperandUse(0), constant(call.getArgOperand(1))});
    // These touch no memory of the program's. Their results are checked where they are used.
    if (llvm::is_contained({marker::guard, marker::masked, marker::phase, marker::fault}, name) ||
        dialect_.marker_info(call) || (!call.isInlineAsm() && call.doesNotAccessMemory()))
      return;
    for (const llvm::Use& argument : call.args()) {
      const bool is_empty_list = name == "vprintf" && llvm::isa<llvm::ConstantPointerNull>(argument);
      if (!argument->getType()->isPointerTy() || is_empty_list) continue;
      // Assembly is the library's own, and the linker holds an import to its contract. Both need a real address.
      llvm::Type* copied = call.getParamByValType(argument.getOperandNo());
      check({argument, copied != nullptr ? layout_.getTypeAllocSize(copied).getFixedValue() : 0});
    }
  }

  void check(const Access& access) {
    const auto& instruction = *llvm::cast<Instruction>(access.address.getUser());
    if (!is_computed(access.address)) {
      const Origin origin = find_origin(access.address, targets_);
      if (origin == Origin::Null) refuse(instruction, "an address is used that may never have been set");
      if (origin == Origin::Forged)
        refuse(instruction, "an address does not derive from a view, a constant or a variable of this thread");
    }
    for (const Target& target : targets_.of(access.address)) {
      if (target.reach == Reach::Unchecked || target.reach == Reach::Lost)
        refuse(instruction, "an access is not covered by a check");
      if (target.reach == Reach::Window &&
          (!access.bytes || target.before < 0 || std::cmp_less(target.after, *access.bytes)))
        refuse(instruction, "an access lies outside its object");
      if (target.alignment() < access.align.value())
        refuse(instruction, concat("an access needs an address aligned to ", access.align.value(),
                                   " bytes, but has only ", target.alignment()));
      if (access.writes && !target.is_writable) refuse(instruction, "it writes to what it may only read");
    }
  }

  /// The usual case, which needs no search: straight from a variable.
  static bool is_computed(const llvm::Value* address) {
    while (const auto* step = llvm::dyn_cast<llvm::GetElementPtrInst>(address)) address = step->getPointerOperand();
    return llvm::isa<llvm::AllocaInst>(address);
  }

  const llvm::DataLayout& layout_;
  const Dialect& dialect_;
  Targets targets_;
};

} // namespace

void check_accesses(const llvm::Function& entry, llvm::ArrayRef<Parameter> parameters, const Dialect& dialect) {
  AccessChecker checker(entry, parameters, dialect);
  for (const llvm::BasicBlock* block : llvm::depth_first(&entry))
    for (const Instruction& instruction : *block) checker.visit(instruction);
}

void remove_annotations(llvm::Function& function) {
  function.removeFnAttr(library_attribute);
  function.removeFnAttr(raw_attribute);
  const unsigned fixed_step = function.getContext().getMDKindID(fixed_step_metadata);
  for (Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    instruction.setMetadata(fixed_step, nullptr);
    const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
    const llvm::StringRef name = call != nullptr ? call->getCalledOperand()->getName() : "";
    if (name == marker::masked) instruction.replaceAllUsesWith(instruction.getOperand(0));
    if (name == marker::masked || name == marker::spans) instruction.eraseFromParent();
  }
}

} // namespace ferrule::simt::verifier
