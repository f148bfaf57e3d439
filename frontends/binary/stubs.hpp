// IR stubs for the functions of a cubin, so that its symbols, contracts and calls go through the usual passes.
//
// A stub's body hands its arguments to a call through a pointer, of which the checks assume the worst. It also
// mentions a table of all that its cubin takes from other inputs, which keeps those alive.
#pragma once

#include "frontends/binary/cubin.hpp"

namespace ferrule::binary {

/// A unit with a stub for each function that `cubin` defines.
Unit stub_for(const Cubin& cubin, MachineCode code, const std::string& path, llvm::LLVMContext& context);

/// Gives a stub a new body, which passes on exactly the parameters that it has by now.
void renew_stub(llvm::Function& function, const Unit& unit);

/// Turns each stub into a declaration, and wherever its body was inlined, that into a call.
void remove_stubs(llvm::Module& module);

/// The symbol in the cubin, which a stub's copies keep too. Empty for any other function.
llvm::StringRef machine_symbol(const llvm::Function& function);

/// The name of the table of the cubin at `path`.
std::string table_name(const std::string& path);

} // namespace ferrule::binary
