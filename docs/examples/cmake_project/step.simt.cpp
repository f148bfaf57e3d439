#include "body.hpp"

#include <ferrule/simt.hpp>

extern "C" FERRULE_DEVICE float drag(float speed); // in Numba

FERRULE_KERNEL() void step(Disjoint<Body> bodies, float time) {
  if (auto body = bodies.mine()) {
    body->speed += time * (drag(body->speed) / body->mass - gravity);
    body->height += time * body->speed;
  }
}
