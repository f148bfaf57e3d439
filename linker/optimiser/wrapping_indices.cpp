// LLVM 22's straight-line strength reduction computes `&p[i + s]` as `&p[i] + s`, even if the sum has no `nsw`. With
// i = s = -2^31 a test of `i + s` then sees 0, and the access is 2^32 elements before the array.
//
// nvcc does the same, since the overflow is undefined in C++, and it saves instructions. So the pass is held back only
// in functions whose bounds are proved or guarded, and only if an index there may wrap. It never runs on a compiled
// unit, whose indices are not yet plain to see and whose proofs are yet to come.
#include "linker/optimiser/wrapping_indices.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/analyses.hpp"
#include "linker/optimiser/passes.hpp"

#include <llvm/Analysis/ScalarEvolutionExpressions.h>
#include <llvm/IR/InstIterator.h>

namespace ferrule {
namespace {

/// Scalar evolution moves an extension down to the operands of whatever cannot overflow.
bool may_wrap(llvm::Value& index, llvm::ScalarEvolution& evolution) {
  return llvm::isa<llvm::SExtInst>(index) && index.getType()->isIntegerTy() &&
         llvm::SCEVExprContains(evolution.getSCEV(&index), [](const llvm::SCEV* part) {
           const bool is_extension = llvm::isa<llvm::SCEVSignExtendExpr, llvm::SCEVZeroExtendExpr>(part);
           return is_extension && !llvm::isa<llvm::SCEVUnknown>(part->operands().front());
         });
}

} // namespace

WrappingIndices::WrappingIndices(llvm::Module& module, bool is_optimised)
    : context_(module.getContext()), previous_(context_.getOptPassGate()) {
  llvm::PassBuilder builder;
  Analyses analyses(builder);
  for (llvm::Function& function : module) {
    if (function.isDeclaration() || (is_optimised && !is_relied_on(function))) continue;
    auto& evolution = analyses.functions.getResult<llvm::ScalarEvolutionAnalysis>(function);
    const auto has_wrapping_index = [&](llvm::Instruction& instruction) {
      return llvm::isa<llvm::GetElementPtrInst>(instruction) &&
             llvm::any_of(instruction.operands(), [&](llvm::Value* index) { return may_wrap(*index, evolution); });
    };
    if (!is_optimised || llvm::any_of(llvm::instructions(function), has_wrapping_index))
      functions_.insert(concat("function (", function.getName().str(), ')'));
  }
  context_.setOptPassGate(*this);
}

bool WrappingIndices::shouldRunPass(llvm::StringRef pass, llvm::StringRef subject) const {
  return pass != "slsr" || !functions_.contains(subject);
}

} // namespace ferrule
