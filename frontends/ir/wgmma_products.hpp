// A tile program's product is one piece of assembly, which frontends/tile/wgmma.cpp writes: a fence, wgmma
// instructions, a commit and a wait. It returns a struct of its sums. Later passes recognise it, and may give it
// another wait.
#pragma once

#include <llvm/IR/Instructions.h>

namespace ferrule {

constexpr llvm::StringLiteral wgmma_product_start = "wgmma.fence.sync.aligned;\n";
constexpr llvm::StringLiteral wgmma_product_wait = "\n\twgmma.wait_group.sync.aligned 0;";

/// Its only 32-bit integer arguments are the A operand.
bool is_wgmma_product(const llvm::Instruction& instruction);
bool ends_with_wait(const llvm::CallInst& product);
void drop_wait(llvm::CallInst& product);

/// Whether it neither writes memory nor waits for another warp, as all that a softmax is made of.
bool is_warp_arithmetic(llvm::Instruction& instruction);

/// Waits before `place` for all products but the last `pending`. The wait takes the `sums` and returns them, and all
/// their other uses get those results, so none can come before it. `prefix` is assembly to run first.
void emit_wgmma_wait(llvm::Instruction& place, std::size_t pending, llvm::ArrayRef<llvm::Instruction*> sums,
                     llvm::StringRef prefix = "");

} // namespace ferrule
