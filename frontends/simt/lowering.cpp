// Safe code has no recursion, so each entry can have everything inlined into it. Then the library's types dissolve into
// registers, and each check stands beside the accesses that it guards. Checked code has no undefined behaviour either,
// so LLVM may simplify it before the linker sees it. A check that this removes is proved, and one that stays is
// guarded. Before that, the verifier runs its three steps (verifier/verifier.hpp).
#include "frontends/simt/lowering.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/analyses.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/pointer_recovery.hpp"
#include "frontends/ir/promotion.hpp"
#include "frontends/ir/references.hpp"
#include "frontends/ir/target.hpp"
#include "frontends/ir/types.hpp"
#include "frontends/llvm/frontend.hpp"
#include "frontends/simt/verifier/verifier.hpp"

#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/Analysis/CFG.h>
#include <llvm/Analysis/CallGraph.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <llvm/Transforms/Utils/ModuleUtils.h>

namespace ferrule::simt {
namespace {

constexpr std::size_t max_inlined_size = 1'000'000;
/// Rounds of inlining. Each resolves one more level of functions that are passed as arguments.
constexpr int max_indirections = 8;

/// It draws no conclusion from any branch, so it may run before the verifier.
constexpr llvm::StringLiteral promotion = "promote";
constexpr llvm::StringLiteral folding = "promote-and-branch,early-cse,simplifycfg";
/// For the library's loops over axes and lanes.
constexpr llvm::StringLiteral unrolling =
    "promote-and-branch,simplifycfg,loop(loop-rotate,loop-unroll-full),promote-and-branch,early-cse,simplifycfg";
/// A struct is returned as one value, in which what varies between threads would taint the rest.
constexpr llvm::StringLiteral unpacking = "instcombine<no-verify-fixpoint>,promote-and-branch,early-cse,simplifycfg";
/// What removes checks. The user's loops stay rolled, to be unrolled once, after they are small.
constexpr llvm::StringLiteral simplification =
    "instcombine<no-verify-fixpoint>,simplifycfg,correlated-propagation,constraint-elimination,"
    "loop(loop-rotate,indvars),promote-and-branch,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,"
    "correlated-propagation,constraint-elimination,loop(indvars),adce,simplifycfg";

/// Both names stand for SROA. The second lets it turn a load through a select into a branch.
bool parse_promotion(llvm::StringRef name, llvm::FunctionPassManager& passes,
                     llvm::ArrayRef<llvm::PassBuilder::PipelineElement> /*inner*/) {
  if (name != "promote" && name != "promote-and-branch") return false;
  passes.addPass(
      PromoteVariablesPass(name == "promote" ? llvm::SROAOptions::PreserveCFG : llvm::SROAOptions::ModifyCFG));
  return true;
}

const llvm::CallInst* find_indirect_call(const llvm::Function& function) {
  for (const llvm::Instruction& instruction : llvm::instructions(function))
    if (const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
        call != nullptr && !call->isInlineAsm() &&
        (call->getCalledFunction() == nullptr || !call->getCalledFunction()->isDeclaration()))
      return call;
  return nullptr;
}

/// From the top down, so that the library's instructions get the line of the user's call. A recursion stays a call.
void inline_all(llvm::Function& function) {
  using Ancestors = std::vector<const llvm::Function*>;
  std::vector<std::pair<llvm::CallBase*, Ancestors>> calls;
  for (llvm::Instruction& instruction : llvm::instructions(function))
    if (auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction)) calls.push_back({call, {&function}});
  // Inlining moves the rest of the block, which is short when the calls are taken from the end.
  for (std::size_t size = 0; !calls.empty();) {
    auto [call, ancestors] = std::move(calls.back());
    calls.pop_back();
    const llvm::Function* callee = call->getCalledFunction();
    if (callee == nullptr || callee->isDeclaration() || llvm::is_contained(ancestors, callee)) continue;
    size += callee->getInstructionCount();
    if (size > max_inlined_size)
      throw Error(location_of(function),
                  concat("this function has over ", max_inlined_size,
                         " instructions once its calls are inlined; turn repeated calls into a loop"));
    ancestors.push_back(callee);
    llvm::InlineFunctionInfo info;
    llvm::InlineFunction(*call, info, false, nullptr, false);
    for (llvm::CallBase* inner : info.InlinedCallSites) calls.emplace_back(inner, ancestors);
  }
}

std::vector<verifier::Parameter> describe_parameters(const llvm::Function& entry, const Boundary& boundary) {
  const Contract& contract = boundary.contract;
  std::vector<verifier::Parameter> parameters;
  for (const llvm::Argument& argument : entry.args()) {
    verifier::Parameter& parameter = parameters.emplace_back();
    if (argument.hasByValAttr()) {
      parameter = {argument.getPassPointeeByValueCopySize(entry.getDataLayout()), argument.getParamAlign().valueOrOne(),
                   true};
    } else if (argument.getType()->isPointerTy()) {
      const unsigned index = argument.getArgNo();
      const Parameter& array = contract.parameters[contract.recipe ? (*contract.recipe)[index].value.slot : index];
      parameter = {std::nullopt, llvm::Align(array.alignment()), array.access() != Access::Read};
      if (boundary.passing_of(index).kind == Passing::Kind::Direct && array.array)
        parameter.bytes = array.type.size * evaluate(array.array->extents.front().value_or(Expression())).value_or(0);
    }
  }
  return parameters;
}

class Lowering {
public:
  Lowering(Boundaries boundaries, const FrontendContext& context, const Dialect& dialect)
      : boundaries_(std::move(boundaries)), dialect_(dialect), architecture_(context.architecture),
        machine_(create_target_machine(context.architecture, context.toolkit.ptx_version)), builder_(machine_.get()),
        analyses_(builder_) {
    builder_.registerPipelineParsingCallback(parse_promotion);
  }

