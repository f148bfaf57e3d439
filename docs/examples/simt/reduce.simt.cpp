// A sum: in each thread, then in each block, then over the grid.
#include <ferrule/simt.hpp>

FERRULE_KERNEL(block(256)) void reduce(Slice<float> x, Atomic<float> total) {
  FERRULE_REQUIRES(total.size() == 1 && aligned(x, 16));
  FERRULE_GRID(min(ceil_div(x.size(), 1024), 8 * sm_count()));
  Pack<float, 4> sums = {};
  for (Index i = 4 * global_index(); i < x.size(); i += 4 * global_size()) sums += x.load_or_zero<4>(i);
  const float sum = block_sum(sums[0] + sums[1] + sums[2] + sums[3]);
  if (thread_index() == 0) total[0] += sum;
}
