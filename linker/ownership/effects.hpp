// What one instruction does to memory and to other threads, whether it is LLVM's own, an NVVM intrinsic or lifted PTX.
#pragma once

#include <llvm/ADT/SmallVector.h>
#include <llvm/IR/Instructions.h>

namespace ferrule::ownership {

enum class Use : std::uint8_t { Load, Store, Update, AtomicLoad, AtomicStore };
constexpr std::array<Use, 5> all_uses = {Use::Store, Use::Update, Use::AtomicStore, Use::Load, Use::AtomicLoad};
constexpr bool writes(Use use) { return use != Use::Load && use != Use::AtomicLoad; }
constexpr bool is_atomic(Use use) { return use != Use::Load && use != Use::Store; }

/// The threads with respect to which an atomic is atomic.
enum class AtomicScope : std::uint8_t { Thread, Block, Cluster, Device };

struct MemoryAccess {
  llvm::Value* address;
  Use use;
  /// Zero if it is not a constant.
  std::uint64_t bytes = 0;
  std::uint64_t align = 1;
  AtomicScope scope = AtomicScope::Device;
};

enum class Meeting : std::uint8_t {
  None,
  /// All lanes of the warp take part.
  Warp,
  /// All threads of the block take part, at this one instruction.
  Block,
  /// Some threads take part: a partial mask, or a barrier with a thread count.
  Some,
};

struct Effects {
  llvm::SmallVector<MemoryAccess, 2> accesses;
  Meeting meeting = Meeting::None;
  /// Through it, this thread may see what another has written, or the other way round.
  bool communicates = false;
  /// Not empty if anything may happen: why.
  std::string unknown;
};

/// A direct call of a function has no effects of its own: they are the callee's.
Effects effects_of(llvm::Instruction& instruction);

/// Null unless `instruction` is a direct call of a function that is no intrinsic.
llvm::Function* direct_callee(const llvm::Instruction& instruction);

/// A trap, an exit, or a failed assertion.
bool ends_thread(const llvm::Instruction& instruction);

/// Whether it is foreign code's word that a condition holds, or that no thread gets here.
bool is_assumption(const llvm::Instruction& instruction);

} // namespace ferrule::ownership
