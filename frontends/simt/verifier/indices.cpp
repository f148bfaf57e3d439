// The verifier's second step. Outside the library, an address may move by an amount that is not a constant in three
// ways only:
//
//   a checked index    %e = getelementptr [4 x float], %a, 0, %i, used only by guard(%e, icmp ult %i, 4, ...)
//   a counted index    the same without a guard, where %i counts the iterations of a loop that has at most 4
//   a cursor           a pointer that takes a constant step in each iteration of such a loop
//
// Each is right only if the whole array is there at %a. That cannot be known before the function is inlined, so it is
// left as an obligation: a call of marker::spans, which the third step checks like any access.
#include "frontends/simt/lowering.hpp"
#include "frontends/simt/verifier/verifier.hpp"

#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/ScalarEvolutionExpressions.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/PatternMatch.h>

namespace ferrule::simt::verifier {
namespace {

using llvm::GetElementPtrInst;
using llvm::Instruction;
using llvm::Value;

/// No object is larger, and below it no product of a count and a size wraps.
constexpr std::uint64_t max_span = std::uint64_t{1} << 31;

void add_obligation(Instruction& before, Value* start, std::int64_t offset, std::uint64_t bytes) {
  llvm::IRBuilder<> ir(&before);
  const llvm::FunctionCallee spans =
      before.getModule()->getOrInsertFunction(marker::spans, ir.getVoidTy(), ir.getPtrTy(), ir.getInt64Ty());
  start = ir.CreateAddrSpaceCast(start, ir.getPtrTy());
  ir.CreateCall(spans, {offset != 0 ? ir.CreatePtrAdd(start, ir.getInt64(offset)) : start, ir.getInt64(bytes)});
}

/// The size of what its last index counts, if all the others are zero.
std::optional<std::uint64_t> element_size(const GetElementPtrInst& step) {
  const auto is_zero = [](const Value* index) {
    return llvm::PatternMatch::match(index, llvm::PatternMatch::m_Zero());
  };
  const std::uint64_t size = step.getDataLayout().getTypeAllocSize(step.getResultElementType());
  const bool is_plain = step.getNumIndices() == 1 || (step.getNumIndices() == 2 && is_zero(step.getOperand(1)) &&
                                                      step.getSourceElementType()->isArrayTy());
  return is_plain && size < max_span ? std::optional(size) : std::nullopt;
}

Value* last_index(const GetElementPtrInst& step) { return step.getOperand(step.getNumIndices()); }

/// How many elements the guard's condition lets the index reach.
std::optional<std::uint64_t> checked_count(const llvm::CallInst& guard, const Value* index) {
  using namespace llvm::PatternMatch;
  const Value* condition = guard.getArgOperand(1);
  std::uint64_t count = 0;
  if (match(condition, m_Zero())) return 0;
  if (match(index, m_ConstantInt(count)) && count < max_span && match(condition, m_One())) return count + 1;
  if (match(condition, m_SpecificICmp(llvm::CmpInst::ICMP_ULT, m_Specific(index), m_ConstantInt(count)))) return count;
  return std::nullopt;
}

void check_guard(llvm::CallInst& guard) {
  auto* step = llvm::dyn_cast<GetElementPtrInst>(guard.getArgOperand(0));
  const auto size = step != nullptr ? element_size(*step) : std::nullopt;
  const auto count = size ? checked_count(guard, last_index(*step)) : std::nullopt;
  if (!size || !count || *count >= max_span || !last_index(*step)->getType()->isIntegerTy(64) ||
      !llvm::PatternMatch::match(guard.getArgOperand(2), llvm::PatternMatch::m_SpecificInt(*size)))
    refuse(guard, "an index is not covered by its check");
  add_obligation(guard, step->getPointerOperand(), 0, *count * *size);
}

void check_counted(GetElementPtrInst& step, llvm::ScalarEvolution& evolution) {
  const auto size = element_size(step);
  const llvm::SCEV* index = evolution.getSCEV(last_index(step));
  const llvm::ConstantRange range = evolution.getSignedRange(index);
  if (!size || !range.isAllNonNegative() || range.getSignedMax().uge(max_span)) refuse(step, "an index has no check");
  // A loop that tests at its top counts one further than it goes.
  const bool skips_last =
      evolution.isKnownPredicateAt(llvm::CmpInst::ICMP_NE, index, evolution.getConstant(range.getSignedMax()), &step);
  add_obligation(step, step.getPointerOperand(), 0,
                 (range.getSignedMax().getZExtValue() + (skips_last ? 0 : 1)) * *size);
}

/// Whether the cursor is used only after the test at the top of its loop, so that its last value is only compared.
bool is_tested_first(const llvm::PHINode& cursor, const llvm::Loop& loop, llvm::ScalarEvolution& evolution,
                     const llvm::DominatorTree& dominators) {
  const llvm::BasicBlock* header = loop.getHeader();
  const auto* test = llvm::dyn_cast<llvm::BranchInst>(header->getTerminator());
  if (test == nullptr || !loop.isLoopExiting(header) ||
      evolution.getExitCount(&loop, header) != evolution.getConstantMaxBackedgeTakenCount(&loop))
    return false;
  const llvm::BasicBlockEdge into_body(header, test->getSuccessor(loop.contains(test->getSuccessor(0)) ? 0 : 1));
  return llvm::all_of(cursor.uses(), [&](const llvm::Use& use) {
    return llvm::isa<llvm::ICmpInst>(use.getUser()) || dominators.dominates(into_body, use);
  });
}

/// Returns whether the step is that of a cursor whose loop has a known number of iterations.
bool check_cursor(GetElementPtrInst& step, llvm::FunctionAnalysisManager& analyses) {
  auto* cursor = llvm::dyn_cast<llvm::PHINode>(step.getPointerOperand());
  if (cursor == nullptr || !llvm::is_contained(cursor->incoming_values(), &step)) return false;
  llvm::Function& function = *step.getFunction();
  const llvm::Loop* loop = analyses.getResult<llvm::LoopAnalysis>(function).getLoopFor(cursor->getParent());
  llvm::BasicBlock* before = loop != nullptr ? loop->getLoopPredecessor() : nullptr;
  if (before == nullptr || loop->getHeader() != cursor->getParent() || cursor->getNumIncomingValues() != 2)
    return false;
  auto& evolution = analyses.getResult<llvm::ScalarEvolutionAnalysis>(function);
  const auto* returns = llvm::dyn_cast<llvm::SCEVConstant>(evolution.getConstantMaxBackedgeTakenCount(loop));
  llvm::APInt distance(64, 0);
  if (returns == nullptr || returns->getAPInt().uge(max_span) ||
      !step.accumulateConstantOffset(step.getDataLayout(), distance) || distance.abs().uge(max_span))
    return false;
  const bool skips_last =
      is_tested_first(*cursor, *loop, evolution, analyses.getResult<llvm::DominatorTreeAnalysis>(function));
  const std::uint64_t bytes =
      (returns->getAPInt().getZExtValue() + (skips_last ? 0 : 1)) * distance.abs().getZExtValue();
  add_obligation(*before->getTerminator(), cursor->getIncomingValueForBlock(before),
                 distance.isNegative() ? -static_cast<std::int64_t>(bytes) : 0, bytes);
  return true;
}

} // namespace

void check_indices(llvm::Function& function, llvm::FunctionAnalysisManager& analyses) {
  for (Instruction* instruction : llvm::to_vector(llvm::make_pointer_range(llvm::instructions(function)))) {
    if (is_guard(*instruction)) check_guard(*llvm::cast<llvm::CallInst>(instruction));
    auto* step = llvm::dyn_cast<GetElementPtrInst>(instruction);
    if (step == nullptr || llvm::all_of(step->users(), [](const llvm::User* user) { return is_guard(*user); }))
      continue;
    if (!step->hasAllConstantIndices())
      check_counted(*step, analyses.getResult<llvm::ScalarEvolutionAnalysis>(function));
    else if (!check_cursor(*step, analyses))
      step->setMetadata(fixed_step_metadata, llvm::MDNode::get(function.getContext(), {}));
  }
  analyses.clear(function, "");
}

} // namespace ferrule::simt::verifier
