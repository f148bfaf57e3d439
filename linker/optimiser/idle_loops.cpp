// Gives each loop that ptxas could delete, though it may never end, an instruction that ptxas must keep.
#include "linker/analysis/idle_loops.hpp"
#include "frontends/ir/analyses.hpp"
#include "linker/optimiser/passes.hpp"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>

namespace ferrule {

void keep_idle_loops(Program& program) {
  llvm::PassBuilder builder;
  Analyses analyses(builder);
  for (llvm::Function& function : *program.ir) {
    if (function.isDeclaration()) continue;
    for (llvm::BasicBlock* header : find_idle_loops(function, analyses.functions, is_relied_on(function))) {
      llvm::IRBuilder<> ir(header->getTerminator());
      // It signals a performance counter, and does nothing else.
      ir.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(ir.getVoidTy(), false), "pmevent 0;", "", true));
    }
  }
}

} // namespace ferrule
