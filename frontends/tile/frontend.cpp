// The library has already turned each tile operation into the work of one thread. What it cannot know, because that
// takes the whole program, is settled here.
#include "frontends/tile/frontend.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/simt/frontend.hpp"
#include "frontends/tile/steps.hpp"

#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

namespace ferrule::tile {
namespace {

bool uses_tiles(llvm::Function& function) {
  return llvm::any_of(llvm::instructions(function), [](const llvm::Instruction& instruction) {
    return !marker_of(instruction).empty() && marker_of(instruction) != marker::program;
  });
}

/// The index goes through a shuffle, so that ptxas knows it is warp-uniform and can use uniform registers.
void lower_warp_index(llvm::Function& function) {
  if (simt::find_calls(function, marker::warp).empty()) return;
  llvm::IRBuilder<> ir(function.getContext());
  start_at_entry(ir, function);
  replace_calls(
      function, marker::warp,
      ir.CreateIntrinsic(llvm::Intrinsic::nvvm_shfl_sync_idx_i32,
                         {ir.getInt32(~0U), ir.CreateLShr(emit_thread_index(ir), 5), ir.getInt32(0), ir.getInt32(31)}));
}

class TileDialect : public simt::Dialect {
public:
  explicit TileDialect(Architecture architecture)
      : Dialect{language::tile, "ferrule/tile.hpp", true}, architecture_(architecture) {}

  void expand(llvm::Function& function) const override { generate_wgmma(function); }

  llvm::Function& complete(llvm::Function& inlined, Boundary* boundary, Simplify simplify) const override {
    if (boundary == nullptr || !boundary->symbol.safety) {
      if (uses_tiles(inlined))
        throw Error(location_of(inlined), "a function that works on tiles must be one that can be inlined");
      return inlined;
    }
    Contract& contract = boundary->contract;
    Safety& safety = *boundary->symbol.safety;
    safety.is_tile = true;
    SharedMemory memory(inlined);
    simplify(inlined);
    if (!contract.is_kernel() && !uses_tiles(inlined)) {
      place_programs(inlined, *boundary, {}, false);
      return inlined;
    }
    const bool has_split = !simt::find_calls(inlined, marker::split).empty();
    Schedule schedule{.parts = settle_split(inlined, *boundary, architecture_)};
    if (has_split) simplify(inlined);
    settle_uniformity(inlined, *boundary);
    replace_calls(inlined, marker::together, nullptr);

    // A barrier in an unsafe block would wait for the producer too.
    schedule.has_producer = architecture_ == hopper && contract.is_kernel() && memory.has_rings() &&
                            !safety.unsafe_block && can_have_producer(inlined, *boundary);
    schedule.overlaps_launches = safety.overlaps_launches = can_overlap_launches(inlined, *boundary, architecture_);
    schedule.spreads_warps = are_warps_independent_after_split(inlined);
    schedule.programs_in_cluster = count_programs_in_cluster(inlined, *boundary, schedule);
    memory.plan(inlined, *boundary, architecture_, schedule);
    const RingSet lagging = let_rings_lag(inlined, memory, schedule);
    schedule.is_paired = memory.pair_rings(inlined, find_common_strips(inlined, *boundary, schedule, lagging));

    llvm::Function& function =
        schedule.has_producer ? add_tensor_maps(inlined, *boundary, memory.has_staging_buffer()) : inlined;
    llvm::IRBuilder<> ir(function.getContext());
    replace_calls(function, marker::product, nullptr);
    replace_calls(function, marker::tensor_map, llvm::Constant::getNullValue(ir.getPtrTy()));
    replace_calls(function, marker::has_producer, ir.getInt1(schedule.has_producer));
    replace_calls(function, marker::prefetches, ir.getInt1(schedule.is_light));
    place_programs(function, *boundary, schedule, memory.has_rings());
    llvm::Value* scratch = memory.allocate(function, contract);

    // No optimisation has run since can_have_producer(), so the slice is the one that it checked.
    if (schedule.has_producer) {
      add_producer(function, *boundary, memory, schedule);
    } else if (schedule.overlaps_launches) {
      start_at_entry(ir, function);
      emit_wait_for_previous_kernel(ir, schedule);
    }
    settle_pairs(function, *boundary);
    send_warps_home(function, schedule);
    if (!contract.is_kernel()) {
      contract.collective = {Collective::Scope::Block, {Expression::constant(threads)}, contract.location};
      guard_arguments(function, *boundary, scratch);
    }
    replace_calls(function, marker::agreed,
                  [](llvm::IRBuilder<>&, llvm::CallInst& call) { return call.getArgOperand(0); });
    lower_warp_index(function);
    simplify(function);
    return function;
  }

  std::optional<simt::MarkerInfo> marker_info(const llvm::CallInst& call) const override {
    if (marker_of(call).empty()) return std::nullopt;
    return simt::MarkerInfo{.gives_writable_memory = marker_of(call) != marker::tensor_map};
  }

  /// A loop's condition can depend on other threads only through a scalar that item() has taken from a tile.
  simt::Group group_of(const llvm::Instruction& instruction) const override {
    if (marker_of(instruction) == marker::agreed) return simt::Group::Block;
    const bool may_synchronise = marker_of(instruction) == marker::together || simt::is_import(instruction);
    return may_synchronise ? simt::Group::Unknown : simt::Group::Thread;
  }

  /// Among the consumers only, since the producer warpgroup does not vote.
  Vote emit_vote(llvm::IRBuilder<>& ir, llvm::Value* holds, simt::Group /*group*/) const override {
    llvm::CallInst* ballot = ir.CreateIntrinsic(llvm::Intrinsic::nvvm_barrier_cta_red_and_aligned_count, {},
                                                {ir.getInt32(0), ir.getInt32(threads), holds});
    const llvm::FunctionCallee agreed =
        ballot->getModule()->getOrInsertFunction(marker::agreed, ir.getInt32Ty(), ir.getInt32Ty());
    return {ballot, ir.CreateIsNotNull(ir.CreateCall(agreed, ir.CreateZExt(ballot, ir.getInt32Ty())))};
  }

private:
  Architecture architecture_;
};

} // namespace
} // namespace ferrule::tile

ferrule::Unit ferrule::read_tile(const std::string& path, FrontendContext& context) {
  if (context.architecture < baseline_architecture)
    throw Error(Location{path},
                concat("tile code needs sm_80 or newer, but the target is ", to_string(context.architecture)));
  return simt::read_safe(path, context, tile::TileDialect(context.architecture));
}
