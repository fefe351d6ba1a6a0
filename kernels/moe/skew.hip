// Makes the test data's routing uneven, as a model's is: some experts are liked by every token. Given ids are
// neighbours from a random start, and every 29th is -1. Where x is quantized, its scales are made to differ.
#include "tunebook/arguments.h"

using namespace tb;

extern "C" __global__ void moe_skew(TB_PARAMETERS(moe_skew)) {
  for (i64 column = threadIdx.x; is_fp8<A_DTYPE> && column < hidden; column += blockDim.x) {
    DTYPE& value = x[blockIdx.x * ldx + column];
    if (blockIdx.x % 3 == 1 || column / 128 % 3 == 1) value = from_float<DTYPE>(to_float(value) / 2);
  }
#if GIVEN
  const i64 choices = MAPPED ? all_experts : experts, apart = choices / experts;
  const u32 draw = blockIdx.x * 2654435769U >> 16;
  for (i64 slot = threadIdx.x; slot < top_k; slot += blockDim.x) {
    const i64 pair = blockIdx.x * top_k + slot;
    ids[pair] =
        pair % 29 == 28 ? -1 : ((draw * (draw + 0x30000LL) >> 18) * choices / 0x10000 + slot) % choices;
  }
  for (i64 id = threadIdx.x; MAPPED && blockIdx.x == 0 && id < all_experts; id += blockDim.x)
    expert_map[id] = id % apart == 0 && id / apart < experts ? experts - 1 - id / apart : -1;
#else
  for (i64 expert = threadIdx.x; expert < experts; expert += blockDim.x) {
    LOGITS_DTYPE& logit = logits[blockIdx.x * ld_logits + expert];
    const float liking = static_cast<float>(static_cast<u32>(expert) * 2654435769U >> 24) / 256.0F;
    // Cubed, uniform numbers get tails, so that no expert is out of every token's reach.
    const float uniform = to_float(logit);
    logit = from_float<LOGITS_DTYPE>(uniform + 2.0F * uniform * uniform * uniform + 0.25F * liking);
  }
#endif
}
