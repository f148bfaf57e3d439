// The functions that the tile library declares, and that this frontend replaces once a program is inlined whole.
#pragma once

#include "frontends/simt/lowering.hpp"

namespace ferrule::tile {

/// As in the library's machine.hpp.
constexpr unsigned threads = 256;
constexpr unsigned producer_threads = 128;

namespace marker {
constexpr llvm::StringLiteral prefix = "ferrule.tile.";
/// Requires uniform control flow, and an operand that is uniform.
constexpr llvm::StringLiteral together = "ferrule.tile.together";
/// Returns its operand, which is known to be uniform: all threads have read it from one address.
constexpr llvm::StringLiteral agreed = "ferrule.tile.agreed";
/// The program's index on an axis.
constexpr llvm::StringLiteral program = "ferrule.tile.program";
constexpr llvm::StringLiteral warp = "ferrule.tile.warp";
constexpr llvm::StringLiteral wgmma = "ferrule.tile.wgmma";

/// Shared memory. All uses of the scratch area overlap, and so do those of the staging buffer for TMA stores.
/// Each pipeline has a ring buffer of stages to itself.
constexpr llvm::StringLiteral scratch = "ferrule.tile.scratch";
constexpr llvm::StringLiteral staging_buffer = "ferrule.tile.staging_buffer";
constexpr llvm::StringLiteral ring = "ferrule.tile.ring";
constexpr llvm::StringLiteral stages = "ferrule.tile.stages";
/// An iteration of the ring's pipeline begins.
constexpr llvm::StringLiteral enter = "ferrule.tile.enter";
constexpr llvm::StringLiteral barriers = "ferrule.tile.barriers";
/// Counts a ring's iterations, across programs, modulo twice its stages. That gives the stage and the mbarrier's phase.
constexpr llvm::StringLiteral iteration = "ferrule.tile.iteration";

constexpr llvm::StringLiteral has_producer = "ferrule.tile.has_producer";
constexpr llvm::StringLiteral is_producer = "ferrule.tile.is_producer";
/// These two enclose the code that only the producer runs. The first gives the thread's index in its warpgroup.
constexpr llvm::StringLiteral produce = "ferrule.tile.produce";
constexpr llvm::StringLiteral produced = "ferrule.tile.produced";
/// The address of a TensorMap among the kernel's parameters, or null.
constexpr llvm::StringLiteral tensor_map = "ferrule.tile.tensor_map";
} // namespace marker

/// Empty unless it calls a marker.
inline llvm::StringRef marker_of(const llvm::Value& value) {
  const auto* call = llvm::dyn_cast<llvm::CallInst>(&value);
  const llvm::StringRef name = call != nullptr ? call->getCalledOperand()->getName() : "";
  return name.starts_with(marker::prefix) ? name : "";
}

/// Whether it calls a function of another file with an array, as it would a tile function.
inline bool passes_arrays(const llvm::Instruction& instruction) {
  const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
  const llvm::Function* callee = call != nullptr ? call->getCalledFunction() : nullptr;
  return callee != nullptr && !callee->isIntrinsic() && marker_of(instruction).empty() &&
         llvm::any_of(call->args(), [](const llvm::Value* argument) {
           return llvm::isa<llvm::Argument>(argument) && argument->getType()->isPointerTy();
         });
}

inline std::uint64_t constant_operand(const llvm::CallInst& call, unsigned index) {
  return llvm::cast<llvm::ConstantInt>(call.getArgOperand(index))->getZExtValue();
}

/// Replaces each call by what `make` builds in its place, which is null for a call without a result.
void replace_calls(llvm::Function& function, llvm::StringRef callee,
                   llvm::function_ref<llvm::Value*(llvm::IRBuilder<>&, llvm::CallInst&)> make);
void replace_calls(llvm::Function& function, llvm::StringRef callee, llvm::Value* value);

/// Inline PTX that the optimiser must leave where it is.
llvm::CallInst* emit_ptx(llvm::IRBuilder<>& ir, const std::string& text, const std::string& constraints = "",
                         llvm::ArrayRef<llvm::Value*> operands = {}, llvm::Type* result = nullptr);

/// After the variables of its first block, with the function's own line.
void start_at_entry(llvm::IRBuilder<>& ir, llvm::Function& function);

/// The index of the thread in its block.
llvm::Value* emit_thread_index(llvm::IRBuilder<>& ir);

} // namespace ferrule::tile
