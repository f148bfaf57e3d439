// LLVM's SROA deletes an access that lies outside its variable, which is just what the checks must see. So a variable
// is pinned in memory, by a call that SROA cannot see through, until all of its accesses are known to lie inside it.
// Promoting one variable can reveal the accesses to another, hence the rounds. SROA would also take a variable that is
// not always written to hold what it is sometimes given, so each is filled with an arbitrary value first.
#include "linker/analysis/normalise.hpp"

#include "frontends/ir/arbitrary.hpp"
#include "frontends/ir/effects.hpp"
#include "frontends/ir/fields.hpp"
#include "frontends/ir/pointer_recovery.hpp"
#include "frontends/ir/promotion.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/analysis/folding.hpp"

#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/Analysis/AssumptionCache.h>
#include <llvm/Analysis/DemandedBits.h>
#include <llvm/Analysis/InstructionSimplify.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/Transforms/Scalar/LoopPassManager.h>
#include <llvm/Transforms/Scalar/LoopUnrollPass.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/Local.h>

namespace ferrule {
namespace {

constexpr int max_rounds = 12;

bool stays_inside(llvm::Value& pointer, std::int64_t offset, std::uint64_t size) {
  return llvm::all_of(pointer.uses(), [&](llvm::Use& use) {
    auto& user = *llvm::cast<llvm::Instruction>(use.getUser());
    if (user.isLifetimeStartOrEnd()) return true;
    if (llvm::isa<llvm::AddrSpaceCastInst>(user)) return stays_inside(user, offset, size);
    if (auto* step = llvm::dyn_cast<llvm::GetElementPtrInst>(&user)) {
      llvm::APInt distance(64, offset, true);
      return step->accumulateConstantOffset(user.getDataLayout(), distance) &&
             stays_inside(user, distance.getSExtValue(), size);
    }
    const bool is_address = llvm::isa<llvm::LoadInst, llvm::MemIntrinsic>(user) ||
                            (llvm::isa<llvm::StoreInst>(user) && use.getOperandNo() == 1);
    if (!is_address || user.isVolatile() || user.hasMetadata(llvm::LLVMContext::MD_invariant_load)) return false;
    const std::uint64_t bytes = effects_of(user).accesses.front().bytes;
    if (!stays_in_array_fields(&pointer, bytes, user.getDataLayout())) return false;
    return offset >= 0 && bytes != 0 && bytes <= size && static_cast<std::uint64_t>(offset) <= size - bytes;
  });
}

/// At the function's entry, and wherever the variable's life begins.
void fill_where_unwritten(llvm::AllocaInst& variable) {
  llvm::SmallVector<llvm::Instruction*, 2> starts = {&variable};
  llvm::SmallVector<llvm::Instruction*, 8> users;
  for (llvm::User* user : variable.users()) {
    const auto* marker = llvm::dyn_cast<llvm::LifetimeIntrinsic>(user);
    if (marker == nullptr) users.push_back(llvm::cast<llvm::Instruction>(user));
    if (marker != nullptr && marker->getIntrinsicID() == llvm::Intrinsic::lifetime_start)
      starts.push_back(llvm::cast<llvm::Instruction>(user));
  }
  // Safe code's variables start as zeros.
  if (!users.empty() && llvm::all_of(users, [](const llvm::Instruction* user) { return is_safe(*user); })) return;
  for (llvm::Instruction* start : starts) {
    llvm::IRBuilder<> ir(start->getNextNode());
    fill_variable(ir, variable);
  }
}

bool promote_variables(llvm::Function& function, llvm::FunctionAnalysisManager& analyses) {
  std::vector<llvm::AllocaInst*> pinned;
  std::vector<llvm::AllocaInst*> free;
  for (llvm::Instruction& instruction : function.getEntryBlock()) {
    auto* variable = llvm::dyn_cast<llvm::AllocaInst>(&instruction);
    if (variable == nullptr) continue;
    const auto size = variable->getAllocationSize(function.getDataLayout());
    if (size && stays_inside(*variable, 0, *size))
      free.push_back(variable);
    else
      pinned.push_back(variable);
  }
  if (free.empty()) return false;
  for (llvm::AllocaInst* variable : free) fill_where_unwritten(*variable);
  std::vector<llvm::Instruction*> pins;
  for (llvm::AllocaInst* variable : pinned) {
    llvm::IRBuilder<> ir(variable->getNextNode());
    pins.push_back(ir.CreateCall(
        function.getParent()->getOrInsertFunction("ferrule.pin", ir.getVoidTy(), ir.getPtrTy()), {variable}));
  }
  const bool changed = !PromoteVariablesPass(llvm::SROAOptions::PreserveCFG).run(function, analyses).areAllPreserved();
  analyses.clear(function, "");
  for (llvm::Instruction* pin : pins) pin->eraseFromParent();
  // Of a variable that has stayed in memory, the checks must see that nothing has written it.
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function)))
    if (auto* fill = llvm::dyn_cast<llvm::MemSetInst>(&instruction);
        fill != nullptr && is_arbitrary(fill->getValue()) &&
        llvm::isa<llvm::AllocaInst>(llvm::getUnderlyingObject(fill->getDest())))
      fill->eraseFromParent();
  return changed;
}

