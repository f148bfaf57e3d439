// The table of GPU operations: what each PTX instruction and NVVM intrinsic does to memory and to other threads. The
// lifter, the checks, the optimiser, the tile frontend and the CPU device all go by it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace ferrule {

constexpr unsigned warp_size = 32;
constexpr unsigned warpgroup_size = 4 * warp_size;

enum class Operation : std::uint8_t {
  /// Its results follow from its operands.
  Compute,
  /// It stays where it is, but accesses no memory and waits for no thread: `nanosleep`, `prefetch`.
  SideEffect,
  ReadRegister,

  Load,
  Store,
  /// An atomic read-modify-write.
  Atomic,
  /// `memcpy`, `memmove` or `memset`.
  BlockCopy,
  /// `cp.async`, whose store lands at some later time.
  AsyncCopy,
  /// `cp.async.bulk`: a run of bytes between global and shared memory, which is copied at some later time.
  BulkCopy,
  /// The same for a box of an array, which a tensor map describes.
  TensorCopy,
  /// It orders this thread's accesses, or groups and awaits its asynchronous ones.
  Fence,
  /// It sets up an mbarrier, arrives at one, or polls one.
  Mbarrier,

  // These three involve the lanes that a mask names.
  Shuffle,
  /// It gives each of them the same result: `vote`, `redux`.
  WarpReduction,
  /// Any other exchange of values: `match`, `elect`.
  WarpExchange,
  /// All lanes work on one matrix: `mma`, `ldmatrix`, `wmma`.
  Matrix,
  /// `wgmma.mma_async`, which reads shared memory through descriptors, at some later time.
  WarpgroupMatrix,
  /// What orders, groups and awaits those.
  WarpgroupFence,
  WarpBarrier,
  Barrier,

  /// A branch or a return, in PTX.
  Control,
  /// A direct call of a function. What it does is what the callee does.
  Call,
  Exit,
  Trap,
  Unmodelled,
};

constexpr bool takes_lane_mask(Operation operation) {
  return operation == Operation::Shuffle || operation == Operation::WarpReduction ||
         operation == Operation::WarpExchange;
}

/// What an instruction does with one of its operands. The last four are addresses.
enum class Role : std::uint8_t { Source, Result, Read, Write, Update, Prefetch };

/// A set of state spaces.
using Spaces = std::uint8_t;
namespace spaces {
constexpr Spaces none = 0;
/// Of this block, or of another in its cluster.
constexpr Spaces shared = 1 << 0;
/// With constant memory and textures.
constexpr Spaces global = 1 << 1;
constexpr Spaces local = 1 << 2;
constexpr Spaces any = shared | global | local;
/// In a row of the table: those that the opcode's modifiers name, or any if they name none.
constexpr Spaces named = 1 << 3;
} // namespace spaces

/// The most that an instruction without a model can do. The checks give up on that much, and no more.
struct Footprint {
  /// The threads that must execute it together, and that it waits for.
  enum class Group : std::uint8_t { None, Warp, Warpgroup, Unknown };

  Spaces reads = spaces::none;
  Spaces writes = spaces::none;
  Group group = Group::None;
};

struct OpcodeInfo {
  /// The opcode, with as many modifiers as it takes to fix the rest of the row.
  std::string_view name;
  Operation operation = Operation::Compute;
  /// Of its first operands. The others are sources.
  std::array<Role, 4> roles = {Role::Result};
  /// Of one that is Unmodelled, or of its forms that are. Without it, the instruction may do anything, even jump or end
  /// the thread.
  std::optional<Footprint> footprint;

  Role role(std::size_t operand) const { return operand < roles.size() ? roles[operand] : Role::Source; }
};

/// The row with the longest name that `opcode` starts with. If there is none, a nameless row that is Unmodelled.
const OpcodeInfo& find_opcode(std::string_view opcode);

/// Of an instruction of that row, if it is not modelled. `name` is its whole opcode, or the name of its intrinsic.
std::optional<Footprint> footprint_of(const OpcodeInfo& row, std::string_view name);

/// As find_opcode(), for an intrinsic's name, without its "llvm.nvvm.". Null if there is none.
const OpcodeInfo* find_intrinsic(std::string_view name);

} // namespace ferrule
