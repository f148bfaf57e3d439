#include "linker/analysis/inlined_copy.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/promises.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/analysis/checked_function.hpp"
#include "linker/analysis/normalise.hpp"

#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <llvm/Transforms/Utils/LCSSA.h>

namespace ferrule {
namespace {

using llvm::CallBase;

constexpr llvm::StringLiteral marker_function = "ferrule.call";
constexpr llvm::StringLiteral callee_attribute = "ferrule.callee";
constexpr llvm::StringLiteral number_attribute = "ferrule.number";

/// NVIDIA's maths, which is proved already and has no bearing on an index.
const Interface* library_function(const Interfaces& interfaces, const llvm::Function& callee) {
  const Interface* known = interfaces.find(callee);
  const bool has_floats =
      llvm::any_of(callee.getFunctionType()->subtypes(), std::mem_fn(&llvm::Type::isFloatingPointTy));
  return known != nullptr && known->is_libdevice && has_floats && known->bounds == Status::Proved ? known : nullptr;
}

bool is_recursive(llvm::Function& function) {
  std::vector<llvm::GlobalValue*> callees;
  for (llvm::Instruction& instruction : llvm::instructions(function))
    if (llvm::Function* callee = direct_callee(instruction)) callees.push_back(callee);
  return reachable_from(callees).contains(&function);
}

} // namespace

InlinedCopy::InlinedCopy(const Interfaces& interfaces, llvm::Function& function,
                         llvm::FunctionAnalysisManager& analyses)
    : interfaces_(interfaces), analyses_(analyses) {
  llvm::ValueToValueMapTy copies;
  ir_ = llvm::CloneFunction(&function, copies);
  drop_claims(*ir_);
  std::vector<CallBase*> pending;
  for (llvm::Instruction& instruction : llvm::instructions(*ir_))
    if (auto* call = llvm::dyn_cast<CallBase>(&instruction)) pending.push_back(call);
  llvm::DenseMap<const llvm::Function*, bool> recursive;
  for (std::size_t size = ir_->getInstructionCount(); !pending.empty() && size < max_inlined_size;) {
    CallBase& call = *pending.back();
    pending.pop_back();
    llvm::Function* callee = direct_callee(call);
    if (callee == nullptr || callee->isDeclaration() || library_function(interfaces, *callee) != nullptr) continue;
    if (!recursive.contains(callee)) recursive[callee] = is_recursive(*callee);
    if (recursive[callee]) continue;
    size += callee->getInstructionCount();
    inline_call(call, pending);
  }
  normalise(*ir_, analyses);
  analyses.clear(*ir_, "");
  llvm::LCSSAPass().run(*ir_, analyses);
  analyses.clear(*ir_, "");
}

InlinedCopy::InlinedCopy(const InlinedCopy& other)
    : callees(other.callees), interfaces_(other.interfaces_), analyses_(other.analyses_), markers_(other.markers_) {
  llvm::ValueToValueMapTy copies;
  ir_ = llvm::CloneFunction(other.ir_, copies);
}

void InlinedCopy::inline_call(CallBase& call, std::vector<CallBase*>& pending) {
  const llvm::Function& callee = *call.getCalledFunction();
  const Interface* linked = interfaces_.find(callee);
  if (linked != nullptr && linked->is_listed) callees.insert(linked);
  if (callees.contains(linked) &&
      (linked->has_stated_contract || llvm::any_of(callee.args(), std::mem_fn(&llvm::Argument::hasNoAliasAttr)))) {
    llvm::IRBuilder<> ir(&call);
    const llvm::FunctionCallee marker =
        ir_->getParent()->getOrInsertFunction(marker_function, llvm::FunctionType::get(ir.getVoidTy(), true));
    llvm::SmallVector<llvm::Value*> arguments(call.args());
    // A struct would stay in memory if the marker had its address.
    for (auto&& [parameter, argument] : llvm::zip(linked->contract.parameters, arguments))
      if (!parameter.array && !argument->getType()->isIntegerTy()) argument = llvm::PoisonValue::get(ir.getPtrTy());
    CallBase* start = ir.CreateCall(marker, arguments);
    start->addFnAttr(llvm::Attribute::get(ir.getContext(), callee_attribute, linked->symbol));
    copy_marks(call, *start);
    ir.SetInsertPoint(call.getNextNode());
    ++markers_;
    for (CallBase* end : {start, static_cast<CallBase*>(ir.CreateCall(marker))})
      end->addFnAttr(llvm::Attribute::get(ir.getContext(), number_attribute, std::to_string(markers_)));
  }
  // Each call has variables of its own, though they move to the entry and would keep their values around a loop.
  llvm::Instruction* place = llvm::IRBuilder<>(&call).CreateIntrinsic(llvm::Intrinsic::donothing, {});
  llvm::InlineFunctionInfo info;
  if (llvm::InlineFunction(call, info, false, nullptr, false).isSuccess())
    llvm::append_range(pending, info.InlinedCallSites);
  for (llvm::AllocaInst* variable : info.StaticAllocas) llvm::IRBuilder<>(place).CreateLifetimeStart(variable);
  place->eraseFromParent();
}

InlinedCopy::~InlinedCopy() {
  llvm::Module& module = *ir_->getParent();
  analyses_.clear(*ir_, "");
  ir_->eraseFromParent();
  for (const llvm::StringRef name : {marker_function, llvm::StringLiteral("ferrule.pin")})
    if (llvm::Function* helper = module.getFunction(name); helper != nullptr && helper->use_empty())
      helper->eraseFromParent();
}

InlinedCalls::InlinedCalls(llvm::Function& function) : dominators_(function) {
  llvm::StringMap<std::size_t> places;
  for (llvm::BasicBlock* block : llvm::ReversePostOrderTraversal<llvm::Function*>(&function)) {
    for (llvm::Instruction& instruction : *block) {
      if (!is_marker(instruction)) continue;
      auto& marker = llvm::cast<CallBase>(instruction);
      const auto [place, is_start] =
          places.try_emplace(marker.getFnAttr(number_attribute).getValueAsString(), markers_.size());
      if (is_start)
        markers_.emplace_back(&marker, nullptr);
      else
        markers_[place->second].second = &marker;
    }
  }
}

llvm::SmallVector<CallBase*, 1> InlinedCalls::around(const llvm::Instruction& instruction) const {
  llvm::SmallVector<CallBase*, 1> found;
  for (const auto& [start, end] : markers_)
    if (dominators_.dominates(start, &instruction) && (end == nullptr || !dominators_.dominates(end, &instruction)))
      found.push_back(start);
  return found;
}

bool is_marker(const llvm::Instruction& instruction) {
  const llvm::Function* callee = direct_callee(instruction);
  return callee != nullptr && callee->getName() == marker_function;
}

const Interface* callee_starting_at(const Interfaces& interfaces, const llvm::Instruction& instruction) {
  if (!is_marker(instruction)) return nullptr;
  return interfaces.find(llvm::cast<CallBase>(instruction).getFnAttr(callee_attribute).getValueAsString());
}

Effects effects_once_inlined(const Interfaces& interfaces, const llvm::Instruction& instruction) {
  Effects effects = effects_of(instruction);
  if (is_fault_report(instruction) || is_marker(instruction)) return effects;
  if (is_tile_code(instruction)) {
    effects.unmodelled = {"it is mixed with tile code"};
    return effects;
  }
  const llvm::Function* callee = direct_callee(instruction);
  if (callee == nullptr) return effects;
  if (is_trap(instruction)) return {Operation::Trap};
  if (const Interface* library = library_function(interfaces, *callee)) {
    for (const auto& [parameter, argument] :
         llvm::zip(library->completed.parameters, llvm::cast<CallBase>(instruction).args()))
      if (parameter.array)
        effects.accesses.push_back({argument, parameter.access() == Access::Read ? AccessKind::Load : AccessKind::Store,
                                    static_cast<std::uint64_t>(span_of(parameter, {}).value_or(0)),
                                    parameter.alignment()});
    return effects;
  }
  const char* why = callee->isDeclaration() ? "is defined elsewhere" : "is recursive or too large to follow";
  effects.unmodelled = {concat("it calls ", quote_symbol(callee->getName()), ", which ",
                               is_system_call(callee->getName()) ? "the driver provides" : why)};
  // In safe code it reads only literals, and its own list of arguments.
  if (callee->isDeclaration() && callee->getName() == "vprintf")
    effects.unmodelled->footprint = is_safe(instruction) ? Footprint() : Footprint{.reads = spaces::any};
  return effects;
}

} // namespace ferrule
