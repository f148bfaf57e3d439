// Which code the module needs, whether all of it is defined, and which units can stay as they came.
#include "abi/support/text.hpp"
#include "frontends/binary/stubs.hpp"
#include "frontends/ir/lines.hpp"
#include "linker/program/proxy_fences.hpp"
#include "linker/resolve/passes.hpp"

#include <llvm/IR/Instruction.h>

namespace ferrule {
namespace {

constexpr std::size_t max_references_shown = 3;

void collect_references(const llvm::Value& value, const GlobalSet& live, std::vector<Note>& notes) {
  for (const llvm::User* user : value.users()) {
    if (const auto* instruction = llvm::dyn_cast<llvm::Instruction>(user)) {
      const llvm::Function* function = instruction->getFunction();
      Note note{location_of(*instruction), "used by " + quote_symbol(function->getName())};
      if (live.contains(function) && !llvm::is_contained(notes, note)) notes.push_back(std::move(note));
    } else if (const auto* variable = llvm::dyn_cast<llvm::GlobalValue>(user)) {
      const std::string& path = variable->getParent()->getModuleIdentifier();
      const bool is_table = variable->getName() == binary::table_name(path);
      notes.push_back({{path}, "used by " + (is_table ? "this machine code" : quote_symbol(variable->getName()))});
    } else {
      collect_references(*user, live, notes);
    }
  }
}

/// Why a definition that the user may have meant does not count.
std::optional<Note> explain_near_miss(const Program& program, const std::string& symbol) {
  const std::string plain = plain_name(symbol);
  for (const auto& [other, function] : program.functions) {
    if (!function.is_defined || plain_name(other) != plain) continue;
    const Location& location = function.definition().symbol->location;
    if (other == plain)
      return Note{location, concat(quote(other), " is defined with C linkage; declare it extern \"C\"")};
    return Note{location, concat(quote_symbol(other), " is defined with C++ linkage",
                                 symbol == plain ? "; define it extern \"C\"" : "")};
  }
  for (const Unit& unit : program.units)
    for (const llvm::GlobalValue& value : unit.ir->global_values())
      if (value.hasLocalLinkage() && plain_name(value.getName()) == plain)
        return Note{
            {unit.path},
            concat(quote(plain), " is private to this file (nvcc exports device functions only with -rdc=true)")};
  if (program.context.drafts.contains(symbol))
    return Note{{}, "a Python function has this name, but needs a contract to be compiled"};
  return std::nullopt;
}

void report_undefined(Program& program, const std::string& symbol, std::vector<Note> notes) {
  std::ranges::sort(notes, {}, [](const Note& note) {
    return std::tie(note.location.file, note.location.line, note.location.column);
  });
  if (const std::size_t count = notes.size(); count > max_references_shown + 1) {
    notes.resize(max_references_shown);
    notes.push_back({{}, concat("and in ", count - max_references_shown, " more places")});
  }
  std::vector<std::string> names;
  for (const auto& definition : program.definitions) names.push_back(plain_name(definition.getKey()));
  llvm::sort(names);
  const auto near_miss = explain_near_miss(program, symbol);
  if (near_miss) notes.push_back(*near_miss);
  for (const Unit& unit : program.units)
    if (!near_miss && unit.machine_code && !unit.machine_code->is_relocatable)
      notes.push_back({{unit.path}, "this cubin exports only kernels (nvcc exports more with -rdc=true)"});
  program.diagnostics.error(
      concat(quote_symbol(symbol), " is not defined", near_miss ? "" : spelling_hint(plain_name(symbol), names)),
      std::move(notes));
}

/// Whether a second copy of the unit's code, in another image, could tell that it is one.
bool has_state(const Unit& unit) {
  return llvm::any_of(unit.ir->globals(), [](const llvm::GlobalVariable& variable) {
    return variable.getAddressSpace() == 1 && !variable.use_empty() && !variable.getName().starts_with("$str");
  });
}

} // namespace

void check_references(Program& program) {
  std::vector<llvm::GlobalValue*> roots;
  for (const auto& [symbol, function] : program.functions)
    if (function.is_defined &&
        (function.is_kernel || function.has_stated_contract || program.mode == LinkMode::Partial))
      roots.push_back(function.definition().ir);
  // A cubin is linked whole.
  for (const Unit& unit : program.units)
    if (llvm::GlobalValue* table = unit.ir->getNamedGlobal(binary::table_name(unit.path))) roots.push_back(table);
  const GlobalSet live = reachable_from(roots, [&](llvm::GlobalValue& value) {
    return value.hasLocalLinkage() ? nullptr : program.definitions.lookup(value.getName());
  });
  std::map<std::string, std::vector<Note>> undefined;
  for (const llvm::GlobalValue* value : live) {
    const std::string symbol = value->getName().str();
    if (value->hasLocalLinkage()) continue;
    if (const auto function = program.functions.find(symbol); function != program.functions.end())
      function->second.is_live = true;
    if (!program.definitions.contains(symbol) && !symbol.starts_with("llvm.") && !is_system_call(symbol) &&
        !is_dynamic_shared(*value))
      collect_references(*value, live, undefined[symbol]);
  }
  if (program.mode == LinkMode::Module)
    for (auto& [symbol, notes] : undefined) report_undefined(program, symbol, std::move(notes));
}

void choose_untouched_units(Program& program) {
  llvm::DenseSet<const llvm::Module*> entangled;
  llvm::DenseSet<const llvm::Module*> exporting;
  for (const Unit& unit : program.units) {
    for (const llvm::GlobalValue& value : unit.ir->global_values()) {
      const llvm::StringRef name = value.getName();
      if (value.hasLocalLinkage() || name.starts_with("llvm.") || is_system_call(name) || is_dynamic_shared(value))
        continue;
      const llvm::GlobalValue* definition = program.definitions.lookup(name);
      if (definition == &value ||
          (value.use_empty() && !value.isDeclaration() && llvm::isa<llvm::GlobalVariable>(value)))
        continue;
      entangled.insert(unit.ir.get());
      if (definition != nullptr) exporting.insert(definition->getParent());
    }
  }
  for (const Unit& unit : program.units)
    if (unit.ptx && !has_safe_code(unit) && !entangled.contains(unit.ir.get()) &&
        !(exporting.contains(unit.ir.get()) && has_state(unit)) && !lacks_proxy_fences(*unit.ir))
      program.untouched.push_back(&unit);
}

} // namespace ferrule
