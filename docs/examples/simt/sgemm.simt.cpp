// c = a * b. A block owns 64 x 64 of c, and each of its threads 4 x 4 of that.
#include <ferrule/simt.hpp>

using Four = Pack<float, 4>;

FERRULE_KERNEL(block(256))
void sgemm(View2D<float> a, View2D<float> b, Disjoint2D<float, per_block(64, 64), per_thread(4, 4)> c) {
  FERRULE_REQUIRES(c.rows() == a.rows() && c.columns() == b.columns() && a.columns() == b.rows());
  const auto tile = c.mine();
  const auto out = tile.mine();
  const Index top = out.row() - tile.row();
  const Index left = (out.column() - tile.column()) / 4;
  const Shared<Four, 64, 4> a_tile;
  const Shared<Four, 16, 16> b_tile;
  Four sum[4] = {};

  for (Index start = 0; start < a.columns(); start += 16) {
    a_tile.for_each([&](auto slot) { *slot = a.load_or_zero<4>(tile.row() + slot.row(), start + 4 * slot.column()); });
    b_tile.for_each(
        [&](auto slot) { *slot = b.load_or_zero<4>(start + slot.row(), tile.column() + 4 * slot.column()); });
    sync_block();
#pragma unroll
    for (int k = 0; k < 16; ++k) {
#pragma unroll
      for (int r = 0; r < 4; ++r) sum[r] += a_tile(top + r, k / 4)[k % 4] * b_tile(k, left);
    }
    sync_block();
  }

#pragma unroll
  for (int r = 0; r < 4; ++r) {
#pragma unroll
    for (int j = 0; j < 4; ++j)
      if (out.contains(r, j)) out(r, j) = sum[r][j];
  }
}
