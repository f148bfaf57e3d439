#include "linker/proof/explain/assumptions.hpp"

#include "abi/limits.hpp"
#include "abi/support/text.hpp"

namespace ferrule::proof {
namespace {

constexpr std::size_t max_tries = 16;

/// `name`, unless the contract has another use for it.
std::string unused_name(const Contract& contract, std::string name) {
  while (contract.find_parameter(name) || llvm::is_contained(contract.bound_names, name) ||
         std::ranges::count(contract.constants, name, &Constant::name) != 0)
    name += '_';
  return name;
}

/// The first of the sets of clauses that rules the fault out, where nothing overflows.
Advice advise(ProofContext& context, Term fault, llvm::ArrayRef<std::vector<std::string>> choices,
              const char* otherwise) {
  const Contract& contract = context.launch.contract;
  fault = without_any_wraps(fault);
  for (const std::vector<std::string>& clauses : choices.take_front(max_tries)) {
    const std::string lines = join(clauses, "", [](const std::string& clause) { return "  assume " + clause + '\n'; });
    std::vector<Contract> extended;
    // An array of floats can have no such clause.
    Diagnostics().attempt([&] { extended = parse_contracts(to_string(contract) + lines, {}); });
    if (extended.empty()) continue;
    Term assumed = context.terms.truth(true);
    for (const Assumption& clause : extended.front().assumptions) assumed &= context.launch.assumption(clause, fault);
    if (context.rules_out(fault & assumed))
      return {concat("if the data allows it, add to the contract of ", quote(contract.name), ": assume ",
                     join(clauses, ", and: assume "))};
  }
  return {otherwise};
}

} // namespace

Advice advise_on_indices(ProofContext& context, Term fault, llvm::ArrayRef<std::string> inputs) {
  const Contract& contract = context.launch.contract;
  // The outermost extents are the likeliest.
  std::vector<std::string> extents;
  for (std::size_t axis = 0; axis < max_rank; ++axis) {
    for (const Parameter& parameter : contract.parameters) {
      if (!parameter.array || axis >= parameter.array->extents.size()) continue;
      const Size& extent = parameter.array->extents[axis];
      if (extent && !llvm::is_contained(extents, to_string(*extent))) extents.push_back(to_string(*extent));
    }
  }
  for (const Region& region : context.launch.regions())
    if (const auto bytes = !region.slot && region.layout ? region.layout->axes[0].extent.constant() : std::nullopt)
      extents.push_back(to_string(*bytes / region.element));

  const std::string element = unused_name(contract, "v");
  std::vector<std::vector<std::string>> choices;
  for (const std::string& extent : extents)
    for (const std::string& input : inputs)
      // An offset may also lie at the end.
      for (const char* order : {" <= ", " < "})
        choices.push_back(
            {concat("all(", element, " in ", input, ": 0 <= ", element, " && ", element, order, extent, ')')});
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
  return advise(context, fault, choices, "use atomics, or say why the data rules it out: trust races \"reason\"");
}

} // namespace ferrule::proof
