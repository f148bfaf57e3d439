// A thread's array can live in registers only if every index is a constant, which takes unrolling the loops over it.
// CUDA code counts on that without saying so:
//
//   float sums[8][8];
//   for (int i = 0; i < 8; ++i) for (int j = 0; j < 8; ++j) sums[i][j] += a[i] * b[j];
//
// LLVM weighs only the size of the code, against a limit that suits a CPU, and leaves `sums` in local memory. So a loop
// gets a far higher limit here if it steps through an array that would fit in registers. The decision is written as a
// pragma, which LLVM's own unroller then follows.
#include "frontends/ir/safe_code.hpp"
#include "linker/optimiser/function_passes.hpp"

#include <llvm/Analysis/ScalarEvolution.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/Transforms/Utils/LoopUtils.h>
#include <llvm/Transforms/Utils/UnrollLoop.h>

namespace ferrule::optimiser {
namespace {

// Limits on the size of the unrolled loop.
constexpr std::uint64_t ordinary_limit = 600;
constexpr std::uint64_t array_limit = 8'000;
constexpr std::uint64_t pragma_limit = 100'000;

/// A thread has at most 255 registers of four bytes.
constexpr std::uint64_t max_array_bytes = 1024;
/// A loop that may end sooner is unrolled up to its bound only if that is low.
constexpr unsigned max_bound = 8;

/// Whether the value is a constant once the loop, and those around it, are unrolled.
bool follows_from_counters(const llvm::Value* value, const llvm::Loop& loop, bool& uses_counter, int depth = 0) {
  if (llvm::isa<llvm::Constant, llvm::AllocaInst>(value)) return true;
  const auto* instruction = llvm::dyn_cast<llvm::Instruction>(value);
  if (instruction == nullptr || depth > 8) return false;
  // What it is the counter of, or whether it is one at all, shows later. A wrong guess costs only size.
  if (llvm::isa<llvm::PHINode>(instruction)) {
    uses_counter |= loop.contains(instruction) && instruction->getParent() == loop.getHeader();
    return true;
  }
  return llvm::isa<llvm::GetElementPtrInst, llvm::BinaryOperator, llvm::CastInst, llvm::SelectInst, llvm::CmpInst>(
             instruction) &&
         llvm::all_of(instruction->operands(), [&](const llvm::Value* operand) {
           return follows_from_counters(operand, loop, uses_counter, depth + 1);
         });
}

bool steps_through_array(const llvm::Loop& loop) {
  const auto is_step = [&](const llvm::Value* operand) {
    if (!operand->getType()->isPointerTy()) return false;
    llvm::SmallVector<const llvm::Value*> objects;
    llvm::getUnderlyingObjects(operand, objects);
    const auto* array = objects.size() == 1 ? llvm::dyn_cast<llvm::AllocaInst>(objects.front()) : nullptr;
    const auto size = array != nullptr ? array->getAllocationSize(array->getDataLayout()) : std::nullopt;
    bool uses_counter = false;
    return size && *size <= max_array_bytes && follows_from_counters(operand, loop, uses_counter) && uses_counter;
  };
  return llvm::any_of(loop.blocks(), [&](const llvm::BasicBlock* block) {
    return llvm::any_of(*block, [&](const llvm::Instruction& instruction) {
      return instruction.mayReadOrWriteMemory() && llvm::any_of(instruction.operands(), is_step);
    });
  });
}

} // namespace

std::optional<std::uint64_t> measure_loop(const llvm::Loop& loop, const llvm::TargetTransformInfo& target) {
  const llvm::UnrollCostEstimator estimate(&loop, target, llvm::SmallPtrSet<const llvm::Value*, 1>(), 2);
  return estimate.canUnroll() ? std::optional(estimate.getRolledLoopSize()) : std::nullopt;
}

llvm::PreservedAnalyses PlanFullUnrollingPass::run(llvm::Loop& loop, llvm::LoopAnalysisManager& /*analyses*/,
                                                   llvm::LoopStandardAnalysisResults& results,
                                                   llvm::LPMUpdater& /*updater*/) {
  const llvm::PreservedAnalyses all = llvm::PreservedAnalyses::all();
  if (llvm::any_of(*loop.getHeader(), is_safe) || (llvm::hasUnrollTransformation(&loop) & llvm::TM_Disable) != 0 ||
      llvm::getOptionalIntLoopAttribute(&loop, "llvm.loop.unroll.count"))
    return all;
  const bool has_pragma = llvm::hasUnrollTransformation(&loop) == llvm::TM_ForcedByUser;
  const bool steps = steps_through_array(loop);
  unsigned count = results.SE.getSmallConstantTripCount(&loop);
  if (const unsigned bound = results.SE.getSmallConstantMaxTripCount(&loop);
      count == 0 && bound <= (steps        ? max_array_bytes / 4
                              : has_pragma ? 2 * max_bound
                                           : max_bound))
    count = bound;
  const auto size = count > 1 ? measure_loop(loop, results.TTI) : std::nullopt;
  const std::uint64_t limit = has_pragma ? pragma_limit : steps ? array_limit : ordinary_limit;
  if (size && *size * count <= limit) llvm::addStringMetadataToLoop(&loop, "llvm.loop.unroll.count", count);
  return all;
}

} // namespace ferrule::optimiser
