// Each block counts in shared memory, and adds its counts to the result.
#include <ferrule/simt.hpp>

FERRULE_KERNEL(block(256)) void histogram(Slice<int> x, Atomic<unsigned> counts) {
  FERRULE_REQUIRES(counts.size() == 256 && aligned(x, 16));
  FERRULE_GRID(min(ceil_div(x.size(), 1024), 8 * sm_count()));
  const Shared<unsigned, 256> bins;
  sync_block();
  for (Index i = 4 * global_index(); i < x.size(); i += 4 * global_size()) {
    const auto values = x.load_or_zero<4>(i);
#pragma unroll
    for (int lane = 0; lane < 4; ++lane)
      if (x.contains(i + lane)) bins.atomic()[values[lane]] += 1;
  }
  sync_block();
  bins.for_each([&](auto bin) { counts[bin.index()] += *bin; });
}
