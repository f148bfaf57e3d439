// y = a * x + y. Each thread owns a run of four, and moves it in one 16-byte access.
#include <ferrule/simt.hpp>

FERRULE_KERNEL(block(256)) void saxpy(float a, Slice<float> x, Disjoint<float, per_thread(4)> y) {
  FERRULE_REQUIRES(x.size() == y.size() && aligned(x, 16) && aligned(y, 16));
  const auto run = y.mine();
  run.store_inside(a * x.load_or_zero<4>(run.index()) + run.load_or_zero<4>(0), 0);
}
