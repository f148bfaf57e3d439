// The phrases that the checks' messages share.
#pragma once

#include "abi/contract.hpp"
#include "abi/support/text.hpp"
#include "linker/analysis/checked_function.hpp"

namespace ferrule {

constexpr std::string_view verb(AccessKind kind) {
  if (kind == AccessKind::Update) return "atomically updates";
  return writes(kind) ? "writes through" : "reads through";
}

constexpr std::string_view noun(AccessKind kind) {
  if (kind == AccessKind::Update) return "the atomic";
  return writes(kind) ? "the store" : "the load";
}

constexpr std::string_view limit(Access access) {
  if (access == Access::Atomic) return "it may access only with atomics";
  return access == Access::Read ? "it may only read" : "it may only write";
}

inline Note declared(const Parameter& parameter) {
  return {parameter.location, concat(quote(parameter.name), " is declared ", to_string(parameter.access()))};
}

/// 'x', or "a local array".
std::string describe(const CheckedFunction& function, const llvm::Value* object);

/// "the call, in CUDA C++", at an instruction of `owner`. Code that was inlined there keeps its own language.
Note note_at(const Interfaces& interfaces, const Interface& owner, const llvm::Instruction& instruction,
             std::string_view what);
inline Note note_at(const CheckedFunction& function, const llvm::Instruction& instruction, std::string_view what) {
  return note_at(function.interfaces, function.interface, instruction, what);
}

} // namespace ferrule
