// For NVPTX, Clang returns a struct of any size as one SSA value:
//
//   %result = load %Array, ptr %variable      in the callee
//   ret %Array %result
//
//   %result = call %Array @scaled(...)        in the caller
//   store (extractvalue %result, 0), ptr %destination
//
// SROA splits that load and that store into one instruction for each element. For a small struct this is what puts it
// in registers. For an `Array<float, 4096>` it turns a loop of ten instructions into tens of thousands, on which
// several of LLVM's passes are quadratic, and ptxas then spills them all. So a result that no thread's registers can
// hold is written through an extra pointer parameter, and both sides copy it with a memcpy.
//
// This runs before the verifier, which therefore checks the new copies like any others.
#include "frontends/simt/lowering.hpp"

#include <llvm/IR/Module.h>

namespace ferrule::simt {
namespace {

using llvm::Instruction;
using llvm::Value;
using Builder = llvm::IRBuilder<>;

/// A thread has at most 255 registers.
constexpr std::uint64_t max_scalars = 256;

std::uint64_t count_scalars(const llvm::Type& type) {
  if (type.isArrayTy()) return type.getArrayNumElements() * count_scalars(*type.getArrayElementType());
  if (!type.isStructTy()) return 1;
  std::uint64_t count = 0;
  for (const llvm::Type* field : type.subtypes()) count += count_scalars(*field);
  return count;
}

bool is_only_called(const llvm::Function& function) {
  function.removeDeadConstantUsers();
  return llvm::all_of(function.uses(), [&](const llvm::Use& use) {
    const auto* call = llvm::dyn_cast<llvm::CallInst>(use.getUser());
    return call != nullptr && call->isCallee(&use) && call->getFunctionType() == function.getFunctionType();
  });
}

void write_result(llvm::ReturnInst& exit, Value* destination, llvm::Align align) {
  Builder ir(&exit);
  Value* result = exit.getReturnValue();
  auto* load = llvm::dyn_cast<llvm::LoadInst>(result);
  if (load != nullptr && load->isSimple() && load->hasOneUse() && load->getNextNode() == &exit) {
    ir.CreateMemCpy(destination, align, load->getPointerOperand(), load->getAlign(),
                    exit.getDataLayout().getTypeStoreSize(result->getType()));
  } else {
    ir.CreateAlignedStore(result, destination, align);
    load = nullptr;
  }
  ir.CreateRetVoid();
  exit.eraseFromParent();
  if (load != nullptr) load->eraseFromParent();
}

/// Replaces a value, and the parts that are extracted from it, by the memory that holds it.
void read_result(Instruction& value, Value* address, llvm::Align align) {
  const llvm::DataLayout& layout = value.getDataLayout();
  for (llvm::User* user : llvm::make_early_inc_range(value.users())) {
    if (auto* part = llvm::dyn_cast<llvm::ExtractValueInst>(user)) {
      Builder ir(part);
      llvm::SmallVector<Value*> path = {ir.getInt32(0)};
      for (const unsigned index : part->indices()) path.push_back(ir.getInt32(index));
      read_result(*part, ir.CreateGEP(value.getType(), address, path),
                  llvm::commonAlignment(align, layout.getIndexedOffsetInType(value.getType(), path)));
    } else if (auto* store = llvm::dyn_cast<llvm::StoreInst>(user);
               store != nullptr && store->isSimple() && value.getType()->isAggregateType()) {
      Builder(store).CreateMemCpy(store->getPointerOperand(), store->getAlign(), address, align,
                                  layout.getTypeStoreSize(value.getType()));
      store->eraseFromParent();
    }
  }
  if (!value.use_empty()) value.replaceAllUsesWith(Builder(&value).CreateAlignedLoad(value.getType(), address, align));
  value.eraseFromParent();
}

void rewrite(llvm::Function& function) {
  llvm::LLVMContext& context = function.getContext();
  llvm::Type* type = function.getReturnType();
  const llvm::Align align = function.getDataLayout().getABITypeAlign(type);
  std::vector<llvm::Type*> parameters = function.getFunctionType()->params();
  parameters.push_back(llvm::PointerType::getUnqual(context));
  llvm::Function* rewritten =
      llvm::Function::Create(llvm::FunctionType::get(llvm::Type::getVoidTy(context), parameters, false),
                             function.getLinkage(), "", function.getParent());
  rewritten->takeName(&function);
  rewritten->copyAttributesFrom(&function);
  // What was said of the result, and of the memory that the function touches, no longer holds.
  const auto keep = [&](const llvm::AttributeList& attributes) {
    return attributes.removeAttributesAtIndex(context, llvm::AttributeList::ReturnIndex)
        .removeFnAttribute(context, llvm::Attribute::Memory);
  };
  rewritten->setAttributes(keep(function.getAttributes()));
  rewritten->copyMetadata(&function, 0);
  rewritten->splice(rewritten->begin(), &function);
  for (auto&& [old, fresh] : llvm::zip(function.args(), rewritten->args())) old.replaceAllUsesWith(&fresh);
  for (llvm::BasicBlock& block : *rewritten)
    if (auto* exit = llvm::dyn_cast<llvm::ReturnInst>(block.getTerminator()))
      write_result(*exit, rewritten->getArg(function.arg_size()), align);

  while (!function.use_empty()) {
    auto& call = *llvm::cast<llvm::CallInst>(function.user_back());
    llvm::AllocaInst* result = Builder(&call.getFunction()->getEntryBlock().front()).CreateAlloca(type);
    llvm::SmallVector<Value*> arguments(call.args());
    arguments.push_back(result);
    Builder(&call).CreateCall(rewritten, arguments)->setAttributes(keep(call.getAttributes()));
    read_result(call, result, align);
  }
  function.eraseFromParent();
}

} // namespace

void return_large_results_in_memory(llvm::Module& module) {
  for (llvm::Function& function : llvm::make_early_inc_range(module))
    if (function.hasLocalLinkage() && !function.isVarArg() && count_scalars(*function.getReturnType()) > max_scalars &&
        is_only_called(function))
      rewrite(function);
}

} // namespace ferrule::simt
