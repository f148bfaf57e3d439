// The phrases that the ownership errors share.
#pragma once

#include "abi/contract.hpp"
#include "abi/support/text.hpp"
#include "linker/ownership/effects.hpp"

namespace ferrule::ownership {

constexpr std::string_view verb(Use use) {
  if (use == Use::Update) return "atomically updates";
  return writes(use) ? "writes through" : "reads through";
}

constexpr std::string_view noun(Use use) {
  if (use == Use::Update) return "the atomic";
  return writes(use) ? "the store" : "the load";
}

constexpr std::string_view limit(Access access) {
  if (access == Access::Atomic) return "it may access only with atomics";
  return access == Access::Read ? "it may only read" : "it may only write";
}

inline Note declared(const Parameter& parameter) {
  return {parameter.location, concat(quote(parameter.name), " is declared ", to_string(parameter.access()))};
}

} // namespace ferrule::ownership
