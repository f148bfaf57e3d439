// Writes the checks into a kernel. An access that fails its check is reported and skipped.
#pragma once

#include "abi/fault.hpp"
#include "linker/analysis/checked_function.hpp"
#include "linker/guard/allowed_memory.hpp"
#include "linker/guard/endless_loops.hpp"
#include "linker/guard/hidden_parameters.hpp"

namespace ferrule {

/// What must hold of an access, besides that its address is in its array. Either may be null.
struct FurtherTests {
  llvm::Value* is_in_space = nullptr;
  /// Its offset has not overflowed.
  llvm::Value* fits = nullptr;
};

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

  /// A cold check is seldom reached, so the optimiser is kept from preparing for it outside of the loop.
  enum class Place : bool { Hot, Cold };
  /// Makes the access only if it lies in one of the `memories`, of which there is at least one.
  void protect(llvm::Instruction& instruction, unsigned part, std::vector<AllowedMemory> memories,
               Place place = Place::Hot, FurtherTests also = {});
  /// Skips the access unless its offset `fits`. One that is outside the `memories` is left to its address check.
  void stop_overflow(llvm::Instruction& instruction, unsigned part, llvm::ArrayRef<AllowedMemory> memories,
                     llvm::Value* fits);
  void report_unless(llvm::Value* holds, FaultKind kind, const std::string& detail);

  /// Whether the check of an access to `object` can wait until the optimiser has run.
  bool can_defer(const llvm::Instruction& instruction, const llvm::Value& object) const;
  /// Replaces the instruction. It has an object for each part that is to be checked.
  void defer(llvm::Instruction& instruction, const std::array<llvm::Value*, 2>& objects);

private:
  llvm::Value* size_of(const MemoryAccess& access);
  llvm::Value* is_lane_unused(const MemoryAccess& access);
  /// In bytes.
  llvm::Value* stride_of(const MatrixRows& rows);
  void complete_bytes(llvm::Value* mbarrier, llvm::Value* bytes);

  const CheckedFunction& kernel_;
  HiddenParameters& hidden_;
  EndlessLoops loops_;
};

} // namespace ferrule
