// Two analyses, one for each kind of answer.
//
// To prove that threads stay together, values that may differ between them are tainted, from the thread's index on. A
// branch on such a value makes every block divergent up to its post-dominator, and taints what those blocks define and
// what is merged there. LLVM's uniformity analysis would do the same, but for a warp only, and on NVPTX it takes every
// call to diverge.
//
// To prove that they split, each branch that depends on indices alone is evaluated for every thread of the first
// block, which every launch has. Evaluating also clears branches such as `threadIdx.x < 256` in a block of 256.
#include "linker/ownership/divergence.hpp"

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

namespace ferrule::ownership {
namespace {

using llvm::BasicBlock;
using llvm::Instruction;

constexpr unsigned warp_size = 32;

/// "tid.x", or nothing.
llvm::StringRef special_register(const llvm::Value& value) {
  const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&value);
  llvm::StringRef name = call != nullptr ? call->getCalledFunction()->getName() : "";
  return name.consume_front("llvm.nvvm.read.ptx.sreg.") ? name : "";
}

bool is_block_register(llvm::StringRef name) {
  return llvm::is_contained({"ntid", "ctaid", "nctaid", "warpsize"}, name.split('.').first);
}

/// Whether it is arithmetic on the block's index and the launch's shape alone.
bool follows_from_block(const llvm::Value* value, int depth = 0) {
  const auto* instruction = llvm::dyn_cast<Instruction>(value);
  if (instruction != nullptr && (instruction->isBinaryOp() || instruction->isCast()))
    return depth < 8 && llvm::all_of(
                            instruction->operands(),
                            [&](const llvm::Value* operand) { return follows_from_block(operand, depth + 1); });
  return llvm::isa<llvm::ConstantInt>(value) || is_block_register(special_register(*value));
}

/// A shuffle that gives all lanes one value if they all name one lane, in its third operand.
bool is_broadcast(const llvm::Value& value) {
  const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&value);
  const bool is_shuffle = call != nullptr && call->getCalledFunction()->getName().contains("shfl.sync.idx");
  const auto* last_lane = is_shuffle ? llvm::dyn_cast<llvm::ConstantInt>(call->getArgOperand(3)) : nullptr;
  return last_lane != nullptr && last_lane->equalsInt(warp_size - 1);
}

bool ends_in_trap(const BasicBlock& block) {
  const auto is_trap = [](const Instruction& instruction) {
    const auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction);
    const llvm::Function* callee = call != nullptr ? call->getCalledFunction() : nullptr;
    return callee != nullptr &&
           (callee->getIntrinsicID() == llvm::Intrinsic::trap || callee->getName() == "__assertfail");
  };
  // A barrier does not wait for a thread that has exited, but the pipelines of tile code would.
  return llvm::any_of(block, is_trap) || (llvm::any_of(block, is_exit_after_panic) &&
                                          llvm::none_of(llvm::instructions(block.getParent()), is_tile_code));
}

} // namespace

