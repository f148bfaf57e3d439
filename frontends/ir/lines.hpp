// Source lines in LLVM IR. Every function has them, and no other debug information: that would turn ptxas's
// optimiser off.
#pragma once

#include "abi/support/diagnostic.hpp"

#include <llvm/IR/DIBuilder.h>

namespace ferrule {

llvm::DICompileUnit* create_line_unit(llvm::DIBuilder& builder, llvm::Module& module, llvm::StringRef path);
llvm::DISubprogram* create_subprogram(llvm::DIBuilder& builder, llvm::Function& function, llvm::StringRef path,
                                      unsigned line);

/// Reduces debug information to lines. A function that has none is placed in `path`, on no line.
void keep_only_lines(llvm::Module& module, llvm::StringRef path);

/// Puts code that was inlined from a system header or libdevice on the user's line that called for it.
void hide_library_lines(llvm::Module& module);

Location location_of(const llvm::Function& function);
/// In the user's own code, if the instruction was inlined there from a system header or a library.
Location location_of(const llvm::Instruction& instruction);

} // namespace ferrule
