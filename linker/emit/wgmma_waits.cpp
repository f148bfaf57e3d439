// The tile frontend writes each product with its wait, so that nothing in between can go wrong. Where a program has two
// independent products in a row, as attention does, that leaves the tensor cores idle while the threads work on the
// first result. So here, with the order of instructions final, each wait moves down to the first use of its result:
//
//   scores = mma(q, k); wait 0                 scores = mma(q, k)
//   result = mma(p, v, result); wait 0         result = mma(p, v, result)
//   softmax(scores)                            wait 1; softmax(scores)
//   result *= fading                           wait 0; result *= fading
//
// A wait passes only arithmetic, shuffles and other products. Anything else may free or change the shared memory that
// the product is reading. The moved wait takes the sums and returns them, so every use still comes after it.
#include "linker/emit/wgmma_waits.hpp"

#include "frontends/ir/wgmma_products.hpp"

#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/PostDominators.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>

namespace ferrule {
namespace {

using llvm::BasicBlock;
using llvm::CallInst;
using llvm::Instruction;

/// ptxas lifts a wait to the top of its basic block, over the work that it is to follow. This loop never repeats, but
/// starts a new block.
constexpr llvm::StringLiteral basic_block_boundary =
    "{ .reg .pred never; .reg .s32 sm; again: mov.u32 sm, %smid; setp.lt.s32 never, sm, 0; @never bra.uni again; }\n\t";

bool is_result_of(const llvm::Value* value, const CallInst& product) {
  const auto* part = llvm::dyn_cast<llvm::ExtractValueInst>(value);
  return part != nullptr && part->getAggregateOperand() == &product;
}

struct DeferredWait {
  CallInst* product;
  /// The wait goes before this.
  Instruction* place;
  std::vector<Instruction*> later_products;
};

class WaitPlacer {
public:
  explicit WaitPlacer(llvm::Function& function)
      : dominators_(function), post_dominators_(function), loops_(dominators_) {}

  DeferredWait place(CallInst& product) const {
    DeferredWait wait{&product, product.getNextNode()};
    for (;;) {
      if (!wait.place->isTerminator() && may_pass(product, *wait.place)) {
        if (is_wgmma_product(*wait.place)) wait.later_products.push_back(wait.place);
        wait.place = wait.place->getNextNode();
      } else if (BasicBlock* next =
                     wait.place->isTerminator() ? find_join(product, *wait.place->getParent()) : nullptr) {
        wait.place = &*next->getFirstInsertionPt();
      } else {
        return wait;
      }
    }
  }

private:
  static bool may_pass(const CallInst& product, Instruction& instruction) {
    if (llvm::any_of(instruction.operand_values(),
                     [&](const llvm::Value* operand) { return is_result_of(operand, product); }))
      return false;
    return is_wgmma_product(instruction) || is_warp_arithmetic(instruction);
  }

  /// The block that always runs once after this one, if the wait may pass all that lies between them.
  BasicBlock* find_join(const CallInst& product, BasicBlock& block) const {
    BasicBlock* join = post_dominators_.getNode(&block)->getIDom()->getBlock();
    const llvm::Loop* loop = loops_.getLoopFor(&block);
    const auto is_straight = [&](BasicBlock* other) {
      return dominators_.properlyDominates(&block, other) && loops_.getLoopFor(other) == loop;
    };
    const auto passes = [&](Instruction& each) { return may_pass(product, each) && !is_wgmma_product(each); };
    if (join == nullptr || !is_straight(join) || !passes(*block.getTerminator()) || !llvm::all_of(join->phis(), passes))
      return nullptr;
    llvm::SetVector<BasicBlock*> between;
    between.insert_range(llvm::successors(&block));
    for (std::size_t next = 0; next < between.size(); ++next) {
      if (between[next] == join) continue;
      if (!is_straight(between[next]) || !llvm::all_of(*between[next], passes)) return nullptr;
      between.insert_range(llvm::successors(between[next]));
    }
    return join;
  }

  llvm::DominatorTree dominators_;
  llvm::PostDominatorTree post_dominators_;
  llvm::LoopInfo loops_;
};

void move_wait(const DeferredWait& wait) {
  drop_wait(*wait.product);
  std::vector<Instruction*> sums;
  for (llvm::User* part : wait.product->users()) sums.push_back(llvm::cast<Instruction>(part));
  for (Instruction* sum : sums) sum->moveAfter(wait.product);
  emit_wgmma_wait(*wait.place, wait.later_products.size(), sums,
                  wait.later_products.empty() ? basic_block_boundary : "");
}

} // namespace

void defer_wgmma_waits(llvm::Module& module) {
  for (llvm::Function& function : module) {
    std::vector<CallInst*> products;
    for (Instruction& instruction : llvm::instructions(function))
      if (is_wgmma_product(instruction) && ends_with_wait(llvm::cast<CallInst>(instruction)) &&
          llvm::all_of(instruction.users(), llvm::IsaPred<llvm::ExtractValueInst>))
        products.push_back(llvm::cast<CallInst>(&instruction));
    if (products.size() < 2) continue;
    const WaitPlacer placer(function);
    std::vector<DeferredWait> waits;
    llvm::SmallPtrSet<const Instruction*, 4> passed;
    for (CallInst* product : products) passed.insert_range(waits.emplace_back(placer.place(*product)).later_products);
    for (const DeferredWait& wait : waits)
      if (!wait.later_products.empty() || passed.contains(wait.product)) move_wait(wait);
  }
}

} // namespace ferrule
