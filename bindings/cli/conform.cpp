// `ferrule conform`. The suite is a Python program that drives this command as any user would.
#include "abi/support/installation.hpp"
#include "abi/support/text.hpp"
#include "bindings/cli/commands.hpp"
#include "bindings/cli/python_command.hpp"
#include "frontends/context/toolkit.hpp"

#include <cstdlib>

namespace ferrule::cli {
namespace {

constexpr auto flags = std::to_array<Flag>({
    {"--device", "cpu|cuda[:N]", "where the cases run; by default the first GPU, or else the CPU device"},
    {"--caller", "LIST", "only these rows, such as simt,rust"},
    {"--callee", "LIST", "only these columns"},
    {"--case", "LIST", "only the cases that match, such as 'struct/*,scalar/f16'"},
    {"--frontend", "FILE", "add the frontend that this manifest describes"},
    {"--python", "FRONTEND=PROGRAM", "the interpreter that has this frontend's producer"},
    {"--junit", "FILE", "write the results as JUnit XML"},
    {"--html", "FILE", "write a report in one file"},
    {"--keep", "DIR", "keep the generated files in DIR, and use again what other compilers made there"},
    {"--jobs", "N", "how many links run at once; by default one for each core"},
    {"--list", "", "print the frontends and the cases, and run nothing"},
});

void run_conform(const CommandLine& line) {
  if (!line.operands().empty()) line.fail("'conform' takes no operands");
  // The suite's nvcc is that of the toolkit which links, even if that is NVIDIA's wheels.
  const char* path = std::getenv("PATH");
  setenv("PATH", concat(Toolkit::find().ptxas().parent_path().string(), ':', path != nullptr ? path : "").c_str(), 1);
  run_python_command(installation_prefix() / "lib/ferrule/python/ferrule_conformance",
                     {installation_prefix() / "bin/ferrule"}, flags, line);
}

} // namespace

Command conform_command() {
  return {
      "conform",
      "run the cross-frontend conformance suite",
      "",
      "Has each frontend call each other one over the ABI, compares the results with values worked out beforehand,\n"
      "and prints a matrix. What a language cannot express, or whose producer is not installed, is no pass.",
      {flags.begin(), flags.end()},
      run_conform};
}

} // namespace ferrule::cli
