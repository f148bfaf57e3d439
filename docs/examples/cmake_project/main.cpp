#include "particles.hpp"

#include <iostream>

int main() try {
  const ferrule::Stream stream;
  ferrule::Buffer bodies(stream, std::vector<particles::Body>(1000, {.mass = 2, .height = 100, .speed = 0}));
  ferrule::Buffer<float> joules(stream, bodies.size());
  for (int round = 0; round < 10; ++round) particles::step(stream, bodies, 0.1);
  particles::energy(stream, bodies, joules);
  std::cout << joules.to_vector().back() << " J on " << stream.device().name() << '\n';
} catch (const ferrule::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
