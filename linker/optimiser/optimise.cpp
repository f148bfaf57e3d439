// Whole-program optimisation. With every language in one module, LLVM's inliner crosses all boundaries.
#include "frontends/ir/analyses.hpp"
#include "frontends/ir/pointer_recovery.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/ir/target.hpp"
#include "linker/guard/merged_checks.hpp"
#include "linker/optimiser/division_tests.hpp"
#include "linker/optimiser/function_passes.hpp"
#include "linker/optimiser/launch_facts.hpp"
#include "linker/optimiser/pass_names.hpp"
#include "linker/optimiser/passes.hpp"
#include "linker/program/ir_dumps.hpp"

#include <llvm/IR/InstIterator.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/IPO/GlobalDCE.h>
#include <llvm/Transforms/Scalar/InferAddressSpaces.h>
#include <llvm/Transforms/Scalar/InferAlignment.h>
#include <llvm/Transforms/Scalar/Sink.h>
#include <llvm/Transforms/Utils/LCSSA.h>
#include <llvm/Transforms/Utils/LoopSimplify.h>
#include <llvm/Transforms/Utils/Mem2Reg.h>

namespace ferrule {
namespace {

/// A call costs a GPU far more than a CPU. NVPTX multiplies this again.
constexpr int inline_threshold = 1000;

/// Exports only the kernels that this module's own image will hold, the variables that they use, and what machine code
/// refers to.
void internalize(Program& program) {
  const auto may_hide = [&](const llvm::GlobalValue& value) {
    return !value.isDeclaration() && !program.binaries.exports.contains(std::string_view(value.getName()));
  };
  for (const auto& [symbol, function] : program.functions) {
    if (function.ir == nullptr || !may_hide(*function.ir)) continue;
    if (!function.is_kernel || program.is_untouched(function))
      function.ir->setLinkage(llvm::GlobalValue::InternalLinkage);
  }
  std::vector<llvm::GlobalValue*> kernels;
  for (llvm::Function& function : *program.ir)
    if (is_kernel(function) && !function.hasLocalLinkage()) kernels.push_back(&function);
  const GlobalSet live = reachable_from(kernels);
  for (llvm::GlobalVariable& variable : program.ir->globals())
    if (may_hide(variable) && !live.contains(&variable)) variable.setLinkage(llvm::GlobalValue::InternalLinkage);
}

/// A pass for foreign code, made of a function that returns whether it changed anything.
template <bool (*Run)(llvm::Function&, llvm::FunctionAnalysisManager&)>
struct ForeignPass : llvm::PassInfoMixin<ForeignPass<Run>> {
  static llvm::PreservedAnalyses run(llvm::Function& function, llvm::FunctionAnalysisManager& analyses) {
    return llvm::none_of(llvm::instructions(function), is_safe) && Run(function, analyses)
               ? llvm::PreservedAnalyses::none()
               : llvm::PreservedAnalyses::all();
  }
};

/// Alignment is not followed through a cast between address spaces. So an access to a shared array gets the array's
/// only once the cast is gone, and the back end removes the cast too late.
bool align_shared_accesses(llvm::Function& function, llvm::FunctionAnalysisManager& analyses) {
  llvm::FunctionPassManager passes;
  passes.addPass(llvm::InferAddressSpacesPass());
  passes.addPass(llvm::InferAlignmentPass());
  return !passes.run(function, analyses).areAllPreserved();
}

/// The type of each pass that `extend_pipeline` adds, and its name for --print-after.
std::vector<std::pair<llvm::StringRef, llvm::StringRef>> name_own_passes() {
  using namespace optimiser;
  return {{ForeignPass<widen_copies>::name(), "widen-copies"},
          {ForeignPass<fold_launch_shape>::name(), "fold-launch-shape"},
          {RecoverPointersPass::name(), "recover-pointers"},
          {FoldChecksPass::name(), "fold-checks"},
          {PlanFullUnrollingPass::name(), "plan-full-unrolling"},
          {ForeignPass<restore_noalias>::name(), "restore-noalias"},
          {ForeignPass<unroll_partially>::name(), "unroll-partially"},
          {MergeChecksPass::name(), "merge-checks"},
          {ForeignPass<rematerialise>::name(), "rematerialise"},
          {ForeignPass<align_shared_accesses>::name(), "align-shared-accesses"},
          {ForeignPass<simplify_packing>::name(), "simplify-packing"},
          {ForeignPass<compare_float_classes>::name(), "compare-float-classes"}};
}

void extend_pipeline(llvm::PassBuilder& builder) {
  using namespace optimiser;
  using llvm::OptimizationLevel;
  builder.registerPipelineStartEPCallback([](llvm::ModulePassManager& passes, OptimizationLevel) {
    llvm::FunctionPassManager early;
    // This shows which addresses are those of variables, and splits none of them.
    early.addPass(llvm::PromotePass());
    early.addPass(ForeignPass<widen_copies>());
    early.addPass(ForeignPass<fold_launch_shape>());
    passes.addPass(llvm::createModuleToFunctionPassAdaptor(std::move(early)));
  });
  builder.registerPeepholeEPCallback([](llvm::FunctionPassManager& passes, OptimizationLevel) {
    // Inlining shows a callee's integer addresses the pointers that they came from.
    passes.addPass(RecoverPointersPass());
    passes.addPass(ForeignPass<fold_launch_shape>());
    passes.addPass(FoldChecksPass());
  });
  builder.registerLateLoopOptimizationsEPCallback(
      [](llvm::LoopPassManager& passes, OptimizationLevel) { passes.addPass(PlanFullUnrollingPass()); });
  builder.registerVectorizerStartEPCallback([](llvm::FunctionPassManager& passes, OptimizationLevel) {
    passes.addPass(ForeignPass<restore_noalias>());
    passes.addPass(ForeignPass<widen_copies>());
    passes.addPass(llvm::LoopSimplifyPass());
    passes.addPass(llvm::LCSSAPass());
    passes.addPass(ForeignPass<unroll_partially>());
  });
  builder.registerOptimizerLastEPCallback(
      [](llvm::ModulePassManager& passes, OptimizationLevel, llvm::ThinOrFullLTOPhase) {
        passes.addPass(llvm::createModuleToFunctionPassAdaptor(FoldChecksPass()));
        passes.addPass(MergeChecksPass());
        llvm::FunctionPassManager last;
        last.addPass(ForeignPass<rematerialise>());
        last.addPass(ForeignPass<align_shared_accesses>());
        last.addPass(ForeignPass<simplify_packing>());
        last.addPass(ForeignPass<compare_float_classes>());
        passes.addPass(llvm::createModuleToFunctionPassAdaptor(std::move(last)));
      });
}

} // namespace

std::vector<std::string> optimiser::own_pass_names() {
  std::vector<std::string> names;
  for (const auto& [type, name] : name_own_passes()) names.emplace_back(name);
  return names;
}

bool optimiser::is_llvm_pass(const std::string& name) {
  constexpr int any_ptx_version = 80;
  const auto machine = create_target_machine(baseline_architecture, any_ptx_version);
  llvm::ModulePassManager passes;
  return name.find_first_of("<(") == std::string::npos &&
         !llvm::errorToBool(llvm::PassBuilder(machine.get()).parsePassPipeline(passes, name));
}

void optimise(Program& program) {
  internalize(program);
  // No diagnostic needs them from here on.
  program.context.llvm.setDiscardValueNames(true);
  for (auto& [symbol, function] : program.functions) function.ir = nullptr;

  const auto machine = create_target_machine(program.context.architecture, program.context.toolkit.ptx_version);
  llvm::PipelineTuningOptions tuning;
  tuning.InlinerThreshold = inline_threshold;
  tuning.LoopVectorization = false;
  tuning.LoopInterleaving = false;
  llvm::PassInstrumentationCallbacks callbacks;
  for (const auto& [type, name] : name_own_passes()) callbacks.addClassToPassName(type, name);
  dump_ir_in_pipeline(callbacks, program);
  llvm::PassBuilder builder(machine.get(), tuning, std::nullopt, dumps_ir(program.options) ? &callbacks : nullptr);
  extend_pipeline(builder);
  Analyses analyses(builder);
  llvm::ModulePassManager passes;
  passes.addPass(llvm::GlobalDCEPass());
  passes.addPass(builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O3));
  passes.run(*program.ir, analyses.modules);
  optimiser::drop_deferred_division_tests(*program.ir);
  // A tile's elements are then unpacked where they are used, so that waiting for one load does not hold up the next.
  for (llvm::Function& function : *program.ir)
    if (llvm::any_of(llvm::instructions(function), is_tile_code)) llvm::SinkingPass().run(function, analyses.functions);
  for (llvm::Function& function : *program.ir)
    for (llvm::Instruction& instruction : llvm::instructions(function))
      if (auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction)) optimiser::narrow_to_global(*call);
}

} // namespace ferrule
