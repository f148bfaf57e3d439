// What one instruction does to memory and to other threads, whether it is LLVM's own, an NVVM intrinsic or lifted PTX.
// No analysis looks at an opcode or an intrinsic's name itself.
#pragma once

#include "frontends/ir/access_kind.hpp"
#include "frontends/ir/opcodes.hpp"

#include <llvm/ADT/SmallVector.h>
#include <llvm/IR/Instructions.h>

namespace ferrule {

/// The threads with respect to which an atomic is atomic.
enum class AtomicScope : std::uint8_t { Thread, Block, Cluster, Device };

/// A matrix that a warp loads or stores as a whole, with `wmma`.
struct MatrixRows {
  unsigned count;
  /// Of each.
  unsigned bytes;
  unsigned element_bits;
  /// From one to the next, in elements. Null if they are adjacent.
  llvm::Value* stride;
};

struct MemoryAccess {
  llvm::Value* address;
  AccessKind kind;
  /// The most that it reaches. Zero if that is not a constant.
  std::uint64_t bytes = 0;
  std::uint64_t align = 1;
  AtomicScope scope = AtomicScope::Device;
  /// The operand that says how many bytes it reaches, if one does.
  llvm::Value* length = nullptr;
  /// The predicate under which it reaches none, if there is one.
  llvm::Value* is_skipped = nullptr;
  /// Then `bytes` is zero, and `align` is that of each row.
  std::optional<MatrixRows> rows;
  /// The addresses of a warp's other lanes are not looked at, as by an `ldmatrix` of one matrix.
  unsigned lanes = warp_size;
};

/// The threads that must execute an instruction together.
enum class Convergence : std::uint8_t {
  None,
  Warp,
  Block,
  /// Four adjacent warps, as for `wgmma`.
  Warpgroup,
  /// Those of a partial mask, or of a barrier with a thread count or a number that is no constant.
  Partial,
};

struct Unmodelled {
  /// "'mbarrier.init.shared.b64' has no model"
  std::string reason;
  /// Nothing if it may do anything.
  std::optional<Footprint> footprint;

  Spaces reads() const { return footprint ? footprint->reads : spaces::any; }
  Spaces writes() const { return footprint ? footprint->writes : spaces::any; }
  Spaces accessed() const { return reads() | writes(); }
  /// Whether it may wait for other threads, or order their accesses, in a way that is not known.
  bool may_synchronise() const { return !footprint || footprint->group == Footprint::Group::Unknown; }
};

struct Effects {
  Operation operation = Operation::Compute;
  /// Of a copy, the destination comes first.
  llvm::SmallVector<MemoryAccess, 2> accesses;
  Convergence convergence = Convergence::None;
  /// The lanes that take part in a warp operation, if it names them.
  llvm::Value* mask = nullptr;
  /// Through it, this thread may see what another has written, or the other way round.
  bool communicates = false;
  bool is_volatile = false;
  bool is_compare_and_swap = false;
  /// An atomic that stores its operand, whatever was there.
  bool is_exchange = false;
  /// A barrier that threads may reach at different instructions.
  bool is_unaligned = false;
  /// A load that promises that nothing writes its memory while the kernel runs: `ld.global.nc`.
  bool is_noncoherent = false;
  /// A tensor copy and `wgmma` have it beside their `accesses`, for what they reach through descriptors. Only the
  /// prover can read those.
  std::optional<Unmodelled> unmodelled;
};

Effects effects_of(const llvm::Instruction& instruction);

/// A copy into shared memory signals one.
inline bool uses_mbarrier(const Effects& effects) {
  return effects.operation == Operation::Mbarrier ||
         (effects.accesses.size() == 3 && effects.operation != Operation::Call);
}

/// What it does to the array that its map describes.
AccessKind kind_of_tensor_copy(const llvm::Instruction& copy);

/// Whether its accesses happen at some time after it.
constexpr bool is_asynchronous(Operation operation) {
  return operation == Operation::AsyncCopy || operation == Operation::BulkCopy || operation == Operation::TensorCopy ||
         operation == Operation::WarpgroupMatrix;
}

/// Null unless `instruction` is a direct call of a function that is no intrinsic.
llvm::Function* direct_callee(const llvm::Instruction& instruction);

/// The operand of `asm volatile("" : "+f"(x))`, which is its result too. Null for any other value.
llvm::Value* held_value(const llvm::Value& value);

/// A trap or a failed assertion, which ends all threads.
bool is_trap(const llvm::Instruction& instruction);
/// The same, or an exit.
bool ends_thread(const llvm::Instruction& instruction);

/// Whether it is foreign code's claim that a condition holds, or that no thread gets here.
bool is_assumption(const llvm::Instruction& instruction);

/// A local variable, or the copy of a struct that is passed by value. No other thread can reach it.
bool is_thread_private(const llvm::Value* object);

struct SpecialRegister {
  enum class Kind : std::uint8_t {
    ThreadIndex,
    BlockSize,
    BlockIndex,
    GridSize,
    Lane,
    WarpSize,
    DynamicSharedSize,
    /// Some other value that is the same throughout a launch.
    Constant,
    Other,
  };
  Kind kind;
  /// Of the first four: 0 for x.
  unsigned axis = 0;

  bool has_axis() const { return kind <= Kind::GridSize; }
  bool is_size() const { return kind == Kind::BlockSize || kind == Kind::GridSize; }
  bool is_within_block() const { return kind == Kind::ThreadIndex || kind == Kind::BlockSize; }
};
/// Nothing unless `value` reads one.
std::optional<SpecialRegister> special_register_of(const llvm::Value& value);

/// An atomic that adds to a counter, and returns what it held before.
struct Increment {
  /// Null for `inc`, which adds one.
  const llvm::Value* step;
  /// Of `inc`: the value after which it starts again at zero.
  const llvm::Value* last = nullptr;
};
std::optional<Increment> increment_of(const llvm::Instruction& instruction);

/// Whether it is `elect.sync`, whose results are the lane that is chosen, and whether that is this one.
bool is_election(const llvm::Value& value);

struct Shuffle {
  enum class Mode : std::uint8_t { Up, Down, Butterfly, Index };
  Mode mode;
  const llvm::Value* value;
  /// The lane to read from, or its distance, or the bits in which it differs.
  const llvm::Value* lane;
  /// 31 if the warp is not divided into segments, or 0 for a shuffle up.
  const llvm::Value* last_lane;
};
/// Nothing unless `value` is one, with operands that are plain values.
std::optional<Shuffle> shuffle_of(const llvm::Value& value);

} // namespace ferrule
