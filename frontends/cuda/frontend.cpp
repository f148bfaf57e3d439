// CUDA C++ is whatever nvcc compiles. Clang takes nearly all of it, and leaves IR that still has the source's types, so
// it goes first. If it fails, these are tried in turn:
//
//   1. Clang, with the workarounds for nvcc's atomics or for __shared__ objects, if the errors were about those.
//   2. Clang, without the bodies of host functions, since Ferrule does not need them. That is not enough if a launch
//      in one of them instantiates a kernel that the module should have.
//   3. nvcc, whose PTX is lifted like any other.
#include "frontends/cuda/frontend.hpp"

#include "abi/support/files.hpp"
#include "abi/support/text.hpp"
#include "frontends/cuda/action.hpp"
#include "frontends/cuda/compile_commands.hpp"
#include "frontends/cuda/instantiation.hpp"
#include "frontends/cuda/lowering.hpp"
#include "frontends/cuda/nvcc.hpp"
#include "frontends/cuda/shared_objects.hpp"
#include "frontends/ir/promises.hpp"
#include "frontends/ir/target.hpp"
#include "frontends/ir/types.hpp"
#include "frontends/llvm/frontend.hpp"
#include "frontends/ptx/frontend.hpp"

#include <llvm/Transforms/Utils/Cloning.h>

