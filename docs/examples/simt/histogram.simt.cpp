// Each block counts in shared memory, and adds its counts to the result.
#include <ferrule/simt.hpp>

FERRULE_KERNEL(block(256)) void histogram(Slice<int> x, Atomic<unsigned> counts) {
  FERRULE_REQUIRES(counts.size() == 256);
  FERRULE_GRID(min(ceil_div(x.size(), 256), 8 * sm_count()));
  const Shared<unsigned, 256> bins;
  sync_block();
  for (Index i = global_index(); i < x.size(); i += global_size()) bins.atomic()[x[i]] += 1;
  sync_block();
  bins.for_each([&](auto bin) { counts[bin.index()] += *bin; });
}
