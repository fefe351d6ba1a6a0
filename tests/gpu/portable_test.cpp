// The portable and AMD variants on whichever GPU is here, against float64.
#include <gtest/gtest.h>

#include "spaces/support/error.hpp"
#include "tests/kernels/support/attention_cases.hpp"
#include "tests/kernels/support/decode_cases.hpp"
#include "tests/kernels/support/gemm_on_gpu.hpp"
#include "tests/kernels/support/moe_cases.hpp"
#include "tests/kernels/support/row_cases.hpp"

namespace tb::test {
namespace {

class OnAnyGpu : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    std::string reasons;
    for (const Backend backend : {Backend::hip, Backend::cuda}) {
      try {
        static Rig first_gpu{open_device(backend, 0)};
        rig_ = &first_gpu;
        return;
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::device) throw;
        reasons += fmt::format("{}; ", error.what());
      }
    }
    GTEST_SKIP() << reasons << "no GPU";
  }

  Rig* rig_ = nullptr;
};

using DecodeOperators = OnAnyGpu;
using LargeDecodeOperators = OnAnyGpu;
using PortableGemm = OnAnyGpu;
using Attention = OnAnyGpu;
using Moe = OnAnyGpu;
using RowOperators = OnAnyGpu;

TEST_P(PortableGemm, EveryVariantMatchesFloat64) {
  for (const char* variant : {"plain", "reference", "tiled", "ping_pong", "skinny", "dot"}) {
    if (!serves(rig_->device().info(), variant, GetParam())) continue;
    EXPECT_EQ(check_family_member(*rig_, variant, GetParam(), GetParam() == 0 ? 6 : 1), "");
  }
  if (serves(rig_->device().info(), "tiled", GetParam())) {
    EXPECT_EQ(check_ragged_family_member(*rig_, GetParam()), "");
  }
}

INSTANTIATE_TEST_SUITE_P(Family, PortableGemm, testing::Range(0, static_cast<int>(gemm_family().size())));

TEST_P(DecodeOperators, EveryVariantMatchesFloat64) {
  EXPECT_EQ(check_decode_case(*rig_, decode_cases()[GetParam()], true, 3), "");
}

INSTANTIATE_TEST_SUITE_P(Cases, DecodeOperators, testing::Range(0, static_cast<int>(decode_cases().size())));

// Too large to emulate: many sequences in one block's range of keys, and one sequence in many ranges.
const std::array<RowCase, 9> large_decode_cases{{
    {"paged_attention", "batch=150 heads=16 kv_heads=8 context=200 page_size=6 head_dim=64 cache_dtype=fp8"},
    {"paged_attention", "batch=70 heads=40 kv_heads=4 context=500 query_tokens=4 page_size=48 window=130",
     Rows::padded},
    {"paged_attention", "batch=1 heads=3 kv_heads=1 context=20000 page_size=32 head_dim=256"},
    {"paged_attention",
     "batch=7 heads=32 kv_heads=4 context=3000 query_tokens=2 window=1000 cache_dtype=fp8"},
    {"paged_attention", "batch=40 heads=300 kv_heads=300 context=70 head_dim=64 dtype=f16"},
    {"paged_attention", "batch=264 heads=4 kv_heads=2 context=50"},
    {"mla_decode", "batch=5 heads=128 context=700"},
    {"mla_decode", "batch=4 heads=40 context=900 query_tokens=3 page_size=128 cache_dtype=fp8", Rows::padded},
    {"mla_decode", "batch=300 heads=8 context=130 page_size=16 dtype=f16"},
}};

TEST_P(LargeDecodeOperators, EveryTunedVariantMatchesFloat64) {
  EXPECT_EQ(check_decode_case(*rig_, large_decode_cases.at(GetParam()), false, 2), "");
}

INSTANTIATE_TEST_SUITE_P(Cases, LargeDecodeOperators,
                         testing::Range(0, static_cast<int>(large_decode_cases.size())));

TEST_P(Attention, EveryVariantMatchesFloat64) {
  const AttentionCase& each = attention_cases()[GetParam() / 2];
  const bool backward = GetParam() % 2 == 1, tiled = each.rows != Rows::skewed;
  if (tiled && rig_->device().info().target == "sm_90a") {
    EXPECT_EQ(check_attention(*rig_, each, backward, "hopper", 2), "");
  }
  for (const char* variant : {tiled ? "flash" : "plain", "reference"})
    EXPECT_EQ(check_attention(*rig_, each, backward, variant), "");
}

INSTANTIATE_TEST_SUITE_P(Cases, Attention, testing::Range(0, 2 * static_cast<int>(attention_cases().size())));

TEST_P(Moe, EveryVariantMatchesFloat64) {
  for (const std::string_view variant : {"plain", "grouped", "hopper"}) {
    if (variant == "hopper" && rig_->device().info().target != "sm_90a") continue;
    EXPECT_EQ(check_moe_case(*rig_, moe_cases()[GetParam()], variant, 2), "");
  }
}

INSTANTIATE_TEST_SUITE_P(Cases, Moe, testing::Range(0, static_cast<int>(moe_cases().size())));

TEST_P(RowOperators, EveryVariantMatchesFloat64) {
  EXPECT_EQ(check_row_case(*rig_, row_cases()[GetParam()], true, 4), "");
}

INSTANTIATE_TEST_SUITE_P(Cases, RowOperators, testing::Range(0, static_cast<int>(row_cases().size())));

}  // namespace
}  // namespace tb::test
