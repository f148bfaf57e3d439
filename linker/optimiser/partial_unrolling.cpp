// A thread hides the latency of memory by having several loads in flight, and nvcc unrolls short loops four times to
// that end. LLVM can do the same where it can count the iterations. But the commonest loop of all has no such count:
//
//   for (int i = threadIdx.x; i < n; i += blockDim.x)
//
// nvcc assumes that `i` does not overflow. Here it wraps, since nothing has proved that it does not. So such a loop
// gets an unrolled copy in front of it, which runs only while the next four iterations are sure to happen:
//
//   while (i < min(n, INT_MAX - step) - 3 * step) { body(i); body(i + step); ...; i += 4 * step; }
//
// The loop as it was written does the rest, and with it any wrapping. This also needs no division, which nvcc's does.
#include "frontends/ir/effects.hpp"
#include "linker/optimiser/function_passes.hpp"

#include <llvm/Analysis/AssumptionCache.h>
#include <llvm/Analysis/LoopIterator.h>
#include <llvm/Analysis/OptimizationRemarkEmitter.h>
#include <llvm/Analysis/ScalarEvolutionExpressions.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <llvm/Transforms/Utils/LoopUtils.h>
#include <llvm/Transforms/Utils/UnrollLoop.h>

namespace ferrule::optimiser {
namespace {

using llvm::BasicBlock;
using llvm::Value;

constexpr unsigned copies = 4;
/// Copies cost registers, and a long body has enough to do while it waits.
constexpr std::uint64_t max_body_size = 50;
/// A loop that loads more in one iteration has enough in flight already.
constexpr std::uint64_t max_loaded_bytes = 12;
/// A loop with a longer step is there for sizes that a grid cannot have, and mostly runs once.
constexpr std::uint64_t max_useful_step = 4096;
/// What ptxas makes of a division by a variable.
constexpr std::uint64_t division_size = 20;
/// So that a few steps cannot overflow.
constexpr std::uint64_t max_step = 1 << 28;

/// A loop that ends in `while ((counter += step) < end)`.
struct StridedLoop {
  llvm::PHINode* counter;
  llvm::BinaryOperator* next;
  Value* step;
  /// It may be wider than the counter.
  Value* end;
  bool is_signed;
  bool is_compared_signed;
};

std::optional<StridedLoop> match_strided(const llvm::Loop& loop) {
  llvm::ICmpInst* test = loop.getLatchCmpInst();
  if (test == nullptr || loop.getExitingBlock() != loop.getLoopLatch()) return std::nullopt;
  const bool continues_if_true = loop.getLoopLatch()->getTerminator()->getSuccessor(0) == loop.getHeader();
  llvm::CmpInst::Predicate predicate = continues_if_true ? test->getPredicate() : test->getInversePredicate();
  Value* compared = test->getOperand(0);
  Value* end = test->getOperand(1);
  if (loop.isLoopInvariant(compared)) {
    std::swap(compared, end);
    predicate = llvm::CmpInst::getSwappedPredicate(predicate);
  }
  // What holds for < holds for <= too.
  if (!loop.isLoopInvariant(end) || !(llvm::ICmpInst::isLT(predicate) || llvm::ICmpInst::isLE(predicate)))
    return std::nullopt;
  const bool is_widened = llvm::isa<llvm::SExtInst, llvm::ZExtInst>(compared);
  const bool is_signed = is_widened ? llvm::isa<llvm::SExtInst>(compared) : llvm::CmpInst::isSigned(predicate);
  auto* next =
      llvm::dyn_cast<llvm::BinaryOperator>(is_widened ? llvm::cast<llvm::User>(compared)->getOperand(0) : compared);
  if (next == nullptr || next->getOpcode() != llvm::Instruction::Add || !next->getType()->isIntegerTy() ||
      next->getType()->getIntegerBitWidth() < 32)
    return std::nullopt;
  for (llvm::PHINode& counter : loop.getHeader()->phis()) {
    Value* step = next->getOperand(next->getOperand(0) == &counter ? 1 : 0);
    if (counter.getIncomingValueForBlock(loop.getLoopLatch()) == next &&
        llvm::is_contained(next->operands(), &counter) && loop.isLoopInvariant(step))
      return StridedLoop{&counter, next, step, end, is_signed, llvm::CmpInst::isSigned(predicate)};
  }
  return std::nullopt;
}

class StridedUnroller {
public:
  StridedUnroller(llvm::Loop& loop, const StridedLoop& shape)
      : loop_(loop), shape_(shape), header_(loop.getHeader()), latch_(loop.getLoopLatch()),
        preheader_(loop.getLoopPreheader()), ir_(preheader_->getTerminator()) {}

