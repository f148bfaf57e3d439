#include "linker/analysis/modular_copy.hpp"

#include "frontends/ir/lines.hpp"
#include "frontends/ir/promises.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/ir/target.hpp"
#include "linker/analysis/calls.hpp"
#include "linker/analysis/dangling.hpp"
#include "linker/analysis/inlined_copy.hpp"
#include "linker/analysis/normalise.hpp"

#include <llvm/ADT/SCCIterator.h>
#include <llvm/Analysis/CallGraph.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Transforms/Utils/Cloning.h>

namespace ferrule {
namespace {

/// Metadata, because it survives inlining.
constexpr llvm::StringLiteral load_number = "ferrule.noncoherent";

} // namespace

ModularCopy::ModularCopy(const Program& program, llvm::FunctionAnalysisManager& analyses)
    : program_(program), analyses_(analyses) {
  std::vector<llvm::GlobalValue*> roots;
  for (const auto& [symbol, function] : program.functions)
    if (program.is_listed(function) && function.ir != nullptr) roots.push_back(function.ir);
  const GlobalSet live = reachable_from(roots);
  llvm::ValueToValueMapTy copies;
  module_ =
      llvm::CloneModule(*program.ir, copies, [&](const llvm::GlobalValue* value) { return live.contains(value); });
  for (llvm::Function& original : *program.ir) {
    auto& copy = llvm::cast<llvm::Function>(*copies[&original]);
    drop_claims(copy);
    number_noncoherent_loads(original, copy);
  }
  order_by_level();
}

void ModularCopy::number_noncoherent_loads(llvm::Function& original, llvm::Function& copy) {
  llvm::IRBuilder<> ir(copy.getContext());
  for (auto&& [load, twin] : llvm::zip(llvm::instructions(original), llvm::instructions(copy))) {
    if (!effects_of(load).is_noncoherent || is_safe(load)) continue;
    llvm::Metadata* number = llvm::ConstantAsMetadata::get(ir.getInt64(noncoherent_loads_.size()));
    twin.setMetadata(load_number, llvm::MDNode::get(ir.getContext(), number));
    noncoherent_loads_.emplace_back(&load);
  }
}

llvm::Instruction* ModularCopy::original_of(const llvm::Instruction& load) const {
  const llvm::MDNode* number = load.getMetadata(load_number);
  if (number == nullptr) return nullptr;
  return llvm::cast_or_null<llvm::Instruction>(
      noncoherent_loads_[llvm::mdconst::extract<llvm::ConstantInt>(number->getOperand(0))->getZExtValue()]);
}

void ModularCopy::order_by_level() {
  const llvm::CallGraph calls(*module_);
  llvm::DenseMap<const llvm::Function*, std::size_t> heights;
  std::vector<llvm::Function*> kernels;
  for (auto group = llvm::scc_begin(&calls); !group.isAtEnd(); ++group) {
    std::size_t level = 0;
    for (const llvm::CallGraphNode* node : *group)
      for (const auto& [call, callee] : *node) level = std::max(level, heights.lookup(callee->getFunction()));
    for (const llvm::CallGraphNode* node : *group) {
      llvm::Function* function = node->getFunction();
      if (function == nullptr || function->isDeclaration()) continue;
      if (group.hasCycle()) recursive_.insert(function);
      heights[function] = level + 1;
      levels_.resize(std::max(levels_.size(), level + 1));
      (is_kernel(*function) ? kernels : levels_[level]).push_back(function);
    }
  }
  levels_.push_back(std::move(kernels));
}

void ModularCopy::prepare(llvm::Function& function, llvm::function_ref<Inlining(const llvm::Function&)> inlining_of) {
  inline_calls(function, inlining_of);
  normalise(function, analyses_);
  if (const llvm::Instruction* escape = is_kernel(function) ? nullptr : find_dangling_address(function);
      escape != nullptr && !is_safe(*escape))
    dangling_.try_emplace(&function, location_of(*escape));
  // An assumption could make a loop look shorter than it is.
  if (const LinkedFunction* linked = program_.find(function);
      linked != nullptr && program_.is_listed(*linked) && !linked->is_kernel && !linked->is_libdevice() &&
      !linked->is_safe() && llvm::none_of(llvm::instructions(function), is_assumption))
    unroll_short_loops(function, analyses_);
  sizes_[&function] = function.getInstructionCount();
}

void ModularCopy::inline_calls(llvm::Function& caller,
                               llvm::function_ref<Inlining(const llvm::Function&)> inlining_of) {
  std::size_t size = caller.getInstructionCount();
  // Inlining moves the rest of the block, which is short when the calls are taken from the end.
  std::vector<llvm::Instruction*> calls;
  for (llvm::Instruction& instruction : llvm::instructions(caller))
    if (direct_callee(instruction) != nullptr) calls.push_back(&instruction);
  for (llvm::Instruction* instruction : llvm::reverse(calls)) {
    auto& call = llvm::cast<llvm::CallBase>(*instruction);
    llvm::Function* callee = call.getCalledFunction();
    const Inlining inlining = inlining_of(*callee);
    if (inlining == Inlining::Never || callee->isDeclaration() || recursive_.contains(callee) ||
        size + sizes_.lookup(callee) > max_inlined_size)
      continue;
    if (inlining == Inlining::BesideTheCall) {
      auto* twin = llvm::cast<llvm::CallBase>(call.clone());
      twin->insertBefore(call.getIterator());
      twin->addFnAttr(llvm::Attribute::get(call.getContext(), contract_only_attribute));
      // Shared memory that the callee borrows is in use to its end, past any barrier in it.
      if (!shared_accesses(call).empty()) twin->clone()->insertAfter(call.getIterator());
    }
    if (const Location* dangling = dangling_address_in(*callee)) dangling_.try_emplace(&caller, Location(*dangling));
    llvm::InlineFunctionInfo info;
    llvm::InlineFunction(call, info, false, nullptr, false);
    size += sizes_.lookup(callee);
  }
}

const Location* ModularCopy::dangling_address_in(const llvm::Function& function) const {
  const auto found = dangling_.find(&function);
  return found != dangling_.end() ? &found->second : nullptr;
}

} // namespace ferrule
