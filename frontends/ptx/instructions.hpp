// The instruction table: what each PTX instruction reads, writes and synchronises, and how it becomes LLVM IR.
#pragma once

#include <cstdint>
#include <string_view>

namespace ferrule::ptx {

class Site;

/// Emits IR for an instruction, or returns false, before writing any operand, for a form that it does not cover.
using Model = bool (*)(Site&);

/// What an instruction does besides reading and writing its operands.
enum class Effect : std::uint8_t {
  /// Nothing: its results follow from its operands.
  Pure,
  /// It stays where it is, and touches no memory but through its address operands.
  Ordered,
  /// It orders this thread's accesses to memory.
  Fence,
  /// It exchanges values with the threads of the warp that its last operand names.
  MaskedWarp,
  /// It exchanges values with all threads of the warp.
  Warp,
  /// It waits for the threads of the warp that its operand names, and orders memory among them.
  WarpBarrier,
  /// It waits for threads of the block, and orders memory among them.
  Barrier,
  /// It leaves the instruction stream.
  Control,
  /// Anything at all.
  Unknown,
};

struct InstructionInfo {
  /// The opcode, with as many modifiers as it takes to fix the operands' roles.
  std::string_view name;
  /// A letter for each operand. Those past the end are sources.
  ///   d: a destination    s: a source
  ///   r, w, a: an address that is read, written, or updated atomically    p: an address that is not accessed
  std::string_view roles;
  Effect effect = Effect::Pure;
  Model model = nullptr;
  /// The modifiers that the model understands, besides types. With any other, the instruction stays assembly.
  std::string_view modifiers;

  char role(std::size_t operand) const { return operand < roles.size() ? roles[operand] : 's'; }
};

/// The row with the longest name that `opcode` starts with. For what the table lacks, a row of Unknown effect.
const InstructionInfo& find_instruction(std::string_view opcode);

} // namespace ferrule::ptx
