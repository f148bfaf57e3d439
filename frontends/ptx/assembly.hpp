// Emits the instructions that have no model as inline assembly, in the form that frontends/ir/assembly.hpp reads.
#pragma once

#include <llvm/IR/IRBuilder.h>

namespace ferrule::ptx {

class Site;

/// Emits the instruction as one inline assembly call. Its address operands become pointer arguments.
void emit_assembly(Site& site);

llvm::Value* emit_register_read(llvm::IRBuilder<>& ir, const std::string& name, unsigned bits);

} // namespace ferrule::ptx
