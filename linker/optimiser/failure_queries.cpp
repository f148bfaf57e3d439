#include "linker/optimiser/failure_queries.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/failure_query.hpp"
#include "frontends/ir/references.hpp"
#include "frontends/ir/safe_code.hpp"

#include <llvm/ADT/MapVector.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

namespace ferrule {
namespace {

/// By the function that asks.
llvm::MapVector<llvm::Function*, std::vector<llvm::CallInst*>> find_queries(llvm::Module& module) {
  llvm::MapVector<llvm::Function*, std::vector<llvm::CallInst*>> queries;
  if (llvm::Function* query = module.getFunction(failure_query))
    for (llvm::User* user : query->users())
      if (auto* call = llvm::dyn_cast<llvm::CallInst>(user); call != nullptr && call->getCalledFunction() == query)
        queries[call->getFunction()].push_back(call);
  return queries;
}

} // namespace

void prepare_failure_queries(llvm::Module& module) {
  llvm::Function* report = module.getFunction(fault_function);
  for (const auto& [asker, queries] : find_queries(module)) {
    // It must stay behind the reports, and need hold up nothing else.
    llvm::Function& query = *queries.front()->getCalledFunction();
    query.setAttributes({});
    query.setMemoryEffects(llvm::MemoryEffects::inaccessibleMemOnly(llvm::ModRefInfo::Ref));
    query.setDoesNotThrow();
    query.setWillReturn();
    for (llvm::GlobalValue* value : reachable_from({asker})) {
      auto* callee = llvm::dyn_cast<llvm::Function>(value);
      if (callee == nullptr || callee == asker || callee->isDeclaration() || !reachable_from({callee}).contains(report))
        continue;
      callee->removeFnAttr(llvm::Attribute::NoInline);
      callee->addFnAttr(llvm::Attribute::AlwaysInline);
    }
  }
}

void answer_failure_queries(llvm::Module& module) {
  for (const auto& [asker, queries] : find_queries(module)) {
    llvm::IRBuilder<> ir(&asker->getEntryBlock().front());
    llvm::AllocaInst* has_failed = ir.CreateAlloca(ir.getInt32Ty());
    ir.CreateStore(ir.getInt32(0), has_failed);
    for (llvm::Instruction& instruction : llvm::instructions(*asker))
      if (is_fault_report(instruction)) llvm::IRBuilder<>(&instruction).CreateStore(ir.getInt32(1), has_failed);
    for (llvm::CallInst* query : queries) {
      query->replaceAllUsesWith(llvm::IRBuilder<>(query).CreateLoad(ir.getInt32Ty(), has_failed));
      query->eraseFromParent();
    }
    llvm::DominatorTree dominators(*asker);
    llvm::PromoteMemToReg({has_failed}, dominators);
  }
}

void define_default_answer(llvm::Module& module) {
  llvm::Function* query = module.getFunction(failure_query);
  if (query == nullptr || !query->isDeclaration()) return;
  query->setLinkage(llvm::GlobalValue::WeakAnyLinkage);
  llvm::IRBuilder<> ir(llvm::BasicBlock::Create(module.getContext(), "", query));
  ir.CreateRet(ir.getInt32(0));
}

void remove_default_answer(llvm::Module& module) {
  llvm::Function* query = module.getFunction(failure_query);
  if (query == nullptr) return;
  if (query->getFunctionType() != llvm::FunctionType::get(llvm::Type::getInt32Ty(module.getContext()), false))
    throw Error(Location{module.getModuleIdentifier()},
                concat("this input gives Ferrule's own ", failure_query.str(), " another signature"));
  query->deleteBody();
}

} // namespace ferrule
