// Two analyses, one for each kind of answer.
//
// To prove that threads stay together, the uniformity analysis is given the rules of a warp or of a block.
//
// To prove that they split, each branch that depends on indices alone is evaluated for every thread of the first
// block, which every launch has. Evaluating also clears branches such as `threadIdx.x < 256` in a block of 256.
#include "linker/analysis/divergence.hpp"

#include "frontends/ir/arbitrary.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/ir/space.hpp"

#include <llvm/ADT/DepthFirstIterator.h>
#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/Analysis/PostDominators.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/Support/KnownBits.h>

namespace ferrule {
namespace {

using llvm::BasicBlock;
using llvm::Instruction;

using Register = SpecialRegister::Kind;

bool is_uniform_in_block(const SpecialRegister& read) {
  return llvm::is_contained(
      {Register::BlockSize, Register::BlockIndex, Register::GridSize, Register::WarpSize, Register::Constant},
      read.kind);
}

/// Whether it is arithmetic on the block's index and the launch's shape alone.
bool follows_from_block(const llvm::Value* value, int depth = 0) {
  const auto* instruction = llvm::dyn_cast<Instruction>(value);
  if (instruction != nullptr && (instruction->isBinaryOp() || instruction->isCast()))
    return depth < 8 && llvm::all_of(
                            instruction->operands(),
                            [&](const llvm::Value* operand) { return follows_from_block(operand, depth + 1); });
  const auto read = special_register_of(*value);
  return read ? is_uniform_in_block(*read) : llvm::isa<llvm::ConstantInt>(value);
}

/// Of a shuffle that gives all lanes one value if they all name one lane: that lane. Null for any other value.
const llvm::Value* broadcast_lane(const llvm::Value& value) {
  const auto shuffle = shuffle_of(value);
  if (!shuffle || shuffle->mode != Shuffle::Mode::Index) return nullptr;
  const auto* last_lane = llvm::dyn_cast<llvm::ConstantInt>(shuffle->last_lane);
  return last_lane != nullptr && last_lane->equalsInt(warp_size - 1) ? shuffle->lane : nullptr;
}

unsigned first_of_group(unsigned thread, Convergence scope) {
  if (scope == Convergence::Block) return 0;
  return thread - thread % (scope == Convergence::Warp ? warp_size : warpgroup_size);
}

bool ends_in_trap(const BasicBlock& block) {
  // A barrier does not wait for a thread that has exited, but the pipelines of tile code would.
  return llvm::any_of(block, is_trap) || (llvm::any_of(block, is_exit_after_panic) &&
                                          llvm::none_of(llvm::instructions(block.getParent()), is_tile_code));
}

} // namespace

Divergence::Divergence(const CheckedFunction& function, std::optional<Shape> block, IsUnwritten is_unwritten)
    : function_(function), block_(block), is_unwritten_(std::move(is_unwritten)) {
  if (block) threads_ = static_cast<unsigned>(thread_count(*block));
  for (const Instruction& instruction : llvm::instructions(function.ir))
    if (const auto read = special_register_of(instruction)) register_reads_.emplace_back(&instruction, *read);
  for (const BasicBlock* candidate : llvm::post_order(&function_.ir)) {
    const bool leads_there =
        !llvm::succ_empty(candidate) &&
        llvm::all_of(llvm::successors(candidate), [&](const BasicBlock* next) { return doomed_.contains(next); });
    if (leads_there || ends_in_trap(*candidate)) doomed_.insert(candidate);
  }
}

KnownConstants Divergence::indices_of(unsigned thread, Where where) const {
  const Shape shape = block_.value_or(Shape());
  const Shape place = {thread % shape[0], thread / shape[0] % shape[1], thread / shape[0] / shape[1]};
  KnownConstants known;
  for (const auto& [read, which] : register_reads_) {
    std::optional<Integer> value;
    if (which.kind == Register::ThreadIndex) value = place[which.axis];
    if (which.kind == Register::BlockSize) value = shape[which.axis];
    if (which.kind == Register::Lane) value = thread % warp_size;
    if (which.kind == Register::WarpSize) value = warp_size;
    if (which.kind == Register::BlockIndex && where == Where::FirstBlock) value = 0;
    if (value) known[read] = llvm::ConstantInt::get(read->getType(), static_cast<std::uint64_t>(*value));
  }
  return known;
}

const Divergence::Choices& Divergence::choices_at(const BasicBlock& block, Where where) {
  const auto [entry, is_new] = choices_.try_emplace({&block, where});
  for (unsigned thread = 0; is_new && thread < threads_; ++thread) {
    KnownConstants known = indices_of(thread, where);
    if (entry->second.emplace_back(chosen_successor(block, known)) == nullptr) return entry->second = {};
  }
  return entry->second;
}

void Divergence::find_arrivals() {
  llvm::SetVector<const BasicBlock*> pending;
  pending.insert(&function_.ir.getEntryBlock());
  arrivals_[pending.front()] = llvm::BitVector(threads_, true);
  while (!pending.empty()) {
    const BasicBlock& block = *pending.pop_back_val();
    const Choices& choices = choices_at(block, Where::FirstBlock);
    for (const BasicBlock* next : llvm::successors(&block)) {
      llvm::BitVector threads = arrivals_.lookup(&block);
      for (const auto& [thread, chosen] : llvm::enumerate(choices))
        if (chosen != next) threads.reset(thread);
      llvm::BitVector& known = arrivals_.try_emplace(next, threads_).first->second;
      if (threads.reset(known).any()) pending.insert(next);
      known |= threads;
    }
  }
}

std::optional<Divergence::Split> Divergence::find_split(const BasicBlock& site, Convergence scope) {
  if (arrivals_.empty()) find_arrivals();
  const llvm::BitVector arrives = arrivals_.lookup(&site);
  for (unsigned thread = 0; thread < arrives.size(); ++thread) {
    const unsigned first = first_of_group(thread, scope);
    if (arrives[thread] == arrives[first]) continue;
    const unsigned absent = arrives[thread] ? first : thread;
    // What it does in the blocks that lead to the site, it does together with the others.
    const auto before = llvm::inverse_depth_first(&site);
    const Blocks shared(before.begin(), before.end());
    const bool only_leaves = llvm::all_of(arrivals_, [&](const auto& arrival) {
      const auto& [block, threads] = arrival;
      return !threads[absent] || shared.contains(block) || llvm::none_of(*block, [](const Instruction& instruction) {
        return instruction.mayWriteToMemory() && !instruction.isLifetimeStartOrEnd();
      });
    });
    return Split{arrives[thread] ? thread : first, absent, only_leaves};
  }
  return std::nullopt;
}

/// Whether all threads that compute it together get one value, whatever its operands are. A broadcast
/// still depends on its lane.
bool Divergence::is_always_uniform(const Instruction& instruction, Convergence scope) {
  if (llvm::isa<llvm::CallBase>(instruction)) {
    const Effects effects = effects_of(instruction);
    if (effects.convergence == Convergence::Block) return true;
    return effects.convergence == Convergence::Warp && scope == Convergence::Warp &&
           (effects.operation == Operation::WarpReduction || broadcast_lane(instruction) != nullptr);
  }
  if (scope != Convergence::Warp || !block_ || !instruction.isBinaryOp()) return false;
  // These are what make a warp's index out of a thread's.
  const auto* by = llvm::dyn_cast<llvm::ConstantInt>(instruction.getOperand(1));
  if (by == nullptr) return false;
  const bool drops_lane = instruction.isShift()
                              ? instruction.getOpcode() != Instruction::Shl && by->uge(5)
                              : llvm::is_contained({Instruction::UDiv, Instruction::And}, instruction.getOpcode()) &&
                                    by->getValue().countr_zero() >= 5;
  return drops_lane && differs_only_by_lane(instruction.getOperand(0));
}

/// Whether, within each warp, only its five lowest bits can differ.
bool Divergence::differs_only_by_lane(llvm::Value* value) {
  auto* instruction = llvm::dyn_cast<Instruction>(value);
  if (instruction == nullptr) return false;
  if (llvm::isa<llvm::ZExtInst, llvm::SExtInst, llvm::TruncInst>(instruction) &&
      instruction->getOperand(0)->getType()->getScalarSizeInBits() >= 8)
    return differs_only_by_lane(instruction->getOperand(0));
  for (const unsigned side : {0, 1})
    if (llvm::is_contained({Instruction::Add, Instruction::Or}, instruction->getOpcode()) &&
        follows_from_block(instruction->getOperand(side)) &&
        llvm::computeKnownBits(instruction->getOperand(side), instruction->getDataLayout()).countMinTrailingZeros() >=
            5)
      return differs_only_by_lane(instruction->getOperand(1 - side));
  llvm::APInt first_lanes;
  for (unsigned thread = 0; thread < threads_; ++thread) {
    KnownConstants known = indices_of(thread, Where::AnyBlock);
    const auto* constant = llvm::dyn_cast_or_null<llvm::ConstantInt>(fold(value, known));
    if (constant == nullptr || constant->getBitWidth() < 8) return false;
    if (thread % warp_size == 0) first_lanes = constant->getValue().lshr(5);
    if (constant->getValue().lshr(5) != first_lanes) return false;
  }
  return true;
}

/// Memory that nothing writes holds the same for all threads.
bool Divergence::is_uniform_load(const llvm::LoadInst& load) const {
  const Pointees pointees = function_.provenance().of(load.getPointerOperand());
  if (!pointees.is_traceable()) return false;
  // Nor does anything write safe code's shared memory in a phase in which all threads read it.
  const auto phases = shared_accesses(load);
  const auto is_variable = [](const Origin& origin) { return llvm::isa<llvm::GlobalVariable>(origin.object); };
  if (is_safe(load) && !phases.empty() && llvm::all_of(pointees.origins, is_variable) &&
      llvm::all_of(phases, [](const SharedAccess& access) { return access.use == SharedUse::ReadAny; }))
    return true;
  return llvm::all_of(pointees.origins, [&](const Origin& origin) {
    const llvm::Value* object = origin.object;
    if (is_constant_memory(object) ||
        object->getType()->getPointerAddressSpace() == static_cast<unsigned>(Space::Const))
      return true;
    if (!function_.interface.is_kernel || !llvm::isa<llvm::Argument>(object) || !is_unwritten_(object)) return false;
    return is_thread_private(object) ? !function_.provenance().is_stored_to(object)
                                     : function_.slot_of(object) && function_.contract.inplace.empty();
  });
}

bool Divergence::is_source(const Instruction& instruction) const {
  if (const auto read = special_register_of(instruction)) return !is_uniform_in_block(*read);
  if (const auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction)) return !is_uniform_load(*load);
  // A call may read the thread's index, even if it touches no memory. NVIDIA's maths does not.
  if (const llvm::Function* callee = direct_callee(instruction)) {
    const Interface* known = function_.interfaces.find(*callee);
    return known == nullptr || !known->is_libdevice;
  }
  return llvm::isa<llvm::AllocaInst>(instruction) || is_arbitrary(&instruction) || instruction.mayReadOrWriteMemory() ||
         effects_of(instruction).operation != Operation::Compute;
}

