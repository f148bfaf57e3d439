// --print-after and --print-after-all: the IR on standard error, in the manner of LLVM's flags of those names.
#pragma once

#include "linker/program/program.hpp"

namespace llvm {
class PassInstrumentationCallbacks;
} // namespace llvm

namespace ferrule {

inline bool dumps_ir(const LinkOptions& options) { return options.prints_after_all || !options.print_after.empty(); }

/// How a pass is named on the command line: "emit-ptx" for "emit PTX".
std::string spell_pass_name(std::string_view pass);

/// If the options ask for this pass, prints the merged module, or each unit if they are not merged yet.
void dump_ir_after(std::string_view pass, const Program& program);

/// Does the same after each pass of an LLVM pipeline, for the function or module that the pass ran on.
void dump_ir_in_pipeline(llvm::PassInstrumentationCallbacks& callbacks, const Program& program);

} // namespace ferrule
