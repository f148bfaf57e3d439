// nvcc assumes that signed arithmetic never overflows, which lets it fold `p[i + 1]` into the offset of a load. Here it
// wraps. But a launch is refused unless it meets its contract, so the contract's limits are facts:
//
//   kernel scale(x: mut f32[rows, cols], cols: i32)
//     block 128
//     grid rows
//     requires rows <= 4096 && cols <= 8192 && cols % 8 == 0
//
// says that blockDim.x is 128, that blockIdx.x is under 4096, and that `cols` is a multiple of 8 from 0 to 8192. From
// those LLVM works out for itself that `blockIdx.x * cols + i` cannot overflow, and knows more than nvcc can.
#include "linker/optimiser/launch_facts.hpp"

#include "frontends/ir/effects.hpp"
#include "frontends/ir/target.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::optimiser {
namespace {

constexpr llvm::StringLiteral grid_attribute = "ferrule.max_grid";

struct Range {
  Integer low = min_integer;
  Integer high = max_integer;
  /// A power of two that divides the value.
  Integer multiple = 1;
};

class Ranges {
public:
  explicit Ranges(const Contract& contract) : names_(contract.parameters.size() + contract.bound_names.size()) {
    for (const auto& [range, parameter] : llvm::zip(names_, contract.parameters))
      if (!parameter.array && parameter.type.is_integer()) {
        const Integer count = Integer{1} << (8 * parameter.type.size);
        range.low = parameter.type.is(ScalarClass::Signed) ? -count / 2 : 0;
        range.high = range.low + count - 1;
      }
    for (const Parameter& parameter : contract.parameters)
      if (parameter.array && !parameter.array->optional)
        for (const Size& extent : parameter.array->extents)
          if (extent) narrow(*extent, 0, max_extent);
    // Twice, for `m <= n` before `n <= 64`.
    for (int round = 0; round < 2; ++round)
      for (const auto* clauses : {&contract.requirements, &contract.conditions})
        for (const Expression& condition : *clauses) learn(condition);
  }

  Range of(const Expression& expression) const {
    if (expression.op == Operator::Constant) return {expression.value, expression.value};
    if (expression.op == Operator::Name) return names_[expression.slot];
    if (expression.operands.size() != 2) return {};
    const Range left = of(expression.operands[0]);
    const Range right = of(expression.operands[1]);
    const bool is_natural = left.low >= 0 && right.low >= 0;
    const auto clamped = [](Integer low, Integer high) {
      return Range{std::clamp(low, min_integer, max_integer), std::clamp(high, min_integer, max_integer)};
    };
    switch (expression.op) {
    case Operator::Add: return clamped(left.low + right.low, left.high + right.high);
    case Operator::Subtract: return clamped(left.low - right.high, left.high - right.low);
    case Operator::Min: return {std::min(left.low, right.low), std::min(left.high, right.high)};
    case Operator::Max: return {std::max(left.low, right.low), std::max(left.high, right.high)};
    case Operator::Multiply:
      return is_natural && (right.high == 0 || left.high <= max_integer / right.high)
                 ? Range{left.low * right.low, left.high * right.high}
                 : Range();
    case Operator::Divide: return is_natural && right.low > 0 ? Range{0, left.high / right.low} : Range();
    case Operator::CeilDiv:
      return is_natural && right.low > 0 ? Range{0, (left.high + right.low - 1) / right.low} : Range();
    default: return {};
    }
  }

private:
  void narrow(const Expression& expression, Integer low, Integer high) {
    if (expression.op != Operator::Name) return;
    Range& range = names_[expression.slot];
    range.low = std::max(range.low, low);
    range.high = std::min(range.high, high);
  }

  void learn_order(const Expression& lower, const Expression& higher, Integer gap) {
    narrow(lower, min_integer, of(higher).high - gap);
    narrow(higher, of(lower).low + gap, max_integer);
  }

  void learn_multiple(const Expression& remainder, const Expression& zero) {
    if (remainder.op != Operator::Remainder || zero.op != Operator::Constant || zero.value != 0) return;
    const Expression& name = remainder.operands[0];
    const Expression& divisor = remainder.operands[1];
    if (name.op == Operator::Name && divisor.op == Operator::Constant)
      names_[name.slot].multiple = std::max(names_[name.slot].multiple, divisor.value & -divisor.value);
  }

