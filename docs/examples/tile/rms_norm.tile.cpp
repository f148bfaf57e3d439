// Scales each row to a root mean square of one, and weights its columns.
#include "rows.hpp"

template <class T, int Width>
FERRULE_KERNEL()
void rms_norm(Tensor<T, 2> x, Tensor<T, 1> weight, float epsilon, ShortRows<T, Width> y) {
  FERRULE_REQUIRES(same_shape(x, y) && weight.size() == x.columns() && x.columns() <= Width);
  const auto row = cast<float>(x.load(y));
  // Weighting it first leaves one tile in registers while the sum is taken, and not two.
  const auto weighted = row * cast<float>(weight.load(y));
  y.store(cast<T>(weighted * rsqrt(sum<1>(row * row) / x.columns() + epsilon)));
}

/// It reads the row twice, the second time from its end, which is likelier to be in the L2 cache.
template <class T> FERRULE_KERNEL() void rms_norm(Tensor<T, 2> x, Tensor<T, 1> weight, float epsilon, LongRow<T> y) {
  FERRULE_REQUIRES(same_shape(x, y) && weight.size() == x.columns());
  constexpr int step = 8192;
  const auto part = [&](Index at) { return cast<float>(x.template load<1, step>(y.row(), at)); };
  auto squares = zeros<float, 1, 1>();
  Index at = 0;
  for (; at < x.columns(); at += step) squares += sum<1>(map([](float value) { return value * value; }, part(at)));
  const auto scale = rsqrt(squares / x.columns() + epsilon);
  while ((at -= step) >= 0) y.store(cast<T>(part(at) * scale * cast<float>(weight.template load<step>(at))), 0, at);
}

#define VARIANT(T, Width)                                                                                              \
  template __global__ void rms_norm<T, Width>(Tensor<T, 2>, Tensor<T, 1>, float, ShortRows<T, Width>);
FOR_EACH_WIDTH(VARIANT, float)
FOR_EACH_WIDTH(VARIANT, bf16)
template __global__ void rms_norm(Tensor<float, 2>, Tensor<float, 1>, float, LongRow<float>);
template __global__ void rms_norm(Tensor<bf16, 2>, Tensor<bf16, 1>, float, LongRow<bf16>);
