// What goes into a proof and what comes out, as bytes.
#include "abi/support/text.hpp"
#include "linker/analysis/extraction.hpp"
#include "linker/checks/symbolic/prover.hpp"

#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Support/FormatVariadic.h>

namespace ferrule::proof {
namespace {

constexpr auto flags = std::to_array<std::pair<llvm::StringLiteral, bool ProofResult::*>>({
    {"assumes_whole_warps", &ProofResult::assumes_whole_warps},
    {"assumes_no_races", &ProofResult::assumes_no_races},
    {"was_executed", &ProofResult::was_executed},
    {"has_proper_divisors", &ProofResult::has_proper_divisors},
});

/// The functions that it calls, and those whose code it has.
llvm::SetVector<llvm::StringRef> names_in(const llvm::Function& function) {
  llvm::SetVector<llvm::StringRef> names;
  llvm::DenseSet<const llvm::DILocation*> seen;
  for (const llvm::Instruction& instruction : llvm::instructions(function)) {
    if (const llvm::Function* callee = direct_callee(instruction)) names.insert(callee->getName());
    for (const llvm::DILocation* place = instruction.getDebugLoc(); place != nullptr && seen.insert(place).second;
         place = place->getInlinedAt())
      names.insert(place->getScope()->getSubprogram()->getName());
  }
  return names;
}

} // namespace

ProofTask::ProofTask(const Program& program, const Interfaces& interfaces, const std::string& symbol,
                     const InlinedCopy& copy, Goals goals)
    : symbol(symbol), bitcode(extract_as_bitcode(copy.ir())), goals(std::move(goals)) {
  this->interfaces.add(*interfaces.find(symbol));
  for (const llvm::StringRef name : names_in(copy.ir()))
    if (const Interface* known = interfaces.find(name)) this->interfaces.add(*known);
  for (const Interface* callee : copy.callees) {
    Interface& own = this->interfaces.add(*callee);
    for (const llvm::GlobalValue* value : reachable_from({program.functions.at(callee->symbol).ir}))
      if (llvm::isa<llvm::GlobalVariable>(value)) own.variables.insert(value->getName().str());
  }
}

std::string ProofTask::fingerprint() const {
  return concat(join(goals.open, " ", [](Property property) { return to_string(property); }), '\n',
                goals.are_bounds_excused, goals.may_be_guarded, goals.is_guarding, symbol.size(), ':', symbol,
                bitcode.size(), ':', bitcode, interfaces.fingerprint());
}

std::string ProofResult::encode() const {
  llvm::json::Object object;
  for (const auto& [name, flag] : flags) object[name] = this->*flag;
  for (const auto& [property, outcome] : outcomes) object[llvm::StringRef(to_string(property))] = outcome.to_json();
  return llvm::formatv("{0}", llvm::json::Value(std::move(object)));
}

std::optional<ProofResult> ProofResult::decode(llvm::StringRef text) {
  const auto value = llvm::expectedToOptional(llvm::json::parse(text));
  const llvm::json::Object* object = value ? value->getAsObject() : nullptr;
  if (object == nullptr) return std::nullopt;
  ProofResult result;
  for (const auto& [name, flag] : flags) {
    if (!object->getBoolean(name)) return std::nullopt;
    result.*flag = *object->getBoolean(name);
  }
  for (const auto& [index, name] : llvm::enumerate(property_names)) {
    const llvm::json::Value* encoded = object->get(name);
    if (encoded == nullptr) continue;
    auto outcome = Outcome::from_json(*encoded);
    if (!outcome) return std::nullopt;
    result.outcomes.emplace(static_cast<Property>(index), std::move(*outcome));
  }
  return result;
}

} // namespace ferrule::proof
