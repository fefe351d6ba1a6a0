// Arguments that are written once: spread lists, defaults, `aligned`, and parameters by name.
#include "spaces/definition/arguments_header.hpp"
#include "spaces/definition/definition_reader.hpp"
#include "tests/support/inputs.hpp"
#include "tuner/import/operator_source.hpp"

namespace tb {
namespace {

DefinitionPtr shift_with(std::string_view patch) {
  Json json = Json::parse(R"json({
    "name": "shift", "dims": ["rows", "cols"],
    "options": {"dtype": {"values": ["bf16", "f16"], "default": "bf16"}, "biased": {"values": [false, true], "default": false}},
    "args": [
      {"name": "x", "type": "dtype", "use": "in", "shape": ["rows", "cols"], "strides": ["ldx"], "restrict": true},
      {"name": "y", "type": "f32", "use": "out", "shape": ["rows", "cols"], "strides": ["ldy"]},
      {"name": "by", "type": "i32", "default": "cols + 1", "value": 3, "when": "biased"},
      {"name": "...strides", "type": "i64"}, {"name": "...dims", "type": "i32"}],
    "variants": {"plain": {
      "source": "shift.hip", "workspace": [{"name": "parts", "type": "f32", "bytes": 4}],
      "args": ["...", "parts"],
      "launch": [{"kernel": "first", "grid": [1], "block": [1]},
                 {"kernel": "second", "grid": [1], "block": [1], "args": [{"name": "half", "type": "i32", "value": "cols // 2"}, "..."]}]}}})json");
  json.merge_patch(Json::parse(patch));
  return read_definition(json, "shift.json");
}

TEST(Arguments, AStepAddsToItsVariantsAndThoseToTheOperators) {
  const DefinitionPtr shift = shift_with("{}");
  const std::string text =
      to_string(problem_at(*shift, "rows=2 cols=6 biased=true", {.strides = {8, 7}}).launch({0}));
  EXPECT_THAT(text, HasSubstr("args p8:0 p8:1 p4:2 c8:8 c8:7 c4:2 c4:6 w8:0\n"));
  EXPECT_THAT(text, testing::EndsWith("args c4:3 p8:0 p8:1 p4:2 c8:8 c8:7 c4:2 c4:6 w8:0"));
}

TEST(Arguments, AScalarThatTheOptionsLeaveOutIsItsDefault) {
  const DefinitionPtr shift = shift_with("{}");
  EXPECT_THAT(to_string(problem_at(*shift, "rows=2 cols=6").launch({0})), HasSubstr("p8:1 c4:7 "));
}

TEST(Arguments, AlignedTakesAddressesAndStrides) {
  const DefinitionPtr shift = shift_with(R"j({"variants": {"plain": {"require": ["aligned(4, x, y)"]}}})j");
  const auto admits = [&](const Layout& layout) {
    return problem_at(*shift, "rows=2 cols=6", layout).admits({0});
  };
  EXPECT_TRUE(admits({.strides = {8, 12}}));
  EXPECT_FALSE(admits({.strides = {8, 6}}));
  EXPECT_FALSE(admits({.strides = {10, 12}}));
  EXPECT_FALSE(admits({.strides = {8, 12}, .aligns = {16, 8, 16}}));
}

TEST(Arguments, TheHeaderDeclaresEachKernelsParameters) {
  const std::string shared =
      "const tb::DTYPE* __restrict__ x, tb::f32* y, tb::i32 by, tb::i64 ldx, tb::i64 ldy, tb::i32 rows, "
      "tb::i32 cols, tb::f32* parts\n";
  EXPECT_THAT(arguments_header(*shift_with("{}"), 0),
              AllOf(HasSubstr("first " + shared), HasSubstr("second tb::i32 half, " + shared),
                    HasSubstr("tb::Arguments{x, y, by, ldx, ldy, rows, cols, parts, }")));
}

TEST(Arguments, TheHeaderRefusesWhatHasNoNameOrNoType) {
  for (const auto& [args, cause] :
       {std::pair{R"(["cols + 1"])", R"("cols + 1" needs a "name")"},
        {R"(["...", "x"])", R"("x" is passed twice)"},
        {R"([{"name": "cols", "type": "'i32' if biased else 'i64'"}])", "must be an option"}}) {
    const DefinitionPtr shift = shift_with(std::string{R"({"variants": {"plain": {"args": )"} + args + "}}}");
    EXPECT_THAT(rejection([&] { arguments_header(*shift, 0); }), HasSubstr(cause));
  }
}

TEST(BuiltInDefinitions, HaveNoExpressionLongerThan200Characters) {
  for (const std::string& name : built_in_operators()) {
    const Json flat = Json::parse(load_operator(name).definition->text).flatten();
    for (const auto& [place, value] : flat.items()) {
      if (!value.is_string() || place.ends_with("/description") || place.ends_with("/why")) continue;
      EXPECT_LE(value.get<std::string>().size(), 200) << name << place;
    }
  }
}

}  // namespace
}  // namespace tb
