// An inclusive prefix sum. `scan` sums within parts of 256 and gives each part's total. Once the totals are scanned in
// the same way, `add_offsets` completes the result.
#include <ferrule/simt.hpp>

FERRULE_KERNEL(block(256)) void scan(Slice<int> x, Disjoint<int> y, Disjoint<int, per_block(1)> totals) {
  FERRULE_REQUIRES(y.size() == x.size() && totals.size() == ceil_div(x.size(), 256));
  const auto slot = y.mine();
  const int sum = block_scan(slot ? x[slot.index()] : 0);
  if (slot) *slot = sum;
  const int total = block_shuffle(sum, 255);
  if (const auto own = totals.mine().mine()) *own = total;
}

FERRULE_KERNEL(block(256)) void add_offsets(Disjoint<int> y, Slice<int> totals) {
  FERRULE_REQUIRES(totals.size() == ceil_div(y.size(), 256));
  if (const auto slot = y.mine(); slot && block_index() > 0) *slot += totals[block_index() - 1];
}
