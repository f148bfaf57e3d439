#include "linker/checks/obligations.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/arbitrary.hpp"
#include "frontends/ir/fields.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/analysis/inlined_copy.hpp"

#include <llvm/IR/InstIterator.h>
#include <llvm/Support/Base64.h>

namespace ferrule {
namespace {

constexpr char discharged = 'd';
constexpr char open = 'o';

/// Of a call whose callee has been inlined, whose own instructions have obligations too.
void add_marker_obligations(const llvm::Instruction& marker, const Interface& callee, Property property,
                            std::vector<Obligation>& obligations) {
  // Safe code tests its arguments before the call.
  const bool is_foreign = !is_safe(marker);
  const bool needs_contract = property == Property::Bounds && callee.has_stated_contract;
  if ((needs_contract && is_foreign) || (property == Property::Aliasing && is_foreign) ||
      (property == Property::Barriers && callee.contract.collective))
    obligations.push_back({&marker});
  if (needs_contract && callee.bounds == Status::Trusted)
    obligations.push_back({&marker, Obligation::callee_stays_inside});
}

bool can_break(const CheckedFunction& function, const llvm::Instruction& instruction, const Effects& effects,
               Property property) {
  if (effects.unmodelled && function.is_affected(property, instruction, *effects.unmodelled)) return true;
  if (effects.operation == Operation::Call)
    return function.form == CheckedFunction::Form::Modular && !is_fault_report(instruction);
  const auto* exit = llvm::dyn_cast<llvm::ReturnInst>(&instruction);
  return (property == Property::Barriers && (effects.convergence != Convergence::None || uses_mbarrier(effects))) ||
         (property == Property::Initialisation && is_unwritten_variable(&instruction)) ||
         (property == Property::Bounds && is_assumption(instruction)) ||
         (property == Property::Access && exit != nullptr && exit->getReturnValue() != nullptr);
}

/// Why the obligation could not be discharged, if it is that of an instruction without a model.
std::optional<std::string> unmodelled_reason(const CheckedFunction& function, Property property,
                                             const Obligation& obligation) {
  const Effects effects = function.effects(*obligation.instruction);
  const std::optional<Unmodelled>& unmodelled = effects.unmodelled;
  // The prover says itself if it cannot read their descriptors.
  if (is_asynchronous(effects.operation)) return std::nullopt;
  if (!unmodelled || !function.is_affected(property, *obligation.instruction, *unmodelled)) return std::nullopt;
  return unmodelled->reason;
}

// A path or a name need not be UTF-8, but JSON must be.
llvm::json::Value encode(llvm::StringRef text) { return llvm::encodeBase64(text); }
llvm::json::Value encode(const Location& location) {
  return llvm::json::Array{encode(location.file), location.line, location.column};
}

bool decode(const llvm::json::Value& value, std::string& text) {
  std::vector<char> bytes;
  if (!value.getAsString() || llvm::errorToBool(llvm::decodeBase64(*value.getAsString(), bytes))) return false;
  text.assign(bytes.begin(), bytes.end());
  return true;
}

bool decode(const llvm::json::Value& value, Location& location) {
  const llvm::json::Array* parts = value.getAsArray();
  if (parts == nullptr || parts->size() != 3) return false;
  location.line = (*parts)[1].getAsInteger().value_or(0);
  location.column = (*parts)[2].getAsInteger().value_or(0);
  return decode((*parts)[0], location.file);
}

constexpr std::size_t plain_members = 6;

/// Its plain members, and then a location and a text for each note.
llvm::json::Value encode(const Finding& finding) {
  llvm::json::Array parts{static_cast<int>(finding.kind), encode(finding.reason),      encode(finding.location),
                          encode(finding.headline),       encode(finding.advice.text), finding.advice.is_about_launch};
  for (const Note& note : finding.notes) {
    parts.push_back(encode(note.location));
    parts.push_back(encode(note.text));
  }
  return parts;
}

bool decode(const llvm::json::Value& value, Finding& finding) {
  const llvm::json::Array* parts = value.getAsArray();
  if (parts == nullptr || parts->size() < plain_members || parts->size() % 2 != 0 || !parts->front().getAsInteger())
    return false;
  finding.kind = static_cast<Finding::Kind>(*parts->front().getAsInteger());
  for (std::size_t index = plain_members; index < parts->size(); index += 2) {
    Note& note = finding.notes.emplace_back();
    if (!decode((*parts)[index], note.location) || !decode((*parts)[index + 1], note.text)) return false;
  }
  finding.advice.is_about_launch = (*parts)[5].getAsBoolean().value_or(false);
  return decode((*parts)[1], finding.reason) && decode((*parts)[2], finding.location) &&
         decode((*parts)[3], finding.headline) && decode((*parts)[4], finding.advice.text);
}

} // namespace

std::vector<Obligation> obligations_of(const CheckedFunction& function, Property property) {
  std::vector<Obligation> obligations;
  if (property == Property::Signature) return obligations;
  const bool is_about_accesses = llvm::is_contained({Property::Access, Property::Bounds, Property::Races}, property);
  for (const llvm::Instruction& instruction : llvm::instructions(function.ir)) {
    const Effects effects = function.effects(instruction);
    if (const Interface* callee = callee_starting_at(function.interfaces, instruction))
      add_marker_obligations(instruction, *callee, property, obligations);
    if (can_break(function, instruction, effects, property)) obligations.push_back({&instruction});
    for (const auto& [part, access] : llvm::enumerate(effects.accesses))
      if (property == Property::Initialisation && reads(access.kind))
        obligations.push_back({&instruction, static_cast<unsigned>(part)});
    if (!is_about_accesses) continue;
    for (const unsigned part : llvm::seq<unsigned>(effects.accesses.size())) {
      obligations.push_back({&instruction, part});
      // The static check looks at fields as a part of the access.
      if (property == Property::Bounds && function.form == CheckedFunction::Form::Inlined && !is_safe(instruction) &&
          !array_fields_around(effects.accesses[part].address, function.ir.getDataLayout()).empty())
        obligations.push_back({&instruction, Obligation::in_field + part});
    }
  }
  return obligations;
}

bool Findings::was_left_open(Obligation obligation) const {
  const auto found = states_.find({obligation.instruction, obligation.part});
  return found != states_.end() && !found->second;
}

void Findings::add(Finding finding) {
  // One of each of these says all that there is to say.
  if (finding.kind <= Finding::Kind::Assumed && std::ranges::count(all_, finding.kind, &Finding::kind) != 0) return;
  worst_ = std::max(worst_, std::optional(finding.kind));
  all_.push_back(std::move(finding));
}

void Findings::doubt(std::string reason, const llvm::Instruction& place) {
  add(Finding::undecided(std::move(reason), location_of(place)));
}

Outcome Outcome::conclude(const CheckedFunction& function, Property property, const Findings& findings) {
  Outcome outcome;
  outcome.findings_ = findings.all();
  std::optional<Obligation> first_open;
  std::optional<Finding> unmodelled;
  for (const Obligation& obligation : obligations_of(function, property)) {
    const bool is_open = !findings.is_discharged(obligation);
    outcome.states_ += is_open ? open : discharged;
    if (is_open && !first_open) first_open = obligation;
    if (!is_open || unmodelled || function.form == CheckedFunction::Form::Modular) continue;
    if (auto reason = unmodelled_reason(function, property, obligation))
      unmodelled = Finding::undecided(std::move(*reason), location_of(*obligation.instruction));
  }
  // The prover passes over such an instruction. Whatever else it could not decide may well follow from that.
  if (unmodelled) outcome.findings_.insert(outcome.findings_.begin(), std::move(*unmodelled));
  if (first_open && outcome.holds())
    outcome.add(Finding::undecided(
        concat("no check has covered ", first_open->part < Obligation::whole ? "an access" : "an instruction"),
        location_of(*first_open->instruction)));
  return outcome;
}

const Finding* Outcome::worst() const {
  return findings_.empty() ? nullptr : &*std::ranges::max_element(findings_, {}, &Finding::kind);
}

Findings Outcome::discharged_in(const CheckedFunction& function, Property property) const {
  Findings findings;
  const std::vector<Obligation> obligations = obligations_of(function, property);
  if (obligations.size() != states_.size()) return findings;
  for (const auto& [obligation, state] : llvm::zip(obligations, states_))
    if (state == discharged) findings.discharge(obligation);
  return findings;
}

llvm::json::Value Outcome::to_json() const {
  llvm::json::Array parts{states_};
  for (const Finding& finding : findings_) parts.push_back(encode(finding));
  return parts;
}

std::optional<Outcome> Outcome::from_json(const llvm::json::Value& value) {
  const llvm::json::Array* parts = value.getAsArray();
  if (parts == nullptr || parts->empty() || !parts->front().getAsString()) return std::nullopt;
  Outcome outcome;
  outcome.states_ = *parts->front().getAsString();
  for (const llvm::json::Value& part : llvm::drop_begin(*parts))
    if (!decode(part, outcome.findings_.emplace_back())) return std::nullopt;
  if (outcome.holds() && llvm::is_contained(outcome.states_, open)) return std::nullopt;
  return outcome;
}

} // namespace ferrule
