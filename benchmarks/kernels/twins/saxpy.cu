extern "C" __global__ void saxpy(float a, const float* __restrict__ x, float* __restrict__ y, int n) {
  const int i = 4 * (blockIdx.x * 256 + threadIdx.x);
  if (i + 4 <= n) {
    const float4 u = *reinterpret_cast<const float4*>(x + i);
    float4& v = *reinterpret_cast<float4*>(y + i);
    v = make_float4(a * u.x + v.x, a * u.y + v.y, a * u.z + v.z, a * u.w + v.w);
  } else {
    for (int j = i; j < n; ++j) y[j] += a * x[j];
  }
}
