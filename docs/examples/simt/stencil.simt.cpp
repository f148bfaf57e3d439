// Each element becomes the mean of its four neighbours, with zeros beyond the edges. A thread does four at once.
#include <ferrule/simt.hpp>

FERRULE_KERNEL(block(64, 4)) void stencil(View2D<float> x, Disjoint2D<float, per_thread(1, 4)> y) {
  FERRULE_REQUIRES(x.rows() == y.rows() && x.columns() == y.columns());
  const auto run = y.mine();
  if (!run) return;
  const Index r = run.row();
  const Index c = run.column();
  const auto own = x.load_or_zero<4>(r, c);
  const Pack<float, 4> left = {x.contains(r, c - 1) ? x(r, c - 1) : 0, own[0], own[1], own[2]};
  const Pack<float, 4> right = {own[1], own[2], own[3], x.contains(r, c + 4) ? x(r, c + 4) : 0};
  run.store_inside((x.load_or_zero<4>(r - 1, c) + x.load_or_zero<4>(r + 1, c) + left + right) * 0.25F, 0);
}
