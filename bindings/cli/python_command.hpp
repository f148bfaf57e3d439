// A command that is a Python program, which drives `ferrule` as any user would.
#pragma once

#include "bindings/cli/command_line.hpp"

#include <filesystem>

namespace ferrule::cli {

/// Replaces this process. The program gets `first`, then the `flags` that the line has, then its operands.
[[noreturn]] void run_python_command(const std::filesystem::path& program, std::vector<std::string> first,
                                     std::span<const Flag> flags, const CommandLine& line);

} // namespace ferrule::cli
