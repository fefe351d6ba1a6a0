// Test data of paged_prefill: a server's step. Every fourth sequence has a chunk of a prompt, and the others
// one token, a few or none. The cache holds from `least_history` to `most_history` keys before those. Pages
// are shuffled, and what no query sees holds NaN.
#include "problem.h"

using namespace tb;
using namespace tb::attention;

namespace {

TB_DEVICE int query_start(const Problem& p, int sequence) {
  const auto few_before = [](int s) {
    constexpr int running[] = {0, 0, 1, 5, 5, 5, 6, 9};  // sums of 0, 1, 4, 0, 0, 1, 3 and 1 tokens
    return s / 8 * 10 + running[s % 8];
  };
  const int used = p.tokens - p.tokens / 32;
  const int chunk = larger((used - few_before(p.batch)) / ceil_div(p.batch, 4), 1);
  return smaller(few_before(sequence) + ceil_div(sequence, 4) * chunk, used);
}

}  // namespace

// One thread for each token, and for each slot of each sequence's row of the table.
extern "C" __global__ void paged_prefill_test_data(TB_PARAMETERS(paged_prefill_test_data)) {
  const Problem p{TB_ARGUMENTS};
  constexpr u64 prime = 2654435761;
  const i64 index = blockIdx.x * 256LL + threadIdx.x;
  const bool is_unused = index >= query_start(p, batch) && index < tokens;
  for (int i = 0; is_unused && i < heads * HEAD_DIM; ++i)
    p.q.row(index, i / HEAD_DIM)[i % HEAD_DIM] = {0x7fff};
  if (index <= batch) q_starts[index] = query_start(p, index);
  const i64 width = ceil_div(context, page_size), slots = width * page_size;
  if (index >= batch * slots) return;

  const int sequence = index / slots, key = index % slots;
  const int queries = query_start(p, sequence + 1) - query_start(p, sequence);
  const i64 draw = static_cast<u32>(sequence * prime + (1U << 31));  // spread evenly, by the golden ratio
  const int before = least_history + (draw * (most_history - least_history) >> 32);
  const int length = smaller(before + queries, context),
            oldest = window > 0 ? length - queries + 1 - window : 0;
  const int page = (index / page_size * prime + 1) % all_pages, slot = key % page_size;
  const bool page_is_seen = key - slot < length && key - slot + page_size > oldest;
  if (key == 0) lengths[sequence] = length;
  if (slot == 0) page_table[sequence * table_stride + key / page_size] = page_is_seen ? page : -1;
  if ((page_is_seen && key < length) || all_pages < batch * width) return;  // or pages are shared
  const Stored nan = from_float<Stored>(bit_cast<float>(0x7fc00000));
  for (int i = 0; i < kv_heads * HEAD_DIM; ++i) {
    k_cache[page * k_page_stride + slot * k_slot_stride + i / HEAD_DIM * k_head_stride + i % HEAD_DIM] = nan;
    v_cache[page * v_page_stride + slot * v_slot_stride + i / HEAD_DIM * v_head_stride + i % HEAD_DIM] = nan;
  }
}