/// A foreign load stays, even if its value is not used here. It may be in a function that is never inlined, and LLVM
/// concludes from it that its address is not null.
void delete_unused(llvm::SmallVectorImpl<llvm::WeakTrackingVH>& pending) {
  while (!pending.empty()) {
    auto* instruction = llvm::dyn_cast_or_null<llvm::Instruction>(pending.pop_back_val());
    if (instruction == nullptr || !llvm::isInstructionTriviallyDead(instruction) ||
        (llvm::isa<llvm::LoadInst>(instruction) && !is_safe(*instruction)))
      continue;
    for (llvm::Value* operand : instruction->operands())
      if (llvm::isa<llvm::Instruction>(operand)) pending.emplace_back(operand);
    instruction->eraseFromParent();
  }
}

/// Libraries ask where an object is, and have code for each answer.
llvm::Value* fold_space_test(const llvm::Instruction& instruction) {
  const std::optional<Space> space = space_tested_by(instruction);
  const llvm::Value* address = space ? instruction.getOperand(0) : nullptr;
  if (const auto* cast = llvm::dyn_cast_or_null<llvm::PtrToIntOperator>(address)) address = cast->getPointerOperand();
  if (!space || !address->getType()->isPointerTy()) return nullptr;
  const auto* variable = llvm::dyn_cast<llvm::GlobalVariable>(llvm::getUnderlyingObject(address, 0));
  const bool is_shared = variable != nullptr && variable->getAddressSpace() == static_cast<unsigned>(Space::Shared);
  return is_shared ? llvm::ConstantInt::get(instruction.getType(), *space == Space::Shared ? 1 : 0) : nullptr;
}

/// A temporary of an inlined call becomes a phi in each loop around it, and such phis keep only each other alive.
void delete_dead_phis(llvm::Function& function) {
  llvm::SetVector<llvm::Instruction*> live;
  std::vector<llvm::Instruction*> others;
  for (llvm::Instruction& instruction : llvm::instructions(function))
    llvm::isa<llvm::PHINode>(instruction) ? others.push_back(&instruction) : void(live.insert(&instruction));
  for (std::size_t next = 0; next < live.size(); ++next)
    for (llvm::Value* operand : live[next]->operands())
      if (auto* phi = llvm::dyn_cast<llvm::PHINode>(operand)) live.insert(phi);
  std::erase_if(others, [&](llvm::Instruction* phi) { return live.contains(phi); });
  llvm::SmallVector<llvm::WeakTrackingVH> unused;
  for (llvm::Instruction* phi : others) {
    for (llvm::Value* operand : phi->operands())
      if (llvm::isa<llvm::Instruction>(operand) && !llvm::isa<llvm::PHINode>(operand)) unused.emplace_back(operand);
    phi->dropAllReferences();
  }
  for (llvm::Instruction* phi : others) phi->eraseFromParent();
  delete_unused(unused);
}

