// Decides which contract speaks for each function. One in a `.contract` file, or beside the definition, is the
// function's own. One beside a caller is that caller's view, and serves as the function's own only if there is no
// other.
#include "abi/text.hpp"
#include "linker/passes.hpp"

namespace ferrule {
namespace {

/// Whether `complete` says all that `plain` does, adding only what a producer fills in or the linker infers.
bool completes(const Contract& complete, Contract plain) {
  if (plain.block.empty()) plain.block = complete.block;
  for (auto&& [ours, theirs] : llvm::zip(plain.parameters, complete.parameters))
    if (ours.array && !ours.array->access && theirs.array) ours.array->access = theirs.array->access;
  if (!plain.shared) plain.shared = complete.shared;
  if (!plain.recipe) plain.recipe = complete.recipe;
  // A compiled unit may spell a reason with fewer characters.
  for (auto&& [ours, theirs] : llvm::zip(plain.trusts, complete.trusts)) ours.reason = theirs.reason;
  return to_string(plain) == to_string(complete);
}

class ContractPlacer {
public:
  explicit ContractPlacer(Program& program) : program_(program) {
    for (auto& [symbol, function] : program.functions)
      if (std::string name = plain_name(symbol); name != symbol) by_plain_name_.emplace(std::move(name), &function);
  }

  void run() {
    std::vector<std::pair<LinkedFunction*, const Contract*>> from_callers;
    for (const Unit& unit : program_.units) {
      for (const Contract& contract : unit.contracts) {
        LinkedFunction* function = find(contract, &unit);
        if (function == nullptr) continue;
        const auto view = std::ranges::find(function->views, &unit, &View::unit);
        if (view != function->views.end()) view->contract = &contract;
        if (view == function->views.end() || (view == function->views.begin() && function->is_defined))
          state(*function, contract);
        else
          from_callers.emplace_back(function, &contract);
      }
    }
    for (const Contract& contract : program_.context.contract_files.contracts)
      if (LinkedFunction* function = find(contract, nullptr)) state(*function, contract);
    for (const auto& [function, contract] : from_callers) {
      if (function->has_stated_contract) continue;
      Contract adopted = *contract;
      adopted.recipe.reset();
      state(*function, adopted);
    }
  }

private:
  LinkedFunction* find(const Contract& contract, const Unit* home) {
    if (const auto exact = program_.functions.find(contract.name); exact != program_.functions.end())
      return &exact->second;
    std::vector<LinkedFunction*> matches;
    for (const auto& entry : llvm::make_range(by_plain_name_.equal_range(contract.name)))
      matches.push_back(entry.second);
    const auto is_foreign = [&](const LinkedFunction* match) {
      return std::ranges::find(match->views, home, &View::unit) == match->views.end();
    };
    if (!llvm::all_of(matches, is_foreign)) llvm::erase_if(matches, is_foreign);
    if (matches.size() == 1) return matches.front();
    if (matches.empty()) {
      report_stray(contract, home);
      return nullptr;
    }
    std::vector<Note> notes = {{contract.location, "the contract; name one of them by its symbol"}};
    for (const LinkedFunction* match : matches)
      notes.push_back(
          {match->views.front().symbol->location, concat(quote_symbol(match->symbol), " is ", match->symbol)});
    program_.diagnostics.error(concat(quote(contract.name), " names ", matches.size(), " functions"), std::move(notes));
    return nullptr;
  }

  // A contract file may describe a whole library, so only a missing kernel is an error.
  void report_stray(const Contract& contract, const Unit* home) {
    if (program_.mode == LinkMode::Partial || (home != nullptr && !contract.is_kernel())) return;
    std::vector<std::string> names;
    for (const auto& [symbol, function] : program_.functions)
      if (function.is_defined) names.push_back(plain_name(symbol));
    for (const auto& draft : program_.context.drafts) names.push_back(draft.first);
    program_.diagnostics.add({contract.is_kernel() ? Severity::Error : Severity::Warning, contract.location,
                              concat("no input defines ", quote(contract.name), ", which has a contract",
                                     spelling_hint(contract.name, names))});
  }

  void state(LinkedFunction& function, const Contract& contract) {
    const Symbol& symbol = *function.views.front().symbol;
    if (contract.is_kernel() != function.is_kernel) {
      program_.diagnostics.error(
          concat(quote(contract.name), " is a ", function.is_kernel ? "kernel" : "device function",
                 ", but its contract says ", contract.is_kernel() ? "'kernel'" : "'device'"),
          {{contract.location, "the contract"}, {symbol.location, "the function, in " + symbol.language}});
    } else if (!function.has_stated_contract ||
               (!completes(function.contract, contract) && completes(contract, function.contract))) {
      function.contract = contract;
      function.has_stated_contract = true;
    } else if (!completes(function.contract, contract)) {
      program_.diagnostics.error(
          quote(contract.name) + " has two contracts that differ",
          {{function.contract.location, "one is here"}, {contract.location, "and the other here"}});
    }
  }

  Program& program_;
  std::multimap<std::string, LinkedFunction*> by_plain_name_;
};

} // namespace

void attach_contracts(Program& program) { ContractPlacer(program).run(); }

} // namespace ferrule
