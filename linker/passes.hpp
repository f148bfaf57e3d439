// The linker's passes, in the order in which driver.cpp runs them. A pass reports to program.diagnostics and goes on.
#pragma once

#include "linker/program.hpp"

namespace ferrule {

// fault_reports.cpp
/// Takes out the body that a compiled unit carries for other linkers.
void reclaim_fault_reports(Program& program);
void expand_fault_reports(Program& program);

// symbols.cpp
void add_libdevice(Program& program);
/// Picks one definition for each name, and gathers each function's views.
void resolve_symbols(Program& program);

// contracts.cpp
void attach_contracts(Program& program);

// variants.cpp
/// A CUDA C++ source with contracts exports only the kernels that they name.
void drop_unnamed_kernels(Program& program);
void apply_options(Program& program);
void check_variants(Program& program);
/// A body for one chip needs an image of its own. Where it can have none, its fallback serves that chip too.
void drop_inseparable_bodies(Program& program);

// binaries.cpp
/// Notes which symbols machine code defines, and refuses a cubin that is for none of the architectures.
void admit_binaries(Program& program);
void check_binary_layouts(Program& program);
/// Once the units are merged. Leaves out what needs a cubin for another architecture.
void settle_stand_ins(Program& program);
void trust_binaries(Program& program);
/// Leaves declarations of what machine code defines, and finds what it needs in turn.
void detach_binaries(Program& program);

// binary_images.cpp
/// Whether it is a variable that kernels could tell a second copy of, in another image.
bool is_shared_state(const llvm::GlobalValue* value);
/// The functions and variables of the sources that must be in one image with the relocatable cubins.
GlobalSet find_joined(const Program& program);
/// Gives the images of machine code their cubins, once ptxas has assembled the sources' share.
void link_binaries(Program& program, Module& module);

// safe_calls.cpp
void fit_safe_calls(Program& program);
void mark_safe_code(Program& program);

// liveness.cpp
/// Marks the live functions, and reports what they need and nothing defines.
void check_references(Program& program);
void choose_untouched_units(Program& program);

// signatures.cpp
/// Settles each function's logical signature, and each view's recipe.
void match_signatures(Program& program);

// launch_shapes.cpp
void check_launch_shapes(Program& program);
void promise_launch_shapes(Program& program);
/// Once only the variables are left that the kernels really use.
void check_shared_memory(Program& program, Module& module);

// adapters.cpp
/// Gives each function one IR signature in all units.
void adapt_calls(Program& program);

// merge.cpp
void merge_units(Program& program);

// ownership/check.cpp
/// Gives each listed function its verdicts, and completes its contract.
void check_ownership(Program& program);

// assumptions.cpp
/// Withdraws the assumptions that were not proved, and gives unwritten variables the values that the proofs took.
void settle_assumptions(Program& program);

// ownership/promises.cpp
void promise_ownership(Program& program);

// verdicts.cpp
void refuse_trusted(Program& program);
/// The reported functions, with no code yet.
Module describe_functions(const Program& program);
/// What was guarded in a kernel is proved if the optimiser has shown that none of its checks can fail.
void credit_removed_checks(const Program& program, Module& module);

// optimise.cpp
/// Removes what the kernels do not reach, and inlines and optimises the rest.
void optimise(Program& program);

// local_atomics.cpp
void steer_local_atomics(Program& program);

// idle_loops.cpp
void keep_idle_loops(Program& program);

// narrowing.cpp
void narrow_indices(Program& program);

// images.cpp
void emit_images(Program& program, Module& module);
void assemble_images(Program& program, Module& module);

// unit_writer.cpp
std::string write_ptx_unit(Program& program);
std::string write_bitcode_unit(Program& program);

} // namespace ferrule