/// Of a branch whose condition may differ between threads.
bool Divergence::splits(const BasicBlock& block, Convergence scope) {
  if (llvm::count_if(llvm::successors(&block), [&](const BasicBlock* next) { return !doomed_.contains(next); }) < 2)
    return false;
  const Choices& choices = choices_at(block, Where::AnyBlock);
  for (unsigned thread = 0; thread < choices.size(); ++thread)
    if (choices[thread] != choices[first_of_group(thread, scope)]) return true;
  return choices.empty();
}

Uniformity Divergence::analyse(Convergence scope) {
  llvm::DenseSet<const llvm::Value*> uniform;
  for (const Instruction& instruction : llvm::instructions(function_.ir))
    if (!instruction.getType()->isVoidTy() && is_always_uniform(instruction, scope)) uniform.insert(&instruction);
  const auto is_divergent = [&](const Instruction& instruction) {
    return !uniform.contains(&instruction) && is_source(instruction);
  };
  const auto is_absorbed = [&](const llvm::Use& use) {
    return uniform.contains(use.getUser()) && broadcast_lane(*use.getUser()) != use.get();
  };
  const auto keeps_together = [&](const BasicBlock& block) {
    return condition_of(block) != nullptr &&
           (!splits(block, scope) || (is_uniform_branch && is_uniform_branch(block, scope)));
  };
  // A device function's callers may pass each thread something else.
  return {function_.ir,
          function_.analyses.getResult<llvm::PostDominatorTreeAnalysis>(function_.ir),
          {is_divergent, is_absorbed, keeps_together, !function_.interface.is_kernel}};
}

const Instruction* Divergence::find_divergent_branch(const BasicBlock& site, Convergence scope) {
  if (!uniformities_.contains(scope)) uniformities_.emplace(scope, analyse(scope));
  return uniformities_.at(scope).divergent_branch(&site);
}

} // namespace ferrule
