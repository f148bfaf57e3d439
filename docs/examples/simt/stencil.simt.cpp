// One step of heat flow on a plate whose border keeps its temperature.
#include <ferrule/simt.hpp>

FERRULE_KERNEL(block(64, 4)) void stencil(View2D<float> x, Disjoint2D<float> y) {
  FERRULE_REQUIRES(x.rows() == y.rows() && x.columns() == y.columns());
  const auto slot = y.mine();
  if (!slot) return;
  const Index r = slot.row();
  const Index c = slot.column();
  const bool is_inner = r > 0 && c > 0 && r + 1 < x.rows() && c + 1 < x.columns();
  *slot = is_inner ? 0.25F * (x(r - 1, c) + x(r + 1, c) + x(r, c - 1) + x(r, c + 1)) : x(r, c);
}
