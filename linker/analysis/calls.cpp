#include "linker/analysis/calls.hpp"

#include "linker/analysis/folding.hpp"

namespace ferrule {
namespace {

using Blocks = llvm::SetVector<const llvm::BasicBlock*>;

/// Those of the callee that it can get to with the constants that this call gives it.
Blocks blocks_reached_by(const llvm::CallBase& call) {
  const llvm::Function& callee = *call.getCalledFunction();
  KnownConstants known;
  for (const auto& [formal, actual] : llvm::zip(callee.args(), call.args()))
    known[&formal] = llvm::dyn_cast<llvm::ConstantData>(actual);
  Blocks reached;
  reached.insert(&callee.getEntryBlock());
  for (std::size_t next = 0; next < reached.size(); ++next) {
    if (const llvm::BasicBlock* only = chosen_successor(*reached[next], known))
      reached.insert(only);
    else
      reached.insert_range(llvm::successors(reached[next]));
  }
  return reached;
}

Borrow describe_borrow(const CheckedFunction& caller, const CallSite& site, std::size_t slot) {
  static const ArrayUsage unknown{.has_variable_offsets = true};
  const Parameter& parameter = site.callee.contract.parameters[slot];
  const ArrayUsage& usage = site.usage != nullptr ? site.usage->arrays[slot] : unknown;
  const bool is_stated = site.callee.has_stated_contract;
  llvm::Value* argument = site.call.getArgOperand(slot);
  Borrow borrow{slot,
                &parameter,
                &usage,
                argument,
                caller.provenance().of(argument),
                caller.addresses().locate(argument),
                span_of(parameter, CallEnvironment(site.call, site.callee.contract))};
  borrow.required = borrow.span.value_or(std::max(usage.certain_reach, usage.dereferenceable));
  borrow.align = is_stated ? parameter.alignment() : usage.align;
  if (!is_stated && !usage.has_variable_offsets) borrow.span = std::max(usage.reach, usage.dereferenceable);
  borrow.is_written = borrow.stated_access() ? borrow.stated_access() != Access::Read : usage.is_written();
  borrow.is_vacuous = borrow.span == 0 || (borrow.is_null() && parameter.array->optional) ||
                      (site.is_inlined && !is_stated && borrow.required == 0);
  return borrow;
}

/// A callee is taken to do all that its contract allows, or else what its body shows.
void find_accesses(const CallSite& site, Borrow& borrow, Blocks& reached) {
  const std::optional<Access> stated = borrow.stated_access();
  // What an inlined callee does without having declared it is found in its body.
  if (site.is_inlined && !stated) return;
  const auto is_reached = [&](const llvm::BasicBlock* block) {
    if (reached.empty()) reached = blocks_reached_by(site.call);
    return reached.contains(block);
  };
  for (const Origin& origin : borrow.pointees.origins) {
    for (const AccessKind kind : all_access_kinds) {
      // The other three kinds cover these.
      const bool is_implied = kind == AccessKind::AtomicLoad || kind == AccessKind::AtomicStore;
      if (stated && permits(*stated, kind) && !is_implied) borrow.accesses.push_back({origin, kind});
      const auto seen = borrow.usage->accesses.find(kind);
      if (!stated && seen != borrow.usage->accesses.end() && llvm::any_of(seen->second.blocks, is_reached))
        borrow.accesses.push_back({{origin.object, origin.is_plausible && seen->second.is_plausible}, kind});
    }
  }
}

} // namespace

std::optional<Integer> CallEnvironment::value(std::size_t slot) const {
  const llvm::Value* argument = call_.getArgOperand(slot);
  if (llvm::isa<llvm::ConstantPointerNull>(argument)) return 0;
  const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(argument);
  if (constant == nullptr) return std::nullopt;
  return contract_.parameters[slot].type.is(ScalarClass::Signed) ? Integer{constant->getSExtValue()}
                                                                 : Integer{constant->getZExtValue()};
}

CallSite::CallSite(const CheckedFunction& caller, llvm::CallBase& call, const Interface& callee,
                   const FunctionUsage* usage)
    : call(call), callee(callee), usage(usage), is_inlined(call.hasFnAttr(contract_only_attribute)) {
  Provenance& provenance = caller.provenance();
  Blocks reached;
  for (const auto& [slot, parameter, argument] : llvm::enumerate(callee.contract.parameters, call.args())) {
    const bool is_array = parameter.array && argument->getType()->isPointerTy();
    if (is_array) find_accesses(*this, borrows.emplace_back(describe_borrow(caller, *this, slot)), reached);
    if (is_inlined) continue;
    const bool is_copied = !is_array && call.isByValArgument(slot);
    if (is_copied) copied.push_back(provenance.of(argument));
    data.push_back(is_array || is_copied ? provenance.behind(argument) : provenance.of(argument));
  }
}

} // namespace ferrule
