// What a failed check does: the access is skipped, and reported.
#pragma once

#include "linker/guard/allowed_memory.hpp"

namespace ferrule {

/// Of a call that reports a fault.
constexpr unsigned site_operand = 1;

/// Leaves the builder where the access has been skipped. A load gives zero then.
void skip_unless(llvm::IRBuilder<>& ir, llvm::Instruction& access, llvm::Value* holds);

/// The same 64 bits, from an instruction that LLVM neither looks into nor moves. What is computed from them stays in
/// the cold block where this is, and takes no registers around a loop.
llvm::Value* pin(llvm::IRBuilder<>& ir, llvm::Value* value);
bool is_pin(const llvm::CallInst& call);
/// The test again, from pinned values, for the numbers of a report. The memory has no axes.
AddressTest retest(llvm::IRBuilder<>& ir, AllowedMemory memory, llvm::Value* offset, llvm::Value* bytes);

/// An access that the test finds inside `memory` has failed for its alignment, unless `fits` is false.
void report_access(llvm::IRBuilder<>& ir, const AllowedMemory& memory, const AddressTest& test, std::uint64_t align,
                   llvm::Value* fits = nullptr);

} // namespace ferrule
