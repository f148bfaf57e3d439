// A module's description for tools. docs/commands.md lists the fields.
#pragma once

#include "abi/module.hpp"

namespace ferrule {

std::string to_json(const Module& module);
/// On one line.
std::string to_json(const Diagnostic& diagnostic);

} // namespace ferrule
