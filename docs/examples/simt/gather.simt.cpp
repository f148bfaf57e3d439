// The indices are data, so their check stays in the kernel. One that is out of range is reported to the host.
#include <ferrule/simt.hpp>

FERRULE_KERNEL(block(256)) void gather(Slice<float> table, Slice<int> indices, Disjoint<float> y) {
  FERRULE_REQUIRES(y.size() == indices.size());
  if (const auto slot = y.mine()) *slot = table[indices[slot.index()]];
}
