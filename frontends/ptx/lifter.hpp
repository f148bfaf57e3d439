// Lifts PTX to LLVM IR for the NVPTX target.
//
// Every register becomes an integer of its width, and every address an integer too, as in PTX. recover_pointers() turns
// those back into pointers once it is known which parameters are pointers. An instruction without a model becomes
// inline assembly, with what the instruction table knows about it attached (see assembly.hpp).
#pragma once

#include "frontends/ptx/syntax.hpp"

#include <llvm/IR/Module.h>

namespace ferrule::ptx {

class Site;

/// A machine other than a GPU, which brings its own models. Its functions take a context pointer first.
class Machine {
public:
  virtual ~Machine() = default;
  /// Asked before the instruction table.
  virtual bool lift(Site& site) = 0;
  /// Null for a register that it does not have.
  virtual llvm::Value* read_special_register(Site& site, std::string_view name) = 0;
};

std::unique_ptr<llvm::Module> lift_module(const Module& source, llvm::LLVMContext& context, Machine* machine = nullptr);

} // namespace ferrule::ptx
