// LLVM folds comparisons such as `x > 0 && x < INFINITY` into one `llvm.is.fpclass`, which NVPTX then expands into up
// to ten integer instructions. Each call of libdevice's powf has such a test.
//
// The classes lie in order on the number line, so a set of neighbours is an interval, and takes two comparisons at
// most. So does the complement of an interval, and a set that is an interval of |x|.
#include "linker/optimiser/function_passes.hpp"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::optimiser {
namespace {

using llvm::APFloat;
using llvm::FPClassTest;

struct Interval {
  FPClassTest classes;
  APFloat low;
  APFloat high;
};

/// In ascending order. A comparison cannot tell the two zeros apart.
std::vector<Interval> intervals_of_classes(const llvm::fltSemantics& type) {
  const APFloat zero = APFloat::getZero(type);
  const APFloat tiny = APFloat::getSmallest(type);
  const APFloat normal = APFloat::getSmallestNormalized(type);
  const APFloat huge = APFloat::getLargest(type);
  const APFloat infinity = APFloat::getInf(type);
  const APFloat subnormal = normal - tiny;
  return {{llvm::fcNegInf, -infinity, -infinity},    {llvm::fcNegNormal, -huge, -normal},
          {llvm::fcNegSubnormal, -subnormal, -tiny}, {llvm::fcZero, zero, zero},
          {llvm::fcPosSubnormal, tiny, subnormal},   {llvm::fcPosNormal, normal, huge},
          {llvm::fcPosInf, infinity, infinity}};
}

/// The interval that holds exactly these classes.
std::optional<Interval> find_interval(FPClassTest classes, const llvm::fltSemantics& type) {
  const std::vector<Interval> line = intervals_of_classes(type);
  for (auto first = line.begin(); first != line.end(); ++first) {
    FPClassTest covered = llvm::fcNone;
    for (auto last = first; last != line.end(); ++last) {
      covered |= last->classes;
      if (covered == classes) return Interval{classes, first->low, last->high};
    }
  }
  return std::nullopt;
}

/// Null unless the classes are an interval of the value or of its magnitude. So they never include NaN.
llvm::Value* emit_interval_test(llvm::IRBuilder<>& ir, llvm::Value* value, FPClassTest classes) {
  const bool is_symmetric = llvm::fneg(classes) == classes;
  const FPClassTest of_magnitude = classes & ~(llvm::fcNegInf | llvm::fcNegNormal | llvm::fcNegSubnormal);
  const auto interval = find_interval(is_symmetric ? of_magnitude : classes, value->getType()->getFltSemantics());
  if (!interval) return nullptr;
  if (is_symmetric) value = ir.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, value);
  const auto compare = [&](llvm::CmpInst::Predicate predicate, const APFloat& bound) {
    return ir.CreateFCmp(predicate, value, llvm::ConstantFP::get(value->getType(), bound));
  };
  if (interval->high.isPosInfinity()) return compare(llvm::CmpInst::FCMP_OGE, interval->low);
  llvm::Value* is_below = compare(llvm::CmpInst::FCMP_OLE, interval->high);
  const bool is_from_start = is_symmetric ? interval->low.isZero() : interval->low.isNegInfinity();
  return is_from_start ? is_below : ir.CreateAnd(is_below, compare(llvm::CmpInst::FCMP_OGE, interval->low));
}

} // namespace

bool compare_float_classes(llvm::Function& function, llvm::FunctionAnalysisManager& /*analyses*/) {
  bool has_changed = false;
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
    if (call == nullptr || call->getIntrinsicID() != llvm::Intrinsic::is_fpclass) continue;
    llvm::Value* value = call->getArgOperand(0);
    const llvm::Type* type = value->getType();
    // Where subnormal numbers are flushed, a comparison takes them for zero.
    if ((!type->isFloatTy() && !type->isDoubleTy()) ||
        function.getDenormalMode(type->getFltSemantics()) != llvm::DenormalMode::getIEEE())
      continue;
    const auto classes =
        static_cast<FPClassTest>(llvm::cast<llvm::ConstantInt>(call->getArgOperand(1))->getZExtValue());
    const bool is_inverted = (classes & llvm::fcNan) == llvm::fcNan;
    llvm::IRBuilder<> ir(call);
    llvm::Value* test = emit_interval_test(ir, value, is_inverted ? ~classes : classes);
    if (test == nullptr) continue;
    call->replaceAllUsesWith(is_inverted ? ir.CreateNot(test) : test);
    call->eraseFromParent();
    has_changed = true;
  }
  return has_changed;
}

} // namespace ferrule::optimiser
