// Machine code in a link. Its stubs go through the checks like any function, and become declarations before the
// optimiser runs. Nothing that reaches one is proved.
#include "abi/support/text.hpp"
#include "frontends/binary/stubs.hpp"
#include "linker/resolve/passes.hpp"

namespace ferrule {
namespace {

const MachineCode* code_of(const Unit& unit) { return unit.machine_code ? &*unit.machine_code : nullptr; }

bool is_binary(const Symbol& symbol) {
  return symbol.language == language::cubin || symbol.language == language::lto_ir;
}

/// Like a stub, a variable brings along all that its cubin needs.
GlobalSet reach_of(const Program& program, llvm::Function& function) {
  return reachable_from({&function}, [&](llvm::GlobalValue& value) -> llvm::GlobalValue* {
    const Unit* unit =
        llvm::isa<llvm::GlobalVariable>(value) ? program.binaries.owners.lookup(value.getName()) : nullptr;
    return unit == nullptr ? nullptr : program.ir->getNamedGlobal(binary::table_name(unit->path));
  });
}

llvm::SetVector<const Unit*> cubins_needed_by(const Program& program, llvm::Function& function) {
  llvm::SetVector<const Unit*> units;
  for (const llvm::GlobalValue* value : reach_of(program, function))
    if (const Unit* unit = program.binaries.owners.lookup(value->getName())) units.insert(unit);
  return units;
}

std::string spell_offers(const MachineCode& code) {
  return join(llvm::make_first_range(code.offers), ", ", [](Architecture offer) { return to_string(offer); });
}

void refuse_if_useless(Program& program, const Unit& unit, const MachineCode& code) {
  const std::vector<Architecture>& targets = program.options.architectures;
  for (const auto& [offer, is_portable] : code.offers)
    for (const Architecture target : targets)
      if (is_portable ? offer.ptx_runs_on(target) : offer.cubin_runs_on(target)) return;
  program.diagnostics.add(
      {Severity::Error,
       {unit.path},
       concat("this is code for ", spell_offers(code), ", but the link is for ",
              join(targets, ", ", [](Architecture target) { return to_string(target); })),
       {{{}, concat("link with --arch ", to_string(code.architecture), ", or compile it for the target")}}});
}

/// A kernel's parameter of 8 bytes may as well be a struct of two floats.
void admit_small_structs(const LinkedFunction& kernel) {
  Signature& signature = kernel.definition().unit->symbols.at(kernel.symbol).signature;
  const Recipe recipe = kernel.contract.effective_recipe();
  for (auto&& [entry, step] : llvm::zip(signature.parameters, recipe))
    if (entry.type.is(Type::Kind::Slot) && step.type.is_aggregate())
      entry.type = Type::bytes(entry.type.size, entry.type.align);
}

void check_offsets(Program& program, const LinkedFunction& kernel, const MachineCode& code) {
  const std::vector<std::uint64_t>& offsets = code.offsets.at(binary::machine_symbol(*kernel.definition().ir).str());
  const Recipe recipe = kernel.contract.effective_recipe();
  std::uint64_t end = 0;
  for (const auto& [index, step, offset] : llvm::enumerate(recipe, offsets)) {
    // Parameters start at an address that is aligned to 16 bytes, and to how many more depends on the GPU.
    const std::uint64_t expected = align_up(end, std::min<std::uint64_t>(step.type.align, 16));
    if (step.type.align > 16 ? offset < expected : offset != expected)
      return program.diagnostics.error(
          concat("parameter ", step.value.op == Operator::Name ? quote(step.value.name) : concat(index + 1), " of ",
                 quote_symbol(kernel.symbol), " is at byte ", expected, " in its contract, but at byte ", offset,
                 " in ", kernel.definition().unit->path),
          {{kernel.contract.location,
            concat("the contract, where it is aligned to ", plural(step.type.align, "byte"))}});
    end = offset + step.type.size;
  }
}

/// No adapter can be put inside machine code, so a call across its edge must be plain C on that side.
void check_convention(Program& program, const LinkedFunction& function, const View& view) {
  const std::string name = quote_symbol(function.symbol);
  if (view.recipe)
    return program.diagnostics.error(
        concat(view.unit->path, " is machine code, so it must have the very parameters of ", name, ", with no recipe"),
        {{function.contract.location, "the function"}});
  const auto is_bytes = [](const Signature::Entry& entry) { return entry.type.is(Type::Kind::Bytes); };
  const bool has_struct =
      function.logical.result.is(Type::Kind::Bytes) || llvm::any_of(function.logical.parameters, is_bytes);
  if (has_struct && function.logical.depth == Signature::Depth::Sizes && function.definition().unit->machine_code &&
      llvm::any_of(function.views, [](const View& other) { return !other.has_body && !other.unit->machine_code; }))
    program.diagnostics.error(concat(name, " needs a contract, since a cubin does not say how its structs are aligned"),
                              {{{view.unit->path}, "defined here"}});
}

/// Why nothing about `function` is established. Empty if it has nothing to do with a binary.
} // namespace

void admit_binaries(Program& program) {
  for (const Unit& unit : program.units) {
    const MachineCode* code = code_of(unit);
    if (code == nullptr) continue;
    if (program.mode == LinkMode::Module) refuse_if_useless(program, unit, *code);
    for (const llvm::GlobalValue& value : unit.ir->global_values())
      if (program.definitions.lookup(value.getName()) == &value) program.binaries.owners[value.getName()] = &unit;
  }
  for (const auto& [symbol, function] : program.functions)
    if (function.is_kernel && function.has_stated_contract && program.binaries.owners.contains(symbol))
      admit_small_structs(function);
}

void check_binary_layouts(Program& program) {
  for (const auto& [symbol, function] : program.functions) {
    for (const View& view : function.views) {
      const MachineCode* code = code_of(*view.unit);
      if (code != nullptr && !function.is_kernel)
        check_convention(program, function, view);
      else if (code != nullptr && function.has_stated_contract && &view == &function.definition())
        check_offsets(program, function, *code);
    }
  }
}

void settle_stubs(Program& program) {
  if (program.binaries.owners.empty()) return;
  for (const auto& [symbol, function] : program.functions)
    if (const Unit* unit = program.binaries.owners.lookup(symbol); unit != nullptr && function.ir != nullptr)
      binary::renew_stub(*function.ir, *unit);
  if (program.mode == LinkMode::Partial) return;

  const std::string target = to_string(program.context.architecture);
  llvm::MapVector<const Unit*, llvm::SetVector<llvm::StringRef>> left_out;
  for (auto& [symbol, function] : program.functions) {
    if (function.ir == nullptr || !function.is_defined) continue;
    const auto needed = cubins_needed_by(program, *function.ir);
    const auto* misfit = llvm::find_if(needed, [](const Unit* unit) { return !code_of(*unit)->fits; });
    if (misfit == needed.end()) continue;
    if (function.is_kernel) left_out[*misfit].insert(function.contract.name);
    if (!program.binaries.owners.contains(symbol)) function.ir->setLinkage(llvm::GlobalValue::InternalLinkage);
    function.is_live = false;
    function.ir = nullptr;
  }
  for (const auto& [unit, kernels] : left_out)
    program.diagnostics.add({Severity::Warning,
                             {unit->path},
                             concat("this is code for ", spell_offers(*code_of(*unit)), ", so the module's part for ",
                                    target, " leaves out ", join(kernels, ", ", quote))});
}

bool has_binaries(const Program& program) {
  return llvm::any_of(program.units, [](const Unit& unit) {
    return unit.machine_code || llvm::any_of(llvm::make_second_range(unit.symbols), is_binary);
  });
}

std::string why_types_are_unseen(const LinkedFunction& function) {
  const auto view = llvm::find_if(function.views, [](const View& each) { return is_binary(*each.symbol); });
  return view != function.views.end() ? concat(view->unit->path, " states only the sizes of its parameters") : "";
}

std::string why_code_is_unseen(const Program& program, const LinkedFunction& function) {
  for (const llvm::GlobalValue* value : reach_of(program, *function.ir)) {
    const auto* code = llvm::dyn_cast<llvm::Function>(value);
    const LinkedFunction* linked = code != nullptr ? program.find(*code) : nullptr;
    const Unit* cubin = program.binaries.owners.lookup(value->getName());
    if (cubin == nullptr && (linked == nullptr || !linked->is_defined || !is_binary(*linked->definition().symbol)))
      continue;
    const char* form = cubin != nullptr ? "machine code" : language::lto_ir;
    if (linked == &function) return concat("its body is ", form);
    return concat(code != nullptr ? "it calls " : "it uses ", quote_symbol(value->getName()), ", which is ",
                  code != nullptr ? "" : "defined by ", form, " in ",
                  (cubin != nullptr ? cubin : linked->definition().unit)->path);
  }
  return "";
}

void detach_binaries(Program& program) {
  Binaries& binaries = program.binaries;
  if (binaries.owners.empty()) return;
  llvm::DenseSet<const Unit*> needed;
  for (const auto& [symbol, function] : program.functions) {
    if (!function.is_kernel || function.ir == nullptr) continue;
    needed.insert_range(cubins_needed_by(program, *function.ir));
    if (binaries.owners.contains(symbol)) binaries.entries[symbol] = binary::machine_symbol(*function.ir);
  }
  binary::remove_stubs(*program.ir);
  for (const Unit& unit : program.units) {
    const MachineCode* code = code_of(unit);
    if (code == nullptr) continue;
    if (llvm::GlobalVariable* table = program.ir->getNamedGlobal(binary::table_name(unit.path)))
      table->eraseFromParent();
    if (!code->is_relocatable || !needed.contains(&unit)) continue;
    binaries.relocatable.push_back(&unit);
    for (const std::string& name : code->references)
      if (!binaries.owners.contains(name) && !is_system_call(name)) binaries.exports.insert(name);
  }
  for (llvm::GlobalVariable& variable : program.ir->globals())
    if (binaries.owners.contains(variable.getName())) variable.setInitializer(nullptr);
}

} // namespace ferrule
