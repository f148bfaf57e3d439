// The commands of the `ferrule` program.
#pragma once

#include "abi/module.hpp"
#include "bindings/cli/command_line.hpp"

namespace ferrule::cli {

Command inspect_command();
Command run_command();
Command tune_command();
Command doctor_command();

/// For standard error, in the form that the command line has asked for.
std::string spell_diagnostic(const Diagnostic& diagnostic, bool as_json);

// These need the compiler. In a build of the runtime alone, without_compiler.cpp replaces with_compiler.cpp.
std::vector<Command> compiler_commands();
std::vector<Flag> source_flags();
/// Those of nvcc's flags that a command takes beside the source flags.
std::size_t measure_source_flag(std::span<const std::string> words);
Command check_command();
Command conform_command();

struct Inspected {
  Module module;
  /// Contracts that have no verdicts.
  std::vector<std::string> drafts;
  std::vector<std::string> remarks;
};
Inspected inspect_sources(const CommandLine& line, bool with_code);

struct Finding {
  std::string subject;
  std::string text;
  /// Whether Ferrule cannot work without the part that is missing.
  bool is_fatal = false;
};
std::vector<Finding> examine_compiler();

} // namespace ferrule::cli
