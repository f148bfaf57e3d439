#include "linker/proof/explain/assumptions.hpp"

#include "abi/limits.hpp"
#include "abi/support/text.hpp"
#include "linker/proof/explain/counterexample.hpp"

namespace ferrule::proof {
namespace {

constexpr std::size_t max_tries = 16;
/// No product of two or three such sizes overflows.
constexpr Integer modest_size = 1024;

/// `name`, unless the contract has another use for it.
std::string unused_name(const Contract& contract, std::string name) {
  while (contract.find_parameter(name) || llvm::is_contained(contract.bound_names, name) ||
         std::ranges::count(contract.constants, name, &Constant::name) != 0)
    name += '_';
  return name;
}

/// Clauses that hold an array of indices below the extent of some array. The likeliest come first.
std::vector<std::string> range_clauses(const Launch& launch, llvm::ArrayRef<std::string> inputs,
                                       llvm::ArrayRef<const char*> orders) {
  std::vector<std::string> extents;
  for (std::size_t axis = 0; axis < max_rank; ++axis) {
    for (const Parameter& parameter : launch.contract.parameters) {
      if (!parameter.array || axis >= parameter.array->extents.size()) continue;
      const Size& extent = parameter.array->extents[axis];
      if (extent && !llvm::is_contained(extents, to_string(*extent))) extents.push_back(to_string(*extent));
    }
  }
  for (const Region& region : launch.regions())
    if (const auto bytes = !region.slot && region.layout ? region.layout->axes[0].extent.constant() : std::nullopt)
      extents.push_back(to_string(*bytes / region.element));

  const std::string element = unused_name(launch.contract, "v");
  std::vector<std::string> clauses;
  for (const std::string& extent : extents)
    for (const std::string& input : inputs)
      for (const char* order : orders)
        clauses.push_back(
            concat("all(", element, " in ", input, ": 0 <= ", element, " && ", element, order, extent, ')'));
  return clauses;
}

/// The first of the sets of clauses that rules out each of the `faults`. It leaves out those that the contract has.
Advice advise(ProofContext& context, llvm::ArrayRef<Term> faults, llvm::ArrayRef<std::vector<std::string>> choices,
              const char* otherwise) {
  const Contract& contract = context.launch.contract;
  for (std::vector<std::string> clauses : choices.take_front(max_tries)) {
    for (const Assumption& stated : contract.assumptions) std::erase(clauses, to_string(stated));
    const std::string lines = join(clauses, "", [](const std::string& clause) { return "  assume " + clause + '\n'; });
    std::vector<Contract> extended;
    // An array of floats can have no such clause.
    Diagnostics().attempt([&] { extended = parse_contracts(to_string(contract) + lines, {}); });
    // A wrong choice that is hard to refute must leave work for the next.
    const Solver::Allowance allowance(context.solver, Solver::reduced_budget);
    const auto is_ruled_out = [&](Term fault) {
      Term assumed = context.terms.truth(true);
      for (const Assumption& clause : extended.front().assumptions) assumed &= context.launch.assumption(clause, fault);
      return context.rules_out(fault & assumed);
    };
    if (!clauses.empty() && !extended.empty() && llvm::all_of(faults, is_ruled_out))
      return {concat("if the data allows it, add to the contract of ", quote(contract.name), ": assume ",
                     join(clauses, ", and: assume "))};
  }
  return {otherwise};
}

} // namespace

Advice advise_on_indices(ProofContext& context, Term fault, llvm::ArrayRef<std::string> inputs) {
  // An overflow gets advice of its own, once the indices are in range.
  fault = without_any_wraps(fault);
  if (context.rules_out(fault & context.launch.assumptions(fault))) return {large_advice, true};
  std::vector<std::vector<std::string>> choices;
  // An offset may also lie at the end.
  for (const std::string& clause : range_clauses(context.launch, inputs, {" <= ", " < "})) choices.push_back({clause});
  return advise(context, fault, choices, "test the index in the kernel, or link without --no-guard");
}

Advice advise_on_repeats(ProofContext& context, Term fault, llvm::ArrayRef<std::string> inputs) {
  const std::string element = unused_name(context.launch.contract, "v");
  std::vector<std::vector<std::string>> choices;
  for (const std::string& input : inputs) {
    choices.push_back({concat("distinct(", input, ')')});
    choices.push_back({concat("ascending(", input, ')')});
    choices.push_back(
        {concat("ascending(", input, ')'), concat("all(", element, " in ", input, ": ", element, " >= 0)")});
  }
  // Different indices may overflow to one place.
  for (const std::string& input : inputs)
    for (const std::string& range : range_clauses(context.launch, input, " < "))
      for (const char* kind : {"distinct(", "ascending("}) choices.push_back({concat(kind, input, ')'), range});
  // The race is found, so the rest of the proof's budget is of no use.
  context.solver.begin(context.launch.facts);
  context.solver.reduce_budget();
  const Term when_small = fault & context.launch.is_ordinary(modest_size, Launch::Strides::Any);
  return advise(context, {without_any_wraps(fault), when_small}, choices,
                "use atomics, or say why the data rules it out: trust races \"reason\"");
}

} // namespace ferrule::proof
