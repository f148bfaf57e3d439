// A PTX instruction that the lifter has left as inline assembly. Its text is that one instruction, with the operands
// separated by ", ", and its addresses are its pointer arguments, in order:
//
//   %old = call i32 asm sideeffect "atom.global.add.u32 $0, [$1], 1;", "=r,l,~{memory}"(ptr addrspace(1) %p)
//
// The call carries its opcode as an attribute, which an input cannot forge since the frontends drop it. All else comes
// from the table of opcodes.
#pragma once

#include "frontends/ir/opcodes.hpp"

#include <llvm/IR/Instructions.h>

namespace ferrule {

/// As the table has it, but for the forms that assembly cannot express or that no row covers.
Operation operation_as_assembly(llvm::StringRef opcode);
/// Of a bulk or tensor copy, which else goes from shared to global memory.
bool copies_into_shared(llvm::StringRef opcode);

class Assembly {
public:
  /// Nothing for any other value, such as assembly that could not be lifted.
  static std::optional<Assembly> of(const llvm::Value& value);
  /// For the read of a special register, the opcode is its name: "%warpid".
  static void mark(llvm::CallInst& call, llvm::StringRef opcode);
  static void drop_modifier(llvm::CallInst& call, llvm::StringRef modifier);

  /// With its modifiers: "ld.global.f32".
  llvm::StringRef opcode() const { return opcode_; }
  Operation operation() const { return operation_as_assembly(opcode_); }
  /// The modifier is given without its dot.
  bool has(llvm::StringRef modifier) const;

  /// As they are spelled.
  llvm::SmallVector<llvm::StringRef, 6> operands() const;
  /// The argument or the 32-bit constant that an operand is. Null if it is anything else, or if there is none.
  llvm::Value* value_of(std::size_t operand) const;
  /// Of a tensor copy, innermost first. Each is as value_of() gives it.
  llvm::SmallVector<llvm::Value*, 5> coordinates() const;

  struct Address {
    llvm::Value* pointer;
    Role role;
  };
  llvm::SmallVector<Address, 2> addresses() const;
  /// At each address, for one thread. Zero if the instruction does not say.
  std::uint64_t bytes_accessed() const;

private:
  Assembly(const llvm::CallInst& call, llvm::StringRef opcode) : call_(&call), opcode_(opcode) {}

  llvm::Value* value_spelled(llvm::StringRef text) const;

  const llvm::CallInst* call_;
  llvm::StringRef opcode_;
};

/// Empty unless it is lifted assembly.
llvm::StringRef opcode_of(const llvm::Value& value);
/// What follows "llvm.nvvm." in the name of the intrinsic that `value` calls. Empty for any other value.
llvm::StringRef nvvm_name(const llvm::Value& value);

// A statement of inline PTX that could not be lifted stays as it is, and may have several instructions. If it is known
// to keep to its own registers and labels, it carries their opcodes, which bound what it can do.

/// `is_conditional` says that some of them are predicated, or behind a branch.
void mark_unlifted(llvm::CallInst& call, llvm::ArrayRef<std::string> opcodes, bool is_conditional);
/// Nothing for a statement that has not been marked.
std::optional<Footprint> footprint_of_unlifted(const llvm::CallBase& call);
/// The first opcode in it that has no model. Empty if that is not known.
llvm::StringRef unmodelled_opcode_in(const llvm::CallBase& call);

} // namespace ferrule
