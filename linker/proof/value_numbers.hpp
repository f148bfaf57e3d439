// Which threads of a block hold equal values. Triton replicates a small tensor over lanes and warps, and lets every
// holder store it. So after
//
//   v += shuffle_xor(v, 1);  v += shuffle_xor(v, 2);  s[t / 4] = v;
//
// four lanes store to one place, and that is harmless only if they store the same.
//
// This is value numbering, with a number for each term in each thread. Equal operations on equal numbers get one
// number, and a shuffle has the number of its input in another lane. What a loop carries is first taken to be the same
// in all threads, and the classes are then split until an iteration preserves them.
//
// A compiler may fuse a product into the sum that takes it, and then the lanes round differently. They still count as
// equal, since each has a result that any of them may get.
#pragma once

#include "linker/proof/thread_tables.hpp"
#include "linker/proof/trace.hpp"

namespace ferrule::proof {

class ValueNumbers {
public:
  /// By thread. Two threads with one number have one value, if they are in the same iteration of every loop.
  using Numbers = std::vector<std::uint32_t>;

  /// The block's size is constant.
  ValueNumbers(ThreadTables& tables, const Trace& trace);

  /// Of all the lanes together.
  Numbers of(const Lanes& value);

private:
  using Key = llvm::SmallVector<std::uint64_t, 6>;
  /// In which the operands give one result. Those of an operation on two vectors are the lanes of one, then the
  /// other's.
  enum class Order : std::uint8_t { Fixed, EitherHalfFirst, Any };

  std::uint32_t intern(const Key& key) { return keys_.try_emplace(key, keys_.size()).first->second; }
  const Numbers& number(Term term, unsigned depth = 0);
  Numbers compute(Term term, unsigned depth);
  Numbers combine(Key head, llvm::ArrayRef<Term> operands, unsigned depth, Order order = Order::Fixed);
  Numbers unique(const void* owner);
  Numbers through(const Flow& flow, std::size_t result, Term atom, unsigned depth);
  Numbers carried(const CarriedValue& value, Term atom, unsigned depth);
  /// Returns whether any class was split.
  bool refine();

  ThreadTables& tables_;
  /// With the result's place among the flow's.
  llvm::DenseMap<const Node*, std::pair<const Flow*, std::size_t>> flows_;
  /// The same, for an atom in which a loop's counter has been replaced by its last value.
  llvm::DenseMap<const Symbol*, llvm::SmallVector<const Node*, 1>> results_;
  llvm::DenseMap<const Symbol*, const CarriedValue*> carried_;
  llvm::MapVector<const CarriedValue*, Numbers> classes_;
  std::size_t settled_ = 0;
  std::map<Key, std::uint32_t> keys_;
  std::unordered_map<const Node*, Numbers> numbers_;
  /// Of a collective: for each warp, a number for the inputs of all its lanes.
  std::map<llvm::SmallVector<const Node*>, Numbers> warps_;
};

} // namespace ferrule::proof
