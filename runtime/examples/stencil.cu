// Replaces each inner point of a grid with the mean of itself and its four neighbours.
__global__ void stencil(float* after, const float* before, int height, int width) {
  const int column = blockIdx.x * BLOCK_X + threadIdx.x, row = blockIdx.y * BLOCK_Y + threadIdx.y;
  if (row < 1 || column < 1 || row >= height - 1 || column >= width - 1) return;
  const float* at = before + row * width + column;
  after[row * width + column] = (at[-width] + at[-1] + at[0] + at[1] + at[width]) / 5;
}
