// One block of one launch: its trace, which has every loop unrolled, and its threads' values of the terms there.
#pragma once

#include "linker/proof/executor.hpp"

namespace ferrule::proof {

/// One lane of what a thread stores.
struct StoredLane {
  const SymbolicAccess* store = nullptr;
  unsigned thread = 0;
  unsigned lane = 0;
};

struct ReplayedBlock {
  ReplayedBlock(ProofContext& context, Substitution values)
      : known(std::move(values)), size{known(context.launch.block_size[0]), known(context.launch.block_size[1]),
                                       known(context.launch.block_size[2])},
        tables(context.launch, size) {
    if (tables.threads() != 0) trace = replay_block(context, known, tables);
  }

  /// Nothing if it depends on more than the thread.
  std::optional<Integer> value(Term term, unsigned thread) {
    const ThreadTables::Table* table = term.constant() ? nullptr : tables.of(term);
    return table != nullptr ? (*table)[thread] : term.constant();
  }

  /// The sizes and the block's index.
  Substitution known;
  Triple size;
  ThreadTables tables;
  Trace trace;
  /// What each thread's loads from shared and local memory have found, lane by lane. The store is null where that is
  /// not known.
  llvm::DenseMap<std::pair<const SymbolicAccess*, unsigned>, llvm::SmallVector<StoredLane, 1>> sources;
};

/// A thread that makes an access.
struct Party {
  ReplayedBlock* block;
  const SymbolicAccess* access;
  unsigned thread;
  Integer offset;
  Integer bytes;
};

} // namespace ferrule::proof
