#include "bindings/cli/dispatch.hpp"

#include "abi/installation.hpp"
#include "abi/text.hpp"
#include "bindings/cli/commands.hpp"

#include <algorithm>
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

int dispatch(std::vector<std::string> words) {
  std::vector<Command> commands = compiler_commands();
  commands.insert(commands.end(), {inspect_command(), run_command(), doctor_command()});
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
  if (std::ranges::any_of(words, asks_for_help))
    std::cout << help(*command);
  else
    command->run(CommandLine(*command, std::span(words).subspan(1)));
  if (!std::cout.flush()) throw EnvironmentError("cannot write to standard output");
  return 0;
}

} // namespace
} // namespace ferrule::cli

int ferrule_main(int count, char** words) {
  try {
    return ferrule::cli::dispatch({words + 1, words + count});
  } catch (const ferrule::Error& error) {
    std::cerr << error.what() << '\n';
    return dynamic_cast<const ferrule::EnvironmentError*>(&error) != nullptr ? 2 : 1;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 2;
  }
}
