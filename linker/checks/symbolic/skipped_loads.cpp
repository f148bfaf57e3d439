// Two loads of one element of an input are one term. But a load that fails its check gives zero, so here `a - v.x` is
// not zero if the vector is misaligned:
//
//   int a = x[j];   int4 v = *(int4*)(x + j);   y[a - v.x] = 7;
//
// Scalar loads of one size, with no bounds but the array's, fail together or not at all. Any other load that gets a
// check needs a value of its own, if an address or a branch depends on it.
#include "linker/checks/symbolic/checks.hpp"

#include <llvm/ADT/MapVector.h>

namespace ferrule::proof {
namespace {

/// Whether its value does more than end up in memory.
bool may_steer(const llvm::Instruction& load) {
  llvm::SetVector<const llvm::Value*> derived;
  derived.insert(&load);
  for (std::size_t next = 0; next < derived.size(); ++next) {
    for (const llvm::Use& use : derived[next]->uses()) {
      const auto& user = *llvm::cast<llvm::Instruction>(use.getUser());
      if (llvm::isa<llvm::StoreInst>(user) && use.getOperandNo() == 0) continue;
      if (user.getType()->isVoidTy() || is_marker(user) || !effects_of(user).accesses.empty()) return true;
      derived.insert(&user);
    }
  }
  return false;
}

} // namespace

bool find_skippable_loads(ProofContext& context, const Trace& trace, const Findings& bounds) {
  llvm::MapVector<const Region*, std::vector<const SymbolicAccess*>> inputs;
  for (const SymbolicAccess& access : trace.accesses)
    if (access.region != nullptr && access.region->is_input && !access.value.empty())
      inputs[access.region].push_back(&access);
  const auto is_checked = [&](const SymbolicAccess& load) {
    return !bounds.is_discharged({load.instruction, load.part}) ||
           bounds.was_left_open({load.instruction, Obligation::in_field + load.part}) ||
           llvm::any_of(load.calls, [&](std::size_t call) {
             return bounds.was_left_open({trace.calls[call].marker, Obligation::callee_stays_inside});
           });
  };
  const std::size_t known = context.skippable_loads.size();
  for (const auto& [region, loads] : inputs) {
    const auto is_alike = [&](const SymbolicAccess* load) {
      return load->value.size() == 1 && load->bytes == loads.front()->bytes && load->align == loads.front()->align &&
             load->fields.empty() && load->calls.empty();
    };
    if (llvm::all_of(loads, is_alike)) continue;
    for (const SymbolicAccess* load : loads)
      if (is_checked(*load) && may_steer(*load->instruction)) context.skippable_loads.insert(load->instruction);
  }
  return context.skippable_loads.size() > known;
}

} // namespace ferrule::proof
