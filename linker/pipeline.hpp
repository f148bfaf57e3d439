// The linker as a list of passes. pipeline.cpp is the place to start reading.
#pragma once

#include "linker/program/program.hpp"

namespace ferrule {

struct Pass {
  /// Most passes work on the IR alone. The last ones also fill in the module that the link returns.
  template <class Run> Pass(std::string_view name, Run function) : name(name) {
    if constexpr (std::is_invocable_v<Run, Program&>)
      run = [function](Program& program, Module&) { function(program); };
    else
      run = function;
  }

  /// It follows "LLVM could not" in an error, and is shown by --timings.
  std::string_view name;
  std::function<void(Program&, Module&)> run;
};

/// Passes that report their errors and go on. If there are any at the end of the phase, the link stops.
using Phase = std::vector<Pass>;

struct Pipeline {
  /// From the units to one merged module.
  std::vector<Phase> merging;
  /// These give its functions their verdicts.
  std::vector<Phase> checking;
  Phase optimisation;
  /// A failure here is one of LLVM or ptxas, and not of a check.
  Phase code_generation;
  Phase finishing;
};
const Pipeline& pipeline();

/// The step before the first pass, which turns the compiled inputs into units.
constexpr std::string_view loading_step = "load inputs";

/// Throws if --print-after names a pass that does not exist.
void check_pass_names(const LinkOptions& options);

} // namespace ferrule
