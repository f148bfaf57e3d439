#include <ferrule/host.hpp>

#include <iostream>
#include <numeric>

template <class T, class Function> FERRULE_KERNEL() void map(Slice<T> x, Disjoint<T> y, Function function) {
  FERRULE_REQUIRES(x.size() == y.size());
  if (auto slot = y.mine()) *slot = function(x[slot.index()]);
}

int main(int count, char** words) try {
  const float scale = count > 1 ? std::stof(words[1]) : 2;
  std::vector<float> numbers(1000);
  std::iota(numbers.begin(), numbers.end(), 0);

  const ferrule::Stream stream;
  const ferrule::Buffer x(stream, numbers);
  ferrule::Buffer<float> y(stream, x.size());
  FERRULE_LAUNCH(map)(stream, x, y, [scale](float value) { return scale * value + 1; });
  std::cout << y.to_vector().back() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
