// A draft has three sources. The frontend reads the launch off the host code (frontends/cuda/launches), a link without
// contracts infers access and element types, and the accesses suggest the shapes (proof/drafts).
//
// The drafts are then linked, so that the verdicts beside them are real. One that is refused loses its guessed shapes
// and is tried again. The user hears of the error either way, since the fault may well be the kernel's.
#include "linker/drafts.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/analyses.hpp"
#include "linker/analysis/inlined_copy.hpp"
#include "linker/check.hpp"
#include "linker/proof/drafts/arrays.hpp"
#include "linker/verdicts.hpp"

namespace ferrule {
namespace {

/// Each costs a proof, and the instances of a template differ little.
constexpr std::size_t max_instances = 4;

struct Draft {
  std::string symbol;
  /// The last is tried next.
  std::vector<Contract> candidates;

  const std::string& name() const { return candidates.front().name; }
  Location origin() const { return {concat("the draft of ", name())}; }
};

bool is_named(const Contract& draft, std::string wanted) {
  std::string source = draft.source;
  std::erase(source, ' ');
  std::erase(wanted, ' ');
  return wanted.empty() || wanted == draft.name || concat("::", source).ends_with("::" + wanted);
}

/// Gives the contract's names their slots.
Contract reparse(const Contract& contract, const Location& origin) {
  return parse_contracts(to_string(contract), origin).front();
}

/// A parameter that only the draft has added needs no declaration once it is an array's extent.
void bind_added_parameters(Contract& contract, std::size_t own) {
  const auto is_extent = [&](const Parameter& added) {
    return llvm::any_of(contract.parameters, [&](const Parameter& other) {
      return other.array && !other.array->optional && llvm::any_of(other.array->extents, [&](const Size& size) {
               return size && size->op == Operator::Name && size->name == added.name;
             });
    });
  };
  for (std::size_t slot = contract.parameters.size(); slot-- > own;)
    if (is_extent(contract.parameters[slot]))
      contract.parameters.erase(contract.parameters.begin() + static_cast<std::ptrdiff_t>(slot));
  if (contract.parameters.size() == own) contract.recipe.reset();
}

class Drafter {
public:
  explicit Drafter(TrialLink link) : link_(link) {}

  Inspection run(const std::string& wanted) {
    link_(
        {},
        [&](Program& program) {
          choose(program, wanted);
          drop_other_kernels(program);
        },
        [&](Program& program) {
          describe(program, wanted);
          guess(program);
        });
    while (!pending_.empty()) try_pending();
    return std::move(result_);
  }

private:
  void choose(const Program& program, const std::string& wanted) {
    std::map<std::string, std::size_t> counts;
    std::vector<std::string> names;
    std::set<std::string> symbols;
    std::vector<std::pair<std::string, Contract>> launched;
    std::vector<std::pair<std::string, Contract>> unlaunched;
    for (const Unit& unit : program.units)
      for (const auto& [symbol, described] : unit.symbols)
        if (described.draft && symbols.insert(symbol).second)
          (described.draft->grid.empty() ? unlaunched : launched).emplace_back(symbol, *described.draft);
    // Dead code instantiates templates too, so the instances that have a launch come first.
    for (auto& [symbol, draft] : llvm::concat<std::pair<std::string, Contract>>(launched, unlaunched)) {
      names.push_back(draft.name);
      if (!is_named(draft, wanted) || ++counts[draft.name] > max_instances) continue;
      if (const std::size_t number = counts[draft.name]; number > 1) draft.name += concat('_', number);
      if (draft.source == draft.name) draft.source.clear();
      if (draft.grid.empty())
        remark("No launch of ", quote(draft.name), " was found, so its draft needs 'block' and 'grid'.");
      pending_.push_back({symbol, {std::move(draft)}});
    }
    if (pending_.empty()) throw Error(concat("no input has a kernel ", quote(wanted), spelling_hint(wanted, names)));
    for (const auto& [name, count] : counts)
      if (count > max_instances)
        remark(quote(name), " has ", count - max_instances, " more instances. --kernel '", name,
               "<...>' drafts any one.");
  }

  void drop_other_kernels(Program& program) const {
    for (Unit& unit : program.units) {
      std::erase_if(unit.symbols, [&](const auto& entry) {
        llvm::Function* kernel = entry.second.draft ? unit.ir->getFunction(entry.first) : nullptr;
        if (kernel == nullptr || std::ranges::count(pending_, entry.first, &Draft::symbol) != 0) return false;
        kernel->removeDeadConstantUsers();
        if (!kernel->use_empty()) return false;
        kernel->eraseFromParent();
        return true;
      });
    }
  }

  /// All but the kernels that get drafts. Their helpers are left out too: a stated contract would only restrict them.
  void describe(Program& program, const std::string& wanted) {
    check_program(program);
    program.diagnostics.throw_if_errors();
    result_.module = describe_functions(program);
    std::erase_if(result_.module.functions, [&](const Function& function) {
      const Body& body = function.bodies.front();
      if (function.is_kernel()) return std::ranges::count(pending_, body.entry, &Draft::symbol) != 0;
      return !wanted.empty() ||
             llvm::any_of(llvm::make_second_range(program.functions), [&](const LinkedFunction& each) {
               return each.contract.name == function.name && !each.has_stated_contract && each.ir != nullptr &&
                      !each.ir->use_empty();
             });
    });
    result_.remarks.insert(result_.remarks.begin(), program.context.remarks.begin(), program.context.remarks.end());
    llvm::append_range(result_.drafts, llvm::make_second_range(program.context.drafts));
  }

