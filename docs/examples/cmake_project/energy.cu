#include "body.hpp"

#include <ferrule/contract.hpp>

FERRULE_CONTRACT(R"(
struct Body { mass: f32, height: f32, speed: f32 }
kernel energy(bodies: read Body[n], joules: write f32[n], n: i32)
  block 128
  grid ceil_div(n, 128)
)");
__global__ void energy(const Body* bodies, float* joules, int n) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= n) return;
  const Body body = bodies[index];
  joules[index] = body.mass * (gravity * body.height + body.speed * body.speed / 2);
}