  /// The loop and dominator trees are stale afterwards.
  void run() {
    const auto [limit, enters] = emit_entry_test();
    BasicBlock* exit = loop_.getExitBlock();
    BasicBlock* top = create_block();
    BasicBlock* leaving = create_block();
    BasicBlock* rest = create_block();
    preheader_->getTerminator()->eraseFromParent();
    llvm::IRBuilder<>(preheader_).CreateCondBr(enters, top, rest);

    ir_.SetInsertPoint(top);
    for (llvm::PHINode& phi : header_->phis()) {
      llvm::PHINode* copy = ir_.CreatePHI(phi.getType(), 2);
      copy->addIncoming(phi.getIncomingValueForBlock(preheader_), preheader_);
      carried_[&phi] = copy;
    }
    std::unique_ptr<llvm::ValueToValueMapTy> last;
    for (unsigned copy = 0; copy < copies; ++copy) last = append_body();
    BasicBlock* bottom = ir_.GetInsertBlock();
    ir_.CreateCondBr(emit_less(carried_[shape_.counter], limit), top, leaving);
    for (auto&& [phi, copy] : llvm::zip(header_->phis(), top->phis())) copy.addIncoming(carried_[&phi], bottom);

    // The last copy's own test decides whether anything is left to do.
    const auto& branch = *llvm::cast<llvm::BranchInst>(latch_->getTerminator());
    const bool continues_if_true = branch.getSuccessor(0) == header_;
    llvm::IRBuilder<>(leaving).CreateCondBr(in_copy(branch.getCondition(), *last), continues_if_true ? rest : exit,
                                            continues_if_true ? exit : rest);
    for (llvm::PHINode& result : exit->phis())
      result.addIncoming(in_copy(result.getIncomingValueForBlock(latch_), *last), leaving);
    ir_.SetInsertPoint(rest);
    for (llvm::PHINode& phi : header_->phis()) {
      llvm::PHINode* start = ir_.CreatePHI(phi.getType(), 2);
      start->addIncoming(phi.getIncomingValueForBlock(preheader_), preheader_);
      start->addIncoming(carried_[&phi], leaving);
      phi.setIncomingValueForBlock(preheader_, start);
      phi.replaceIncomingBlockWith(preheader_, rest);
    }
    ir_.CreateBr(header_);
    loop_.setLoopAlreadyUnrolled();
  }

private:
  BasicBlock* create_block() { return BasicBlock::Create(ir_.getContext(), "", header_->getParent(), header_); }

  static Value* in_copy(Value* value, const llvm::ValueToValueMapTy& copy) {
    Value* mapped = copy.lookup(value);
    return mapped != nullptr ? mapped : value;
  }

  Value* emit_less(Value* left, Value* right) {
    return shape_.is_signed ? ir_.CreateICmpSLT(left, right) : ir_.CreateICmpULT(left, right);
  }

