// The memory that an instruction reaches through a descriptor: the factors of a `wgmma`, and the box of a tensor copy.
#pragma once

#include "linker/proof/execution.hpp"

namespace ferrule::proof {

/// Adjacent bytes, which are accessed if `condition` holds.
struct Run {
  const Region* region;
  Term offset;
  Term bytes;
  Term condition;
};

/// Nothing if a descriptor is not understood. In a proof the runs cover all that is read, with whole swizzled rows. In
/// a replay each thread gets a few that its warp surely reads.
std::optional<std::vector<Run>> find_factors(Execution& run, const llvm::Instruction& product);

struct Box {
  /// What it takes in shared memory.
  std::uint64_t bytes;
  /// Its elements that lie inside the array. In a proof that is one, at any place in the box.
  std::vector<Run> runs;
};
/// Nothing if the tensor map is not known.
std::optional<Box> find_box(Execution& run, const llvm::Instruction& copy);

} // namespace ferrule::proof
