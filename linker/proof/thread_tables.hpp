// The values, in each thread of a block, of terms that depend on nothing else. Swizzled addresses in shared memory are
// such terms: hard for a solver, and easy to list.
#pragma once

#include "linker/proof/launch.hpp"

#include <llvm/ADT/BitVector.h>

namespace ferrule::proof {

class ThreadTables {
public:
  using Table = std::vector<Integer>;

  explicit ThreadTables(const Launch& launch) : ThreadTables(launch, launch.block_size) {}
  /// For a block of this size, which need not be constant.
  ThreadTables(const Launch& launch, const Triple& size);

  /// Zero unless the block's shape is constant. Then there are no tables.
  std::size_t threads() const { return threads_; }
  /// Of the thread that comes `rank`th.
  Triple index_of(Term rank) const;

  /// Null if the term depends on more than the thread. A formula gives 0 or 1.
  const Table* of(Term term);
  /// The threads in which the formula may hold, and those in which it does, whatever else it depends on.
  llvm::BitVector possibly(Term formula);
  llvm::BitVector surely(Term formula) { return possibly(~formula).flip(); }
  bool rules_out(Term formula) { return threads_ != 0 && possibly(formula).none(); }

private:
  std::optional<Table> compute(Term term);

  std::size_t threads_ = 0;
  Triple size_;
  llvm::DenseMap<const Node*, llvm::BitVector> possible_;
  std::unordered_map<const Node*, std::optional<Table>> tables_;
};

/// The threads of each group, such as a warp, that has a member of the set.
llvm::BitVector widened(llvm::BitVector threads, unsigned group);
/// Whether `rank` is that of one of the threads.
Term is_among(const llvm::BitVector& threads, Term rank);

} // namespace ferrule::proof
