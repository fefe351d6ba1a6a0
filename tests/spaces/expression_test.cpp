#include <cmath>

#include "spaces/expression/evaluator.hpp"
#include "tests/support/inputs.hpp"

namespace tb {
namespace {

// With n = 7 and the word t = 'bf16'.
std::string evaluate(std::string_view text, Arithmetic arithmetic = Arithmetic::exact) {
  NodePool nodes;
  Scope scope(nodes);
  scope.add_input("n", Op::global, 0);
  scope.add_input("t", Op::global, 1, {.is_word = true});
  scope.add_derived("broken", scope.parse("1 // 0", "broken"), Arithmetic::exact);
  const std::array<Value, 2> globals{7, Value::word("bf16")};
  const Expression expression = scope.parse(text, "here", arithmetic);
  Evaluator values(nodes, globals.data(), nullptr);
  return arithmetic == Arithmetic::exact ? values.value(expression).to_string()
                                         : fmt::format("{}", values.real(expression) + 0.0);
}

TEST(Expression, GivesWhatPythonGivesInBothArithmetics) {
  const std::vector<std::pair<const char*, const char*>> cases{{"1 + 2 * 3 - 4", "3"},
                                                               {"-7 // 2", "-4"},
                                                               {"7 // -2", "-4"},
                                                               {"-7 % 3", "2"},
                                                               {"7 % -3", "-2"},
                                                               {"-2 ** 2", "-4"},
                                                               {"2 ** 3 ** 2", "512"},
                                                               {"2 ** -2", "0.25"},
                                                               {"7 / 2 > 3", "1"},
                                                               {"n / 2", "3.5"},
                                                               {"7.5 // 2", "3"},
                                                               {"7.5 % 2", "1.5"},
                                                               {"1 < n <= 7 != 8", "1"},
                                                               {"3 > 2 > 2", "0"},
                                                               {"0 or n", "7"},
                                                               {"2 and 5", "5"},
                                                               {"not n == 7", "0"},
                                                               {"n in (1, 7,)", "1"},
                                                               {"t not in ['f16', \"bf16\"]", "0"},
                                                               {"n in ()", "0"},
                                                               {"1 if n > 9 else 2 if n > 5 else 3", "2"},
                                                               {"min(4, n, 2) + max(1, n)", "9"},
                                                               {"abs(-n)", "7"},
                                                               {"ceil_div(n, 2)", "4"},
                                                               {"ceil_div(-n, 2)", "-3"},
                                                               {"bits(t)", "16"},
                                                               {"bits('i4' if n else t)", "4"},
                                                               {"True + True", "2"},
                                                               {"1.5e3", "1500"},
                                                               {"t == 16", "0"},
                                                               {"not ''", "1"},
                                                               {"n or broken", "7"},
                                                               {"broken if False else 1", "1"}};
  for (const auto& [text, expected] : cases) {
    EXPECT_EQ(evaluate(text), expected) << text;
    if (std::string_view(text) != "not ''") {
      EXPECT_EQ(evaluate(text, Arithmetic::floating), expected) << text;
    }
  }
}

TEST(Expression, DecimalsAndDivisionAreExact) {
  EXPECT_EQ(evaluate("0.1 + 0.2 == 0.3"), "1");
  EXPECT_EQ(evaluate("(2 ** 62 + 1) / 3 * 3"), "4611686018427387905");
  EXPECT_EQ(evaluate("-2 ** 62 * 2"), "-9223372036854775808");
}

TEST(Expression, FailingArithmeticNamesThePlaceAndTheCause) {
  for (const char* text :
       {"2 ** 63", "9223372036854775807 + 1", "-2 ** 62 * 2 // -1", "abs(-2 ** 62 * 2)", "3 ** 10 ** 18"}) {
    EXPECT_THAT(rejection([&] { evaluate(text); }), AllOf(HasSubstr("here: in"), HasSubstr("64 bits")))
        << text;
  }
  for (const char* text : {"n % 0", "n / (n - 7)", "0 ** -1", "broken"}) {
    EXPECT_THAT(rejection([&] { evaluate(text); }), HasSubstr("division by zero")) << text;
  }
  EXPECT_EQ(evaluate("2 ** 70 / 2 ** 69", Arithmetic::floating), "2");
}

TEST(Expression, MistakesAreExplained) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"N + 1", R"(unknown name "N"; the nearest known is "n")"},
      {"ceildiv(n, 2)", R"(nearest known is "ceil_div")"},
      {"n +", "ends too soon"},
      {"n && 1", "as in Python"},
      {"(n", "ends too soon"},
      {"n n", "column 3"},
      {"t + 1", "a word stands where a number"},
      {"'open", "not closed"},
      {"min(1)", "two or more"},
      {"1x", "not a number"},
      {"99999999999999999999", "64 bits"},
      {"n in n", "tuple or a list"}};
  for (const auto& mistake : cases)
    EXPECT_THAT(rejection([&] { evaluate(mistake.first); }), HasSubstr(mistake.second));
}

