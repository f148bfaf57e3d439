#include "bindings/cli/dispatch.hpp"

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

/// The exit status, and what to say.
std::pair<int, std::string> attempt(std::vector<std::string> words) {
  try {
    return {dispatch(std::move(words)), ""};
  } catch (const Error& error) {
    return {dynamic_cast<const EnvironmentError*>(&error) != nullptr ? 2 : 1, concat(error.what(), '\n')};
  } catch (const std::bad_alloc&) {
    return {2, "error: out of memory\n"};
  } catch (const std::exception& error) {
    return {2, concat("error: ", error.what(), '\n')};
  }
}

} // namespace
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
