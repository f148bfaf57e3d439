// The softmax of each row, for rows of any length.
#include "rows.hpp"

auto exponential(const auto& x) { return exp2(x * 1.44269504089F); }

template <class T, int Width> FERRULE_KERNEL() void softmax(Tensor<T, 2> x, ShortRows<T, Width> y) {
  FERRULE_REQUIRES(same_shape(x, y) && x.columns() <= Width);
  const auto row = cast<float>(x.load_or(-INFINITY, y));
  const auto powers = exponential(row - max<1>(row));
  y.store(cast<T>(powers * (1 / sum<1>(powers))));
}

/// It keeps most of the row in registers, and reads the rest twice.
template <class T> FERRULE_KERNEL() void softmax(Tensor<T, 2> x, LongRow<T> y) {
  FERRULE_REQUIRES(same_shape(x, y));
  constexpr int held = sizeof(T) == 2 ? 16384 : 32768;
  // The tiles start where a row of a dense matrix is aligned, whatever its length.
  const Index start = -y.row() * x.template stride<0>() & 7;
  const auto for_the_rest = [&](auto visit) {
    if (start != 0) visit(cast<float>(x.template load_or<1, 8>(-INFINITY, y.row(), start - 8)), start - 8);
    for (Index at = start + held; at < x.columns(); at += 8192)
      visit(cast<float>(x.template load_or<1, 8192>(-INFINITY, y.row(), at)), at);
  };
  const auto most = cast<float>(x.template load_or<1, held>(-INFINITY, y.row(), start));
  auto highest = full<float, 1, 1>(-3e38F);
  auto total = zeros<float, 1, 1>();
  const auto add = [&](const auto& part, Index /*at*/) {
    const auto higher = max(highest, max<1>(part));
    const auto powers = exponential(part - higher);
    total = total * exponential(highest - higher) + sum<1>(powers);
    highest = higher;
    return powers;
  };
  for_the_rest(add);
  const auto powers = add(most, start);
  const auto scale = 1 / total;
  y.store(cast<T>(powers * scale), 0, start);
  for_the_rest([&](const auto& part, Index at) { y.store(cast<T>(exponential(part - highest) * scale), 0, at); });
}

#define VARIANT(T, Width) template __global__ void softmax<T, Width>(Tensor<T, 2>, ShortRows<T, Width>);
FOR_EACH_WIDTH(VARIANT, float)
FOR_EACH_WIDTH(VARIANT, bf16)
template __global__ void softmax(Tensor<float, 2>, LongRow<float>);
template __global__ void softmax(Tensor<bf16, 2>, LongRow<bf16>);
