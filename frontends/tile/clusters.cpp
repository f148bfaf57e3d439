// Decides whether a kernel runs in clusters. There are two reasons for one, and a kernel has at most one of them:
//
// - A *split*, whose parts go to the blocks of a cluster. The library's split.hpp shows how. With large tiles, two
//   programs share the cluster, only so that blocks which read the same strip are neighbours.
// - A *pair* of programs in neighbouring rows, which fetch a common strip only once. See the library's pipeline.hpp.
//
// Both only change where work is done, and are used only where that cannot change what the program does.
#include "frontends/ir/effects.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/tile/steps.hpp"
#include "frontends/tile/uniformity_rules.hpp"

#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/PostDominators.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

namespace ferrule::tile {
namespace {

using llvm::BasicBlock;
using llvm::CallInst;
using llvm::Instruction;
using llvm::Value;

/// Larger ones need a chip that is known to have room for them.
constexpr unsigned portable_cluster_blocks = 8;
/// In each thread, as for a tile of 128 x 128.
constexpr unsigned min_paired_sums = 64;

template <class Neighbours> llvm::SetVector<BasicBlock*> closure(BasicBlock* start, Neighbours neighbours) {
  llvm::SetVector<BasicBlock*> found;
  found.insert_range(neighbours(start));
  for (std::size_t next = 0; next < found.size(); ++next) found.insert_range(neighbours(found[next]));
  return found;
}

/// Whether any instruction that may run after `point` passes the test.
bool any_after(Instruction& point, llvm::function_ref<bool(const Instruction&)> test) {
  return std::any_of(std::next(point.getIterator()), point.getParent()->end(), test) ||
         llvm::any_of(closure(point.getParent(), [](BasicBlock* block) { return llvm::successors(block); }),
                      [&](const BasicBlock* block) { return llvm::any_of(*block, test); });
}

/// Whether it would show if two blocks both ran it, or if they ran it in another order.
bool is_observable(const Instruction& instruction) {
  const auto* call = llvm::dyn_cast<CallInst>(&instruction);
  return marker_of(instruction) == marker::write || simt::is_import(instruction) ||
         (call != nullptr && call->getCalledOperand()->getName() == "vprintf");
}

bool needs_other_warps(const Instruction& instruction) {
  const llvm::StringRef name = marker_of(instruction);
  if (!name.empty()) return name == marker::scratch || name == marker::product;
  return simt::is_import(instruction) ||
         effects_of(const_cast<Instruction&>(instruction)).operation == Operation::Barrier;
}

bool has_large_product(llvm::Function& kernel) {
  return llvm::any_of(simt::find_calls(kernel, marker::product),
                      [](const CallInst* product) { return constant_operand(*product, 0) >= min_paired_sums; });
}

bool fits_cluster(llvm::Function& kernel, const Boundary& boundary, Architecture architecture, unsigned parts) {
  const bool has_grid = !boundary.contract.grid.empty() ||
                        llvm::any_of(boundary.parameters, [](const simt::Passing& each) { return !each.cell.empty(); });
  // The rest is for rearranging tiles.
  const std::uint64_t room =
      (boundary.is_fallback ? architecture.portable_shared() : architecture.max_shared()) * 7 / 8;
  const auto fits = [&](const CallInst* buffer) { return constant_operand(*buffer, 0) <= room; };
  return boundary.contract.is_kernel() && has_grid && architecture.number >= 90 &&
         (parts <= portable_cluster_blocks || architecture == hopper) &&
         !boundary.symbol.safety.value_or(Safety()).unsafe_block &&
         llvm::all_of(simt::find_calls(kernel, marker::exchange_buffer), fits);
}

/// All blocks of the cluster run what comes before the split's end, and any path that goes round it.
bool writes_only_after(CallInst& end) {
  const llvm::DominatorTree dominators(*end.getFunction());
  return !any_after(end, [&](const Instruction& later) { return &later == &end; }) &&
         llvm::all_of(llvm::instructions(end.getFunction()), [&](const Instruction& instruction) {
           return !is_observable(instruction) || dominators.dominates(&end, &instruction);
         });
}

/// A stage is released by all warps of a block, of which some have left by then.
bool fetches_after_exchange(llvm::Function& kernel) {
  return llvm::any_of(simt::find_calls(kernel, marker::leave), [](CallInst* leave) {
    return any_after(*leave, [](const Instruction& later) { return marker_of(later) == marker::ring; });
  });
}

bool is_written_inside_and_used_outside(Instruction& variable, llvm::function_ref<bool(const llvm::User*)> is_inside) {
  llvm::SetVector<llvm::User*> users(variable.user_begin(), variable.user_end());
  bool is_written = false;
  bool is_used = false;
  for (std::size_t next = 0; next < users.size(); ++next) {
    auto& user = *llvm::cast<Instruction>(users[next]);
    // Where its address is kept in memory, we lose sight of it.
    if (const auto* store = llvm::dyn_cast<llvm::StoreInst>(&user);
        store != nullptr && store->getValueOperand()->getType()->isPointerTy())
      return true;
    if (!user.mayReadOrWriteMemory())
      users.insert_range(user.users());
    else if (is_inside(&user))
      is_written |= user.mayWriteToMemory();
    else
      is_used = true;
  }
  return is_written && is_used;
}

/// Whether a part leaves nothing but its result, to the next part or to the code after the split. It could, through a
/// variable that it has captured. The running total is told from those by being in memory, which the markers see to.
bool are_parts_independent(CallInst& start, CallInst& end) {
  llvm::Function& kernel = *start.getFunction();
  const std::vector<CallInst*> parts = simt::find_calls(kernel, marker::part);
  const auto* counter = parts.size() == 1 ? llvm::dyn_cast<llvm::PHINode>(parts[0]->getArgOperand(0)) : nullptr;
  if (counter == nullptr || !llvm::hasSingleElement(counter->getParent()->phis())) return false;

  const llvm::DominatorTree dominators(kernel);
  const auto is_inside = [&](const llvm::User* user) {
    const auto* instruction = llvm::cast<Instruction>(user);
    return dominators.dominates(&start, instruction) && !dominators.dominates(&end, instruction);
  };
  const Value* total = llvm::getUnderlyingObject(end.getArgOperand(0));
  // Here "divergent" is what may differ between parts.
  const Uniformity uniformity(kernel, llvm::PostDominatorTree(kernel),
                              {.is_source = [&](const Instruction& instruction) { return &instruction == parts[0]; },
                               .is_absorbed = [](const llvm::Use&) { return false; }});
  return llvm::all_of(llvm::instructions(kernel), [&](Instruction& instruction) {
    if (llvm::isa<llvm::AllocaInst>(instruction) && &instruction != total)
      return !is_written_inside_and_used_outside(instruction, is_inside);
    return !is_inside(&instruction) || !uniformity.is_divergent(&instruction) ||
           llvm::all_of(instruction.users(), is_inside);
  });
}

} // namespace

unsigned settle_split(llvm::Function& function, const Boundary& boundary, Architecture architecture) {
  const std::vector<CallInst*> starts = simt::find_calls(function, marker::split);
  const std::vector<CallInst*> ends = simt::find_calls(function, marker::joined);
  const auto parts =
      static_cast<unsigned>(starts.size() == 1 && ends.size() == 1 ? constant_operand(*starts[0], 0) : 1);
  const bool is_spread = parts > 1 && fits_cluster(function, boundary, architecture, parts) &&
                         writes_only_after(*ends[0]) && !fetches_after_exchange(function) &&
                         are_parts_independent(*starts[0], *ends[0]);
  replace_calls(function, marker::is_split_over_cluster, llvm::ConstantInt::getBool(function.getContext(), is_spread));
  replace_calls(function, marker::part,
                [&](llvm::IRBuilder<>&, CallInst& part) { return part.getArgOperand(is_spread ? 1 : 0); });
  for (const llvm::StringRef name : {marker::split, marker::joined, marker::write})
    replace_calls(function, name, nullptr);
  return is_spread ? parts : 1;
}

unsigned count_programs_in_cluster(llvm::Function& kernel, const Boundary& boundary, const Schedule& schedule) {
  // Neighbouring SMs merge their requests for one line. Clusters of other sizes would leave more SMs unused.
  const bool fits = schedule.parts == 2 || schedule.parts == 4;
  return fits && schedule.has_producer && find_row_axis(boundary) && has_large_product(kernel) ? 2 : 1;
}

Value* emit_rank(llvm::IRBuilder<>& ir, const Schedule& schedule) {
  Value* block = ir.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x, {});
  return ir.CreateURem(ir.CreateUDiv(block, ir.getInt32(schedule.programs_in_cluster)),
                       ir.getInt32(schedule.is_paired ? 2 : schedule.parts));
}

