// The passes that make images and compiled units of the merged module.
#pragma once

#include "linker/program/program.hpp"

namespace ferrule {

// shared_memory.cpp
/// It runs after the optimiser, which has removed the variables that no kernel uses.
void check_shared_memory(Program& program, Module& module);

// images.cpp
void emit_images(Program& program, Module& module);
/// The unit whose PTX goes to ptxas unchanged, if the kernel belongs to one.
const Unit* untouched_unit(const Program& program, const Body& body);

// assembler.cpp
void assemble_images(Program& program, Module& module);

// unit_writer.cpp
std::string write_ptx_unit(Program& program);
std::string write_bitcode_unit(Program& program);

// binary_images.cpp
/// The functions and variables of the sources that must be in one image with the relocatable cubins.
GlobalSet find_joined(const Program& program);
/// Gives the images of machine code their cubins, once ptxas has assembled the sources' share.
void link_binaries(Program& program, Module& module);

} // namespace ferrule
