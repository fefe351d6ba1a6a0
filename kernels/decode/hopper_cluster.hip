// Decode on Hopper in one kernel, for a few sequences of about one length. A block is as in hopper.hip, but
// the blocks of a cluster share one sequence, and join their parts through shared memory:
//
//   outbox, in the first stage   | row 0 | row 1 | row 2 | ...
//   inbox, after the barriers    | own rows from block 0 | own rows from block 1 | ...
//
// Each block owns some of the rows, adds up their parts in a fixed order, and writes them.
#include "hopper_attention.h"
#include "hopper_loader.h"

using namespace tb;
using namespace tb::decode;

namespace {

// A block's one segment. It may have no tile.
template <bool Early>
class Share {
 public:
  TB_DEVICE Share(const Problem& p, int sequence) : p_(p), sequence_(sequence) {}

  [[nodiscard]] TB_DEVICE bool has_more() const { return has_more_; }

  TB_DEVICE Segment next() {
    has_more_ = false;
    const int keys = __shfl_sync(all_lanes, p_.length(read<Early>(p_.lengths[sequence_])), 0);
    const u32 tiles = tiles_of(p_, keys);
    const int begin = tiles * blockIdx.y / gridDim.y, end = tiles * (blockIdx.y + 1) / gridDim.y;
    return {sequence_,
            keys,
            (first_tile(p_, keys) + begin) * tile_keys,
            end - begin,
            blockIdx.y == 0,
            static_cast<int>(gridDim.y - blockIdx.y)};
  }

 private:
  const Problem& p_;
  int sequence_;
  bool has_more_ = true;
};

struct alignas(16) RowPart {
  float sums[value_dim];
  Softmax softmax;
};
static_assert(sizeof(RowPart) == 4 * (value_dim + 4) && ROWS * sizeof(RowPart) <= STAGES * stage_bytes);

struct Mail {
  int each;  // rows that a block owns

  TB_DEVICE int count(int owner) const { return max(0, min(each, ROWS - owner * each)); }
  static TB_DEVICE hopper::Barrier arrived() { return {hopper::dynamic_shared() + SHARED_BYTES}; }
  static TB_DEVICE SharedAddress outbox(int row) { return hopper::dynamic_shared() + row * sizeof(RowPart); }
  TB_DEVICE SharedAddress inbox(int sender, int own_row) const {
    return arrived().address + 16 + (sender * each + own_row) * sizeof(RowPart);
  }

  TB_DEVICE void init() const {
    arrived().init(1);
    hopper::publish_barriers();
    arrived().arrive_expecting((gridDim.y - 1) * count(blockIdx.y) * sizeof(RowPart));
  }

  TB_DEVICE void exchange() const {
    const int owner = threadIdx.x;
    if (owner < gridDim.y && owner != blockIdx.y && count(owner) > 0)
      hopper::send(owner, inbox(blockIdx.y, 0), outbox(owner * each), count(owner) * sizeof(RowPart),
                   arrived());
    __syncwarp();
    arrived().wait(0);
  }
};

TB_DEVICE void join(const Problem& p, const Place& place, const Mail& mail) {
  constexpr int fours = value_dim / 4;
  _Pragma("unroll 1") for (int four = threadIdx.x; four < mail.count(blockIdx.y) * fours;
                           four += warpgroup_threads) {
    const int own_row = four / fours, row = blockIdx.y * mail.each + own_row, column = four % fours * 4;
    if (place.token(row) >= p.query_tokens) return;
    Part all;
    _Pragma("unroll 4") for (int sender = 0; sender < gridDim.y; ++sender) {
      const SharedAddress part = sender == blockIdx.y ? Mail::outbox(row) : mail.inbox(sender, own_row);
      all.add({shared_at<Four<float>>(part + 4 * column), shared_at<RowPart>(part).softmax});
    }
    const auto to =
        p.column_store(place.range * p.query_tokens + place.token(row), place.head(row), all.softmax);
    const float share = all.softmax.normalizer();
    TB_UNROLL for (int i = 0; i < 4; ++i)
      to(column + i, all.sums.at[i] * share);
  }
}

}  // namespace

// The cluster meets twice: when every barrier is made, and when all copies have arrived.
extern "C" __global__ void __launch_bounds__(160, FILL)
    decode_hopper_cluster(TB_PARAMETERS(decode_hopper_cluster)) {
  const Problem p{TB_ARGUMENTS};
  const Place place(p);
  const Mail mail{owned_rows};
  Stages stages;
  stages.init(1, 4);
  if (threadIdx.x == warpgroup_threads) mail.init();
  __syncthreads();
  hopper::arrive_cluster();

  if (hopper::warp_index() == 4) {
    load_range<Share>(p, place, k_map, v_map, box_keys, prefetched_tiles);
    hopper::wait_cluster();
    return hopper::meet_cluster();
  }
  hopper::wait_for_predecessor();
  const Segment segment = Share<false>(p, place.range).next();
  Attention attention(p, place, segment, 0);
  attention.add_tiles(stages);
  attention.store([](int row) {
    RowPart& part = shared_at<RowPart>(Mail::outbox(row));
    return PartPlace{part.sums, &part.softmax};
  });
  hopper::publish_to_copies();
  hopper::sync_named(1, warpgroup_threads);
  hopper::wait_cluster();
  mail.exchange();
  hopper::arrive_cluster();
  join(p, place, mail);
  hopper::wait_cluster();
}
