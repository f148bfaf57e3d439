// Decides which contract speaks for each function. One in a `.contract` file, or beside the definition, is the
// function's own. One beside a caller is that caller's view, and serves as the function's own only if there is no
// other. Each variant of a kernel gets a function of its own, which is a copy where several describe the same code.
#include "abi/support/text.hpp"
#include "abi/type_match.hpp"
#include "frontends/python/tuning.hpp"
#include "linker/resolve/passes.hpp"

#include <llvm/Demangle/Demangle.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include <set>

namespace ferrule {
namespace {

/// Whether `complete` says all that `plain` does, adding only what a producer fills in or the linker infers.
bool completes(const Contract& complete, Contract plain) {
  if (plain.block.empty()) plain.block = complete.block;
  if (plain.grid.empty() && complete.recipe && !plain.recipe) plain.grid = complete.grid;
  for (auto&& [ours, theirs] : llvm::zip(plain.parameters, complete.parameters))
    if (ours.array && !ours.array->access && theirs.array) ours.array->access = theirs.array->access;
  plain.source = complete.source;
  for (const std::string_view option : tuning_options)
    if (const Constant* used = complete.find_option(option))
      record_tuning(plain, option, evaluate(used->value).value_or(1));
  if (plain.cluster.empty()) plain.cluster = complete.cluster;
  if (!plain.shared) plain.shared = complete.shared;
  if (!plain.recipe) plain.recipe = complete.recipe;
  // A compiled unit may spell a reason with fewer characters.
  for (auto&& [ours, theirs] : llvm::zip(plain.trusts, complete.trusts)) ours.reason = theirs.reason;
  return to_string(plain) == to_string(complete);
}

bool is_same(const Contract& first, const Contract& second) {
  return completes(first, second) || completes(second, first);
}

/// Whether "scale", "ops::scale", "scale<float>" or "scale(float*, int)" can mean this symbol.
bool is_spelling_of(llvm::StringRef wanted, const std::string& symbol) {
  const auto squeeze = [](std::string text) {
    for (std::size_t at = 0; (at = text.find("(anonymous namespace)::")) != std::string::npos;) text.erase(at, 23);
    std::erase(text, ' ');
    return "::" + text;
  };
  const std::string mangled = llvm::StringRef(symbol).split("__intern__").first.split('.').first.str();
  llvm::StringRef whole = wanted;
  whole.consume_front("::");
  std::string name = wanted.contains('(') ? llvm::demangle(mangled) : readable_name(mangled);
  if (name.starts_with("void ")) name.erase(0, 5);
  name = squeeze(name);
  if (!wanted.contains('<') && !wanted.contains('(')) name = name.substr(0, name.find('<'));
  return name.ends_with(squeeze(whole.str()));
}

bool fits_signature(const Contract& contract, const LinkedFunction& function) {
  const auto& physical = function.views.front().symbol->signature.parameters;
  return function.is_kernel == contract.is_kernel() &&
         std::ranges::equal(
             contract.effective_recipe(), physical, [](const RecipeStep& step, const Signature::Entry& entry) {
               return step.kind == RecipeStep::Kind::Struct ? entry.type.is_aggregate()
                                                            : !find_mismatch(step.type, entry.type, Widening::To32Bits);
             });
}

class ContractPlacer {
public:
  explicit ContractPlacer(Program& program) : program_(program) {
    for (auto& [symbol, function] : program.functions)
      if (const std::string name = plain_name(symbol); name != symbol)
        by_plain_name_.emplace(name.substr(0, name.find('<')), &function);
  }

