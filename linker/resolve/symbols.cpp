// Symbol resolution: a strong definition beats weak ones, the first weak one beats the rest, and private names never
// meet.
#include "abi/fault.hpp"
#include "abi/support/text.hpp"
#include "abi/type_match.hpp"
#include "frontends/ir/failure_query.hpp"
#include "frontends/ir/target.hpp"
#include "frontends/ir/types.hpp"
#include "frontends/llvm/frontend.hpp"
#include "linker/resolve/passes.hpp"

#include <llvm/Demangle/Demangle.h>

#include <set>

namespace ferrule {
namespace {

enum class Strength : std::uint8_t { Declared, ForOtherArchitecture, WeakInCubin, Weak, InLibdevice, Strong };

struct Occurrence {
  Unit* unit;
  llvm::GlobalValue* value;

  Note note(std::string_view verb) const {
    const auto symbol = unit->symbols.find(value->getName().str());
    if (symbol == unit->symbols.end()) return {{unit->path}, concat(verb, " here")};
    return {symbol->second.location, concat(verb, " here, in ", symbol->second.language)};
  }
  Note note() const { return note(value->isDeclaration() ? "declared" : "defined"); }

  /// libdevice wins over the weak copies of it that compiled units carry, and what can be checked over machine code.
  Strength strength() const {
    using enum Strength;
    if (value->isDeclaration()) return Declared;
    if (!value->isWeakForLinker() && !value->hasAvailableExternallyLinkage()) return Strong;
    if (unit->machine_code) return unit->machine_code->fits ? WeakInCubin : ForOtherArchitecture;
    return unit->path == language::libdevice ? InLibdevice : Weak;
  }
};

std::string describe_kind(const llvm::GlobalValue& value) {
  if (const auto* function = llvm::dyn_cast<llvm::Function>(&value))
    return is_kernel(*function) ? "a kernel" : "a device function";
  static const std::map<unsigned, std::string> spaces = {{3, "a shared"}, {4, "a constant"}};
  const auto space = spaces.find(value.getAddressSpace());
  return (space == spaces.end() ? "a device" : space->second) + " variable";
}

/// Whether the two can be the same thing. A function's signature is a later pass's business.
bool check_kinds(const Occurrence& chosen, const Occurrence& other, Diagnostics& diagnostics) {
  std::string first = describe_kind(*chosen.value);
  std::string second = describe_kind(*other.value);
  if (first == second && llvm::isa<llvm::GlobalVariable>(chosen.value)) {
    const Type ours = type_of(chosen.value->getValueType(), chosen.value->getDataLayout());
    const Type theirs = type_of(other.value->getValueType(), other.value->getDataLayout());
    if (theirs.size == 0 || !find_mismatch(ours, theirs)) return true;
    first = concat(to_string(ours), " (", plural(ours.size, "byte"), ')');
    second = concat(to_string(theirs), " (", plural(theirs.size, "byte"), ')');
  } else if (first == second) {
    return true;
  }
  diagnostics.error(concat(quote_symbol(chosen.value->getName()), " is ", first, " in ", chosen.unit->path, ", but ",
                           second, " in ", other.unit->path),
                    {chosen.note(), other.note()});
  return false;
}

void add_view(Program& program, const Occurrence& occurrence) {
  auto* ir = llvm::dyn_cast<llvm::Function>(occurrence.value);
  if (ir == nullptr) return;
  const std::string name = ir->getName().str();
  LinkedFunction& function = program.functions[name];
  if (function.views.empty()) {
    function.symbol = name;
    function.is_defined = !ir->isDeclaration();
    function.is_kernel = is_kernel(*ir);
    function.is_weak = occurrence.strength() != Strength::Strong;
  }
  function.views.push_back({occurrence.unit, &occurrence.unit->symbols.at(name), ir, !ir->isDeclaration()});
}

} // namespace

void add_libdevice(Program& program) {
  std::map<FloatModes, std::set<std::string>> wanted;
  for (const Unit& unit : program.units)
    for (const llvm::Function& function : *unit.ir)
      if (function.getName().starts_with("__nv_") && !function.hasLocalLinkage() && !function.use_empty()) {
        const LibdeviceSymbol symbol = LibdeviceSymbol::parse(function.getName());
        wanted[symbol.modes].insert(symbol.name);
      }
  for (const auto& [modes, names] : wanted)
    program.units.push_back(read_libdevice({names.begin(), names.end()}, modes, program.context));
}

void resolve_symbols(Program& program) {
  std::map<std::string, std::vector<Occurrence>> by_name;
  for (Unit& unit : program.units) {
    for (llvm::GlobalValue& value : unit.ir->global_values()) {
      value.removeDeadConstantUsers();
      const bool unused = value.isDeclaration() && value.use_empty();
      if (!value.hasLocalLinkage() && !unused && !value.getName().starts_with("llvm.") && !is_dynamic_shared(value))
        by_name[value.getName().str()].push_back({&unit, &value});
    }
  }
  for (auto& [name, occurrences] : by_name) {
    const auto best = std::ranges::max_element(occurrences, {}, &Occurrence::strength);
    std::rotate(occurrences.begin(), best, best + 1);
    const Occurrence& chosen = occurrences.front();
    if (chosen.strength() != Strength::Declared) program.definitions[name] = chosen.value;
    add_view(program, chosen);
    for (const Occurrence& other : llvm::drop_begin(occurrences)) {
      if (other.strength() == Strength::Strong)
        program.diagnostics.error(quote_symbol(name) + " is defined twice", {chosen.note(), other.note("and")});
      else if (check_kinds(chosen, other, program.diagnostics))
        add_view(program, other);
    }
  }
}

} // namespace ferrule
