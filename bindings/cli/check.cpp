// `ferrule check`. The work is done by the Python package `ferrule.check`.
#include "abi/support/installation.hpp"
#include "bindings/cli/commands.hpp"
#include "bindings/cli/python_command.hpp"

namespace ferrule::cli {
namespace {

constexpr auto flags = std::to_array<Flag>({
    {"-o", "FILE", "link the kernels into this module, for ferrule.serve()"},
    {"--save", "DIR", "write the inferred contracts to DIR"},
    {"--json", "FILE", "write the report as JSON"},
    {"--sarif", "FILE", "write the findings as SARIF"},
    {"--record", "DIR", "only record the launches, into DIR"},
    {"--from", "DIR", "check the recording in DIR, and run no command"},
});

void run_check(const CommandLine& line) {
  // A wheel's package is the installation itself.
  const std::filesystem::path in_wheel = installation_prefix() / "check";
  run_python_command(exists(in_wheel) ? in_wheel : installation_prefix() / "lib/ferrule/python/ferrule/check", {},
                     flags, line);
}

} // namespace

Command check_command() {
  return {
      "check",
      "check the kernels that an unedited Python program launches",
      "[FLAG...] -- COMMAND...",
      "Runs the command, records its launches of Triton, Gluon, Numba, CuPy, Warp, CuTe DSL and TileLang kernels, and\n"
      "proves each one. It then infers a contract for all sizes, and reports what the program has not tried. The exit\n"
      "status is 1 if a launch has a fault, and else 3 if the command has failed by itself.",
      {flags.begin(), flags.end()},
      run_check};
}

} // namespace ferrule::cli