  void guess(const Program& program) {
    Interfaces interfaces;
    for (const auto& [symbol, function] : program.functions) interfaces.add(Interface::of(program, function));
    for (Draft& draft : pending_) {
      const LinkedFunction& kernel = program.functions.at(draft.symbol);
      Contract& launch = draft.candidates.front();
      for (auto&& [parameter, inferred] : llvm::zip(launch.parameters, kernel.completed.parameters)) {
        if (!parameter.array || !inferred.array) continue;
        parameter.type = inferred.type;
        parameter.array->access = inferred.array->access;
      }
      Contract shaped = guess_shapes(interfaces, kernel, reparse(launch, draft.origin()));
      bind_added_parameters(shaped, kernel.completed.parameters.size());
      if (to_string(shaped) != to_string(launch)) draft.candidates.push_back(std::move(shaped));
    }
  }

  static Contract guess_shapes(Interfaces& interfaces, const LinkedFunction& kernel, const Contract& launch) {
    Interface stated = *interfaces.find(kernel.symbol);
    stated.contract = stated.completed = launch;
    stated.has_stated_contract = true;
    const Interface& interface = interfaces.add(std::move(stated));
    llvm::PassBuilder builder;
    Analyses analyses(builder);
    const InlinedCopy copy(interfaces, *kernel.ir, analyses.functions);
    return proof::guess_arrays(
        CheckedFunction(interfaces, interface, copy.ir(), CheckedFunction::Form::Inlined, analyses.functions));
  }

  /// Each draft is then accepted, or has one candidate less, or is to be tried again without those that were not.
  void try_pending() {
    std::vector<Contract> contracts;
    for (const Draft& draft : pending_)
      contracts.emplace_back(reparse(draft.candidates.back(), draft.origin())).symbol = draft.symbol;
    std::map<std::string, Diagnostic> refusals;
    Diagnostics errors;
    errors.attempt([&] {
      link_(
          contracts, [&](Program& program) { drop_other_kernels(program); },
          [&](Program& program) { refusals = accept(program); });
    });
    if (!errors.all().empty()) refusals = blame(errors.all());
    for (Draft& draft : pending_)
      if (const auto refusal = refusals.find(draft.symbol); refusal != refusals.end()) retreat(draft, refusal->second);
    std::erase_if(pending_, [](const Draft& draft) { return draft.candidates.empty(); });
  }

  /// Returns the errors of the others, by symbol.
  std::map<std::string, Diagnostic> accept(Program& program) {
    check_program(program);
    const Module module = describe_functions(program);
    std::map<std::string, Diagnostic> refusals;
    for (Draft& draft : pending_) {
      if (const std::optional<Diagnostic>& refusal = program.functions.at(draft.symbol).refusal) {
        refusals.emplace(draft.symbol, *refusal);
        continue;
      }
      llvm::copy_if(module.functions, std::back_inserter(result_.module.functions),
                    [&](const Function& function) { return function.name == draft.name(); });
      draft.candidates.clear();
    }
    return refusals;
  }

  /// For errors before the checks. One that cites no draft counts against all.
  std::map<std::string, Diagnostic> blame(llvm::ArrayRef<Diagnostic> errors) const {
    std::map<std::string, Diagnostic> refusals;
    for (const Diagnostic& error : errors)
      for (const Draft& draft : pending_)
        if (const auto cites = [&](const auto& part) { return part.location.file == draft.origin().file; };
            error.severity == Severity::Error && (cites(error) || llvm::any_of(error.notes, cites)))
          refusals.emplace(draft.symbol, error);
    if (refusals.empty())
      for (const Draft& draft : pending_) refusals.emplace(draft.symbol, errors.back());
    return refusals;
  }

  void retreat(Draft& draft, const Diagnostic& error) {
    const std::string why =
        error.headline + join(error.notes, "", [](const Note& note) {
          return concat("; ", note.location.file.empty() ? "" : to_string(note.location) + ": ", note.text);
        });
    if (draft.candidates.size() == 1) {
      remark("A link refuses the draft of ", quote(draft.name()), ": ", why);
      result_.drafts.push_back(to_string(draft.candidates.back()));
    } else {
      remark("The shapes that were guessed for ", quote(draft.name()), " are left out, since under them: ", why);
    }
    draft.candidates.pop_back();
  }

  template <class... Parts> void remark(const Parts&... parts) { result_.remarks.push_back(concat(parts...)); }

  TrialLink link_;
  std::vector<Draft> pending_;
  Inspection result_;
};

} // namespace

bool needs_drafts(const Program& program) {
  const auto has_kernel = [](const std::vector<Contract>& contracts) {
    return llvm::any_of(contracts, std::mem_fn(&Contract::is_kernel));
  };
  const auto has_draft = [](const Unit& unit) {
    return llvm::any_of(unit.symbols, [](const auto& entry) { return entry.second.draft.has_value(); });
  };
  return llvm::any_of(program.units, has_draft) && !has_kernel(program.context.contract_files.contracts) &&
         llvm::none_of(program.units, [&](const Unit& unit) { return has_kernel(unit.contracts); });
}

Inspection draft_contracts(TrialLink link, const std::string& wanted) { return Drafter(link).run(wanted); }

} // namespace ferrule
