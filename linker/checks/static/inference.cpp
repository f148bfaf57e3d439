// Fills in what a contract leaves unsaid: access, element types, extents, and who must call the function together.
#include "linker/checks/static/checks.hpp"

namespace ferrule::static_checks {
namespace {

Access infer_access(const ArrayUsage& array, bool is_understood, bool is_declared_const) {
  if (!array.is_written() && (is_declared_const || array.is_readonly)) return Access::Read;
  if (array.escapes || !is_understood) return Access::Mut;
  for (const Access access : {Access::Read, Access::Write, Access::Atomic})
    if (llvm::all_of(llvm::make_first_range(array.accesses), [&](AccessKind kind) { return permits(access, kind); }))
      return access;
  return Access::Mut;
}

} // namespace

Contract infer_contract(const LinkedFunction& function, const Summary& summary) {
  Contract contract = function.contract;
  const View& view = function.definition();
  const bool is_understood = summary.verdicts[Property::Access].status == Status::Proved;
  for (auto&& [slot, parameter, array] : llvm::enumerate(contract.parameters, summary.usage.arrays)) {
    if (!parameter.array) continue;
    const bool is_declared_const = !view.recipe && view.symbol->signature.parameters[slot].type.to_const;
    // What is not understood could write any array, but hardly one that the function never touches in a way that is.
    if (!parameter.array->access)
      parameter.array->access = infer_access(array, is_understood || !array.accesses.empty(), is_declared_const);
    if (function.has_stated_contract) continue;
    const Type& declared = function.logical.parameters[slot].type;
    if (array.element && (!declared.element || declared.element->size == 0)) parameter.type = *array.element;
    if (function.is_kernel || parameter.array->extents.size() != 1) continue;
    const std::uint64_t bytes =
        array.has_variable_offsets || array.escapes ? 0 : std::max(array.reach, array.dereferenceable);
    if (bytes != 0) parameter.array->extents = {Expression::constant(llvm::divideCeil(bytes, parameter.type.size))};
    if (array.align > parameter.type.align) parameter.array->align = array.align;
  }
  if (!contract.collective && summary.collective.convergence != Convergence::None) {
    Collective& clause = contract.collective.emplace();
    if (summary.collective.convergence == Convergence::Warp) clause.scope = Collective::Scope::Warp;
    if (summary.collective.convergence == Convergence::Block && summary.collective.block)
      for (const Integer size : significant_sizes(*summary.collective.block))
        clause.block.push_back(Expression::constant(size));
  }
  return contract;
}

} // namespace ferrule::static_checks
