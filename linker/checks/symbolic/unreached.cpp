#include "linker/checks/symbolic/checks.hpp"

namespace ferrule::proof {

Findings discharge_unreached(const ProofContext& context, const Trace& trace, Property property) {
  Findings findings;
  for (const Obligation& obligation : obligations_of(context.function, property))
    if (!trace.reached.contains(obligation.instruction)) findings.discharge(obligation);
  for (const auto& [instruction, part] : trace.empty_accesses)
    for (const unsigned each : {part, Obligation::in_field + part}) findings.discharge({instruction, each});
  for (const llvm::Instruction* instruction : trace.unmodelled) {
    const Effects effects = context.function.effects(*instruction);
    if (!is_asynchronous(effects.operation) || property == Property::Aliasing) continue;
    findings.leave_open({instruction});
    findings.doubt(effects.unmodelled ? effects.unmodelled->reason
                                      : "a bulk copy may go to another block of the cluster",
                   *instruction);
  }
  return findings;
}

} // namespace ferrule::proof