bool are_warps_independent_after_split(llvm::Function& kernel) {
  return llvm::none_of(simt::find_calls(kernel, marker::leave),
                       [](CallInst* leave) { return any_after(*leave, needs_other_warps); });
}

void send_warps_home(llvm::Function& kernel, const Schedule& schedule) {
  for (CallInst* leave : simt::find_calls(kernel, marker::leave)) {
    // A block's shared memory ends with it, so none may end while a warp at home could still be reading.
    llvm::SetVector<BasicBlock*> after =
        closure(leave->getParent(), [](BasicBlock* block) { return llvm::successors(block); });
    after.insert(leave->getParent());
    for (BasicBlock* block : after)
      if (llvm::IRBuilder<> ir(block->getTerminator()); llvm::isa<llvm::ReturnInst>(block->getTerminator()))
        emit_ptx(ir, "fence.acquire.sync_restrict::shared::cluster.cluster; barrier.cluster.arrive.relaxed; "
                     "barrier.cluster.wait;");

    llvm::IRBuilder<> ir(leave);
    Value* home = ir.getInt32(0);
    if (schedule.spreads_warps) home = ir.CreateURem(emit_warp_index(ir), ir.getInt32(schedule.parts));
    Instruction* away = emit_unless(ir, ir.CreateICmpEQ(home, emit_rank(ir, schedule)));
    ir.SetInsertPoint(away);
    ir.SetCurrentDebugLocation(leave->getDebugLoc());
    emit_cluster_barrier(ir);
    ir.CreateRetVoid();
    away->eraseFromParent();
    leave->eraseFromParent();
  }
}

