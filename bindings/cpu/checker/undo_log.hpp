// Lets a launch run again from the memory that it first found, and compares each repeat with the first result.
//
// Only bytes that the kernel has written are ever put back. The rest may be read-only, or in use by another thread of
// the host, as the gaps of a strided array may be.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <unordered_map>

namespace ferrule::cpu {

class UndoLog {
public:
  /// Before each write to global memory.
  void note_write(std::uint64_t address, std::uint64_t bytes);
  /// Whether any run so far has written one of these bytes, which must lie in one aligned word.
  bool was_written(std::uint64_t address, std::uint64_t bytes) const;

  /// Takes what memory holds now as the result.
  void keep_result();
  bool matches_result() const;
  void restore_start() const { restore(&Chunk::start); }
  void restore_result() const { restore(&Chunk::result); }

private:
  static constexpr std::uint64_t chunk_size = 256;
  using Bytes = std::array<std::byte, chunk_size>;
  struct Chunk {
    std::bitset<chunk_size> is_written;
    Bytes start;
    Bytes result;
  };

  void restore(Bytes Chunk::* contents) const;

  /// By address, divided by their size.
  std::unordered_map<std::uint64_t, Chunk> chunks_;
};

} // namespace ferrule::cpu