  /// The limit that the counter must be under, and whether the first value is.
  std::pair<Value*, Value*> emit_entry_test() {
    auto* type = llvm::cast<llvm::IntegerType>(shape_.counter->getType());
    const auto constant = [&](std::uint64_t value) { return llvm::ConstantInt::get(type, value); };
    const auto apply = [&](llvm::Intrinsic::ID operation, Value* left, Value* right) {
      return ir_.CreateBinaryIntrinsic(operation, left, right);
    };
    Value* step = shape_.step;
    Value* end = shape_.end;
    Value* start = shape_.counter->getIncomingValueForBlock(preheader_);
    const std::uint64_t largest = shape_.is_signed ? type->getSignBit() - 1 : type->getBitMask();

    Value* is_safe = ir_.CreateICmpULT(ir_.CreateSub(step, constant(1)), constant(max_step));
    if (end->getType() != type) {
      // From a start that is not negative, the counter has the same value in either sense.
      if (shape_.is_signed) is_safe = ir_.CreateAnd(is_safe, ir_.CreateIsNotNeg(start));
      if (shape_.is_compared_signed)
        end = apply(llvm::Intrinsic::smax, end, llvm::Constant::getNullValue(end->getType()));
      end = ir_.CreateTrunc(apply(llvm::Intrinsic::umin, end, llvm::ConstantInt::get(end->getType(), largest)), type);
    }
    end = apply(shape_.is_signed ? llvm::Intrinsic::smin : llvm::Intrinsic::umin, end,
                ir_.CreateSub(constant(largest), step));
    Value* reach = ir_.CreateMul(step, constant(copies - 1));
    // Then the subtraction cannot wrap.
    is_safe = ir_.CreateAnd(is_safe, emit_less(reach, end));
    Value* limit = ir_.CreateSub(end, reach);
    return {limit, ir_.CreateAnd(is_safe, emit_less(start, limit))};
  }

  /// Continues the builder's block with one iteration, and leaves the builder at its end.
  std::unique_ptr<llvm::ValueToValueMapTy> append_body() {
    auto values = std::make_unique<llvm::ValueToValueMapTy>();
    llvm::SmallVector<BasicBlock*> blocks;
    for (BasicBlock* block : loop_.blocks()) {
      BasicBlock* copy = blocks.emplace_back(llvm::CloneBasicBlock(block, *values, "", header_->getParent()));
      copy->moveBefore(header_);
      (*values)[block] = copy;
    }
    for (llvm::PHINode& phi : header_->phis()) {
      auto* copy = llvm::cast<llvm::PHINode>((*values)[&phi]);
      (*values)[&phi] = carried_[&phi];
      copy->eraseFromParent();
    }
    llvm::remapInstructionsInBlocks(blocks, *values);
    llvm::SmallVector<llvm::MDNode*> scopes;
    llvm::identifyNoAliasScopesToClone(blocks, scopes);
    llvm::cloneAndAdaptNoAliasScopes(scopes, blocks, ir_.getContext(), "");

    auto* next = llvm::cast<llvm::BinaryOperator>((*values)[shape_.next]);
    shape_.is_signed ? next->setHasNoSignedWrap() : next->setHasNoUnsignedWrap();
    for (llvm::PHINode& phi : header_->phis()) carried_[&phi] = in_copy(phi.getIncomingValueForBlock(latch_), *values);
    ir_.CreateBr(llvm::cast<BasicBlock>((*values)[header_]));
    auto* bottom = llvm::cast<BasicBlock>((*values)[latch_]);
    bottom->getTerminator()->eraseFromParent();
    ir_.SetInsertPoint(bottom);
    return values;
  }

