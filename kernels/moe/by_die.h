// Blocks are dealt to the dies in turn. Each die takes `group_m` neighbouring tiles through the same weights,
// which then come from its own L2 cache.
#pragma once

#include "primitives/block.h"

namespace tb::moe {

class DealtBlock {
 public:
  // A tile has `blocks_along_n` blocks.
  TB_DEVICE DealtBlock(u32 blocks_along_n, u32 group_m, u32 dies)
      : blocks_along_n_(blocks_along_n),
        group_m_(group_m),
        in_die_(blockIdx.x / dies),
        group_(in_die_ / group_m * dies + blockIdx.x % dies) {}

  // It may lie past the last.
  TB_DEVICE u32 tile() const {
    return wave_uniform(group_ / blocks_along_n_ * group_m_ + in_die_ % group_m_);
  }
  TB_DEVICE u32 along_n() const { return wave_uniform(group_ % blocks_along_n_); }

 private:
  u32 blocks_along_n_, group_m_, in_die_, group_;
};

}  // namespace tb::moe
