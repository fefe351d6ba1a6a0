extern "C" __global__ void saxpy_unrolled(const float* x, float* y, float a, long long n) {
  const long long first = static_cast<long long>(blockIdx.x) * BLOCK * UNROLL + threadIdx.x;
#pragma unroll
  for (int step = 0; step < UNROLL; ++step) {
    const long long i = first + step * BLOCK;
    if (i < n) y[i] += a * x[i];
  }
}
