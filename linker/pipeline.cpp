#include "linker/pipeline.hpp"

#include "abi/support/text.hpp"
#include "linker/check.hpp"
#include "linker/emit/local_memory.hpp"
#include "linker/emit/passes.hpp"
#include "linker/optimiser/failure_queries.hpp"
#include "linker/optimiser/pass_names.hpp"
#include "linker/optimiser/passes.hpp"
#include "linker/program/ir_dumps.hpp"
#include "linker/resolve/passes.hpp"
#include "linker/verdicts.hpp"

namespace ferrule {
namespace {

Pipeline make_pipeline() {
  const Phase resolution = {
      {"reclaim fault reports", reclaim_fault_reports},
      {"add libdevice", add_libdevice},
      {"resolve symbols", resolve_symbols},
      {"attach contracts", attach_contracts},
      {"drop unnamed kernels", drop_unnamed_kernels},
      {"apply options", apply_options},
      {"admit binaries", admit_binaries},
      {"fit safe calls", fit_safe_calls},
      {"mark safe code", mark_safe_code},
      {"check references", check_references},
      {"open struct parameters", open_struct_parameters},
      {"match signatures", match_signatures},
      {"check variants", check_variants},
      {"check launch shapes", check_launch_shapes},
  };
  // From here on each function has one definition and one logical signature, on which all of its views agree.
  const Phase merging = {
      {"check binary layouts", check_binary_layouts},
      {"choose untouched units", choose_untouched_units},
      {"adapt calls", adapt_calls},
      {"merge units", merge_units},
      {"settle stubs", settle_stubs},
      {"align shared arrays", align_shared_arrays},
  };
  // No pass has yet taken advantage of undefined behaviour: this is the code as it was written.
  const Phase checks = {
      {"check", check_program},
  };
  const Phase strictness = {
      {"refuse trusted",
       [](Program& program) {
         if (program.options.strict) refuse_trusted(program);
       }},
  };
  const Phase optimisation = {
      {"drop inseparable bodies", drop_inseparable_bodies},
      {"describe functions", [](Program& program, Module& module) { module = describe_functions(program); }},
      // From here on the optimiser is told what the checks have established, and nothing else.
      {"settle assumptions", settle_assumptions},
      {"promise launch shapes", promise_launch_shapes},
      {"promise ownership", promise_ownership},
      {"detach binaries", detach_binaries},
      {"prepare failure queries", [](Program& program) { prepare_failure_queries(*program.ir); }},
      {"optimise", optimise},
      {"credit removed checks", credit_removed_checks},
      {"check shared memory", check_shared_memory},
      {"narrow indices", narrow_indices},
      {"steer local atomics", steer_local_atomics},
      {"keep idle loops", keep_idle_loops},
      {"expand fault reports", expand_fault_reports},
  };
  const Phase code_generation = {
      {"emit PTX", emit_images},
      {"assemble", assemble_images},
  };
  const Phase finishing = {
      {"link binaries", link_binaries},
      {"check local memory", [](Program&, Module& module) { check_local_memory(module); }},
  };
  return {{resolution, merging}, {checks, strictness}, optimisation, code_generation, finishing};
}

} // namespace

const Pipeline& pipeline() {
  static const Pipeline only = make_pipeline();
  return only;
}

void check_pass_names(const LinkOptions& options) {
  if (options.print_after.empty()) return;
  std::vector<Phase> phases = pipeline().merging;
  llvm::append_range(phases, pipeline().checking);
  llvm::append_values(phases, pipeline().optimisation, pipeline().code_generation, pipeline().finishing);
  std::vector<std::string> outer = {spell_pass_name(loading_step)};
  for (const Phase& phase : phases)
    for (const Pass& pass : phase) outer.push_back(spell_pass_name(pass.name));
  const std::vector<std::string> inner = optimiser::own_pass_names();
  std::vector<std::string> all = outer;
  llvm::append_range(all, inner);
  for (const std::string& name : options.print_after)
    if (!llvm::is_contained(all, name) && !optimiser::is_llvm_pass(name))
      throw EnvironmentError(
          concat("there is no pass ", quote(name), spelling_hint(name, all)),
          {{{}, "the linker's passes are, in order: " + join(outer, ", ")},
           {{}, concat("inside 'optimise': ", join(inner, ", "), ", and LLVM's own, such as instcombine")}});
}

} // namespace ferrule
