// What follows from the contracts for the set of kernels: which are exported, how they are compiled, and in which order
// the variants of one name stand.
#include "abi/support/text.hpp"
#include "linker/resolve/passes.hpp"

namespace ferrule {

void drop_unnamed_kernels(Program& program) {
  llvm::DenseSet<const Unit*> selective;
  for (const auto& [symbol, function] : program.functions)
    if (function.is_kernel && function.has_stated_contract)
      for (const View& view : function.views)
        if (view.has_body && view.unit->selects_kernels) selective.insert(view.unit);
  std::erase_if(program.functions, [&](auto& entry) {
    const LinkedFunction& function = entry.second;
    const auto is_unwanted = [&](const View& view) {
      view.ir->removeDeadConstantUsers();
      return selective.contains(view.unit) && view.ir->use_empty();
    };
    if (!function.is_kernel || function.has_stated_contract || !llvm::all_of(function.views, is_unwanted)) return false;
    program.definitions.erase(function.symbol);
    for (const View& view : function.views) view.ir->eraseFromParent();
    return true;
  });
}

void apply_options(Program& program) {
  for (const auto& [symbol, function] : program.functions) {
    if (!function.is_defined) continue;
    const View& view = function.definition();
    // Python's producers have taken their own.
    if (llvm::is_contained({"Triton", "Numba", "numba-cuda-mlir", "Warp", "CuTe DSL", "TileLang"},
                           view.symbol->language))
      continue;
    for (const Constant& option : function.contract.options) {
      const Integer value = option.is_number() ? evaluate(option.value).value_or(0) : 0;
      const bool is_registers = option.name == "maxnreg";
      if (view.unit->machine_code) {
        program.diagnostics.add({Severity::Error, option.value.location,
                                 concat(view.unit->path, " is compiled already, so it takes no option")});
      } else if (!function.is_kernel || (!is_registers && option.name != "min_blocks")) {
        program.diagnostics.add({Severity::Error, option.value.location,
                                 concat(view.symbol->language, " has no option ", quote(option.name),
                                        "; its kernels have 'maxnreg' and 'min_blocks'")});
      } else if (value < (is_registers ? 24 : 1) || value > (is_registers ? 255 : 32)) {
        program.diagnostics.add({Severity::Error, option.value.location,
                                 concat(quote(option.name), is_registers ? " is from 24 to 255" : " is from 1 to 32")});
      } else {
        view.ir->addFnAttr(is_registers ? "nvvm.maxnreg" : "nvvm.minctasm", to_string(value));
        view.unit->ptx.reset();
      }
    }
  }
}

void check_variants(Program& program) {
  const LinkedFunction* first = nullptr;
  for (const LinkedFunction* function : program.in_order()) {
    if (!program.is_listed(*function)) continue;
    if (first == nullptr || first->contract.name != function->contract.name) first = function;
    if ((first->is_kernel || function->is_kernel) && !take_same_arguments(first->contract, function->contract))
      program.diagnostics.error(
          concat("the variants of ", quote(first->contract.name),
                 " must have the same parameters, with the same arrays and the same derived sizes"),
          {{first->contract.location, "one is here"}, {function->contract.location, "and another here"}});
  }
}

void drop_inseparable_bodies(Program& program) {
  const auto ties = [&](const llvm::GlobalValue* value) {
    return is_shared_state(value) || program.binaries.owners.contains(value->getName());
  };
  std::erase_if(program.functions, [&](const auto& entry) {
    const LinkedFunction& function = entry.second;
    const Unit* unit = function.definition().unit;
    if (!function.is_kernel || function.ir == nullptr || !unit->is_for_one_chip) return false;
    // A compiled unit has one target.
    const bool is_separable = program.mode == LinkMode::Module && (llvm::is_contained(program.untouched, unit) ||
                                                                   llvm::none_of(reachable_from({function.ir}), ties));
    if (!is_separable) function.ir->eraseFromParent();
    return !is_separable;
  });
}

} // namespace ferrule
