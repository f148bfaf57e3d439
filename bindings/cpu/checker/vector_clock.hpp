// A vector clock that stays cheap with a million threads.
//
// A lock that every thread of a grid takes once ends up with an entry for each of them, and every thread copies that
// clock and joins it with its own. With arrays that is quadratic. But two clocks that meet mostly descend from a common
// one, so a clock here is an immutable binary trie (a Patricia tree) that shares its nodes with those it was made from.
// A copy is one pointer, setting an entry makes one new path, and a join skips each subtree that both sides share.
#pragma once

#include <cstdint>
#include <memory>

namespace ferrule::cpu {

using Time = std::uint64_t;

class VectorClock {
public:
  VectorClock() = default;
  /// A clock with one entry. Keys are below 2^63.
  VectorClock(std::uint64_t key, Time time);

  bool empty() const { return root_ == nullptr; }
  /// Zero for a key that has no entry.
  Time operator[](std::uint64_t key) const;
  /// Takes the later time for each key.
  void join(const VectorClock& other);

private:
  struct Node;
  using Tree = std::shared_ptr<const Node>;

  static Tree join(const Tree& first, const Tree& second);

  Tree root_;
};

} // namespace ferrule::cpu
