#include "linker/resolve/ptx_usage.hpp"

#include "abi/support/text.hpp"
#include "abi/type_match.hpp"

#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Instructions.h>

namespace ferrule {
namespace {

using llvm::Instruction;
using llvm::Value;

/// Nobody does these to the bits of a float.
bool is_integer_arithmetic(const Value* value, std::initializer_list<unsigned> conversions) {
  const auto* instruction = llvm::dyn_cast<Instruction>(value);
  return instruction != nullptr && (instruction->isIntDivRem() || instruction->getOpcode() == Instruction::Mul ||
                                    llvm::is_contained(conversions, instruction->getOpcode()));
}

bool is_float_arithmetic(const Value* value) {
  return llvm::isa<llvm::FPMathOperator, llvm::FPToSIInst, llvm::FPToUIInst>(value) &&
         !llvm::isa<llvm::PHINode, llvm::SelectInst>(value);
}

/// "a float" or "an integer", if the value is used as that and `declared` is the other.
const char* other_use(const Value& value, const Type& declared) {
  for (const Value* user : value.users()) {
    if (llvm::isa<llvm::BitCastInst>(user))
      if (const char* use = other_use(*user, declared)) return use;
    if (declared.is_integer() && value.getType()->isFloatingPointTy() && is_float_arithmetic(user)) return "a float";
    if (declared.is(ScalarClass::Float) && is_integer_arithmetic(user, {Instruction::SIToFP, Instruction::UIToFP}))
      return "an integer";
  }
  return nullptr;
}

std::string complain(const std::string& what, const char* use, const Type& declared) {
  return concat("uses ", what, " as ", use, ", but it is declared ", to_string(declared));
}

} // namespace

std::optional<std::string> find_other_use(const llvm::Function& function, const Signature& declared) {
  for (const auto& [argument, entry] : llvm::zip(function.args(), declared.parameters))
    if (const char* use = argument.hasByValAttr() ? nullptr : other_use(argument, unwrap(entry.type)))
      return complain(concat("parameter ", argument.getArgNo() + 1), use, entry.type);
  const llvm::DataLayout& layout = function.getDataLayout();
  for (const Instruction& instruction : llvm::instructions(function)) {
    const auto* exit = llvm::dyn_cast<llvm::ReturnInst>(&instruction);
    if (exit != nullptr && exit->getReturnValue() != nullptr && unwrap(declared.result).is(ScalarClass::Float) &&
        is_integer_arithmetic(exit->getReturnValue(), {}))
      return complain("the result", "an integer", declared.result);
    const auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction);
    if (load == nullptr) continue;
    llvm::APInt offset(64, 0);
    const auto* argument = llvm::dyn_cast<llvm::Argument>(
        load->getPointerOperand()->stripAndAccumulateConstantOffsets(layout, offset, true));
    if (argument == nullptr || !argument->hasByValAttr() || argument->getArgNo() >= declared.parameters.size())
      continue;
    for (const Field& field : leaves(declared.parameters[argument->getArgNo()].type))
      if (offset == field.offset && layout.getTypeStoreSize(load->getType()) == field.type.size)
        if (const char* use = other_use(*load, field.type))
          return complain(concat(quote(field.name), " of parameter ", argument->getArgNo() + 1), use, field.type);
  }
  return std::nullopt;
}

} // namespace ferrule
