#include "frontends/ir/float_modes.hpp"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/PatternMatch.h>

namespace ferrule {
namespace {

using enum FloatModes::Division;

void relax_division(llvm::Instruction& division, FloatModes modes) {
  const bool is_reciprocal = match(division.getOperand(0), llvm::PatternMatch::m_FPOne());
  // The back end makes div.approx or rcp.approx of it.
  if (modes.division == Approximate || is_reciprocal) return division.setHasApproxFunc(true);
  llvm::IRBuilder<> ir(&division);
  division.replaceAllUsesWith(
      ir.CreateIntrinsic(modes.flushes ? llvm::Intrinsic::nvvm_div_full_ftz : llvm::Intrinsic::nvvm_div_full,
                         {division.getOperand(0), division.getOperand(1)}));
  division.eraseFromParent();
}

} // namespace

void apply_float_modes(llvm::Module& module, FloatModes modes) {
  if (modes == FloatModes()) return;
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) {
      if (function.getName().starts_with("__nv_") && !function.use_empty())
        function.setName(LibdeviceSymbol{function.getName().str(), modes}.spell());
      continue;
    }
    if (modes.flushes) flush_subnormals(function);
    for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function)))
      if (instruction.getOpcode() == llvm::Instruction::FDiv && instruction.getType()->isFloatTy() &&
          modes.division != Ieee)
        relax_division(instruction, modes);
  }
}

void flush_subnormals(llvm::Function& function) {
  function.addFnAttr("denormal-fp-math-f32", "preserve-sign,preserve-sign");
}

bool flushes_subnormals(const llvm::Function& function) {
  return function.getDenormalMode(llvm::APFloat::IEEEsingle()).outputsAreZero();
}

LibdeviceSymbol LibdeviceSymbol::parse(std::string_view symbol) {
  llvm::StringRef name = symbol;
  FloatModes modes;
  modes.approximates_roots = name.consume_back("__sqrt_approx");
  if (name.consume_back("__div_full")) modes.division = FullRange;
  if (name.consume_back("__div_approx")) modes.division = Approximate;
  modes.flushes = name.consume_back("__ftz");
  return {name.str(), modes};
}

std::string LibdeviceSymbol::spell() const {
  constexpr std::array divisions = {"", "__div_full", "__div_approx"};
  return name + (modes.flushes ? "__ftz" : "") + divisions[static_cast<std::size_t>(modes.division)] +
         (modes.approximates_roots ? "__sqrt_approx" : "");
}

} // namespace ferrule
