// The demo links this as Clang's bitcode.
extern "C" __device__ float mix(float a, float b, float t) { return a + t * (b - a); }
