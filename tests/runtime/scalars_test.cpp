// An operator gains a scalar: old callers on new files, new callers on old ones, and files with both
// editions.
#include "runtime/driver/chips.hpp"
#include "tests/runtime/tuned.hpp"
#include "tuner/files.hpp"

namespace tb::test {
namespace {

class Editions : public testing::Test {
 protected:
  // y[i] = 3, and in the second edition that times `factor`, plus `offset` if `shifted`.
  static tunebook::Book tuned(bool second, const std::string& shape, const std::string& file = "fill.db") {
    write_file("fill.hip", std::string{"#include \"tunebook/arguments.h\"\n"} +
                               "extern \"C\" __global__ void fill(TB_PARAMETERS(fill)) { y[blockIdx.x] = " +
                               (second ? "3 * factor + offset; }" : "3; }"));
    const std::string scalars = R"(, {"name": "factor", "type": "f32", "default": 1, "value": 2},
                                     {"name": "offset", "type": "i32", "default": 0, "when": "shifted"})";
    write_file(
        "fill.json",
        R"({"name": "fill", "dims": ["n"], "options": {"shifted": {"values": [false, true], "default": false}},
      "args": [{"name": "y", "type": "f32", "shape": ["n"], "use": "out"})" +
            (second ? scalars : "") + R"(],
      "variants": {"plain": {"source": "fill.hip", "launch": [{"kernel": "fill", "grid": ["n"], "block": [1]}]}}})");
    output_of({"tune", "--device", "cpu", "--db", file, "--op", "fill.json", shape});
    return tunebook::Book{file};
  }

  float first_of(const tunebook::Op& fill, std::vector<tunebook::Arg> scalars) {
    scalars.insert(scalars.begin(), y_.data());
    fill({4}, scalars);
    return y_[0];
  }

  InTemporaryFolder folder_;
  alignas(16) std::array<float, 4> y_{};
};

TEST_F(Editions, AScalarThatIsLeftOutHasItsDefault) {
  const tunebook::Op fill{tuned(true, "n=4"), "fill"};
  EXPECT_EQ(first_of(fill, {}), 3);
  EXPECT_EQ(first_of(fill, {5.0F}), 15);
  EXPECT_EQ(first_of(fill, {0.0F, 0}), 0);
  EXPECT_THAT(error_of([&] { first_of(fill, {1.0F, 7}); }),
              is_error(TB_BAD_ARGUMENT, "offset must be 0, since these options do not use it"));
}

TEST_F(Editions, AValueThatOnlyANewerEditionTakesIsRefusedOrGoesToThatEdition) {
  const tunebook::Op old{tuned(false, "n=4"), "fill"};
  EXPECT_EQ(first_of(old, {nullptr}), 3);
  for (const float factor : {5.0F, 0.0F}) {
    EXPECT_THAT(error_of([&] { first_of(old, {factor}); }),
                is_error(TB_BAD_ARGUMENT, "argument 2 is given, and the edition in fill.db takes only 1"));
  }

  const tunebook::Op with_newer_dim{tunebook::Book{"fill.db"}, "fill", "n repeats?"};
  EXPECT_EQ(first_of(with_newer_dim, {}), 3);
  EXPECT_THAT(error_of([&] { with_newer_dim({4, 2}, {y_.data()}); }),
              is_error(TB_BAD_ARGUMENT, "2 dims are given"));

  tuned(true, "n=100", "second.db");  // tuning into fill.db would renew its winner
  output_of({"tune", "merge", "fill.db", "second.db", "-o", "both.db"});
  const tunebook::Op both{tunebook::Book{"both.db"}, "fill"};
  for (const float factor : {1.0F, 5.0F, 1.0F, 0.0F}) EXPECT_EQ(first_of(both, {factor}), 3 * factor);
  EXPECT_NE(both.plan({4}, {y_.data(), 5.0F}).info().match, TB_MATCH_EXACT);
  const tunebook::Plan winner = both.plan({4});
  EXPECT_EQ(winner.info().match, TB_MATCH_EXACT);
  EXPECT_THAT(error_of([&] { winner({y_.data(), 5.0F}); }), is_error(TB_BAD_ARGUMENT, "factor must be 1"));
}

// The release's file has this shape with a bias, relu and a residual.
TEST_F(Tuned, GemmTakesAnAlphaThatTheReleasesFileRefuses) {
  constexpr std::uint16_t one = 0x3F80, minus_eight = 0xC100, eighteen = 0x4190;
  const std::vector<std::uint16_t> ones(128, one);
  std::vector<std::uint16_t> c(16);
  tunebook::GemmCall call{
      .m = 2, .n = 8, .k = 16, .a = ones.data(), .b = ones.data(), .c = c.data(), .alpha = -0.5F};
  tunebook::Gemm{tunebook::Book{path_}}(call);
  EXPECT_THAT(c, Each(minus_eight));

  const tunebook::Gemm old{tunebook::Book{operators_folder() / "../../release/release.db"},
                           {.bias = true, .activation = "relu", .residual = true}};
  call.bias = call.residual = ones.data();
  call.alpha = 1;
  if (!runs_on("x86-64-v3", open_device(Backend::cpu, 0).info())) GTEST_SKIP() << "the file is for x86-64-v3";
  old(call);
  EXPECT_THAT(c, Each(eighteen));
  for (const float alpha : {5.0F, 0.0F}) {
    call.alpha = alpha;
    EXPECT_THAT(error_of([&] { old(call); }), is_error(TB_BAD_ARGUMENT, "argument 9 is given"));
  }
}

}  // namespace
}  // namespace tb::test
