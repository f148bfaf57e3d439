// The passes that make one module of the units, in the order in which driver.cpp runs them. A pass reports to
// program.diagnostics and goes on.
#pragma once

#include "linker/program/program.hpp"

namespace ferrule {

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
void settle_stubs(Program& program);
bool has_binaries(const Program& program);
/// These two give nothing for a function that has nothing to do with machine code.
std::string why_types_are_unseen(const LinkedFunction& function);
std::string why_code_is_unseen(const Program& program, const LinkedFunction& function);
/// Leaves declarations of what machine code defines, and finds what it needs in turn.
void detach_binaries(Program& program);

// safe_calls.cpp
void fit_safe_calls(Program& program);
void mark_safe_code(Program& program);

// liveness.cpp
/// Marks the live functions, and reports what they need and nothing defines.
void check_references(Program& program);
void choose_untouched_units(Program& program);

// struct_parameters.cpp
/// Gives a kernel a parameter for each member of the structs that its recipe fills.
void open_struct_parameters(Program& program);
/// After that pass, true only of a recipe that it has refused.
bool fills_struct(const Contract& contract);

// signatures.cpp
/// Settles each function's logical signature, and each view's recipe.
void match_signatures(Program& program);

// launch_shapes.cpp
void check_launch_shapes(Program& program);

// adapters.cpp
/// Gives each function one IR signature in all units.
void adapt_calls(Program& program);

// merge.cpp
void merge_units(Program& program);

// shared_arrays.cpp
void align_shared_arrays(Program& program);

} // namespace ferrule
