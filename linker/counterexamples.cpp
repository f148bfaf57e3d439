#include "linker/counterexamples.hpp"

#include "abi/support/text.hpp"

namespace ferrule {
namespace {

const Finding* worst_of(const proof::Proof& proof, Property property, Finding::Kind kind) {
  const auto outcome = proof.outcomes.find(property);
  const Finding* worst = outcome != proof.outcomes.end() ? outcome->second.worst() : nullptr;
  return worst != nullptr && worst->kind == kind ? worst : nullptr;
}

} // namespace

void CounterexampleReporter::report(LinkedFunction& function, const proof::ProofResult& result, Bounds bounds) {
  using enum Finding::Kind;
  const Contract& contract = function.contract;
  const bool has_limits = !result.limits.empty();
  for (const Property property : {Property::Barriers, Property::Bounds, Property::Races, Property::Initialisation}) {
    if (property == Property::Bounds && bounds.are_excused) continue;
    // An overflow may have hidden a fault at small sizes from the first proof.
    const Finding* certain = worst_of(result.always, property, Certain);
    if (certain == nullptr) certain = worst_of(result.within_limits, property, Certain);
    if (certain != nullptr) {
      program_.diagnostics.error(certain->headline, certain->notes);
      if (!function.refusal) function.refusal = {Severity::Error, {}, certain->headline, certain->notes};
      continue;
    }
    const Finding* anywhere = worst_of(result.always, property, Possible);
    const Finding* within = has_limits ? worst_of(result.within_limits, property, Possible) : anywhere;
    if (bounds.are_guarded) {
      if (within != nullptr && property != Property::Bounds) report(contract, *within, within->advice.text);
    } else if (anywhere != nullptr) {
      const bool is_ruled_out =
          has_limits && anywhere->advice.is_about_launch && (within == nullptr || !within->advice.is_about_launch);
      report(contract, *anywhere,
             is_ruled_out ? concat("to rule that out, add to the contract of ", quote(contract.name), ": requires ",
                                   join(result.limits, " && "))
                          : anywhere->advice.text);
    }
  }
}

void CounterexampleReporter::report(const Contract& contract, const Finding& finding, const std::string& advice) {
  if (!advised_.emplace(contract.name, advice).second) return;
  std::vector<Note> notes = finding.notes;
  notes.push_back({{}, advice});
  program_.diagnostics.add(
      {program_.options.strict ? Severity::Error : Severity::Warning, {}, finding.headline, std::move(notes)});
}

} // namespace ferrule
