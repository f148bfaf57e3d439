#include "bindings/cli/python_command.hpp"

#include "abi/support/text.hpp"
#include "frontends/context/toolkit.hpp"

#include <cstdlib>
#include <system_error>
#include <unistd.h>

namespace ferrule::cli {

void run_python_command(const std::filesystem::path& program, std::vector<std::string> first,
                        std::span<const Flag> flags, const CommandLine& line) {
  const std::string python = find_python();
  std::vector<std::string> words = {python, "-B", program};
  words.insert(words.end(), first.begin(), first.end());
  for (const Flag& flag : flags)
    for (const std::string& value : line.all(flag.name))
      words.push_back(flag.value.empty() ? std::string(flag.name) : concat(flag.name, '=', value));
  if (!line.operands().empty()) words.emplace_back("--");
  words.insert(words.end(), line.operands().begin(), line.operands().end());
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  setenv("FERRULE_PYTHON", python.c_str(), 1);
  execv(python.c_str(), arguments.data());
  throw EnvironmentError(concat("cannot run ", quote(python), ": ", std::generic_category().message(errno)));
}

} // namespace ferrule::cli
