#include "frontends/ir/safe_code.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/space.hpp"

#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/Support/xxhash.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

namespace ferrule {
namespace {

constexpr llvm::StringLiteral safe_metadata = "ferrule.safe";
constexpr llvm::StringLiteral shared_metadata = "ferrule.shared";

} // namespace

void mark_safe(llvm::Function& function, bool is_tile) {
  llvm::SmallVector<llvm::Metadata*, 1> kinds;
  if (is_tile) kinds.push_back(llvm::MDString::get(function.getContext(), "tile"));
  llvm::MDNode* mark = llvm::MDNode::get(function.getContext(), kinds);
  const unsigned kind = function.getContext().getMDKindID(safe_metadata);
  for (llvm::Instruction& instruction : llvm::instructions(function)) instruction.setMetadata(kind, mark);
}

void unmark_safe(llvm::Module& module) {
  const unsigned kind = module.getContext().getMDKindID(safe_metadata);
  for (llvm::Function& function : module)
    for (llvm::Instruction& instruction : llvm::instructions(function)) instruction.setMetadata(kind, nullptr);
}

bool is_safe(const llvm::Instruction& instruction) { return instruction.hasMetadata(safe_metadata); }

bool is_tile_code(const llvm::Instruction& instruction) {
  const llvm::MDNode* mark = instruction.getMetadata(safe_metadata);
  return mark != nullptr && mark->getNumOperands() != 0;
}

llvm::MDNode* create_shared_array(llvm::LLVMContext& context, const Location& declaration) {
  const std::string text = concat(declaration.line, ':', declaration.column, ':', declaration.file);
  return llvm::MDNode::getDistinct(context, {llvm::MDString::get(context, text)});
}

Location declaration_of(const llvm::MDNode& array) {
  const auto* text =
      array.getNumOperands() == 1 ? llvm::dyn_cast_or_null<llvm::MDString>(array.getOperand(0)) : nullptr;
  llvm::StringRef rest = text != nullptr ? text->getString() : "";
  Location location;
  for (std::uint32_t* number : {&location.line, &location.column})
    if (!rest.consumeInteger(10, *number)) rest.consume_front(":");
  location.file = rest.str();
  return location;
}

void add_shared_access(llvm::Instruction& instruction, const SharedAccess& access) {
  llvm::SmallVector<llvm::Metadata*> pairs;
  if (const llvm::MDNode* earlier = instruction.getMetadata(shared_metadata))
    llvm::append_range(pairs, earlier->operands());
  llvm::LLVMContext& context = instruction.getContext();
  llvm::Constant* use = llvm::ConstantInt::get(llvm::Type::getInt8Ty(context), static_cast<unsigned>(access.use));
  pairs.append({access.array, llvm::ConstantAsMetadata::get(use)});
  instruction.setMetadata(shared_metadata, llvm::MDNode::get(context, pairs));
}

llvm::SmallVector<SharedAccess, 1> shared_accesses(const llvm::Instruction& instruction) {
  llvm::SmallVector<SharedAccess, 1> accesses;
  const llvm::MDNode* pairs = instruction.getMetadata(shared_metadata);
  for (unsigned at = 0; pairs != nullptr && at + 1 < pairs->getNumOperands(); at += 2) {
    auto* array = llvm::dyn_cast_or_null<llvm::MDNode>(pairs->getOperand(at));
    const auto* use = llvm::mdconst::dyn_extract_or_null<llvm::ConstantInt>(pairs->getOperand(at + 1));
    if (array != nullptr && use != nullptr)
      accesses.push_back(
          {array, static_cast<SharedUse>(use->getLimitedValue(static_cast<unsigned>(SharedUse::Unowned)))});
  }
  return accesses;
}

bool is_unowned_access(const llvm::Instruction& instruction) {
  return llvm::any_of(shared_accesses(instruction),
                      [](const SharedAccess& access) { return access.use == SharedUse::Unowned; });
}

void copy_marks(const llvm::Instruction& from, llvm::Instruction& to) {
  for (const llvm::StringRef kind : {safe_metadata, shared_metadata}) to.setMetadata(kind, from.getMetadata(kind));
}

llvm::Instruction* emit_unless(llvm::IRBuilder<>& ir, llvm::Value* holds) {
  llvm::Instruction* next = &*ir.GetInsertPoint();
  const llvm::DebugLoc line = ir.getCurrentDebugLocation();
  llvm::Instruction* end = llvm::SplitBlockAndInsertIfElse(
      holds, next->getIterator(), false, llvm::MDBuilder(ir.getContext()).createLikelyBranchWeights());
  end->setDebugLoc(line);
  ir.SetInsertPoint(next);
  ir.SetCurrentDebugLocation(line);
  return end;
}

llvm::Instruction* predicate(llvm::ArrayRef<llvm::Instruction*> run, llvm::Value* condition) {
  llvm::Instruction* taken = nullptr;
  llvm::Instruction* skipped = nullptr;
  llvm::SplitBlockAndInsertIfThenElse(condition, run.front()->getIterator(), &taken, &skipped,
                                      llvm::MDBuilder(condition->getContext()).createLikelyBranchWeights());
  llvm::BasicBlock* rest = run.front()->getParent();
  for (llvm::Instruction* instruction : run) instruction->moveBefore(taken->getIterator());
  for (llvm::Instruction* instruction : run) {
    if (instruction->getType()->isVoidTy()) continue;
    llvm::PHINode* result = llvm::PHINode::Create(instruction->getType(), 2, "", rest->begin());
    instruction->replaceUsesOutsideBlock(result, taken->getParent());
    result->addIncoming(instruction, taken->getParent());
    result->addIncoming(llvm::Constant::getNullValue(instruction->getType()), skipped->getParent());
  }
  return skipped;
}

llvm::CallInst* emit_vote(llvm::IRBuilder<>& ir, llvm::Value* holds, bool of_block) {
  if (of_block)
    return ir.CreateIntrinsic(llvm::Intrinsic::nvvm_barrier_cta_red_and_aligned_all, {}, {ir.getInt32(0), holds});
  return ir.CreateIntrinsic(llvm::Intrinsic::nvvm_vote_all_sync, {}, {ir.getInt32(~0U), holds});
}

bool is_exit_after_panic(const llvm::Instruction& instruction) {
  const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
  return call != nullptr && call->getIntrinsicID() == llvm::Intrinsic::nvvm_exit &&
         llvm::any_of(*call->getParent(), is_fault_report);
}

llvm::Constant* global_text(llvm::Module& module, llvm::StringRef text) {
  const std::string name = concat("ferrule_text_", std::hex, llvm::xxh3_64bits(text));
  llvm::Constant* letters = llvm::ConstantDataArray::getString(module.getContext(), text);
  llvm::GlobalVariable* variable = module.getNamedGlobal(name);
  if (variable == nullptr || !variable->hasInitializer() || variable->getInitializer() != letters)
    variable =
        new llvm::GlobalVariable(module, letters->getType(), true, llvm::GlobalValue::PrivateLinkage, letters, name,
                                 nullptr, llvm::GlobalValue::NotThreadLocal, static_cast<unsigned>(Space::Global));
  llvm::Constant* address =
      llvm::ConstantExpr::getAddrSpaceCast(variable, llvm::PointerType::get(module.getContext(), 0));
  return llvm::ConstantExpr::getPtrToInt(address, llvm::Type::getInt64Ty(module.getContext()));
}

llvm::Function& declare_fault_function(llvm::Module& module) {
  llvm::IRBuilder<> ir(module.getContext());
  llvm::Type* word = ir.getInt64Ty();
  auto& function = *llvm::cast<llvm::Function>(
      module.getOrInsertFunction(fault_function, ir.getVoidTy(), ir.getInt32Ty(), word, word, word).getCallee());
  function.setAttributes({});
  function.setOnlyAccessesInaccessibleMemory();
  for (const auto kind : {llvm::Attribute::Cold, llvm::Attribute::NoUnwind, llvm::Attribute::WillReturn,
                          llvm::Attribute::NoSync, llvm::Attribute::NoFree, llvm::Attribute::NoMerge})
    function.addFnAttr(kind);
  return function;
}

void emit_fault(llvm::IRBuilder<>& ir, llvm::Value* kind, llvm::Value* first, llvm::Value* second,
                llvm::StringRef detail) {
  llvm::Module& module = *ir.GetInsertBlock()->getModule();
  const llvm::DILocation* place = ir.getCurrentDebugLocation();
  const std::string site =
      concat(place != nullptr ? place->getFilename().str() : "", '\0', place != nullptr ? place->getLine() : 0, '\0',
             place != nullptr ? place->getColumn() : 0, '\0', detail.split('\0').first.str());
  ir.CreateCall(&declare_fault_function(module), {kind, global_text(module, site), first, second});
}

bool is_fault_report(const llvm::Instruction& instruction) {
  const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
  const llvm::Function* callee = call != nullptr ? call->getCalledFunction() : nullptr;
  return callee != nullptr && callee->getName() == llvm::StringRef(fault_function) && call->arg_size() == 4;
}

} // namespace ferrule
