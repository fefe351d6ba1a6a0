// The typed calls of attention.hpp, on values whose results are exact in bf16.
#include <tunebook/attention.hpp>

#include "tests/runtime/tuned.hpp"
#include "tuner/files.hpp"

namespace tb::test {
namespace {

// Queries (0, 0) and keys (1, 3) give the second token equal weights for the values (2, 6).
TEST(TypedAttentionCalls, ReachTheirOperatorsWithEveryArgumentInItsPlace) {
  const InTemporaryFolder folder;
  write_file("shapes.json", R"([
    {"op": "attention", "tokens": 2, "heads": 1, "kv_heads": 1, "head_dim": 1, "packed": true, "lse": true},
    {"op": "attention_backward", "tokens": 2, "heads": 1, "kv_heads": 1, "head_dim": 1, "value_dim": 1,
     "kv_tokens": 2}])");
  output_of({"tune", "--shapes", "shapes.json", "--device", "cpu", "--evals", "1"});
  const tunebook::Book book{"tunebook.db"};
  constexpr std::uint16_t one = 0x3f80, two = 0x4000, three = 0x4040, four = 0x4080, six = 0x40c0;
  using Three = std::array<std::uint16_t, 3>;
  Three q{}, k{one, six, three}, v{two, six}, d_o{one, two}, o{}, dq{}, dk{six, six}, dv{};
  std::array<float, 2> lse{};
  const std::array starts{0, 2};
  const tunebook::AttentionShape shape{.tokens = 2, .heads = 1, .kv_heads = 1, .head_dim = 1};

  tunebook::Attention{book, {.packed = true, .lse = true}}(
      {shape, {q.data()}, {k.data(), 2}, {v.data()}, {o.data()}, lse.data(), starts.data()});
  EXPECT_EQ(o, (Three{two, four}));
  EXPECT_NEAR(lse[1], std::log(2.0), 1e-6);

  // A forgotten option or k_starts would give the result of other sequences.
  tunebook::AttentionBackwardCall unpacked{shape,       {q.data()},  {k.data()},   {v.data()},
                                           {o.data()},  lse.data(),  {d_o.data()}, {dq.data()},
                                           {dk.data()}, {dv.data()}, starts.data()};
  EXPECT_THAT(error_of([&] { tunebook::AttentionBackward{book}(unpacked); }),
              is_error(TB_BAD_ARGUMENT, "q_starts is given, and these options do not use it"));
  unpacked.shape.kv_tokens = 3;
  EXPECT_THAT(error_of([&] { tunebook::AttentionBackward{book}(unpacked); }),
              is_error(TB_BAD_ARGUMENT, "give k_starts"));

  const tunebook::Op backward{book, "attention_backward", tunebook::AttentionShape::dims};
  EXPECT_EQ(backward.plan({2, 1, 1, 1, 0, 0, 1, 0}).info().match, TB_MATCH_EXACT);
  EXPECT_EQ(backward.plan({2, 1, 1, 1, 1, 2, 1, 0}).info().match, TB_MATCH_EXACT);

  tunebook::AttentionBackward{book}({.shape = shape,
                                     .q = {q.data()},
                                     .k = {k.data(), 2},
                                     .v = {v.data()},
                                     .o = {o.data()},
                                     .lse = lse.data(),
                                     .d_o = {d_o.data()},
                                     .dq = {dq.data(), 2},
                                     .dk = {dk.data()},
                                     .dv = {dv.data()},
                                     .scale = 0.5F});
  EXPECT_EQ(dq, (Three{0, 0, two}));
  EXPECT_EQ(dk, Three{});
  EXPECT_EQ(dv, (Three{two, one}));
}

}  // namespace
}  // namespace tb::test
