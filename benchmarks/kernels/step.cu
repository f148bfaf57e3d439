extern "C" __device__ float step(float value, float weight) { return fmaxf(value * weight - 0.25f, -1.0f); }