  void run() {
    std::vector<std::pair<LinkedFunction*, const Contract*>> from_callers;
    for (const Unit& unit : program_.units) {
      for (const Contract& contract : unit.contracts) {
        LinkedFunction* function = find_own(contract, &unit);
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
      if (!program_.context.served.contains(&contract))
        if (LinkedFunction* function = find_own(contract, nullptr)) state(*function, contract);
    for (const auto& [function, contract] : from_callers) {
      if (function->has_stated_contract) continue;
      Contract adopted = *contract;
      adopted.recipe.reset();
      state(*function, adopted);
    }
  }

private:
  /// A contract's name and its constants. Contracts that differ in these are not the same, and need no comparing.
  using VariantKey = std::pair<std::string, std::string>;

  /// A kernel that no other variant has taken.
  LinkedFunction* find_own(const Contract& contract, const Unit* home) {
    if (!contract.is_kernel()) return find(contract, home);
    const VariantKey key(contract.name, contract.constants.empty() ? "" : describe_variant(contract));
    if (!contract.source.empty() || home == nullptr)
      for (LinkedFunction* taken : llvm::make_second_range(llvm::make_range(kernels_.equal_range(key))))
        if (homes_[taken] != home && taken->symbol.starts_with(contract.symbol) && is_same(taken->contract, contract))
          return taken;
    LinkedFunction* function = find(contract, home);
    if (function == nullptr || !function->is_kernel || !function->is_defined) return function;
    // Safe code is safe only under its own contract.
    if (function->has_stated_contract && !function->definition().symbol->safety &&
        !is_same(function->contract, contract) &&
        (homes_[function] == home || function->contract.name != contract.name))
      function = &copy(*function);
    if (homes_.try_emplace(function, home).second) kernels_.emplace(key, function);
    function->order = kernels_.size();
    return function;
  }

  LinkedFunction& copy(const LinkedFunction& original) {
    const View& view = original.definition();
    std::string symbol;
    while (symbol.empty() || program_.definitions.contains(symbol) || view.unit->ir->getNamedValue(symbol) != nullptr)
      symbol = concat(original.symbol, "__variant", ++last_numbers_[&original]);
    llvm::ValueToValueMapTy values;
    llvm::Function* ir = llvm::CloneFunction(view.ir, values);
    ir->setName(symbol);
    view.unit->ptx.reset();
    program_.definitions[symbol] = ir;
    const Symbol& described = view.unit->symbols[symbol] = *view.symbol;
    return program_.functions[symbol] = {symbol, {{view.unit, &described, ir, true}}, true, true};
  }

  LinkedFunction* find(const Contract& contract, const Unit* home) {
    const llvm::StringRef wanted = contract.symbol.empty() ? contract.function_name() : contract.symbol;
    if (const auto exact = program_.functions.find(std::string_view(wanted)); exact != program_.functions.end())
      return &exact->second;
    llvm::StringRef plain = wanted.take_until([](char letter) { return letter == '<' || letter == '('; }).trim();
    if (plain.contains("::")) plain = plain.rsplit("::").second;
    std::vector<LinkedFunction*> matches;
    for (const auto& entry : llvm::make_range(by_plain_name_.equal_range(plain.str())))
      if (contract.source.empty() || is_spelling_of(wanted, entry.second->symbol)) matches.push_back(entry.second);
    const auto misfits = [&](const LinkedFunction* match) { return !fits_signature(contract, *match); };
    if (!llvm::all_of(matches, misfits)) llvm::erase_if(matches, misfits);
    const auto is_foreign = [&](const LinkedFunction* match) {
      return std::ranges::find(match->views, home, &View::unit) == match->views.end();
    };
    if (!llvm::all_of(matches, is_foreign)) llvm::erase_if(matches, is_foreign);
    if (matches.size() == 1) return matches.front();
    if (matches.empty()) {
      report_stray(contract, home);
      return nullptr;
    }
    std::vector<Note> notes = {{contract.location, "the contract; name one of them with 'from', or by its symbol"}};
    for (const LinkedFunction* match : matches)
      notes.push_back(
          {match->views.front().symbol->location, concat(quote_symbol(match->symbol), " is ", match->symbol)});
    program_.diagnostics.error(concat(quote(contract.function_name()), " names ", matches.size(), " functions"),
                               std::move(notes));
    return nullptr;
  }

  // A contract file may describe a whole library, so only a missing kernel is an error.
  void report_stray(const Contract& contract, const Unit* home) {
    if (program_.mode == LinkMode::Partial || (home != nullptr && !contract.is_kernel()) ||
        !strays_.insert(contract.name).second)
      return;
    std::vector<std::string> names;
    for (const auto& [symbol, function] : program_.functions)
      if (function.is_defined) names.push_back(plain_name(symbol));
    for (const auto& draft : program_.context.drafts) names.push_back(draft.first);
    program_.diagnostics.add({contract.is_kernel() ? Severity::Error : Severity::Warning, contract.location,
                              concat("no input defines ", quote(contract.function_name()), ", which has a contract",
                                     spelling_hint(contract.function_name(), names))});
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
  /// The number in the name of each function's latest copy.
  std::map<const LinkedFunction*, int> last_numbers_;
  /// The kernels that have contracts, and the unit that each contract came with.
  std::multimap<VariantKey, LinkedFunction*> kernels_;
  std::map<const LinkedFunction*, const Unit*> homes_;
  std::set<std::string> strays_;
};

} // namespace

void attach_contracts(Program& program) { ContractPlacer(program).run(); }

} // namespace ferrule
