// One sequence's keys or values in a paged cache.
#pragma once

#include "span.h"

namespace tb::attention {

using Stored = CACHE_DTYPE;

struct Pages {
  const Stored* data;
  i64 page_stride, slot_stride, head_stride;
  const i32* table;  // the sequence's row
  u32 page_size;
  int last_page;

  // Whatever the table holds, no access leaves the cache.
  TB_DEVICE int page(u32 key) const { return smaller(larger(table[key / page_size], 0), last_page); }
  TB_DEVICE int slot(u32 key) const { return static_cast<int>(key % page_size); }
  TB_DEVICE const Stored* row(int key, int head) const {
    return data + page(key) * page_stride + slot(key) * slot_stride + head * head_stride;
  }
};

}  // namespace tb::attention
