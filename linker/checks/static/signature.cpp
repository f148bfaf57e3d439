// Signature: all inputs agree on the function's types. Their declarations were matched as the symbols were resolved.
// Where a definition states no element types, its arithmetic still shows floats.
#include "abi/support/text.hpp"
#include "linker/checks/static/checks.hpp"

namespace ferrule::static_checks {

Findings check_signature(const Context& context) {
  const LinkedFunction& function = context.linked;
  Findings findings;
  for (const Note& doubt : function.signature_doubts.value_or(std::vector<Note>{{{}, "its types were not matched"}}))
    findings.add(Finding::undecided(doubt.text, doubt.location));
  if (!function.has_stated_contract || function.definition().symbol->signature.depth == Signature::Depth::Source)
    return findings;
  for (const auto& [parameter, array] : llvm::zip(function.contract.parameters, context.behaviour.usage.arrays))
    if (array.element && array.element->is(ScalarClass::Float) && parameter.type.is(ScalarClass::Float) &&
        parameter.type.scalar != array.element->scalar)
      findings.add(
          Finding::undecided(concat("it uses the elements of ", quote(parameter.name), " as ",
                                    to_string(*array.element), ", but they are declared ", to_string(parameter.type)),
                             parameter.location));
  return findings;
}

} // namespace ferrule::static_checks
