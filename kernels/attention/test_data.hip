// Test data: packed sequences of ragged lengths, every fifth of them empty, then a few unused tokens that
// hold NaN. For the backward pass, also the output and log-sum-exp that belong to the inputs.
#include "by_rows.h"

using namespace tb;
using namespace tb::attention;

namespace {

TB_DEVICE int used(int rows) { return rows - rows / 32; }

TB_DEVICE int ragged_start(int sequence, int sequences, int rows) {
  if (sequence == sequences) return used(rows);
  if (sequence % 5 == 3) --sequence;
  const u32 sixteenths = sequence == 0 ? 0 : (sequence + rows) * 2654435761U >> 28;
  return static_cast<int>((i64{sequence} * 16 + sixteenths) * used(rows) / (i64{sequences} * 16));
}

TB_DEVICE void spoil(const Heads& tensor, int token, int heads, int width) {
  for (int index = 0; index < heads * width; ++index)
    tensor.row(token, index / width)[index % width] = {0x7fff};
}

}  // namespace

extern "C" __global__ void attention_pack_sequences(TB_PARAMETERS(attention_pack_sequences)) {
  const Problem p{TB_ARGUMENTS};
  const int index = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (index <= p.sequences) {
    q_starts[index] = ragged_start(index, p.sequences, p.tokens);
    k_starts[index] = ragged_start(index, p.sequences, p.keys);
  }
  if (index >= used(p.tokens) && index < p.tokens) {
    spoil(p.q, index, p.heads, p.head_dim);
#if BACKWARD
    spoil(p.d_o, index, p.heads, p.values);
#endif
  }
  if (index >= used(p.keys) && index < p.keys) {
    spoil(p.k, index, p.kv_heads, p.head_dim);
    spoil(p.v, index, p.kv_heads, p.values);
  }
}

#if BACKWARD
extern "C" __global__ void attention_outputs(TB_PARAMETERS(attention_outputs)) {
  attend_by_rows({TB_ARGUMENTS});
}
#endif
