// What the IR of a safe frontend carries for the linker: which instructions are vouched for, what they do to shared
// memory, and where a check reports its failure.
#pragma once

#include "abi/fault.hpp"

#include <llvm/IR/IRBuilder.h>

namespace ferrule {

/// Says of each instruction that it is in bounds and free of races. The mark survives inlining.
void mark_safe(llvm::Function& function, bool is_tile = false);
/// An input cannot say so itself: the marks are made from its notes, if those are believed.
void unmark_safe(llvm::Module& module);
bool is_safe(const llvm::Instruction& instruction);
/// Of such an instruction, also whom it waits for is vouched for, even if it has no model.
bool is_tile_code(const llvm::Instruction& instruction);

/// Nothing is known of which thread makes an `Unowned` access to which element.
enum class SharedUse : std::uint8_t { ReadOwn, WriteOwn, ReadAny, Update, Unowned };

struct SharedAccess {
  llvm::MDNode* array;
  SharedUse use;
};
/// A node that stands for one array.
llvm::MDNode* create_shared_array(llvm::LLVMContext& context, const Location& declaration);
Location declaration_of(const llvm::MDNode& array);
void add_shared_access(llvm::Instruction& instruction, const SharedAccess& access);
llvm::SmallVector<SharedAccess, 1> shared_accesses(const llvm::Instruction& instruction);
bool is_unowned_access(const llvm::Instruction& instruction);
/// Whether safe code's types and phases keep it from racing with others of which that holds.
inline bool is_race_free_by_type(const llvm::Instruction& instruction) {
  return is_safe(instruction) && !is_unowned_access(instruction);
}

/// Gives `to` both kinds of mark that `from` has.
void copy_marks(const llvm::Instruction& from, llvm::Instruction& to);

/// Leaves the builder where it was, after a branch that is taken unless `holds`. Returns the end of that branch.
llvm::Instruction* emit_unless(llvm::IRBuilder<>& ir, llvm::Value* holds);

/// Makes adjacent instructions run only if `condition` holds, and else give zero. Returns the end of that other branch.
llvm::Instruction* predicate(llvm::ArrayRef<llvm::Instruction*> run, llvm::Value* condition);

/// Whether `holds` is true in all threads of the block, or else of the warp.
llvm::CallInst* emit_vote(llvm::IRBuilder<>& ir, llvm::Value* holds, bool of_block);

/// Reports a fault at the builder's source line.
void emit_fault(llvm::IRBuilder<>& ir, llvm::Value* kind, llvm::Value* first, llvm::Value* second,
                llvm::StringRef detail);
/// To the optimiser, a report touches nothing that the kernel can see.
llvm::Function& declare_fault_function(llvm::Module& module);
bool is_fault_report(const llvm::Instruction& instruction);
/// Whether it is the exit of a thread that has reported a panic of Rust's.
bool is_exit_after_panic(const llvm::Instruction& instruction);

/// The address, as an i64, of a string in global memory.
llvm::Constant* global_text(llvm::Module& module, llvm::StringRef text);

} // namespace ferrule
