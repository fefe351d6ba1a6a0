// The tables of cases on whichever GPU is here, against float64.
#include <gtest/gtest.h>

#include "spaces/support/error.hpp"
#include "tests/kernels/support/gemm_on_gpu.hpp"

namespace tb::test {
namespace {

template <class Param>
class OnAnyGpu : public testing::TestWithParam<Param> {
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

using PortableGemm = OnAnyGpu<int>;
using EveryCase = OnAnyGpu<Case>;

TEST_P(PortableGemm, EveryVariantMatchesFloat64) {
  for (const char* variant : {"plain", "reference", "tiled", "ping_pong", "scaled", "skinny", "dot"}) {
    if (!serves(rig_->device().info(), variant, GetParam())) continue;
    EXPECT_EQ(check_family_member(*rig_, variant, GetParam(), GetParam() == 0 ? 6 : 1), "");
  }
  if (serves(rig_->device().info(), "tiled", GetParam())) {
    EXPECT_EQ(check_ragged_family_member(*rig_, GetParam()), "");
  }
}

INSTANTIATE_TEST_SUITE_P(Family, PortableGemm, testing::Range(0, static_cast<int>(gemm_family().size())));

const std::vector<Case> runnable_cases = [] {
  std::vector<Case> cases = all_cases(Size::small);
  std::ranges::move(all_cases(Size::large), std::back_inserter(cases));
  return cases;
}();

TEST_P(EveryCase, EveryVariantMatchesFloat64) {
  const Case& each = GetParam();
  std::vector<std::string> variants = tuned_variants(each, rig_->device().info());
  if (each.size == Size::small) variants.emplace_back("plain");
  EXPECT_EQ(check_case(*rig_, each, variants, 3), "");
}

INSTANTIATE_TEST_SUITE_P(Tables, EveryCase, testing::ValuesIn(runnable_cases));

}  // namespace
}  // namespace tb::test
