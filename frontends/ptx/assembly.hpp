// Instructions that stay inline assembly, and what the instruction table knows about them.
#pragma once

#include "frontends/ptx/instructions.hpp"

#include <llvm/IR/IRBuilder.h>

namespace ferrule::ptx {

/// Emits the instruction as one inline assembly call. Its address operands become pointer arguments.
void emit_assembly(Site& site);

llvm::Value* emit_register_read(llvm::IRBuilder<>& ir, const std::string& name, unsigned bits);

/// The opcode of a call that one of the above emitted. Empty for any other call.
llvm::StringRef assembly_opcode(const llvm::CallBase& call);

/// Whether that opcode has this modifier, which is given without its dot.
bool has_modifier(const llvm::CallBase& call, llvm::StringRef modifier);
void drop_modifier(llvm::CallInst& call, llvm::StringRef modifier);

/// Its effect. That of any other inline assembly is Unknown.
Effect assembly_effect(const llvm::CallBase& call);

/// Gives a generic atomic, or an ordered load or store, the global state space if its address comes from a kernel's
/// parameter. LLVM does that for its own instructions only.
void narrow_to_global(llvm::CallInst& call);

struct AssemblyAddress {
  /// As in InstructionInfo::roles. Zero if the argument is no address.
  char role = 0;
  std::uint64_t bytes = 0;
};
AssemblyAddress assembly_address(const llvm::CallBase& call, unsigned argument);

} // namespace ferrule::ptx
