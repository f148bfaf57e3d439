// y = a * x + y. Each thread owns a run of four, and moves it in one 16-byte access.
#include <ferrule/simt.hpp>

FERRULE_KERNEL(block(256)) void saxpy(float a, Slice<float> x, Disjoint<float, per_thread(4)> y) {
  FERRULE_REQUIRES(x.size() == y.size() && aligned(x, 16) && aligned(y, 16));
  const auto run = y.mine();
  if (run.size() == 4)
    run.store(a * x.load<4>(run.index()) + run.load<4>(0), 0);
  else
    for (Index i = 0; i < run.size(); ++i) run[i] += a * x[run.index() + i];
}