  void learn(const Expression& condition) {
    if (condition.operands.size() != 2) return;
    const Expression& left = condition.operands[0];
    const Expression& right = condition.operands[1];
    switch (condition.op) {
    case Operator::And: learn(left); return learn(right);
    case Operator::Less: return learn_order(left, right, 1);
    case Operator::LessEqual: return learn_order(left, right, 0);
    case Operator::Greater: return learn_order(right, left, 1);
    case Operator::GreaterEqual: return learn_order(right, left, 0);
    case Operator::Equal:
      learn_order(left, right, 0);
      learn_order(right, left, 0);
      return learn_multiple(left, right);
    default: return;
    }
  }

  std::vector<Range> names_;
};

void promise_range(llvm::Argument& argument, const Range& range) {
  const unsigned bits = argument.getType()->getIntegerBitWidth();
  const auto number = [&](Integer value) { return llvm::APInt(64, static_cast<std::uint64_t>(value)).trunc(bits); };
  // A contract that no launch can meet is left as it is.
  if (range.low > range.high || argument.hasAttribute(llvm::Attribute::Range)) return;
  const auto values = llvm::ConstantRange::getNonEmpty(number(range.low), number(range.high + 1));
  llvm::IRBuilder<> ir(&*argument.getParent()->getEntryBlock().getFirstNonPHIOrDbgOrAlloca());
  if (values.isSingleElement()) return argument.replaceAllUsesWith(ir.getInt(*values.getSingleElement()));
  if (!values.isFullSet()) argument.addAttr(llvm::Attribute::get(ir.getContext(), llvm::Attribute::Range, values));
  if (range.multiple > 1)
    ir.CreateAssumption(ir.CreateIsNull(ir.CreateAnd(&argument, ir.getInt(number(range.multiple - 1)))));
}

} // namespace

void promise_ranges(llvm::Function& kernel, const Contract& contract) {
  const Ranges ranges(contract);
  const Recipe recipe = contract.effective_recipe();
  for (const auto& [argument, step] : llvm::zip(kernel.args(), recipe))
    if ((step.kind == RecipeStep::Kind::Argument || step.kind == RecipeStep::Kind::Computed) &&
        step.type.is_integer() && argument.getType()->isIntegerTy(8 * step.type.size))
      if (const Range range = ranges.of(step.value); range.high - range.low < Integer{1} << (8 * step.type.size))
        promise_range(argument, range);

  // Without a clause, a launch gives the grid's x size and no other.
  Shape grid = {max_grid_shape[0], 1, 1};
  for (auto&& [most, size, limit] : llvm::zip(grid, contract.grid, max_grid_shape))
    most = std::clamp<Integer>(ranges.of(size).high, 1, limit);
  kernel.addFnAttr(grid_attribute, spell_shape(grid, ","));
}

bool fold_launch_shape(llvm::Function& function, llvm::FunctionAnalysisManager& /*analyses*/) {
  const std::optional<Shape> grid = constant_shape(sizes_in(function, grid_attribute));
  if (!grid) return false;
  const std::optional<Shape> block = constant_shape(sizes_in(function, "nvvm.reqntid"));
  bool changed = false;
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    const auto which = special_register_of(instruction);
    if (!which || !which->has_axis()) continue;
    auto* read = llvm::cast<llvm::CallInst>(&instruction);
    const bool is_count = which->is_size();
    const bool of_block = which->is_within_block();
    const std::size_t axis = which->axis;
    const std::optional<Shape>& shape = of_block ? block : grid;
    const std::uint32_t size = shape ? static_cast<std::uint32_t>((*shape)[axis]) : 0;
    if (size == 0) continue;
    // The block's size is exact, and the grid's a bound.
    const std::uint32_t lowest = !is_count ? 0 : of_block ? size : 1;
    const llvm::ConstantRange values(llvm::APInt(32, lowest), llvm::APInt(32, is_count ? size + 1 : size));
    if (const auto known = read->getRange(); !values.isSingleElement() && known && values.contains(*known)) continue;
    changed = true;
    if (values.isSingleElement()) {
      read->replaceAllUsesWith(llvm::ConstantInt::get(read->getType(), lowest));
      read->eraseFromParent();
    } else {
      read->addRangeRetAttr(values);
    }
  }
  return changed;
}

} // namespace ferrule::optimiser
