// An inclusive prefix sum. `scan` sums within parts of 1024 and gives each part's total. Once the totals are scanned in
// the same way, `add_offsets` completes the result.
#include <ferrule/simt.hpp>

FERRULE_KERNEL(block(256))
void scan(Slice<int> x, Disjoint<int, per_thread(4)> y, Disjoint<int, per_block(1)> totals) {
  FERRULE_REQUIRES(y.size() == x.size() && totals.size() == ceil_div(x.size(), 1024) && aligned(x, 16) &&
                   aligned(y, 16));
  const auto run = y.mine();
  auto sums = x.load_or_zero<4>(run.index());
  for (int i = 1; i < 4; ++i) sums[i] += sums[i - 1];
  const auto [prefix, total] = block_scan_and_total(sums[3]);
  run.store_inside(sums + (prefix - sums[3]), 0);
  if (const auto own = totals.mine().mine()) *own = total;
}

FERRULE_KERNEL(block(256)) void add_offsets(Disjoint<int, per_thread(4)> y, Slice<int> totals) {
  FERRULE_REQUIRES(totals.size() == ceil_div(y.size(), 1024) && aligned(y, 16));
  const auto run = y.mine();
  if (block_index() > 0) run.store_inside(run.load_or_zero<4>(0) + totals[block_index() - 1], 0);
}
