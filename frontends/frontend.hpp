// Reads an input with the frontend for its kind. Each folder beside this file turns one kind into Units.
#pragma once

#include "frontends/context/context.hpp"
#include "frontends/python/frontend.hpp"

namespace ferrule {

bool is_contract_file(const std::string& path);
ContractFiles read_contract_files(const std::vector<std::string>& inputs);

/// What a frontend reads of the contract files, besides their structs and the contracts that it serves. The cache of
/// compiled inputs relies on this.
enum class ContractUse : std::uint8_t {
  None,
  /// Each contract's kind and name, and the text and location of its `from`.
  Outline,
  /// The contracts of the functions in PythonLog::function_names.
  ByName,
};

struct Frontend {
  std::string_view ending;
  std::vector<Unit> (*read)(const std::string& path, FrontendContext& context, PythonLog& log);
  ContractUse contract_use = ContractUse::None;
  /// It calls fork() without exec(), which is safe only while no other thread holds one of LLVM's locks.
  bool forks = false;
};

/// Picks the frontend by the file's ending. For an unknown ending, `read` throws the error.
const Frontend& find_frontend(const std::string& path);

} // namespace ferrule
