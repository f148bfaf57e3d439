#include "bindings/cpu/checker/undo_log.hpp"

#include <atomic>

namespace ferrule::cpu {
namespace {

std::byte& byte_at(std::uint64_t address) { return *reinterpret_cast<std::byte*>(address); }

} // namespace

void UndoLog::note_write(std::uint64_t address, std::uint64_t bytes) {
  Chunk* chunk = nullptr;
  for (const std::uint64_t end = address + bytes; address < end; ++address) {
    const std::uint64_t offset = address % chunk_size;
    if (chunk == nullptr || offset == 0) chunk = &chunks_[address / chunk_size];
    if (chunk->is_written[offset]) continue;
    // A bad address faults here, and must not be marked by then.
    chunk->start[offset] = chunk->result[offset] = *reinterpret_cast<const volatile std::byte*>(address);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    chunk->is_written[offset] = true;
  }
}

bool UndoLog::was_written(std::uint64_t address, std::uint64_t bytes) const {
  const auto found = chunks_.find(address / chunk_size);
  for (std::uint64_t byte = 0; found != chunks_.end() && byte < bytes; ++byte)
    if (found->second.is_written[address % chunk_size + byte]) return true;
  return false;
}

void UndoLog::keep_result() {
  for (auto& [index, chunk] : chunks_)
    for (std::uint64_t offset = 0; offset < chunk_size; ++offset)
      if (chunk.is_written[offset]) chunk.result[offset] = byte_at(index * chunk_size + offset);
}

bool UndoLog::matches_result() const {
  for (const auto& [index, chunk] : chunks_)
    for (std::uint64_t offset = 0; offset < chunk_size; ++offset)
      if (chunk.is_written[offset] && chunk.result[offset] != byte_at(index * chunk_size + offset)) return false;
  return true;
}

void UndoLog::restore(Bytes Chunk::* contents) const {
  for (const auto& [index, chunk] : chunks_) {
    for (std::uint64_t offset = 0; offset < chunk_size; ++offset) {
      // A write that faulted on a read-only page was noted too, but changed nothing.
      const std::uint64_t address = index * chunk_size + offset;
      if (chunk.is_written[offset] && byte_at(address) != (chunk.*contents)[offset])
        byte_at(address) = (chunk.*contents)[offset];
    }
  }
}

} // namespace ferrule::cpu
