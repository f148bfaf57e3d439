#include "linker/analysis/interface.hpp"

#include "abi/support/text.hpp"

namespace ferrule {
namespace {

/// With its length, so that no two lists of texts run together in the same way.
void append(std::string& fingerprint, std::string_view text) { fingerprint += concat(text.size(), ':', text); }

/// Findings quote these locations.
void append(std::string& fingerprint, const Contract& contract) {
  append(fingerprint, to_string(contract));
  append(fingerprint, describe_variant(contract));
  for (const Parameter& parameter : contract.parameters) append(fingerprint, to_string(parameter.location));
  for (const Expression& requirement : contract.requirements) append(fingerprint, to_string(requirement.location));
}

} // namespace

Interface Interface::of(const Program& program, const LinkedFunction& function) {
  const View& view = function.definition();
  return {.symbol = function.symbol,
          .language = view.symbol->language,
          .location = view.symbol->location,
          .defined_in = function.is_defined ? view.unit->path : "",
          .contract = function.contract,
          .has_stated_contract = function.has_stated_contract,
          .is_kernel = function.is_kernel,
          .is_safe = function.is_safe(),
          .is_libdevice = function.is_defined && function.is_libdevice(),
          .is_reported = function.is_reported(),
          .is_listed = program.is_listed(function),
          .completed = function.completed,
          .bounds = function.verdicts[Property::Bounds].status};
}

std::string Interface::fingerprint() const {
  std::string text =
      concat(has_stated_contract, is_kernel, is_safe, is_libdevice, is_reported, is_listed, to_string(bounds));
  for (const std::string& part : {symbol, language, to_string(location), defined_in}) append(text, part);
  append(text, contract);
  append(text, completed);
  text += concat(variables.size(), ';');
  for (const std::string& variable : variables) append(text, variable);
  return text;
}

Interface& Interfaces::add(Interface interface) {
  std::string symbol = interface.symbol;
  return by_symbol_.insert_or_assign(std::move(symbol), std::move(interface)).first->second;
}

const Interface* Interfaces::find(llvm::StringRef symbol) const {
  const auto found = by_symbol_.find(std::string_view(symbol));
  return found == by_symbol_.end() ? nullptr : &found->second;
}

std::string Interfaces::fingerprint() const {
  std::string text;
  for (const auto& [symbol, interface] : by_symbol_) append(text, interface.fingerprint());
  return text;
}

} // namespace ferrule
