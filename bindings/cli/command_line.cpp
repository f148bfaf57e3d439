#include "bindings/cli/command_line.hpp"

#include "abi/support/text.hpp"

#include <algorithm>
#include <filesystem>
#include <iomanip>

namespace ferrule::cli {

std::string help(const Command& command) {
  std::string text = concat("usage: ferrule ", command.name, command.operands.empty() ? "" : " ", command.operands,
                            "\n\n", command.description, '\n');
  if (!command.flags.empty()) text += '\n';
  for (const Flag& flag : command.flags)
    text += concat("  ", std::left, std::setw(24), concat(flag.name, ' ', flag.value), flag.help, '\n');
  return text;
}

CommandLine::CommandLine(const Command& command, std::span<const std::string> words) : command_(command) {
  bool only_operands = false;
  for (std::size_t index = 0; index < words.size(); ++index) {
    const std::string& word = words[index];
    if (only_operands || !word.starts_with('-') || word.size() == 1) {
      operands_.push_back(word);
      continue;
    }
    only_operands = word == "--";
    if (only_operands) continue;
    const bool is_long = word.starts_with("--");
    const std::string name = word.substr(0, is_long ? word.find('=') : 2);
    const auto flag = std::ranges::find(command.flags, name, &Flag::name);
    // nvcc's -lineinfo is not our -l.
    const bool is_own = flag != command.flags.end() && (is_long || name == "-I" || name == "-D");
    if (const std::size_t count = is_own || command.measure_foreign_flag == nullptr
                                      ? 0
                                      : command.measure_foreign_flag(words.subspan(index))) {
      std::ranges::copy(words.subspan(index, count), std::back_inserter(foreign_flags_));
      index += count - 1;
      continue;
    }
    if (flag == command.flags.end()) {
      std::vector<std::string> known;
      known.reserve(command.flags.size());
      for (const Flag& other : command.flags) known.emplace_back(other.name);
      fail(concat("unknown flag ", quote(word), spelling_hint(word.substr(0, word.find('=')), known)));
    }
    const bool is_joined = word.size() > name.size();
    if (flag->value.empty() && is_joined) fail(name + " takes no value");
    if (!flag->value.empty() && !is_joined && index + 1 == words.size())
      fail(concat(name, " needs a value: ", name, ' ', flag->value));
    std::string& value = values_[flag->name].emplace_back();
    if (!flag->value.empty()) value = is_joined ? word.substr(name.size() + (is_long ? 1 : 0)) : words[++index];
    // It must keep its place after an -U. To nvcc a plain comma would start another macro.
    if (name == "-D" && !foreign_flags_.empty())
      foreign_flags_.insert(foreign_flags_.end(), {name, join(split(value, ','), "\\,")});
  }
}

std::vector<std::string> CommandLine::all(std::string_view flag) const {
  return has(flag) ? values_.at(flag) : std::vector<std::string>();
}

std::optional<std::string> CommandLine::one(std::string_view flag) const {
  const std::vector<std::string> values = all(flag);
  if (values.size() > 1) fail(concat(flag, " is given twice"));
  return values.empty() ? std::nullopt : std::optional(values.front());
}

void CommandLine::fail(const std::string& message) const {
  throw EnvironmentError(message, {{{}, concat("see 'ferrule ", command_.name, " --help'")}});
}

void protect_inputs(const CommandLine& line, const std::string& output, const std::vector<std::string>& inputs) {
  for (const std::string& input : inputs)
    if (std::error_code missing; std::filesystem::equivalent(output, input, missing))
      line.fail(quote(output) + " is an input, and cannot be an output too");
}

} // namespace ferrule::cli
