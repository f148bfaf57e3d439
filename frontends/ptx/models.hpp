// The models of PTX instructions: each emits the LLVM IR that does the same.
#pragma once

namespace ferrule::ptx {

class Site;

/// Returns false if the instruction has no model, or none for this form.
bool emit_model(Site& site);

namespace models {

// models_arithmetic.cpp
bool add(Site& site);
bool subtract(Site& site);
bool multiply(Site& site);
bool multiply_add(Site& site);
bool divide(Site& site);
bool absolute(Site& site);
bool negate(Site& site);
bool extremum(Site& site);
bool square_root(Site& site);
bool reciprocal(Site& site);
bool copy_sign(Site& site);

// models_bits.cpp
bool logic(Site& site);
bool shift(Site& site);
bool funnel_shift(Site& site);
bool count_bits(Site& site);
bool reverse_bits(Site& site);
bool extract_field(Site& site);
bool insert_field(Site& site);

// models_simd.cpp
bool simd(Site& site);

// models_values.cpp
bool compare(Site& site);
bool select(Site& site);
bool select_by_sign(Site& site);
bool move(Site& site);
bool convert(Site& site);

// models_memory.cpp
bool convert_address(Site& site);
bool load(Site& site);
bool store(Site& site);
bool allocate(Site& site);
bool save_stack(Site& site);
bool restore_stack(Site& site);

// models_control.cpp
bool branch(Site& site);
bool branch_indexed(Site& site);
bool call(Site& site);
bool leave(Site& site);
bool trap(Site& site);

} // namespace models
} // namespace ferrule::ptx
