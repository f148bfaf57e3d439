// What LLVM's pipeline needs in order to make of foreign code what nvcc makes of it. optimise.cpp says where each
// runs. Safe code has been shaped by its own frontend, and is left alone.
#pragma once

#include <llvm/IR/PassManager.h>
#include <llvm/Transforms/Scalar/LoopPassManager.h>

namespace ferrule::optimiser {

// copies.cpp
/// Turns the copy of a small aligned struct into one vector access.
bool widen_copies(llvm::Function& function, llvm::FunctionAnalysisManager& analyses);

// full_unrolling.cpp
/// Marks the loops that LLVM is to unroll fully, beyond those that it would.
struct PlanFullUnrollingPass : llvm::PassInfoMixin<PlanFullUnrollingPass> {
  static llvm::PreservedAnalyses run(llvm::Loop& loop, llvm::LoopAnalysisManager& analyses,
                                     llvm::LoopStandardAnalysisResults& results, llvm::LPMUpdater& updater);
};
/// In instructions, roughly. Nothing if the loop cannot be copied.
std::optional<std::uint64_t> measure_loop(const llvm::Loop& loop, const llvm::TargetTransformInfo& target);

// partial_unrolling.cpp
/// Unrolls the short inner loops that remain, so that several of their loads are in flight at once.
bool unroll_partially(llvm::Function& function, llvm::FunctionAnalysisManager& analyses);

// ../ownership/promises.cpp
/// Gives `__restrict__` back to a kernel's `read` array, once LLVM has found that it is only read.
bool restore_noalias(llvm::Function& function, llvm::FunctionAnalysisManager& analyses);

// rematerialisation.cpp
/// Computes a cheap value again where LLVM would carry it there in a register.
bool rematerialise(llvm::Function& function, llvm::FunctionAnalysisManager& analyses);

// packing.cpp
/// Spells the packing of halves into words so that ptxas sees it. It comes last, since LLVM's canonical form is
/// another.
bool simplify_packing(llvm::Function& function, llvm::FunctionAnalysisManager& analyses);

// float_classes.cpp
/// Turns a test of a float's class into comparisons. It too undoes a canonical form.
bool compare_float_classes(llvm::Function& function, llvm::FunctionAnalysisManager& analyses);

// global_atomics.cpp
/// Gives a generic atomic in assembly, or an ordered load or store, the global state space if its address comes from a
/// kernel's parameter.
void narrow_to_global(llvm::CallInst& call);

} // namespace ferrule::optimiser
