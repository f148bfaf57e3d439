// Finds the functions that `from` clauses name in a CUDA C++ source, and has Clang instantiate them.
#pragma once

#include "abi/contract.hpp"
#include "frontends/context/toolkit.hpp"

#include <clang/AST/Decl.h>

#include <span>

namespace ferrule {

/// The variable that holds the address of the function of the contract with this number.
std::string address_variable(std::size_t number);
constexpr const char* address_prefix = "ferrule_from_";

/// A #line directive.
std::string spell_line(const Location& location);

/// Whether the file has a kernel template that these contracts leave to its launches to instantiate: they name it
/// without arguments, or they name no kernel of the file, which then exports them all.
bool needs_implicit_instantiations(const clang::TranslationUnitDecl& file, std::span<const Contract* const> contracts,
                                   const Toolkit& toolkit);

/// Source text that defines those variables, for the contracts whose function the file declares.
std::string write_instantiations(const clang::TranslationUnitDecl& file, std::span<const Contract* const> contracts);

} // namespace ferrule
