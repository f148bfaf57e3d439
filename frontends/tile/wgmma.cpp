// Writes a whole product as one piece of assembly, from its fence to its wait, so that no compiler can put a move of
// the accumulators between two instructions, which would make ptxas serialise them.
#include "abi/support/text.hpp"
#include "frontends/ir/wgmma_products.hpp"
#include "frontends/tile/steps.hpp"

#include <llvm/Analysis/ValueTracking.h>

namespace ferrule::tile {
namespace {

using llvm::Value;

/// As in the library's mma.hpp.
enum class Form : std::uint8_t { InRegisters, NeverTransposed, DepthLast, DepthFirst };
enum class Summation : std::uint8_t { Replace, Accumulate, Promote };

std::string list_operands(std::uint64_t first, std::uint64_t count) {
  return concat('{', join(llvm::seq(first, first + count), ", ", [](auto number) { return concat('$', number); }), '}');
}

std::string list_temporaries(std::uint64_t count) {
  return concat('{', join(llvm::seq(count), ", ", [](auto number) { return concat("fresh", number); }), '}');
}

unsigned depth_of(llvm::StringRef type) {
  if (type == "tf32") return 8;
  return type.ends_with("16") ? 16 : 32;
}

std::string spell_transposition(Form form) {
  if (form == Form::DepthLast) return ", 0";
  return form == Form::DepthFirst ? ", 1" : "";
}

Value* generate(llvm::IRBuilder<>& ir, llvm::CallInst& call) {
  llvm::StringRef type;
  llvm::getConstantStringInfo(call.getArgOperand(3)->stripPointerCasts(), type);
  const std::uint64_t repeats = constant_operand(call, 4);
  const std::uint64_t steps = constant_operand(call, 5);
  const std::uint64_t columns = constant_operand(call, 6);
  const auto left = static_cast<Form>(constant_operand(call, 7));
  const auto right = static_cast<Form>(constant_operand(call, 8));
  const auto summation = static_cast<Summation>(constant_operand(call, 9));
  const bool promotes = summation == Summation::Promote;
  const std::uint64_t sums = repeats * columns / 2;
  const std::uint64_t left_size = left == Form::InRegisters ? 4 : 1;

  std::vector<std::string> constraints(sums, "=&f");
  std::vector<Value*> inputs;
  const auto load = [&](unsigned array, llvm::Type* element, std::uint64_t count, auto constraint) {
    for (std::uint64_t index = 0; index < count; ++index) {
      inputs.push_back(ir.CreateLoad(element, ir.CreateConstGEP1_64(element, call.getArgOperand(array), index)));
      constraints.emplace_back(constraint(index));
    }
  };
  const bool is_held = left == Form::InRegisters;
  load(1, ir.getIntNTy(is_held ? 32 : 64), repeats * steps * left_size, [&](auto) { return is_held ? "r" : "l"; });
  load(2, ir.getInt64Ty(), steps, [](auto) { return "l"; });
  if (summation != Summation::Replace)
    load(0, ir.getFloatTy(), sums, [](std::uint64_t index) { return std::to_string(index); });

  std::string text = wgmma_product_start.str();
  for (std::uint64_t step = 0; step < steps; ++step) {
    for (std::uint64_t repeat = 0; repeat < repeats; ++repeat) {
      const std::uint64_t own = sums + (repeat * steps + step) * left_size;
      text += concat(
          "\twgmma.mma_async.sync.aligned.m64n", columns, 'k', depth_of(type), ".f32.", type.str(), '.', type.str(),
          ' ', promotes ? list_temporaries(sums) : list_operands(repeat * columns / 2, columns / 2), ", ",
          is_held ? list_operands(own, 4) : concat('$', own), ", $", sums + repeats * steps * left_size + step,
          summation == Summation::Accumulate || step != 0 ? ", 1" : ", 0", ", 1, 1", spell_transposition(left),
          spell_transposition(right), ";\n");
    }
  }
  text += "\twgmma.commit_group.sync.aligned;" + wgmma_product_wait.str();
  if (promotes) {
    for (std::uint64_t index = 0; index < sums; ++index)
      text += concat("\n\tadd.f32 $", index, ", $", index, ", fresh", index, ';');
    text = concat("{ .reg .f32 fresh<", sums, ">;\n\t", text, "\n\t}");
  }

  llvm::Type* results = llvm::StructType::get(ir.getContext(), std::vector<llvm::Type*>(sums, ir.getFloatTy()));
  Value* product = emit_ptx(ir, text, join(constraints, ","), inputs, results);
  for (unsigned index = 0; index < sums; ++index)
    ir.CreateStore(ir.CreateExtractValue(product, index),
                   ir.CreateConstGEP1_64(ir.getFloatTy(), call.getArgOperand(0), index));
  return nullptr;
}

} // namespace

void generate_wgmma(llvm::Function& function) {
  if (!function.isDeclaration()) replace_calls(function, marker::wgmma, generate);
}

} // namespace ferrule::tile
