// Commands and their flags as tables, from which both parsing and --help follow.
#pragma once

#include "abi/support/diagnostic.hpp"

#include <map>
#include <optional>
#include <span>
#include <string_view>

namespace ferrule::cli {

struct Flag {
  std::string_view name;
  /// What --help calls its value. Empty for a switch.
  std::string_view value;
  std::string_view help;
};

class CommandLine;

struct Command {
  std::string_view name;
  std::string_view summary;
  std::string_view operands;
  std::string_view description;
  std::vector<Flag> flags;
  void (*run)(const CommandLine&);
  /// For the flags of another program: how many of these words make up the one at their front, or zero.
  std::size_t (*measure_foreign_flag)(std::span<const std::string> words) = nullptr;
};

std::string help(const Command& command);

class CommandLine {
public:
  /// Takes `--flag VALUE`, `--flag=VALUE`, `-IVALUE`, and `--` before operands that start with a dash.
  CommandLine(const Command& command, std::span<const std::string> words);

  const std::vector<std::string>& operands() const { return operands_; }
  const std::vector<std::string>& foreign_flags() const { return foreign_flags_; }
  bool has(std::string_view flag) const { return values_.contains(flag); }
  std::vector<std::string> all(std::string_view flag) const;
  /// Refuses a flag that is given twice.
  std::optional<std::string> one(std::string_view flag) const;

  [[noreturn]] void fail(const std::string& message) const;

private:
  const Command& command_;
  std::vector<std::string> operands_;
  std::vector<std::string> foreign_flags_;
  std::map<std::string_view, std::vector<std::string>> values_;
};

/// Refuses to write `output` over one of `inputs`.
void protect_inputs(const CommandLine& line, const std::string& output, const std::vector<std::string>& inputs);

} // namespace ferrule::cli
