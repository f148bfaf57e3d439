// Inline PTX that stays as it was written, because it has an instruction without a model.
#pragma once

#include "frontends/ptx/syntax.hpp"

#include <llvm/IR/Instructions.h>

#include <set>

namespace ferrule::ptx {

/// The registers that stand for a statement's operands.
struct OperandRegisters {
  std::set<std::string> inputs;
  std::set<std::string> outputs;
};

/// Marks the call with its opcodes, if those bound what it can do. They do not if it jumps to a label of another
/// statement, writes a register that the compiler takes to be unchanged, or reads one that it has not written.
void describe_unlifted(llvm::CallInst& call, const std::vector<Statement>& body, const OperandRegisters& operands);

} // namespace ferrule::ptx
