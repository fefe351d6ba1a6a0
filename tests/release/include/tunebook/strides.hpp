// The strides, in elements, that rope shares with decode attention, which reads what it writes.
#pragma once

#include <cstdint>

#include "tunebook/tunebook.h"

namespace tunebook {

// Of a tensor [tokens, heads, width].
struct HeadStrides {
  std::int64_t token = TB_DENSE, head = TB_DENSE;
};

// Of a cache [pages, page_size, heads, width].
struct CacheStrides {
  std::int64_t page = TB_DENSE, slot = TB_DENSE, head = TB_DENSE;
};

}  // namespace tunebook
