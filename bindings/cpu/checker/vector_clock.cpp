#include "bindings/cpu/checker/vector_clock.hpp"

#include <bit>

namespace ferrule::cpu {
namespace {

std::uint64_t bits_above(std::uint64_t key, std::uint64_t bit) { return key & ~(2 * bit - 1); }

} // namespace

struct VectorClock::Node {
  /// A leaf's key, or the high bits that all keys below a branch have in common.
  std::uint64_t prefix;
  /// The bit that tells a branch's two sides apart. Zero in a leaf.
  std::uint64_t bit;
  Time time;
  Tree low;
  Tree high;
};

VectorClock::VectorClock(std::uint64_t key, Time time) : root_(std::make_shared<Node>(Node{key, 0, time})) {}

Time VectorClock::operator[](std::uint64_t key) const {
  const Node* node = root_.get();
  while (node != nullptr && node->bit != 0) node = ((key & node->bit) != 0 ? node->high : node->low).get();
  return node != nullptr && node->prefix == key ? node->time : 0;
}

void VectorClock::join(const VectorClock& other) {
  if (other.root_ != nullptr && other.root_ != root_) root_ = root_ != nullptr ? join(root_, other.root_) : other.root_;
}

VectorClock::Tree VectorClock::join(const Tree& first, const Tree& second) {
  if (first == second) return first;
  // `first` is to be the one that branches higher up. Between equals the address decides, so that two subtrees with
  // the same entries become one node whichever way round they meet.
  if (first->bit != second->bit ? first->bit < second->bit : second < first) return join(second, first);
  const auto branch = [](std::uint64_t key, std::uint64_t bit, Tree low, Tree high) {
    return std::make_shared<const Node>(Node{bits_above(key, bit), bit, 0, std::move(low), std::move(high)});
  };
  const std::uint64_t bit = first->bit;
  if ((bit != 0 ? bits_above(second->prefix, bit) : second->prefix) != first->prefix) {
    const std::uint64_t parting = std::bit_floor(first->prefix ^ second->prefix);
    const bool is_first_high = (first->prefix & parting) != 0;
    return branch(first->prefix, parting, is_first_high ? second : first, is_first_high ? first : second);
  }
  if (bit == 0) return first->time >= second->time ? first : second;

  Tree low = first->low;
  Tree high = first->high;
  if (second->bit == bit) {
    low = join(low, second->low);
    high = join(high, second->high);
  } else {
    Tree& side = (second->prefix & bit) != 0 ? high : low;
    side = join(side, second);
  }
  if (low == first->low && high == first->high) return first;
  if (low == second->low && high == second->high) return second;
  return branch(first->prefix, bit, std::move(low), std::move(high));
}

} // namespace ferrule::cpu
