// Reads an input with the frontend for its kind. Each folder beside this file turns one kind into Units.
#pragma once

#include "frontends/context/context.hpp"

namespace ferrule {

bool is_contract_file(const std::string& path);
ContractFiles read_contract_files(const std::vector<std::string>& inputs);

/// Picks the frontend by the file's ending.
std::vector<Unit> read_input(const std::string& path, FrontendContext& context);

} // namespace ferrule