llvm::SmallDenseSet<const CallInst*> find_common_strips(llvm::Function& kernel, const Boundary& boundary,
                                                        const Schedule& schedule, RingSet lagging) {
  // A pair starts later than two blocks do, and each waits for the other's stages. That pays only in a plain product of
  // large tiles, which the L2 cache may hold back.
  const std::optional<unsigned> row_axis = find_row_axis(boundary);
  if (!row_axis || !schedule.is_persistent() || !has_large_product(kernel)) return {};
  const auto is_row = [&](const Instruction& instruction) {
    return marker_of(instruction) == marker::program &&
           constant_operand(llvm::cast<CallInst>(instruction), 0) == row_axis;
  };
  // Here "divergent" is what may differ between the two programs of a pair.
  const Uniformity uniformity(kernel, llvm::PostDominatorTree(kernel),
                              {.is_source = is_row, .is_absorbed = [](const llvm::Use&) { return false; }});
  for (const CallInst* iteration : simt::find_calls(kernel, marker::iteration))
    if (uniformity.divergent_branch(iteration->getParent()) != nullptr) lagging.erase(ring_of(*iteration));
  llvm::SmallDenseSet<const CallInst*> common;
  for (const CallInst* strip : simt::find_calls(kernel, marker::is_common))
    if (lagging.contains(ring_of(*strip)) && llvm::none_of(llvm::drop_begin(strip->args()), [&](const Value* start) {
          return uniformity.is_divergent(start);
        }))
      common.insert(strip);
  return common;
}

} // namespace ferrule::tile
