#include "bindings/embed/host_compiler.hpp"

#include "abi/support/files.hpp"
#include "abi/support/installation.hpp"
#include "abi/support/text.hpp"
#include "frontends/context/toolkit.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Program.h>

namespace ferrule {
namespace {

namespace fs = std::filesystem;

/// $CXX may hold flags, or start with a launcher such as ccache.
std::vector<std::string> host_compiler() {
  const char* chosen = std::getenv("CXX");
  llvm::SmallVector<llvm::StringRef> words;
  llvm::SplitString(chosen != nullptr ? chosen : "", words);
  if (words.empty()) words.push_back("c++");
  const auto program = llvm::sys::findProgramByName(words.front());
  if (!program) throw EnvironmentError(concat("cannot find ", quote(words.front()), "; set CXX to a C++ compiler"));
  std::vector<std::string> command(words.begin(), words.end());
  command.front() = *program;
  return command;
}

std::vector<Note> quote_output(std::string_view output) {
  std::vector<Note> notes;
  for (const std::string_view line : split(output, '\n'))
    if (!line.empty()) notes.push_back({{}, std::string(line)});
  return notes;
}

} // namespace

std::string link_for_host(std::string_view object, const std::vector<std::string>& arguments, std::string_view product,
                          LinkReport& report) {
  std::vector<std::string> command = host_compiler();
  const TemporaryFolder folder;
  const fs::path prefix = installation_prefix();
  const fs::path input = folder.path() / "host.o";
  const fs::path output = folder.path() / product;
  write_file(input, object);

  command.insert(command.end(), {"-std=c++20", "-O2", "-isystem", prefix / "include", "-o", output, input});
  llvm::append_range(command, arguments);
  // The run path is only for the CPU device.
  command.insert(command.end(), {prefix / "lib/libferrule.a", "-ldl", "-pthread", "-Xlinker", "-rpath", "-Xlinker",
                                 prefix / "lib/ferrule"});
  const ProgramResult result = run_program(command);
  if (result.status != 0) {
    std::vector<Note> notes = quote_output(result.output);
    if (product == "program" && result.output.find("undefined") != std::string::npos)
      notes.push_back(
          {{}, "a program needs main(), and other files see a function of a .simt.cpp only if it is __host__"});
    throw Error(concat("the host's compiler cannot make the ", product), std::move(notes));
  }
  if (!result.output.empty())
    report.warnings.push_back({Severity::Warning, {}, "from the host's compiler", quote_output(result.output)});
  return read_file(output);
}

} // namespace ferrule