  Unit run(std::unique_ptr<llvm::Module> module, const std::string& path) {
    close_module(*module);
    remove_unreachable(*module);
    return_large_results_in_memory(*module);
    const GlobalSet checked = reachable_from(fully_safe_entries(*module));
    for (llvm::Function& function : *module) {
      define_behaviour(function);
      if (function.isDeclaration()) continue;
      dialect_.expand(function);
      zero_variables(function, checked.contains(&function));
      if (checked.contains(&function)) verifier::check_operations(function);
    }
    prepare(*module, checked);
    flatten(*module);
    for (llvm::GlobalValue* entry : fully_safe_entries(*module)) verify_entry(*llvm::cast<llvm::Function>(entry));
    for (llvm::Function& function : *module) verifier::remove_annotations(function);

    Unit unit = unit_from_ir(std::move(module), path, dialect_.language);
    for (llvm::Function* function : llvm::to_vector(llvm::make_pointer_range(*unit.ir)))
      if (!function->isDeclaration()) finish_with_fallback(*function);
    remove_unreachable(*unit.ir);
    describe_symbols(unit);
    return unit;
  }

private:
  Boundary* boundary_of(const llvm::Function& function) {
    const auto found = boundaries_.find(std::string_view(function.getName()));
    return found == boundaries_.end() ? nullptr : &found->second;
  }

  /// Whether it is a kernel or an exported function that reaches no unsafe block.
  static bool is_fully_safe(const Boundary* boundary) {
    return boundary != nullptr && boundary->symbol.safety && !boundary->symbol.safety->unsafe_block;
  }

  std::vector<llvm::GlobalValue*> fully_safe_entries(llvm::Module& module) {
    std::vector<llvm::GlobalValue*> entries;
    for (llvm::Function& function : module)
      if (!function.isDeclaration() && is_fully_safe(boundary_of(function))) entries.push_back(&function);
    return entries;
  }

  void verify_entry(llvm::Function& entry) {
    llvm::EliminateUnreachableBlocks(entry);
    if (const llvm::CallInst* call = find_indirect_call(entry))
      throw Error(location_of(*call),
                  "which function this calls is not known at compile time; use a switch, or pass a lambda");
    verifier::check_accesses(entry, describe_parameters(entry, *boundary_of(entry)), dialect_);
  }

  void optimise(llvm::Function& function, llvm::StringRef pipeline) {
    auto [passes, is_new] = pipelines_.try_emplace(pipeline);
    if (is_new) llvm::cantFail(builder_.parsePassPipeline(passes->second, pipeline));
    passes->second.run(function, analyses_.functions);
    analyses_.functions.clear(function, "");
  }

