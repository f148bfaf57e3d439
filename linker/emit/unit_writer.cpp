// A partly linked program as one compiled unit. It is not optimised, so that the checks of the final link see the code
// as it was written, and its device functions have C's calling convention, whatever their producer's was.
#include "frontends/context/unit_notes.hpp"
#include "frontends/ptx/frontend.hpp"
#include "linker/emit/codegen.hpp"
#include "linker/emit/passes.hpp"
#include "linker/optimiser/passes.hpp"

#include <llvm/Bitcode/BitcodeWriter.h>

namespace ferrule {
namespace {

/// The notes of the unit that the merged module makes.
Unit describe_merged(const Program& program) {
  Unit unit;
  for (const LinkedFunction* each : program.in_order()) {
    const LinkedFunction& function = *each;
    const std::string& name = function.symbol;
    if (function.ir == nullptr || is_system_call(name)) continue;
    Symbol symbol = *function.views.front().symbol;
    if (!function.is_kernel && function.views.front().recipe) symbol.signature.parameters = function.logical.parameters;
    if (!function.is_kernel && function.logical.result.is(Type::Kind::Void)) symbol.signature.result = {};
    unit.symbols[name] = std::move(symbol);
    if (!function.has_stated_contract) continue;
    Contract& contract = unit.contracts.emplace_back(function.contract);
    if (!function.is_kernel) contract.recipe.reset();
    // The unit has no templates left, so a variant's `from` must name its function by the symbol.
    if (!contract.source.empty() || !contract.symbol.empty() || name.find("__variant") != std::string::npos)
      contract.source = name != contract.name ? name : "";
  }
  return unit;
}

/// The PTX of the only unit, where that can be written out again unchanged.
const Unit* lone_ptx_unit(const Program& program) {
  const auto has_code = [](const Unit& unit) { return !unit.symbols.empty(); };
  if (llvm::count_if(program.units, has_code) != 1) return nullptr;
  const Unit& unit = *llvm::find_if(program.units, has_code);
  const bool is_input = llvm::StringRef(unit.path).ends_with_insensitive(".ptx");
  // Python's producers leave helpers visible, and device functions in their own convention.
  const bool is_plain = llvm::all_of(*program.ir, [&](const llvm::Function& function) {
    const LinkedFunction* linked = program.find(function);
    if (linked != nullptr && !linked->is_kernel && linked->views.front().recipe) return false;
    return is_input || function.isDeclaration() || (linked != nullptr && linked->is_kernel);
  });
  return unit.ptx && is_plain && !has_safe_code(unit) ? &unit : nullptr;
}

} // namespace

std::string write_ptx_unit(Program& program) {
  const Unit notes = describe_merged(program);
  const Unit* lone = lone_ptx_unit(program);
  expand_fault_reports(program);
  const std::string code = lone == nullptr || !lone->ptx
                               ? generate_ptx(program, *program.ir, program.context.architecture)
                               : retarget_ptx(without_notes(lone->ptx->text), lone->ptx->version,
                                              lone->architecture.value_or(baseline_architecture));
  program.diagnostics.throw_if_errors();
  return code + "\n" + notes_as_comments(notes, code);
}

std::string write_bitcode_unit(Program& program) {
  Unit unit = describe_merged(program);
  unit.ir = std::move(program.ir);
  for (llvm::Function& function : *unit.ir)
    if (!function.isDeclaration()) function.addFnAttr("target-cpu", to_string(program.context.architecture));
  write_notes_as_metadata(unit);
  std::string bytes;
  llvm::raw_string_ostream stream(bytes);
  llvm::WriteBitcodeToFile(*unit.ir, stream);
  return bytes;
}

} // namespace ferrule
