// Test data: lengths of up to `most`, shuffled pages, and NaN in every slot that no query sees. In a ragged
// batch the lengths are spread over that whole range, with a third of it as their mean. In the others the
// first sequence has `most`; of each sixteen, one is short, one is empty, and the rest are nearly full.
#include "problem.h"

using namespace tb;
using namespace tb::decode;

// One thread for each slot of each sequence's row of the table. Queries see the last `reach` keys, and a
// sequence has pages for `longest`.
extern "C" __global__ void decode_test_data(TB_PARAMETERS(decode_test_data)) {
  const Problem p{TB_ARGUMENTS};
  constexpr u64 prime = 2654435761;
  const i64 width = ceil_div(context, page_size), owned = ceil_div(longest, page_size);
  const i64 index = blockIdx.x * 256LL + threadIdx.x;
  const i64 sequence = index / (width * page_size), key = index % (width * page_size);
  if (sequence >= batch) return;

  const i64 draw = static_cast<u32>(sequence * prime);  // spread evenly, by the golden ratio
  const i64 root = static_cast<u32>(draw + (1U << 31)) >> 16;
  const i64 length = is_ragged            ? 1 + (root * root * most >> 32)
                     : sequence % 16 == 2 ? 0
                     : sequence % 16 == 1 ? 1 + draw % (most < 7 ? most : 7)
                                          : most - (draw * (most / 4 + 1) >> 32);
  const i64 page = ((sequence * owned + key / page_size) * prime + 1) % all_pages;
  if (key == 0) lengths[sequence] = length;
  const auto seen = [&](i64 keys) { return key < length && key + keys > length - reach; };
  if (key % page_size == 0)
    page_table[sequence * table_stride + key / page_size] = seen(page_size) ? page : -1;
  if (seen(1) || key >= owned * page_size) return;
  if (all_pages < batch * owned) return;  // sequences share pages
  for (i64 i = 0; i < p.kv_heads * key_width; ++i) {
    const auto spoil = [&](const Cache& cache) {
      const_cast<Stored*>(cache.at(page, key % page_size, i / key_width))[i % key_width] =
          from_float<Stored>(bit_cast<float>(0x7fc00000));
    };
    spoil(p.k);
    spoil(p.v);
  }
}