  /// Only the boundaries stay visible, so that no other input can replace code or constants that were checked.
  void close_module(llvm::Module& module) const {
    if (llvm::GlobalVariable* marks = module.getNamedGlobal("llvm.global.annotations")) marks->eraseFromParent();
    llvm::removeFromUsedLists(module, [](llvm::Constant*) { return true; });
    for (llvm::GlobalObject& object : module.global_objects()) {
      if (object.isDeclaration() || object.getName().starts_with("llvm.")) continue;
      object.setComdat(nullptr);
      object.setLinkage(llvm::GlobalValue::InternalLinkage);
      if (auto* variable = llvm::dyn_cast<llvm::GlobalVariable>(&object)) variable->setExternallyInitialized(false);
    }
    for (llvm::GlobalAlias& alias : llvm::make_early_inc_range(module.aliases())) {
      alias.replaceAllUsesWith(alias.getAliasee());
      alias.eraseFromParent();
    }
    // Its body is only for constant expressions.
    if (llvm::Function* condition = module.getFunction(marker::loop_condition)) condition->deleteBody();
    for (const auto& [symbol, boundary] : boundaries_)
      if (llvm::Function* function = module.getFunction(symbol))
        (function->isDeclaration() ? open_import : open_entry)(*function, boundary);
  }

  static GlobalSet reachable(llvm::Module& module) {
    std::vector<llvm::GlobalValue*> roots;
    for (llvm::GlobalValue& value : module.global_values())
      if (!value.hasLocalLinkage() && !value.isDeclaration()) roots.push_back(&value);
    return reachable_from(roots);
  }

  static void remove_unreachable(llvm::Module& module) {
    const GlobalSet live = reachable(module);
    std::vector<llvm::GlobalValue*> dead;
    for (llvm::GlobalValue& value : module.global_values())
      if (!live.contains(&value)) dead.push_back(&value);
    for (llvm::GlobalValue* value : dead) {
      if (auto* function = llvm::dyn_cast<llvm::Function>(value)) function->dropAllReferences();
      if (auto* variable = llvm::dyn_cast<llvm::GlobalVariable>(value)) variable->setInitializer(nullptr);
    }
    for (llvm::GlobalValue* value : dead) {
      value->removeDeadConstantUsers();
      value->eraseFromParent();
    }
  }

  /// Callees first. A function that runs only the library's code is finished here, once for all of its calls.
  void prepare(llvm::Module& module, const GlobalSet& checked) {
    llvm::SmallPtrSet<const llvm::Function*, 32> finished;
    const llvm::CallGraph calls(module);
    for (const llvm::CallGraphNode* node : llvm::to_vector(llvm::post_order(&calls))) {
      llvm::Function* function = node->getFunction();
      if (function == nullptr || function->isDeclaration()) continue;
      const bool is_librarys =
          verifier::is_librarys(*function) && function->hasLocalLinkage() && llvm::all_of(*node, [&](const auto& edge) {
            const llvm::Function* callee = edge.second->getFunction();
            return callee == nullptr || callee->isDeclaration() || finished.contains(callee);
          });
      if (!is_librarys) {
        optimise(*function, promotion);
        if (checked.contains(function) && !verifier::is_librarys(*function))
          verifier::check_indices(*function, analyses_.functions);
        continue;
      }
      inline_all(*function);
      llvm::SmallVector<std::pair<const llvm::BasicBlock*, const llvm::BasicBlock*>> back_edges;
      llvm::FindFunctionBackedges(*function, back_edges);
      optimise(*function, back_edges.empty() ? folding : unrolling);
      finished.insert(function);
    }
  }

  /// Besides the entries, what remains is what unsafe blocks call recursively or through pointers.
  void flatten(llvm::Module& module) {
    llvm::SmallPtrSet<const llvm::Function*, 8> done;
    const auto flatten_one = [&](llvm::Function& function) {
      if (function.isDeclaration() || !done.insert(&function).second) return false;
      for (int round = 0; round < max_indirections && find_indirect_call(function) != nullptr; ++round) {
        inline_all(function);
        optimise(function, promotion);
      }
      return true;
    };
    for (llvm::Function& function : module)
      if (!function.hasLocalLinkage()) flatten_one(function);
    do remove_unreachable(module);
    while (llvm::any_of(module, flatten_one));
  }