void fold_constants(llvm::Function& function) {
  const llvm::SimplifyQuery query = llvm::SimplifyQuery(function.getDataLayout()).getWithoutUndef();
  for (bool cut = true; cut;) {
    cut = false;
    llvm::EliminateUnreachableBlocks(function);
    llvm::SmallVector<llvm::WeakTrackingVH> unused;
    for (llvm::BasicBlock* block : llvm::ReversePostOrderTraversal<llvm::Function*>(&function)) {
      for (llvm::Instruction& instruction : *block) {
        // Folding a load or a comparison of addresses would assume that they are in range.
        const bool compares_addresses = llvm::isa<llvm::ICmpInst>(instruction) &&
                                        instruction.getOperand(0)->getType()->isPointerTy() &&
                                        !llvm::all_of(instruction.operands(), llvm::IsaPred<llvm::Constant>);
        const bool is_foldable = !instruction.mayReadOrWriteMemory() && !instruction.use_empty() &&
                                 !compares_addresses && !selects_array_field(instruction);
        llvm::Value* simpler = is_foldable ? llvm::simplifyInstruction(&instruction, query) : nullptr;
        if (is_foldable && simpler == nullptr) simpler = fold_space_test(instruction);
        if (simpler != nullptr && !llvm::isa<llvm::UndefValue>(simpler)) instruction.replaceAllUsesWith(simpler);
        if (instruction.use_empty() && !instruction.getType()->isVoidTy()) unused.emplace_back(&instruction);
      }
    }
    delete_unused(unused);
    for (llvm::BasicBlock& block : function) cut |= llvm::ConstantFoldTerminator(&block);
  }
}

/// Code that fills a word field by field masks what it held before. Once all of that is masked out, it is not used.
void drop_masked_contents(llvm::Function& function) {
  llvm::SetVector<llvm::Instruction*> derived;
  for (llvm::Instruction& instruction : llvm::instructions(function))
    if (is_unwritten_variable(&instruction) && instruction.getType()->isIntegerTy()) derived.insert(&instruction);
  if (derived.empty()) return;
  llvm::AssumptionCache assumptions(function);
  llvm::DominatorTree dominators(function);
  llvm::DemandedBits demanded(function, assumptions, dominators);
  llvm::SmallVector<llvm::Use*> dead;
  for (std::size_t next = 0; next < derived.size(); ++next) {
    for (llvm::Use& use : derived[next]->uses()) {
      auto* user = llvm::cast<llvm::Instruction>(use.getUser());
      if (!user->getType()->isIntegerTy() || user->mayReadOrWriteMemory()) continue;
      if (demanded.isUseDead(&use) || demanded.isInstructionDead(user))
        dead.push_back(&use);
      else
        derived.insert(user);
    }
  }
  for (llvm::Use* use : dead) use->set(llvm::Constant::getNullValue(use->get()->getType()));
  if (!dead.empty()) fold_constants(function);
}

/// Two reads of the thread's index are one value, or two addresses made from them could not be compared.
void merge_index_reads(llvm::Function& function) {
  llvm::DenseMap<const llvm::Function*, llvm::Instruction*> first_reads;
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    auto* read = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
    if (read == nullptr || !read->doesNotAccessMemory() || !special_register_of(*read)) continue;
    const auto [first, is_new] = first_reads.try_emplace(read->getCalledFunction(), read);
    if (is_new && !read->getParent()->isEntryBlock())
      read->moveBefore(function.getEntryBlock().getTerminator()->getIterator());
    if (is_new) continue;
    read->replaceAllUsesWith(first->second);
    read->eraseFromParent();
  }
}

} // namespace

void unroll_short_loops(llvm::Function& function, llvm::FunctionAnalysisManager& analyses) {
  analyses.clear(function, "");
  if (function.size() == 1 || analyses.getResult<llvm::LoopAnalysis>(function).empty()) return;
  llvm::FunctionPassManager passes;
  passes.addPass(llvm::createFunctionToLoopPassAdaptor(llvm::LoopFullUnrollPass(3)));
  passes.run(function, analyses);
  analyses.clear(function, "");
  normalise(function, analyses);
  analyses.clear(function, "");
}

void normalise(llvm::Function& function, llvm::FunctionAnalysisManager& analyses) {
  for (int round = 0; round < max_rounds; ++round) {
    bool changed = promote_variables(function, analyses);
    if (!changed && round > 0) break;
    fold_constants(function);
    if (recover_pointers(function)) {
      fold_constants(function);
      changed = true;
    }
    if (!changed && !llvm::isa<llvm::AllocaInst>(function.getEntryBlock().front())) break;
  }
  delete_dead_phis(function);
  drop_masked_contents(function);
  merge_index_reads(function);
}

} // namespace ferrule
