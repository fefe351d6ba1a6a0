// Makes the test data's routing uneven, as a model's is: some experts are liked by every token.
#include "tunebook/arguments.h"

using namespace tb;

extern "C" __global__ void moe_skew(TB_PARAMETERS(moe_skew)) {
  for (i64 expert = threadIdx.x; expert < experts; expert += blockDim.x) {
    LOGITS_DTYPE& logit = logits[blockIdx.x * ld_logits + expert];
    const float liking = static_cast<float>(static_cast<u32>(expert) * 2654435769U >> 24) / 256.0F;
    // Cubed, uniform numbers get tails, so that no expert is out of every token's reach.
    const float uniform = to_float(logit);
    logit = from_float<LOGITS_DTYPE>(uniform + 2.0F * uniform * uniform * uniform + 0.25F * liking);
  }
}