namespace ferrule {
namespace {

/// Erases the variable, and returns the symbol of the function whose address it held.
std::string take_address(llvm::Module& module, const std::string& name) {
  llvm::GlobalVariable* variable = module.getNamedGlobal(name);
  if (variable == nullptr) return "";
  std::string symbol = variable->getInitializer()->stripPointerCasts()->getName().str();
  variable->removeDeadConstantUsers();
  variable->eraseFromParent();
  return symbol;
}

/// Other inputs call a device function by its contract's name.
std::string export_as(const std::string& name, llvm::Function& function, const Contract& contract) {
  llvm::Function* declared = function.getParent()->getFunction(name);
  if (declared == &function) return name;
  if (declared != nullptr && !declared->isDeclaration())
    throw Error(contract.location,
                concat(quote(name), " comes from ", quote(contract.source), ", but is also defined"));
  llvm::ValueToValueMapTy values;
  llvm::Function* copy = llvm::CloneFunction(&function, values);
  copy->setLinkage(llvm::GlobalValue::WeakODRLinkage);
  if (declared != nullptr) {
    declared->replaceAllUsesWith(copy);
    declared->eraseFromParent();
  }
  copy->setName(name);
  return name;
}

/// Gives the unit the file's contracts, and those of the contract files whose `from` names a function of it.
void serve_contracts(Unit& unit, const ClangOutput& parsed, FrontendContext& context,
                     llvm::function_ref<std::string(const std::string& variable)> find_symbol) {
  unit.selects_kernels = true;
  unit.contracts = parsed.contracts;
  for (const auto& [number, request] : llvm::enumerate(parsed.requests)) {
    const std::string symbol = find_symbol(address_variable(number));
    llvm::Function* function = unit.ir->getFunction(symbol);
    if (function == nullptr || function->isDeclaration()) continue;
    const auto own = llvm::find_if(parsed.contracts, [&](const Contract& contract) { return &contract == request; });
    if (own == parsed.contracts.end()) context.served.insert(request);
    Contract& contract = own != parsed.contracts.end() ? unit.contracts[own - parsed.contracts.begin()]
                                                       : unit.contracts.emplace_back(*request);
    contract.symbol =
        contract.is_kernel() || is_kernel(*function) ? symbol : export_as(contract.name, *function, contract);
    const auto described = unit.symbols.find(symbol);
    unit.symbols[contract.symbol] =
        described != unit.symbols.end() ? described->second : Symbol{"", {unit.path}, signature_of(*function)};
  }
}

Unit unit_from_clang(ClangOutput parsed, const CudaSource& source, FrontendContext& context) {
  drop_private_marks(*parsed.module, source.path);
  lower_as_nvcc(*parsed.module, source.options);
  Unit unit = unit_from_ir(std::move(parsed.module), source.path, language::cuda);
  for (const auto& [name, declaration] : parsed.declarations)
    if (unit.ir->getFunction(name) != nullptr) unit.symbols[name] = declaration;
  serve_contracts(unit, parsed, context, [&](const std::string& name) { return take_address(*unit.ir, name); });
  // Private functions were described only in case a `from` exports one.
  std::erase_if(unit.symbols, [&](const auto& entry) {
    const llvm::Function* function = unit.ir->getFunction(entry.first);
    return function == nullptr || function->hasLocalLinkage();
  });
  distrust(unit);
  return unit;
}

Unit unit_from_nvcc(const ClangOutput& parsed, const CudaSource& source, FrontendContext& context) {
  NvccOutput output = run_nvcc(source, parsed.instantiations, context);
  Unit unit = unit_from_ptx(std::move(output.ptx), source.path, context);
  serve_contracts(unit, parsed, context, [&](const std::string& name) { return output.addresses[name]; });
  for (auto& [name, symbol] : unit.symbols) symbol.language = language::cuda_via_nvcc;
  if (limit_registers(*unit.ir, source.options)) unit.ptx.reset();
  return unit;
}

/// Switches on the workarounds that these errors call for. Returns whether any of them is new.
bool learn_from(const std::vector<Diagnostic>& errors, Leniency& leniency) {
  const auto is_about_atomic = [](const Diagnostic& error) {
    return llvm::StringRef(error.headline).contains("'__nv_atomic_");
  };
  const Leniency before = leniency;
  leniency.disguises_shared_objects |= llvm::any_of(errors, is_about_shared_object);
  leniency.declares_atomics |= llvm::any_of(errors, is_about_atomic);
  return leniency != before;
}

const Diagnostic& first_error(const std::vector<Diagnostic>& diagnostics) {
  return *std::ranges::max_element(diagnostics, {}, &Diagnostic::severity);
}

} // namespace

Unit read_cuda(const std::string& path, FrontendContext& context) {
  const CudaSource source{path, read_text_file(path), options_for(path, context)};
  Leniency leniency{.skips_host_bodies = context.options.prefers_nvcc};
  const auto parse = [&] {
    ClangOutput parsed = run_clang(source, leniency, context);
    while (learn_from(parsed.errors, leniency)) parsed = run_clang(source, leniency, context);
    return parsed;
  };
  ClangOutput parsed = parse();
  if (context.options.prefers_nvcc) {
    context.remarks.push_back(quote(path) + " goes through nvcc, since LLVM could not finish the link");
    return unit_from_nvcc(parsed, source, context);
  }
  if (parsed.module != nullptr) return unit_from_clang(std::move(parsed), source, context);

  const Diagnostic in_whole_file = first_error(parsed.errors);
  leniency.skips_host_bodies = true;
  parsed = parse();
  if (parsed.module != nullptr && !parsed.needs_host_bodies) return unit_from_clang(std::move(parsed), source, context);

  const Diagnostic obstacle = parsed.module != nullptr ? in_whole_file : first_error(parsed.errors);
  Note about_nvcc{{}, "nvcc might take this file, but the toolkit in " + context.toolkit.root.string() + " has none"};
  if (has_nvcc(context.toolkit)) {
    Diagnostics refusal;
    std::optional<Unit> unit;
    refusal.attempt([&] { unit = unit_from_nvcc(parsed, source, context); });
    if (unit) {
      context.remarks.push_back(concat(quote(path), " goes through nvcc, since Clang says: ",
                                       to_string(obstacle.location), ": ", obstacle.headline));
      return std::move(*unit);
    }
    about_nvcc = {refusal.all().front().location, "through nvcc: " + refusal.all().front().headline};
  }
  if (parsed.module == nullptr) {
    // An error that nvcc finds on the same line says nothing new.
    if (about_nvcc.location.line != obstacle.location.line || about_nvcc.location.file != obstacle.location.file)
      parsed.errors.back().notes.push_back(about_nvcc);
    throw Error(std::move(parsed.errors));
  }
  context.diagnostics.add(
      {Severity::Warning,
       {path},
       "its host code does not compile, so of its kernel templates the module has only what 'from' instantiates",
       {{obstacle.location, obstacle.headline}, about_nvcc}});
  return unit_from_clang(std::move(parsed), source, context);
}

} // namespace ferrule
