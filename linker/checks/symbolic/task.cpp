// What goes into a proof and what comes out, as bytes.
#include "abi/support/text.hpp"
#include "linker/analysis/extraction.hpp"
#include "linker/checks/symbolic/prover.hpp"

#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Support/FormatVariadic.h>

namespace ferrule::proof {
namespace {

constexpr auto flags = std::to_array<std::pair<llvm::StringLiteral, bool Proof::*>>({
    {"assumes_whole_warps", &Proof::assumes_whole_warps},
    {"assumes_no_races", &Proof::assumes_no_races},
    {"assumes_initialisation", &Proof::assumes_initialisation},
    {"orders_stores", &Proof::orders_stores},
    {"was_executed", &Proof::was_executed},
    {"has_proper_divisors", &Proof::has_proper_divisors},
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

llvm::json::Value to_json(const IndexCheck& check) {
  llvm::json::Array indices;
  llvm::json::Array bounds;
  for (const IndexCheck::Index& index : check.indices) {
    indices.push_back(index.instruction);
    bounds.push_back(index.bound);
  }
  return llvm::json::Object{{"instruction", check.instruction},
                            {"part", check.part},
                            {"indices", std::move(indices)},
                            {"bounds", std::move(bounds)},
                            {"mask", check.mask ? llvm::json::Value(check.mask->instruction) : nullptr},
                            {"is_true", check.mask && check.mask->is_true}};
}

bool from_json(const llvm::json::Value& value, IndexCheck& check) {
  llvm::json::Path::Root root;
  llvm::json::ObjectMapper object(value, root);
  std::vector<unsigned> indices;
  std::vector<std::string> bounds;
  std::optional<unsigned> mask;
  bool is_true = false;
  if (!object || !object.map("instruction", check.instruction) || !object.map("part", check.part) ||
      !object.map("indices", indices) || !object.map("bounds", bounds) || !object.map("mask", mask) ||
      !object.map("is_true", is_true) || indices.size() != bounds.size())
    return false;
  for (const auto& [instruction, bound] : llvm::zip(indices, bounds)) check.indices.push_back({instruction, bound});
  if (mask) check.mask = {*mask, is_true};
  return true;
}

llvm::json::Value to_json(const OverflowCheck& check) {
  llvm::json::Array steps;
  for (const auto& [kind, number, operands, size] : check.steps)
    steps.push_back(llvm::json::Object{{"kind", static_cast<unsigned>(kind)},
                                       {"number", number},
                                       {"operands", llvm::json::Array(operands)},
                                       {"size", size}});
  return llvm::json::Object{{"instruction", check.instruction}, {"part", check.part}, {"steps", std::move(steps)}};
}

bool from_json(const llvm::json::Value& value, OverflowCheck& check) {
  llvm::json::Path::Root root;
  llvm::json::ObjectMapper object(value, root);
  if (!object || !object.map("instruction", check.instruction) || !object.map("part", check.part)) return false;
  const llvm::json::Array* encoded = value.getAsObject()->getArray("steps");
  return encoded != nullptr && llvm::all_of(*encoded, [&](const llvm::json::Value& each) {
           OverflowCheck::Step& step = check.steps.emplace_back();
           llvm::json::ObjectMapper fields(each, root);
           unsigned kind = 0;
           const bool is_whole = fields && fields.map("kind", kind) && fields.map("number", step.number) &&
                                 fields.map("operands", step.operands) && fields.map("size", step.size);
           step.kind = static_cast<OverflowCheck::Step::Kind>(kind);
           return is_whole;
         });
}

template <class Check> llvm::json::Array to_json(const std::vector<Check>& checks) {
  llvm::json::Array encoded;
  for (const Check& check : checks) encoded.push_back(to_json(check));
  return encoded;
}

template <class Check> bool from_json(const llvm::json::Array* encoded, std::vector<Check>& checks) {
  return encoded != nullptr &&
         llvm::all_of(*encoded, [&](const llvm::json::Value& each) { return from_json(each, checks.emplace_back()); });
}

llvm::json::Value to_json(const Proof& proof) {
  llvm::json::Object object{{"index_checks", to_json(proof.index_checks)},
                            {"overflow_checks", to_json(proof.overflow_checks)}};
  for (const auto& [name, flag] : flags) object[name] = proof.*flag;
  for (const auto& [property, outcome] : proof.outcomes)
    object[llvm::StringRef(to_string(property))] = outcome.to_json();
  return object;
}

bool from_json(const llvm::json::Object* object, Proof& proof) {
  if (object == nullptr || !from_json(object->getArray("index_checks"), proof.index_checks) ||
      !from_json(object->getArray("overflow_checks"), proof.overflow_checks))
    return false;
  for (const auto& [name, flag] : flags) {
    const std::optional<bool> is_set = object->getBoolean(name);
    if (!is_set) return false;
    proof.*flag = *is_set;
  }
  for (const auto& [index, name] : llvm::enumerate(property_names)) {
    const llvm::json::Value* encoded = object->get(name);
    if (encoded == nullptr) continue;
    auto outcome = Outcome::from_json(*encoded);
    if (!outcome) return false;
    proof.outcomes.emplace(static_cast<Property>(index), std::move(*outcome));
  }
  return true;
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
                goals.are_bounds_excused, goals.is_guarding, goals.has_trust, symbol.size(), ':', symbol,
                bitcode.size(), ':', bitcode, interfaces.fingerprint());
}

std::string ProofResult::encode() const {
  llvm::json::Object object{
      {"always", to_json(always)}, {"limits", llvm::json::Array(limits)}, {"within_limits", to_json(within_limits)}};
  return llvm::formatv("{0}", llvm::json::Value(std::move(object)));
}

std::optional<ProofResult> ProofResult::decode(llvm::StringRef text) {
  const auto value = llvm::expectedToOptional(llvm::json::parse(text));
  const llvm::json::Object* object = value ? value->getAsObject() : nullptr;
  if (object == nullptr) return std::nullopt;
  ProofResult result;
  llvm::json::Path::Root root;
  const bool is_whole = llvm::json::ObjectMapper(*value, root).map("limits", result.limits) &&
                        from_json(object->getObject("always"), result.always) &&
                        from_json(object->getObject("within_limits"), result.within_limits);
  return is_whole ? std::optional(std::move(result)) : std::nullopt;
}

} // namespace ferrule::proof
