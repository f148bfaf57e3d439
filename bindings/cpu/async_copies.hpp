// One thread's cp.async instructions that it has not yet waited for.
//
// A copy spoils its destination at once and fills it only at the wait, the two extremes of what a GPU may do. So a
// kernel that waits too little, or reuses a buffer too early, gets wrong results here every time.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <vector>

namespace ferrule::cpu {

class AsyncCopies {
public:
  /// Reads `given` bytes, and makes them `size` with zeros.
  void start(void* to, const void* from, std::size_t size, std::size_t given) {
    Copy copy{to, size, groups_, started_, {}};
    std::memcpy(copy.bytes.data(), from, given);
    std::memset(to, 0xff, size);
    pending_.push_back(copy);
    ++started_;
  }

  void commit() { ++groups_; }

  /// Finishes all but the newest `left` groups.
  void wait(std::uint64_t left) {
    finish_while([&](const Copy& copy) { return copy.group + left < groups_; });
  }

  std::uint64_t started() const { return started_; }
  /// Finishes the first `count` that were ever started, whatever their groups.
  void finish(std::uint64_t count) {
    finish_while([&](const Copy& copy) { return copy.number < count; });
  }

  void clear() { pending_.clear(); }

private:
  struct Copy {
    void* to;
    std::size_t size;
    std::uint64_t group;
    std::uint64_t number;
    std::array<std::byte, 16> bytes;
  };

  template <class Test> void finish_while(Test is_due) {
    auto copy = pending_.begin();
    for (; copy != pending_.end() && is_due(*copy); ++copy) std::memcpy(copy->to, copy->bytes.data(), copy->size);
    pending_.erase(pending_.begin(), copy);
  }

  std::vector<Copy> pending_;
  std::uint64_t started_ = 0;
  std::uint64_t groups_ = 0;
};

} // namespace ferrule::cpu
