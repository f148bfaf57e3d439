// Each block turns a tile in shared memory, so that its loads and its stores both run along rows.
#include <ferrule/simt.hpp>

FERRULE_KERNEL(block(32, 8)) void transpose(View2D<float> x, Disjoint2D<float, per_block(32, 32)> y) {
  FERRULE_REQUIRES(y.rows() == x.columns() && y.columns() == x.rows());
  const auto out = y.mine();
  const PaddedShared<float, 32, 32> tile;
  tile.for_each([&](auto slot) {
    const Index r = out.column() + slot.row();
    const Index c = out.row() + slot.column();
    *slot = x.contains(r, c) ? x(r, c) : 0;
  });
  sync_block();
  out.for_each([&](auto slot) { *slot = tile(slot.column() - out.column(), slot.row() - out.row()); });
}
