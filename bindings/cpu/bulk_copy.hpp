// Bulk and tensor copies while they are in flight.
//
// As with cp.async, each step happens at the worst moment that a GPU may choose, so that a missing wait shows:
//
//                       source is read          destination is spoiled    and is filled
//   to shared memory    at once                 at once                   when its mbarrier is waited for
//   to global memory    at `wait_group.read`    at once                   at `wait_group`, or when the block ends
//
// A checked launch does the whole copy at once, since the checker finds an early access by itself.
#pragma once

#include "bindings/cpu/memory_port.hpp"

#include <functional>
#include <vector>

namespace ferrule::cpu {

/// What `cp.reduce` does to each element of its destination.
struct Reduction {
  unsigned element_size = 0;
  std::function<std::uint64_t(std::uint64_t old, std::uint64_t given)> combine;
};

struct BulkCopy {
  /// Bytes that are contiguous on both sides.
  struct Run {
    std::uint64_t to;
    /// Zero for a part of a box that lies outside its tensor, and gets the filler.
    std::uint64_t from;
    std::uint32_t bytes;
  };

  void read(const MemoryPort& source);
  void spoil() const;
  /// Leaves nothing more to do.
  void write(const MemoryPort& destination);

  std::vector<Run> runs;
  std::uint16_t filler = 0;
  const Reduction* reduction = nullptr;
  /// From `read` to `write`.
  std::vector<std::byte> data;
};

/// One thread's copies to global memory that it has not yet waited for.
class BulkStores {
public:
  BulkCopy& start() { return pending_.emplace_back(BulkCopy(), groups_).first; }
  void commit() { ++groups_; }
  /// For all but the newest `left` groups.
  void wait_until_read(std::uint64_t left);
  void wait_until_written(std::uint64_t left);
  void clear() { *this = {}; }

private:
  /// Each with its group.
  std::vector<std::pair<BulkCopy, std::uint64_t>> pending_;
  std::size_t read_ = 0;
  std::uint64_t groups_ = 0;
};

} // namespace ferrule::cpu
