"""One step of an N-body simulation, in Warp."""

import warp as wp

import ferrule


@wp.func
def pull(position: wp.vec3, other: wp.vec3, mass: float):
    offset = other - position
    return offset * (mass / wp.pow(wp.dot(offset, offset) + 0.01, 1.5))


@ferrule.contract("""
kernel accelerate(positions: read f32[n, 3], masses: read f32[n], step: f32, velocities: mut f32[n, 3])
  option dim = "n"
""")
@wp.kernel
def accelerate(positions: wp.array[wp.vec3], masses: wp.array[float], step: float, velocities: wp.array[wp.vec3]):
    body = wp.tid()
    total = wp.vec3()
    for other in range(positions.shape[0]):
        total += pull(positions[body], positions[other], masses[other])
    velocities[body] = velocities[body] + total * step
