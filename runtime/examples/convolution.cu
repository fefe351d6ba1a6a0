// Correlates an image with a 17 x 17 filter. A block copies its part of the image to shared memory, and each
// of its threads sums TILE_Y x TILE_X outputs that lie a block apart.
constexpr int taps = 17, rows = BLOCK_Y * TILE_Y, columns = BLOCK_X * TILE_X;

__constant__ float weights[taps][taps];

__global__ void convolution(float* output, const float* image, int height, int width) {
  __shared__ float patch[rows + taps - 1][columns + taps - 1];
  const int top = blockIdx.y * rows, left = blockIdx.x * columns, pitch = width + taps - 1;
  for (int y = threadIdx.y; y < rows + taps - 1 && top + y < height + taps - 1; y += BLOCK_Y) {
    for (int x = threadIdx.x; x < columns + taps - 1 && left + x < pitch; x += BLOCK_X)
      patch[y][x] = image[(top + y) * pitch + left + x];
  }
  __syncthreads();
  for (int y = threadIdx.y; y < rows && top + y < height; y += BLOCK_Y) {
    for (int x = threadIdx.x; x < columns && left + x < width; x += BLOCK_X) {
      float sum = 0;
#pragma unroll
      for (int tap = 0; tap < taps * taps; ++tap)
        sum += weights[tap / taps][tap % taps] * patch[y + tap / taps][x + tap % taps];
      output[(top + y) * width + left + x] = sum;
    }
  }
}
