// Test data: ragged lengths, shuffled pages, and NaN in every slot that no query sees. The first
// sequence is full; of each sixteen, one is short and one empty.
#include "problem.h"

using namespace tb;
using namespace tb::decode;

// One thread for each slot of each sequence's row of the table. Queries see the last `reach` keys.
extern "C" __global__ void decode_test_data(TB_PARAMETERS(decode_test_data)) {
  const Problem p{TB_ARGUMENTS};
  constexpr u64 prime = 2654435761;
  const i64 width = ceil_div(context, page_size);
  const i64 index = blockIdx.x * 256LL + threadIdx.x;
  const i64 sequence = index / (width * page_size), key = index % (width * page_size);
  if (sequence >= batch) return;

  const i64 draw = static_cast<u32>(sequence * prime);  // spread evenly, by the golden ratio
  const i64 length = sequence % 16 == 2   ? 0
                     : sequence % 16 == 1 ? 1 + draw % (context < 7 ? context : 7)
                                          : context - (draw * (context / 4 + 1) >> 32);
  const i64 page = (index / page_size * prime + 1) % all_pages;
  if (key == 0) lengths[sequence] = length;
  const auto seen = [&](i64 keys) { return key < length && key + keys > length - reach; };
  if (key % page_size == 0)
    page_table[sequence * table_stride + key / page_size] = seen(page_size) ? page : -1;
  if (seen(1) || all_pages < batch * width) return;  // with too few pages, sequences share them
  for (i64 i = 0; i < p.kv_heads * key_width; ++i) {
    const auto spoil = [&](const Cache& cache) {
      const_cast<Stored*>(cache.at(page, key % page_size, i / key_width))[i % key_width] =
          from_float<Stored>(bit_cast<float>(0x7fc00000));
    };
    spoil(p.k);
    spoil(p.v);
  }
}
