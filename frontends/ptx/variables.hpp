// PTX's global, constant and shared variables as LLVM globals.
#pragma once

#include "frontends/ptx/syntax.hpp"

#include <llvm/ADT/StringMap.h>
#include <llvm/IR/Module.h>

namespace ferrule::ptx {

llvm::GlobalValue::LinkageTypes llvm_linkage(Linkage linkage);

llvm::GlobalVariable* declare_variable(const Variable& variable, llvm::Module& module);

/// A step of its own, because an initializer may hold the address of something that is declared later.
void initialize_variable(const Variable& variable, llvm::GlobalVariable& global,
                         const llvm::StringMap<llvm::GlobalValue*>& globals, const std::string& path);

} // namespace ferrule::ptx
