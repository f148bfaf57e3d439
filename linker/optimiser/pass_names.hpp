// The names by which --print-after finds the passes inside `optimise`. optimise.cpp defines these functions.
#pragma once

#include <string>
#include <vector>

namespace ferrule::optimiser {

/// Ferrule's own.
std::vector<std::string> own_pass_names();

/// Whether `opt -passes=NAME` would know it.
bool is_llvm_pass(const std::string& name);

} // namespace ferrule::optimiser
