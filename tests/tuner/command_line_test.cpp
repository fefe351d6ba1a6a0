// The main commands on the CPU, and what they say to bad input.
#include "tests/support/toy.hpp"

namespace tb::test {
namespace {

class CommandLine : public Toy {};

TEST_F(CommandLine, TunesShowsAndQueries) {
  write_file("shapes.json", R"([{"name": "it's \"; DROP TABLE winners; --", "n": [64, 1000], "calls": 80}])");
  const Finished tuned = succeed(tuning());
  EXPECT_THAT(tuned.errors, HasSubstr("Using cpu"));
  for (const char* column : {"winner", "µs", "GB/s"}) EXPECT_THAT(tuned.output, HasSubstr(column));
  EXPECT_THAT(ask("SELECT DISTINCT name FROM results"), ElementsAre("it's \"; DROP TABLE winners; --"));

  const json winners = json_of("tune show tunebook.db");
  ASSERT_EQ(winners.size(), 2);
  for (const char* key :
       {"op", "shape", "device", "config", "variant", "params", "us", "spread", "vendor_us"})
    EXPECT_TRUE(winners[0].contains(key)) << key;
  EXPECT_EQ(json_of("tune query tunebook.db --op toy n=1000").at("match"), "exact");
  EXPECT_THAT(json_of("tune query tunebook.db --op toy n=999").at("match").get<std::string>(),
              testing::AnyOf("near_shape", "default"));
  succeed("tune show tunebook.db --dump-code code");
  EXPECT_THAT(read_file("code/" + files_in("code").at(0)), testing::StartsWith("\177ELF"));
  EXPECT_THAT(succeed("tune ops").output, HasSubstr("gemm"));
  EXPECT_THAT(succeed("tune devices").output, HasSubstr("cpu"));
}

TEST_F(CommandLine, ADryRunCountsCodeThatShapesShareOnce) {
  const json rows = json_of("tune --op rmsnorm tokens=1,2 width=8 --device cpu --dry-run");
  EXPECT_LT(rows.at(1).at("seconds").get<double>(), rows.at(0).at("seconds").get<double>() / 4);
}

TEST_F(CommandLine, ADryRunListsEachCombinationOfTheWords) {
  std::vector<std::pair<int, int>> sizes;
  for (const json& row : json_of("tune --op gemm m=1,16 n=8,k=4,2 --device cpu --dry-run"))
    sizes.emplace_back(row.at("shape").at("m"), row.at("shape").at("k"));
  EXPECT_THAT(sizes, ElementsAre(std::pair{1, 4}, std::pair{1, 2}, std::pair{16, 4}, std::pair{16, 2}));
}

TEST_F(CommandLine, TheBuiltInGemmIsTunedAndLaunchedWithNoCompiler) {
  write_file("gemm.json", R"({"op": "gemm", "shapes": [{"m": 5, "n": 48, "k": 96}]})");
  succeed("tune --shapes gemm.json --device cpu --evals 1");
  auto example = words("CXX=false tune tunebook.db 5 48 96");
  example.at(2) = std::filesystem::path{example.at(2)}.replace_filename("gemm_example");
  const Finished launched = run_program(example);
  EXPECT_EQ(launched.status, 0) << launched.output << launched.errors;
  EXPECT_THAT(launched.output, HasSubstr("it won on this shape and device"));
  EXPECT_THAT(launched.output, HasSubstr("A compiler library is not loaded"));
}

TEST_F(CommandLine, BadInputGetsOneLineThatNamesTheCauseAndTouchesNothing) {
  write_file("foreign.db", "a user's notes");
  const std::string gemm = "tune --op gemm --device cpu --shapes bad.json";
  for (const auto& [content, command, cause] : std::vector<std::array<std::string, 3>>{
           {"", "tune --op gemm --shapes absent.json", "absent.json"},
           {"[{\"m\": 1,\n\"n\" 2}]", gemm, "bad.json.*line 2"},
           {"[]", "tune --op gemn --shapes shapes.json", "gemn.*gemm"},
           {R"([{"m": 1, "n": 2}])", gemm, "bad.json.*shape 1.*\"k\""},
           {R"([{"m": 1, "n": 2, "k": 3, "dtyp": "f16"}])", gemm, "bad.json.*dtyp.*dtype"},
           {R"([{"m": 1, "n": 2, "k": 3, "dtype": "f17"}])", gemm, "bad.json.*f17"},
           {R"([{"m": -1, "n": 2, "k": 3}])", gemm, "bad.json.*-1"},
           {R"([{"m": 99999999999999999999, "n": 2, "k": 3}])", gemm, "bad.json.*m"},
           {R"([{"m": 4000000000000, "n": 4000000000000, "k": 3}])", gemm, "bad.json"},
           {"", tuning("--db foreign.db"), "foreign.db.*not a Tunebook database"},
           {"", tuning("--budget soon"), "--budget.*soon"},
           {"", "tune --op toy.json --shapes shapes.json --device gpu", "--device.*gpu"},
           {"", "tune --db x.db compile --arch x86-64 --op toy.json n=1",
            "put --db after the command compile"},
           {"", "tune --op toy.json n=1,024", "1,024.*without commas"},
           {"", "tune init", "\"init\"; the known ones are devices"},
           {"\x1f\x8b\x08", "tune replay bad.json", "is compressed.*T4 file, or a CSV"},
           {R"({"tune_params": {}, "cache": {}})", "tune replay bad.json", "T4 file, or a CSV"},
           {R"({"1": {"BLOCK_SIZE_M": 16}})", "tune space bad.json", "reads an uncompressed T1 file"},
           {"", "tune shw tunebook.db", "shw.*show"}}) {
    write_file("bad.json", content);
    const auto files = files_in(".");
    const Finished refused = run(command);
    EXPECT_EQ(refused.status, 2) << command << content;
    EXPECT_THAT(refused.errors, testing::ContainsRegex(cause));
    EXPECT_EQ(std::ranges::count(refused.errors, '\n'), 1) << refused.errors;
    EXPECT_EQ(files_in("."), files) << refused.errors;
  }
  EXPECT_EQ(read_file("foreign.db"), "a user's notes");
}

TEST_F(CommandLine, AShapeThatDoesNotFitIsSkippedByNameAndTheOthersAreTuned) {
  write_file("shapes.json", R"([{"name": "huge", "n": 100000000000}, {"n": 100}])");
  EXPECT_THAT(succeed(tuning()).errors, testing::ContainsRegex("huge.*is skipped.*too large"));
  EXPECT_THAT(ask("SELECT shape FROM winners"), ElementsAre("n=100"));
  EXPECT_EQ(run(tuning("--require-complete")).status, 3);
}

TEST_F(CommandLine, TwoTrialsClaimNothingAboutTheNoiseAndTheHelpHasExamples) {
  EXPECT_THAT(succeed(tuning("--evals 2")).output, HasSubstr("from too few trials"));
  EXPECT_THAT(succeed(tuning()).output, HasSubstr("the noise of"));
  EXPECT_THAT(succeed("tune --help").output, HasSubstr("tune --op gemm --shapes llama70b.json"));
}

TEST_F(CommandLine, ABudgetThatEndsListsWhatIsLeft) {
  write_shapes({100, 200, 300, 400, 500});
  const Finished ended = succeed(tuning("--budget 0.001s"));
  EXPECT_THAT(ended.errors, HasSubstr("Not reached: toy n=100, toy n=200 and 3 more\n"));
  EXPECT_THAT(ended.errors, HasSubstr("The budget ended"));
}

}  // namespace
}  // namespace tb::test