Divergence::Divergence(Subject& subject, std::optional<Shape> block) : subject_(subject), block_(block) {
  if (block) threads_ = static_cast<unsigned>(thread_count(*block));
  for (const Instruction& instruction : llvm::instructions(subject.ir))
    if (!special_register(instruction).empty()) register_reads_.push_back(&instruction);
  for (const BasicBlock* candidate : llvm::post_order(&subject.ir)) {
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
  for (const Instruction* read : register_reads_) {
    const auto [name, axis] = special_register(*read).split('.');
    const std::size_t index = axis.size() == 1 && axis[0] >= 'x' ? axis[0] - 'x' : 0;
    std::optional<Integer> value;
    if (name == "tid" || name == "ntid") value = name == "tid" ? place[index] : shape[index];
    if (name == "laneid" || name == "warpsize") value = name == "laneid" ? thread % warp_size : warp_size;
    if (name == "ctaid" && where == Where::FirstBlock) value = 0;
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

Divergence::Blocks Divergence::reachable_by(unsigned thread) {
  llvm::SetVector<const BasicBlock*> seen;
  seen.insert(&subject_.ir.getEntryBlock());
  for (std::size_t next = 0; next < seen.size(); ++next) {
    if (const Choices& choices = choices_at(*seen[next], Where::FirstBlock); !choices.empty())
      seen.insert(choices[thread]);
    else
      seen.insert_range(llvm::successors(seen[next]));
  }
  return {seen.begin(), seen.end()};
}

std::optional<Divergence::Split> Divergence::find_split(const BasicBlock& site, Meeting scope) {
  std::vector<bool> arrives(threads_);
  for (unsigned thread = 0; thread < threads_; ++thread) {
    arrives[thread] = reachable_by(thread).contains(&site);
    const unsigned first = scope == Meeting::Warp ? thread - thread % warp_size : 0;
    if (arrives[thread] == arrives[first]) continue;
    const unsigned absent = arrives[thread] ? first : thread;
    // What it does in the blocks that lead to the site, it does together with the others.
    const auto before = llvm::inverse_depth_first(&site);
    const Blocks shared(before.begin(), before.end());
    const bool only_leaves = llvm::all_of(reachable_by(absent), [&](const BasicBlock* block) {
      return shared.contains(block) || llvm::none_of(*block, [](const Instruction& instruction) {
               return instruction.mayWriteToMemory() && !instruction.isLifetimeStartOrEnd();
             });
    });
    return Split{arrives[thread] ? thread : first, absent, only_leaves};
  }
  return std::nullopt;
}

/// Whether all threads that compute it together get one value, whatever its operands are. A broadcast
/// still depends on its lane.
bool Divergence::is_agreed(Instruction& instruction, Meeting scope) {
  if (const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction)) {
    const llvm::StringRef name = call->getCalledFunction()->getName();
    const Meeting meeting = effects_of(instruction).meeting;
    if (meeting == Meeting::Block) return true;
    if (meeting != Meeting::Warp || scope != Meeting::Warp) return false;
    return is_broadcast(instruction) || name.contains(".vote.") || name.contains(".redux.");
  }
  if (scope != Meeting::Warp || !block_ || !instruction.isBinaryOp()) return false;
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

bool Divergence::is_source(Instruction& instruction) {
  if (const llvm::StringRef name = special_register(instruction); !name.empty()) return !is_block_register(name);
  // Memory that nothing writes holds the same for all threads.
  if (const auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction)) {
    // Nor does anything write safe code's shared memory in a phase in which all threads read it.
    const auto phases = shared_accesses(*load);
    const Pointees pointees = subject_.provenance.of(load->getPointerOperand());
    const auto is_shared = [](const Origin& origin) { return llvm::isa<llvm::GlobalVariable>(origin.object); };
    if (is_safe(*load) && !phases.empty() && pointees.is_traceable() && llvm::all_of(pointees.origins, is_shared) &&
        llvm::all_of(phases, [](const SharedAccess& access) { return access.use == SharedUse::ReadAny; }))
      return false;
    return !pointees.is_traceable() || !llvm::all_of(pointees.origins, [&](const Origin& origin) {
      if (origin.object->getType()->getPointerAddressSpace() == static_cast<unsigned>(Space::Const)) return true;
      if (const auto* table = llvm::dyn_cast<llvm::GlobalVariable>(origin.object);
          table != nullptr && table->isConstant())
        return true;
      if (!subject_.function.is_kernel) return false;
      if (!subject_.function.is_safe() && subject_.summary.verdicts[Property::Access].status != Status::Proved)
        return false;
      if (llvm::isa<llvm::Argument>(origin.object) && is_private(origin.object))
        return !subject_.provenance.is_stored_to(origin.object);
      const auto slot = subject_.slot_of(origin.object);
      return slot && !subject_.summary.arrays[*slot].is_written() && subject_.contract.inplace.empty();
    });
  }
  // A call may read the thread's index, even if it touches no memory. NVIDIA's maths does not.
  const llvm::Function* callee = direct_callee(instruction);
  const LinkedFunction* linked = callee != nullptr ? subject_.linked(*callee) : nullptr;
  if (linked != nullptr && linked->is_defined && linked->is_libdevice()) return false;
  return llvm::isa<llvm::AllocaInst>(instruction) || is_arbitrary(&instruction) || instruction.mayReadOrWriteMemory() ||
         direct_callee(instruction) != nullptr || effects_of(instruction).meeting != Meeting::None ||
         !effects_of(instruction).unknown.empty();
}

/// Of a branch whose condition is tainted.
bool Divergence::splits(const BasicBlock& block, Meeting scope) {
  if (llvm::count_if(llvm::successors(&block), [&](const BasicBlock* next) { return !doomed_.contains(next); }) < 2)
    return false;
  const Choices& choices = choices_at(block, Where::AnyBlock);
  for (unsigned thread = 0; thread < choices.size(); ++thread)
    if (choices[thread] != choices[scope == Meeting::Warp ? thread - thread % warp_size : 0]) return true;
  return choices.empty();
}

/// Null if the paths meet only at the function's end.
const BasicBlock* Divergence::rejoin_point(const BasicBlock& branch) {
  const auto* node = subject_.analyses.getResult<llvm::PostDominatorTreeAnalysis>(subject_.ir).getNode(&branch);
  return node == nullptr || node->getIDom() == nullptr ? nullptr : node->getIDom()->getBlock();
}

void Divergence::analyse(Meeting scope) {
  auto& divergent = divergent_[scope];
  llvm::SetVector<const llvm::Value*> tainted;
  // A device function's callers may pass each thread something else.
  if (!subject_.function.is_kernel) tainted.insert_range(llvm::make_pointer_range(subject_.ir.args()));
  llvm::DenseSet<const llvm::Value*> agreed;
  for (Instruction& instruction : llvm::instructions(subject_.ir)) {
    if (instruction.getType()->isVoidTy()) continue;
    if (is_agreed(instruction, scope))
      agreed.insert(&instruction);
    else if (is_source(instruction))
      tainted.insert(&instruction);
  }

  for (std::size_t next = 0; next < tainted.size(); ++next) {
    for (const llvm::User* user : tainted[next]->users())
      if (!agreed.contains(user) || (is_broadcast(*user) && user->getOperand(2) == tainted[next])) tainted.insert(user);
    const auto* branch = llvm::dyn_cast<Instruction>(tainted[next]);
    if (branch == nullptr || !branch->isTerminator() || condition_of(*branch->getParent()) == nullptr ||
        !splits(*branch->getParent(), scope) || (is_agreed_branch && is_agreed_branch(*branch->getParent(), scope)))
      continue;
    const BasicBlock* end = rejoin_point(*branch->getParent());
    llvm::SetVector<const BasicBlock*> region;
    region.insert_range(llvm::successors(branch));
    for (std::size_t index = 0; index < region.size(); ++index) {
      const BasicBlock* block = region[index];
      if (block == end) {
        tainted.insert_range(llvm::make_pointer_range(block->phis()));
        continue;
      }
      region.insert_range(llvm::successors(block));
      if (divergent.try_emplace(block, branch).second) tainted.insert_range(llvm::make_pointer_range(*block));
    }
  }
}

const Instruction* Divergence::find_divergent_branch(const BasicBlock& site, Meeting scope) {
  if (!divergent_.contains(scope)) analyse(scope);
  return divergent_[scope].lookup(&site);
}

} // namespace ferrule::ownership
