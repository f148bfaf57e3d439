#include "linker/resolve/pointer_parameters.hpp"

#include <llvm/ADT/SetVector.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/Operator.h>

namespace ferrule {
namespace {

using llvm::Value;

/// The parameters and pointers that a value may be, plus an offset.
using Bases = llvm::SmallSetVector<const Value*, 4>;

class BaseFinder {
public:
  Bases pointer_parameters(const llvm::Function& function) {
    if (const auto [entry, is_new] = by_function_.try_emplace(&function); !is_new) return entry->second;
    Bases found;
    for (const llvm::Instruction& instruction : llvm::instructions(function)) {
      if (llvm::isa<llvm::IntToPtrInst>(instruction)) found.insert_range(bases_of(instruction.getOperand(0), 0));
      const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
      if (call == nullptr || call->getCalledFunction() == nullptr) continue;
      for (const Value* parameter : pointer_parameters(*call->getCalledFunction()))
        if (const auto* argument = llvm::dyn_cast<llvm::Argument>(parameter))
          found.insert_range(bases_of(call->getArgOperand(argument->getArgNo()), 0));
    }
    return by_function_[&function] = found;
  }

private:
  Bases bases_of(const Value* value, int depth) {
    const auto* op = llvm::dyn_cast<llvm::Operator>(value);
    Bases found;
    if (!value->getType()->isIntegerTy(64) || depth > 256) return found;
    if (llvm::isa<llvm::Argument, llvm::PtrToIntOperator>(value)) found.insert(value);
    if (op == nullptr || !found.empty()) return found;
    if (const auto [entry, is_new] = by_value_.try_emplace(value); !is_new) return entry->second;
    if (op->getOpcode() == llvm::Instruction::PHI || op->getOpcode() == llvm::Instruction::Select) {
      for (const Value* choice : op->operands()) found.insert_range(bases_of(choice, depth + 1));
    } else if (op->getOpcode() == llvm::Instruction::Add) {
      const Bases left = bases_of(op->getOperand(0), depth + 1);
      const Bases right = bases_of(op->getOperand(1), depth + 1);
      // In a sum of two candidates, a known pointer is the base. Otherwise either could be.
      if (right.empty() || llvm::any_of(left, llvm::IsaPred<llvm::PtrToIntOperator>))
        found = left;
      else if (left.empty() || llvm::any_of(right, llvm::IsaPred<llvm::PtrToIntOperator>))
        found = right;
    }
    return by_value_[value] = found;
  }

  std::map<const llvm::Function*, Bases> by_function_;
  std::map<const Value*, Bases> by_value_;
};

} // namespace

void mark_pointer_parameters(Signature& signature, const llvm::Function& function) {
  const Bases pointers = BaseFinder().pointer_parameters(function);
  for (const auto& [entry, argument] : llvm::zip(signature.parameters, function.args()))
    if (entry.type.is(Type::Kind::Slot) && pointers.contains(&argument)) entry.type = Type::pointer_to({});
}

} // namespace ferrule
