// The typed calls of decode.hpp. With queries of zero, attention is the mean of the values that a query sees.
#include <tunebook/decode.hpp>

#include "tests/runtime/tuned.hpp"
#include "tuner/files.hpp"

namespace tb::test {
namespace {

TEST(TypedDecodeCalls, ReachTheirOperatorsWithEveryArgumentInItsPlace) {
  const InTemporaryFolder folder;
  write_file(
      "shapes.json",
      R"([{"op": "paged_attention", "batch": 1, "heads": 1, "kv_heads": 1, "context": 4, "head_dim": 64},
          {"op": "paged_prefill", "tokens": 1, "batch": 1, "heads": 1, "kv_heads": 1, "context": 4, "head_dim": 64},
          {"op": "mla_decode", "batch": 1, "heads": 1, "context": 4}])");
  output_of({"tune", "--shapes", "shapes.json", "--device", "cpu"});
  const tunebook::Book book{"tunebook.db"};

  // Three pages of one slot each, 600 apart, that hold 1, 2 and 4.
  constexpr std::uint16_t one = 0x3f80, two = 0x4000, three = 0x4040, four = 0x4080;
  std::vector<std::uint16_t> cache;
  for (const std::uint16_t value : {one, two, four}) cache.insert(cache.end(), 600, value);
  const std::vector<std::uint16_t> zeros(2 * 576);
  const std::array<std::int32_t, 6> table{2, 1, -1, 0, -1, -1};
  const std::array<std::int32_t, 2> lengths{2, 1};
  std::vector<std::uint16_t> out(2 * 512);

  tunebook::PagedAttention{book, {.head_dim = 64}}({.batch = 2,
                                                    .heads = 1,
                                                    .kv_heads = 1,
                                                    .context = 2,
                                                    .page_size = 1,
                                                    .pages = 3,
                                                    .q = zeros.data(),
                                                    .k_cache = zeros.data(),
                                                    .v_cache = cache.data(),
                                                    .page_table = table.data(),
                                                    .lengths = lengths.data(),
                                                    .out = out.data(),
                                                    .scale = 1,
                                                    .out_strides = {.token = 100},
                                                    .v_cache_strides = {.page = 600},
                                                    .table_stride = 3});
  EXPECT_THAT((std::array{out[0], out[63], out[64], out[100]}), ElementsAre(three, three, 0, one));

  // The first sequence has two queries, and the second none.
  const std::array<std::int32_t, 3> starts{0, 2, 2};
  tunebook::PagedPrefill{book, {.head_dim = 64}}({.tokens = 2,
                                                  .batch = 2,
                                                  .heads = 1,
                                                  .kv_heads = 1,
                                                  .context = 2,
                                                  .page_size = 1,
                                                  .pages = 3,
                                                  .q = zeros.data(),
                                                  .k_cache = zeros.data(),
                                                  .v_cache = cache.data(),
                                                  .page_table = table.data(),
                                                  .lengths = lengths.data(),
                                                  .q_starts = starts.data(),
                                                  .out = out.data(),
                                                  .scale = 1,
                                                  .out_strides = {.token = 100},
                                                  .v_cache_strides = {.page = 600},
                                                  .table_stride = 3});
  EXPECT_THAT((std::array{out[0], out[63], out[64], out[100]}), ElementsAre(four, four, 0, three));

  tunebook::MlaDecode{book}({.batch = 2,
                             .heads = 1,
                             .context = 2,
                             .page_size = 1,
                             .pages = 3,
                             .q = zeros.data(),
                             .kv_cache = cache.data(),
                             .page_table = table.data(),
                             .lengths = lengths.data(),
                             .out = out.data(),
                             .scale = 1,
                             .page_stride = 600,
                             .table_stride = 3});
  EXPECT_THAT((std::array{out[100], out[511], out[512]}), ElementsAre(three, three, one));

  EXPECT_THAT([&] { tunebook::MlaDecode{book}({.batch = 2}); },
              testing::ThrowsMessage<tunebook::Error>(testing::HasSubstr("give the scale")));
}

}  // namespace
}  // namespace tb::test
