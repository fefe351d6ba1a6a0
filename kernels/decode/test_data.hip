// Test data: ragged lengths, shuffled pages, and NaN in every slot that no query sees. The first
// sequence is full; of each sixteen, one is short and one empty.
#include "problem.h"

using namespace tb;
using namespace tb::decode;

// One thread for each slot of each sequence's row of the table. Queries see the last `reach` keys.
extern "C" __global__ void decode_test_data(i32* page_table, i32* lengths, i64 table_stride, i64 batch,
                                            i64 kv_heads, i64 context, i64 page_size, i64 pages, i64 reach,
                                            Stored* cache, i64 page_stride, i64 slot_stride,
                                            i64 head_stride) {
  constexpr u64 prime = 2654435761;
  const i64 width = ceil_div(context, page_size);
  const i64 index = blockIdx.x * 256LL + threadIdx.x;
  const i64 sequence = index / (width * page_size), key = index % (width * page_size);
  if (sequence >= batch) return;

  const i64 draw = static_cast<u32>(sequence * prime);  // spread evenly, by the golden ratio
  const i64 length = sequence % 16 == 2   ? 0
                     : sequence % 16 == 1 ? 1 + draw % (context < 7 ? context : 7)
                                          : context - (draw * (context / 4 + 1) >> 32);
  const i64 page = (index / page_size * prime + 1) % pages;
  if (key == 0) lengths[sequence] = length;
  const auto seen = [&](i64 keys) { return key < length && key + keys > length - reach; };
  if (key % page_size == 0)
    page_table[sequence * table_stride + key / page_size] = seen(page_size) ? page : -1;
  if (seen(1) || pages < batch * width) return;  // with too few pages, sequences share them
  for (i64 i = 0; i < kv_heads * key_dim; ++i) {
    cache[page * page_stride + key % page_size * slot_stride + i / key_dim * head_stride + i % key_dim] =
        from_float<Stored>(bit_cast<float>(0x7fc00000));
  }
}