  llvm::Loop& loop_;
  StridedLoop shape_;
  BasicBlock* header_;
  BasicBlock* latch_;
  BasicBlock* preheader_;
  llvm::IRBuilder<> ir_;
  /// For each phi of the header, its value in the next iteration of the unrolled loop.
  llvm::DenseMap<llvm::PHINode*, Value*> carried_;
};

bool is_worth_unrolling(const llvm::Loop& loop, const llvm::TargetTransformInfo& target) {
  std::optional<std::uint64_t> size = measure_loop(loop, target);
  std::uint64_t loaded = 0;
  for (const BasicBlock* block : loop.blocks()) {
    for (const llvm::Instruction& instruction : *block) {
      const auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction);
      const Operation operation = effects_of(instruction).operation;
      const bool is_access = llvm::is_contained({Operation::Load, Operation::Store, Operation::Atomic}, operation);
      // Threads in the unrolled loop could not meet those in its rest. An access in assembly is marked as if it had to.
      if (!size || (call != nullptr && call->isConvergent() && !is_access)) return false;
      if (operation == Operation::Load && !instruction.getType()->isVoidTy())
        loaded += instruction.getDataLayout().getTypeStoreSize(instruction.getType());
      if (instruction.isIntDivRem() && !llvm::isa<llvm::Constant>(instruction.getOperand(1))) *size += division_size;
    }
  }
  return loaded != 0 && loaded <= max_loaded_bytes && *size <= max_body_size;
}

/// `#pragma unroll` on a loop that cannot be unrolled fully asks nvcc for nothing special, and LLVM for eight copies.
void drop_pragma(llvm::Loop& loop) {
  if (!llvm::getBooleanLoopAttribute(&loop, "llvm.loop.unroll.enable")) return;
  loop.setLoopID(llvm::makePostTransformationMetadata(loop.getHeader()->getContext(), loop.getLoopID(),
                                                      {"llvm.loop.unroll.enable"}, {}));
}

} // namespace

bool unroll_partially(llvm::Function& function, llvm::FunctionAnalysisManager& analyses) {
  auto& loops = analyses.getResult<llvm::LoopAnalysis>(function);
  auto& evolution = analyses.getResult<llvm::ScalarEvolutionAnalysis>(function);
  auto& target = analyses.getResult<llvm::TargetIRAnalysis>(function);
  std::vector<llvm::Loop*> strided;
  std::vector<llvm::Loop*> counted;
  for (llvm::Loop* loop : loops.getLoopsInPreorder()) {
    // LLVM's own unroller, which comes next, does well by a count that is constant.
    if (evolution.getSmallConstantTripCount(loop) != 0) continue;
    const unsigned bound = evolution.getSmallConstantMaxTripCount(loop);
    if (bound != 0 && bound <= 2 * copies) continue;
    drop_pragma(*loop);
    if (!loop->isInnermost() || !loop->isLoopSimplifyForm() ||
        llvm::hasUnrollTransformation(loop) != llvm::TM_Unspecified || !is_worth_unrolling(*loop, target))
      continue;
    const auto shape = match_strided(*loop);
    const auto* step = shape ? llvm::dyn_cast<llvm::ConstantInt>(shape->step) : nullptr;
    if (step != nullptr && step->getValue().ugt(max_useful_step)) continue;
    const bool has_count = !llvm::isa<llvm::SCEVCouldNotCompute>(evolution.getBackedgeTakenCount(loop));
    if (shape && (!has_count || step == nullptr))
      strided.push_back(loop);
    else if (has_count)
      counted.push_back(loop);
  }
  for (llvm::Loop* loop : counted) {
    const auto result =
        llvm::UnrollLoop(loop, {.Count = copies, .Runtime = true, .UnrollRemainder = true, .SCEVExpansionBudget = 8},
                         &loops, &evolution, &analyses.getResult<llvm::DominatorTreeAnalysis>(function),
                         &analyses.getResult<llvm::AssumptionAnalysis>(function), &target,
                         &analyses.getResult<llvm::OptimizationRemarkEmitterAnalysis>(function), true);
    // Unlike a plain "disable", this leaves ptxas free to unroll it further.
    if (result == llvm::LoopUnrollResult::PartiallyUnrolled)
      llvm::addStringMetadataToLoop(loop, "llvm.loop.unroll.runtime.disable", 1);
  }
  // These come last, since they leave the analyses stale. The others may have replaced a step or an end meanwhile.
  for (llvm::Loop* loop : strided)
    if (const auto shape = loop->isLoopSimplifyForm() ? match_strided(*loop) : std::nullopt)
      StridedUnroller(*loop, *shape).run();
  return true;
}

} // namespace ferrule::optimiser