TEST(Expression, DepthAndSizeAreLimited) {
  const auto repeat = [](std::string_view part, int times) {
    std::string text;
    for (int i = 0; i < times; ++i) text += part;
    return text;
  };
  EXPECT_EQ(evaluate(repeat("(", 100) + "n" + repeat(")", 100)), "7");
  for (const char* part : {"(", "-", "not ", "1 + ", "2 ** ", "min(", "1 if 1 else "}) {
    EXPECT_THAT(rejection([&] { evaluate(repeat(part, 100'000) + "1"); }), HasSubstr("limit of 200")) << part;
  }
  // Each chained comparison evaluates its middle twice.
  EXPECT_THAT(rejection([&] { evaluate(repeat("0 < (", 40) + "1" + repeat(") < 2", 40)); }),
              HasSubstr("operations"));
}

TEST(Value, NumbersAreReadExactly) {
  EXPECT_EQ(parse_number("8192.000000000000000000000"), Value(8192));
  EXPECT_EQ(parse_number("8.192E+03"), Value(8192));
  EXPECT_EQ(parse_number("-0.25"), Value::fraction(1, -4));
  for (const char* text : {"", ".", "1e", "1.2.3", "0x10", "1e19", ".-5", "9223372036854775808"}) {
    EXPECT_EQ(parse_number(text), std::nullopt) << text;
  }
}

TEST(DataType, EncodesKnownBitPatterns) {
  EXPECT_EQ(encode(DataType::f32, 0.1), std::bit_cast<std::uint32_t>(0.1F));
  EXPECT_EQ(encode(DataType::f16, 65504), 0x7bff);
  EXPECT_EQ(encode(DataType::f16, 65520), 0x7c00);
  EXPECT_EQ(encode(DataType::f16, 0x1p-24), 1);
  EXPECT_EQ(encode(DataType::bf16, 1 + 0x1p-8), 0x3f80);  // ties go to even
  EXPECT_EQ(encode(DataType::bf16, 1 + 0x3p-8), 0x3f82);
  EXPECT_EQ(decode(DataType::e4m3fn, encode(DataType::e4m3fn, 1e9)), 448);
  EXPECT_EQ(decode(DataType::e4m3fnuz, encode(DataType::e4m3fnuz, -1e9)), -240);
  EXPECT_EQ(encode(DataType::e4m3fnuz, -0.0), 0);
  EXPECT_TRUE(std::isnan(decode(DataType::e4m3fnuz, 0x80)));
  EXPECT_EQ(encode(DataType::i4, -20), 8);
  EXPECT_EQ(decode(DataType::i4, 0xf), -1);
  EXPECT_EQ(encode(DataType::i64, 1e30), 0x7fffffffffffffff);
}

TEST(DataType, EveryNarrowValueSurvivesARoundTrip) {
  for (const DataType type :
       {DataType::f16, DataType::bf16, DataType::e4m3fn, DataType::e4m3fnuz, DataType::i8}) {
    for (std::uint64_t bits = 0; bits >> bits_of(type) == 0; ++bits) {
      if (std::isnan(decode(type, bits))) continue;
      ASSERT_EQ(encode(type, decode(type, bits)), bits) << name_of(type);
    }
  }
}

}  // namespace
}  // namespace tb
