// The table of GPU operations: what each PTX instruction and NVVM intrinsic does to memory and to other threads. The
// lifter, the checks, the optimiser, the tile frontend and the CPU device all go by it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace ferrule {

constexpr unsigned warp_size = 32;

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
  /// It orders this thread's accesses.
  Fence,

  // These three involve the lanes that a mask names.
  Shuffle,
  /// It gives each of them the same result: `vote`, `redux`.
  WarpReduction,
  /// Any other exchange of values: `match`, `elect`.
  WarpExchange,
  /// All lanes work on one matrix: `mma`, `ldmatrix`.
  Matrix,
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

struct OpcodeInfo {
  /// The opcode, with as many modifiers as it takes to fix the rest of the row.
  std::string_view name;
  Operation operation = Operation::Compute;
  /// Of its first operands. The others are sources.
  std::array<Role, 2> roles = {Role::Result};

  Role role(std::size_t operand) const { return operand < roles.size() ? roles[operand] : Role::Source; }
};

/// The row with the longest name that `opcode` starts with. If there is none, a nameless row that is Unmodelled.
const OpcodeInfo& find_opcode(std::string_view opcode);

/// The same for an intrinsic's name, without its "llvm.nvvm.". Null if there is none.
const OpcodeInfo* find_intrinsic(std::string_view name);

} // namespace ferrule
