#include "bindings/cli/dispatch.hpp"

#include "abi/module_json.hpp"
#include "abi/support/installation.hpp"
#include "abi/support/interruption.hpp"
#include "abi/support/text.hpp"
#include "bindings/cli/commands.hpp"
#include "bindings/runtime/interrupt.hpp"

#include <algorithm>
#include <csignal>
#include <iomanip>
#include <iostream>

namespace ferrule::cli {
namespace {

std::string overview(const std::vector<Command>& commands) {
  std::string text = "Ferrule links GPU code from several languages into one module, and checks their contracts.\n\n"
                     "usage: ferrule COMMAND [--help]\n       ferrule --version | --prefix\n\n";
  for (const Command& command : commands)
    text += concat("  ", std::left, std::setw(10), command.name, command.summary, '\n');
  return text + "\nExit status: 0 done; 1 the input or the launch was refused, or the kernel faulted; 2 usage or "
                "environment.\n";
}

bool asks_for_help(const std::string& word) { return word == "--help" || word == "-h"; }

/// What follows `--` may be another program's.
bool has_flag(const std::vector<std::string>& words, std::string_view flag) {
  const auto end = std::ranges::find(words, "--");
  return std::find(words.begin(), end, flag) != end;
}

int dispatch(std::vector<std::string> words) {
  std::vector<Command> commands = compiler_commands();
  commands.insert(commands.end(), {inspect_command(), run_command(), tune_command(), doctor_command()});
  if (words.size() > 1 && words[0] == "help") words = {words[1], "--help"};
  if (words.empty() || asks_for_help(words[0]) || words[0] == "help") {
    (words.empty() ? std::cerr : std::cout) << overview(commands);
    return words.empty() ? 2 : 0;
  }
  if (words[0] == "--version") {
    std::cout << "ferrule " FERRULE_VERSION "\n";
    return 0;
  }
  if (words[0] == "--prefix") {
    std::cout << installation_prefix().string() << '\n';
    return 0;
  }
  const auto command = std::ranges::find(commands, words[0], &Command::name);
  if (command == commands.end()) {
    std::vector<std::string> names;
    names.reserve(commands.size());
    for (const Command& known : commands) names.emplace_back(known.name);
    throw EnvironmentError(concat("unknown command ", quote(words[0]), spelling_hint(words[0], names)),
                           {{{}, "the commands are " + join(names, ", ")}});
  }
  if (has_flag(words, "--help") || has_flag(words, "-h"))
    std::cout << help(*command);
  else
    command->run(CommandLine(*command, std::span(words).subspan(1)));
  if (!std::cout.flush()) throw EnvironmentError("cannot write to standard output");
  return 0;
}

/// The exit status, and what to say.
std::pair<int, std::string> attempt(std::vector<std::string> words) {
  const bool as_json = has_flag(words, "--json-diagnostics");
  try {
    return {dispatch(std::move(words)), ""};
  } catch (const Error& error) {
    return {dynamic_cast<const EnvironmentError*>(&error) != nullptr ? 2 : 1,
            join(error.diagnostics(), "", [&](const Diagnostic& each) { return spell_diagnostic(each, as_json); })};
  } catch (const std::bad_alloc&) {
    return {2, "error: out of memory\n"};
  } catch (const std::exception& error) {
    return {2, concat("error: ", error.what(), '\n')};
  }
}

} // namespace

std::string spell_diagnostic(const Diagnostic& diagnostic, bool as_json) {
  return (as_json ? to_json(diagnostic) : to_string(diagnostic)) + '\n';
}

} // namespace ferrule::cli

int ferrule_main(int count, char** words) {
  using namespace ferrule;
  clean_up_on_signals();
  const auto [status, message] = cli::attempt({words + 1, words + count});
  // After a signal this never returns. The error would only be a consequence, such as that a child has died.
  static_cast<void>(Uninterrupted());
  std::cerr << message;
  if (InterruptScope::took_signal()) end_by_signal(SIGINT);
  return status;
}
