// A softmax of each row, by one block, of logits that a Numba function has capped.
#include <ferrule/simt.hpp>

extern "C" FERRULE_DEVICE float cap(float logit); // in cap.py

FERRULE_KERNEL(block(256)) void softmax(View2D<float> x, Disjoint2D<float, per_block(1, whole)> y) {
  constexpr int turns = 16;
  FERRULE_REQUIRES(y.rows() == x.rows() && y.columns() == x.columns() && x.columns() <= turns * 256);
  const auto row = y.mine();
  float values[turns];
  float peak = -INFINITY;
#pragma unroll
  for (int turn = 0; turn < turns; ++turn) {
    const auto slot = row.mine(turn);
    values[turn] = slot ? cap(x(slot.row(), slot.column())) : -INFINITY;
    peak = max(peak, values[turn]);
  }
  peak = block_max(peak);
  float sum = 0;
#pragma unroll
  for (float& value : values) sum += value = expf(value - peak);
  const float scale = 1 / block_sum(sum);
#pragma unroll
  for (int turn = 0; turn < turns; ++turn)
    if (const auto slot = row.mine(turn)) *slot = values[turn] * scale;
}