  /// Whether a tile kernel needs a fallback body shows only as it is finished, so a copy is put aside first.
  void finish_with_fallback(llvm::Function& function) {
    const Boundary* boundary = boundary_of(function);
    if (!dialect_.is_tile || boundary == nullptr || !is_kernel(function)) return finish(function);
    Boundary fallback = *boundary;
    llvm::ValueToValueMapTy values;
    llvm::Function* copy = llvm::CloneFunction(&function, values);
    copy->setName(function.getName() + "__fallback");
    finish(function);
    if (!boundary->needs_fallback) return copy->eraseFromParent();
    fallback.is_fallback = true;
    fallback.contract.symbol = copy->getName();
    boundaries_[copy->getName().str()] = std::move(fallback);
    finish(*copy);
  }

  void finish(llvm::Function& inlined) {
    Boundary* boundary = boundary_of(inlined);
    llvm::EliminateUnreachableBlocks(inlined);
    // A tile kernel's launch is not settled until it is complete.
    const bool has_launch = boundary != nullptr && is_kernel(inlined);
    if (has_launch && !dialect_.is_tile) fold_launch_shape(inlined, boundary->contract);
    fold_cluster_size(inlined, has_launch ? &boundary->contract : nullptr, architecture_);
    // The library's inline PTX has been lifted, and took its addresses as integers.
    optimise(inlined, promotion);
    recover_pointers(inlined);
    optimise(inlined, "dce");
    locate_faults(inlined);
    bound_loops(inlined, analyses_.functions, dialect_);
    lower_guards(inlined);
    analyses_.functions.clear(inlined, "");
    optimise(inlined, folding);
    llvm::Function& function = dialect_.complete(inlined, boundary, [&](llvm::Function& part) {
      optimise(part, unrolling);
      optimise(part, unpacking);
    });
    if (has_launch && dialect_.is_tile) fold_launch_shape(function, boundary->contract);
    hoist_shared_memory(function);
    optimise(function, simplification);
    if (remove_idle_votes(function)) optimise(function, simplification);
    lower_shared_memory(function, is_fully_safe(boundary));
  }

  void describe_symbols(Unit& unit) {
    unit.symbols.clear();
    for (const llvm::Function& function : *unit.ir) {
      if (function.hasLocalLinkage() || function.isIntrinsic()) continue;
      const Boundary* boundary = boundary_of(function);
      Symbol& symbol = unit.symbols[function.getName().str()] =
          boundary != nullptr ? boundary->symbol : Symbol{{}, location_of(function), signature_of(function)};
      symbol.language = dialect_.language;
      if (boundary != nullptr && !function.isDeclaration()) unit.contracts.push_back(boundary->contract);
    }
  }

  Boundaries boundaries_;
  const Dialect& dialect_;
  Architecture architecture_;
  std::unique_ptr<llvm::TargetMachine> machine_;
  llvm::PassBuilder builder_;
  Analyses analyses_;
  std::map<llvm::StringRef, llvm::FunctionPassManager> pipelines_;
};

} // namespace

bool is_import(const llvm::Instruction& instruction) {
  const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
  const llvm::StringRef name = call != nullptr ? call->getCalledOperand()->getName() : "";
  return !name.empty() && !name.contains('.') && !name.starts_with("__") && name != "vprintf";
}

std::vector<llvm::CallInst*> find_calls(llvm::Function& function, llvm::StringRef callee) {
  std::vector<llvm::CallInst*> calls;
  const llvm::Function* wanted = function.getParent()->getFunction(callee);
  if (wanted == nullptr) return calls;
  for (llvm::BasicBlock* block : llvm::ReversePostOrderTraversal<llvm::Function*>(&function))
    for (llvm::Instruction& instruction : *block)
      if (auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
          call != nullptr && call->getCalledOperand() == wanted)
        calls.push_back(call);
  return calls;
}

Unit lower(std::unique_ptr<llvm::Module> module, Boundaries boundaries, const std::string& path,
           FrontendContext& context, const Dialect& dialect) {
  return Lowering(std::move(boundaries), context, dialect).run(std::move(module), path);
}

} // namespace ferrule::simt
