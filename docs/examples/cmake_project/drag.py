from numba import cuda

import ferrule


@ferrule.contract("device drag(speed: f32) -> f32")
@cuda.jit(device=True)
def drag(speed):
    return -0.5 * speed * abs(speed)
