// A generic map, as a grid-stride loop, and a kernel that gives it a lambda with captures.
#include <ferrule/simt.hpp>

template <class In, class Out, class Function> void map(Slice<In> x, Disjoint<Out> y, Function function) {
  for (auto slot : y.each()) *slot = function(x[slot.index()]);
}

FERRULE_KERNEL(block(256)) void leaky_relu(Slice<float> x, Disjoint<float> y, float slope, float bias) {
  FERRULE_REQUIRES(x.size() == y.size());
  FERRULE_GRID(ceil_div(y.size(), 1024));
  map(x, y, [&](float value) { return value + bias > 0 ? value + bias : slope * (value + bias); });
}
