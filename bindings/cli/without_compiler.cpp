// For a build of the runtime alone, which runs and inspects modules that were linked elsewhere.
#include "bindings/cli/commands.hpp"

namespace ferrule::cli {

std::vector<Command> compiler_commands() { return {}; }

std::vector<Flag> source_flags() { return {}; }

std::size_t measure_source_flag(std::span<const std::string> /*words*/) { return 0; }

Inspected inspect_sources(const CommandLine& line, bool /*with_code*/) {
  line.fail("this build has no compiler, and inspects only modules");
}

std::vector<Finding> examine_compiler() { return {{"compiler", "not in this build"}}; }

} // namespace ferrule::cli
