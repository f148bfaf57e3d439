// From the merged module to PTX.
#pragma once

#include "linker/program/program.hpp"

namespace ferrule {

/// Changes `module`. LLVM's errors go to the diagnostic handler of its context, and leave the PTX unusable.
std::string generate_ptx(const Program& program, llvm::Module& module, Architecture architecture);

/// For each input that was made for something newer than the target, a note that names both versions.
std::vector<Note> note_newer_inputs(const Program& program);

} // namespace ferrule
