// The functions that the tile library declares, and that this frontend replaces once a program is inlined whole.
#pragma once

#include "frontends/simt/lowering.hpp"

namespace ferrule::tile {

/// As in the library's machine.hpp.
constexpr unsigned threads = 256;
constexpr unsigned producer_threads = 128;

constexpr Architecture hopper{90, 'a'};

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
/// These only tell that the program writes an array here, or makes a product with so many sums in each thread.
constexpr llvm::StringLiteral write = "ferrule.tile.write";
constexpr llvm::StringLiteral product = "ferrule.tile.product";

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

/// Whether a ring's stages are released an iteration late.
constexpr llvm::StringLiteral lags = "ferrule.tile.lags";

constexpr llvm::StringLiteral has_producer = "ferrule.tile.has_producer";
constexpr llvm::StringLiteral is_producer = "ferrule.tile.is_producer";
/// These two enclose the code that only the producer runs. The first gives the thread's index in its warpgroup.
constexpr llvm::StringLiteral produce = "ferrule.tile.produce";
constexpr llvm::StringLiteral produced = "ferrule.tile.produced";
/// The address of a TensorMap among the kernel's parameters, or null.
constexpr llvm::StringLiteral tensor_map = "ferrule.tile.tensor_map";
/// Whether the producer has yet to wait for the kernel before this one, and whether it prefetches meanwhile.
constexpr llvm::StringLiteral is_first_fill = "ferrule.tile.is_first_fill";
constexpr llvm::StringLiteral prefetches = "ferrule.tile.prefetches";

/// These two enclose a split into so many parts.
constexpr llvm::StringLiteral split = "ferrule.tile.split";
constexpr llvm::StringLiteral joined = "ferrule.tile.joined";
/// The part that a block computes: the turn of the loop over parts, or in a cluster its rank.
constexpr llvm::StringLiteral part = "ferrule.tile.part";
constexpr llvm::StringLiteral is_split_over_cluster = "ferrule.tile.is_split_over_cluster";
/// The block's rank in its cluster: which part is its own, or which of a pair it is.
constexpr llvm::StringLiteral rank = "ferrule.tile.rank";
constexpr llvm::StringLiteral block_of_part = "ferrule.tile.block_of_part";
/// Where a block leaves its part's result.
constexpr llvm::StringLiteral exchange_buffer = "ferrule.tile.exchange_buffer";
/// Ends the warps that go on in another block of the cluster.
constexpr llvm::StringLiteral leave = "ferrule.tile.leave";

/// Whether this launch's blocks work in pairs.
constexpr llvm::StringLiteral has_pairs = "ferrule.tile.has_pairs";
/// Whether they do, and both need the tile that a ring fetches from these coordinates, or any tile of that ring.
constexpr llvm::StringLiteral is_common = "ferrule.tile.is_common";
constexpr llvm::StringLiteral is_paired = "ferrule.tile.is_paired";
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

/// The number of the ring that a marker is about.
std::uint64_t ring_of(const llvm::CallInst& call);

/// Replaces each call by what `make` builds in its place, which is null for a call without a result.
void replace_calls(llvm::Function& function, llvm::StringRef callee,
                   llvm::function_ref<llvm::Value*(llvm::IRBuilder<>&, llvm::CallInst&)> make);
void replace_calls(llvm::Function& function, llvm::StringRef callee, llvm::Value* value);

/// Inline PTX that the optimiser must leave where it is.
llvm::CallInst* emit_ptx(llvm::IRBuilder<>& ir, const std::string& text, const std::string& constraints = "",
                         llvm::ArrayRef<llvm::Value*> operands = {}, llvm::Type* result = nullptr);

std::vector<llvm::ReturnInst*> find_returns(llvm::Function& function);

/// After the variables of its first block, with the function's own line.
void start_at_entry(llvm::IRBuilder<>& ir, llvm::Function& function);

/// The index of the thread in its block.
llvm::Value* emit_thread_index(llvm::IRBuilder<>& ir);
llvm::Value* emit_warp_index(llvm::IRBuilder<>& ir);
llvm::Value* emit_has_pairs(llvm::IRBuilder<>& ir);
/// It publishes no writes.
void emit_cluster_barrier(llvm::IRBuilder<>& ir);

} // namespace ferrule::tile
