// Writes the checks into a kernel. An access that fails its check is reported and skipped.
#pragma once

#include "abi/fault.hpp"
#include "linker/analysis/checked_function.hpp"
#include "linker/guard/allowed_memory.hpp"
#include "linker/guard/endless_loops.hpp"
#include "linker/guard/hidden_parameters.hpp"

namespace ferrule {

class CheckEmitter {
public:
  /// It must be made before any check changes the code.
  CheckEmitter(const CheckedFunction& kernel, HiddenParameters& hidden);

  /// Code goes where this points.
  llvm::IRBuilder<> ir;

  /// Of an array of the contract's, or of a variable.
  AllowedMemory memory_of(llvm::Value& object);
  /// Whether the bytes lie in one of the `memories`. The index is that in the one that is meant, or the first.
  AddressTest test(llvm::ArrayRef<AllowedMemory> memories, llvm::Value* address, llvm::Value* bytes);
  llvm::Value* is_aligned(llvm::Value* address, std::uint64_t align);

  /// A cold check is seldom reached, so the optimiser is kept from preparing for it outside of the loop.
  enum class Place : bool { Hot, Cold };
  /// Makes the access only if it lies in one of the `memories`, of which there is at least one, and `also` holds.
  void protect(llvm::Instruction& instruction, unsigned part, std::vector<AllowedMemory> memories,
               Place place = Place::Hot, llvm::Value* also = nullptr);
  void report_unless(llvm::Value* holds, FaultKind kind, const std::string& detail);

private:
  llvm::Value* size_of(const MemoryAccess& access);
  llvm::Value* pin(llvm::Value* value);
  llvm::Value* is_lane_unused(const llvm::Instruction& matrix_access);
  void hide_zero(const llvm::Instruction& load);

  const CheckedFunction& kernel_;
  HiddenParameters& hidden_;
  EndlessLoops loops_;
};

} // namespace ferrule
