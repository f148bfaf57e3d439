// Gives a value to each operation of foreign code that LLVM leaves undefined for some operands.
#pragma once

#include <llvm/IR/IRBuilder.h>

namespace ferrule {

/// Builds `make`'s code after the instruction, and gives its result to the instruction's existing users.
void follow_with(llvm::Instruction& instruction, llvm::function_ref<llvm::Value*(llvm::IRBuilder<>&)> make);

/// It comes before `drop_promises`, which takes the metadata that tells a `bool` in memory.
void define_booleans(llvm::Function& function);

/// It comes after `drop_promises`, and leaves marks of its own.
void define_operations(llvm::Function& function);
/// Whether it is a `select` whose condition holds only for a divisor that would make a division undefined.
bool is_division_test(const llvm::Instruction& instruction);

/// Leaves no `undef` in its initial value, and no `inbounds` in the addresses there.
void define_contents(llvm::GlobalVariable& variable);

} // namespace ferrule
