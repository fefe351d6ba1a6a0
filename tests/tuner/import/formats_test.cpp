#include <fstream>

#include "spaces/problem/space.hpp"
#include "tests/support/inputs.hpp"
#include "tuner/files.hpp"
#include "tuner/import/csv.hpp"
#include "tuner/import/operator_source.hpp"
#include "tuner/import/recorded_space.hpp"
#include "tuner/import/t4.hpp"

namespace tb {
namespace {

std::string t1_values(const std::string& python) {
  const Json param{{"Name", "p"}, {"Values", python}};
  return read_t1_space({{"ConfigurationSpace", {{"TuningParameters", Json::array({param})}}}},
                       "t1.json")["params"]["p"]
      .dump();
}

TEST(T1, ValuesArePython) {
  EXPECT_EQ(t1_values("[1, 2] + list(range(32, 96+1, 32))"), "[1,2,32,64,96]");
  EXPECT_EQ(t1_values("[2**i for i in range(5) if i != 2]"), "[1,2,8,16]");
  EXPECT_EQ(t1_values("['a, b', True, 0.5]"), R"(["a, b",1,0.5])");
  EXPECT_THAT(rejection([] { t1_values("range(10**12)"); }),
              AllOf(HasSubstr("TuningParameters[0].Values"), HasSubstr("limit")));
  EXPECT_THAT(rejection([] { t1_values("open('x')"); }), HasSubstr("is not a list"));
}

TEST(T1, PublicSpacesHaveTheirPublishedSizes) {
  SKIP_WITHOUT_PUBLIC_DATA();
  for (const auto& [name, size] :
       {std::pair{"convolution", 4362}, {"dedispersion", 11130}, {"gemm", 116928}}) {
    const Json json = parse_json(read_file(public_data(fmt::format("formats/{}_milo.json", name))), name);
    const auto definition = definition_of_space(read_t1_space(json, name), name);
    EXPECT_EQ(count_configs(problem_at(*definition, "")), size);
  }
}

TEST(OperatorSource, InlinesVariantFilesAndT1Spaces) {
  const auto folder =
      std::filesystem::path(testing::TempDir()) / fmt::format("operator_source_{}", ::getpid());
  std::filesystem::create_directories(folder / "sub");
  write_file(
      folder / "op.json",
      R"({"name": "op", "dims": ["n"], "args": [{"name": "n", "type": "i64"}], "variants": {"plain": "sub/v.json"}})");
  write_file(folder / "sub/t1.json",
             R"json({"ConfigurationSpace": {"TuningParameters": [{"Name": "B", "Values": "range(1, 9)"}],
                                             "Conditions": [{"Expression": "B % 2 == 0"}]}})json");
  const std::string variant =
      R"({"source": "../k/a.hip", "include": ["inc"], "space": "t1.json", "require": ["B <= n"],
                                  "launch": [{"kernel": "a", "grid": [1], "block": ["B"]}])";
  write_file(folder / "sub/v.json", variant + "}");
  const OperatorSource source = load_operator(folder / "op.json");
  EXPECT_EQ(source.definition->variants[0].source, "k/a.hip");
  EXPECT_THAT(source.definition->variants[0].include, ElementsAre("sub/inc"));
  EXPECT_EQ(count_configs(problem_at(*parse_definition(source.definition->text, "stored"), "n=7")), 3);
  write_file(folder / "sub/v.json", variant + R"(, "prams": {}})");
  EXPECT_THAT(rejection([&] { load_operator(folder / "op.json"); }),
              HasSubstr(R"(sub/v.json: unknown key "prams")"));
  std::filesystem::remove_all(folder);
  EXPECT_THAT(rejection([] { load_operator("gem"); }), HasSubstr(R"(nearest known is "gemm")"));
}

TEST(T4, KeepsWhatTellsTrialsApartAndIsReplayedOnlyForOneShape) {
  Json t4 = to_t4(Json::parse(R"([
    {"op": "o", "shape": {"m": 1, "n": 4}, "device": "d", "variant": "v", "params": {"B": 1}, "status": "ok", "us": 1500},
    {"op": "o", "shape": {"m": 2, "n": 4}, "device": "d", "variant": "v", "params": {"B": 2}, "status": "timed_out", "us": null}])"));
  EXPECT_EQ(t4["metadata"]["n"], 4);
  EXPECT_EQ(t4["results"][1].dump(),
            R"({"configuration":{"m":2,"B":2},"times":{"runtimes":[]},"invalidity":"timeout",)"
            R"("correctness":0,"measurements":[],"objectives":["time"]})");
  EXPECT_THAT(rejection([&] { read_recorded_space(t4.dump(), "t4.json"); }), HasSubstr(R"(differ in "m")"));
  t4.erase("metadata");
  const RecordedSpace space = read_recorded_space(t4.dump(), "t4.json");
  EXPECT_THAT(space.trials, ElementsAre(testing::Field(&Observation::us, 1500),
                                        testing::Field(&Observation::us, std::nullopt)));
}

TEST(RecordedSpace, DoesNotDependOnHowTheFileWasSaved) {
  const RecordedSpace clean = read_recorded_space("a,b,time_ms,status\n1,x,0.5,ok\n2,y,,failed\n", "a.csv");
  const RecordedSpace saved = read_recorded_space(
      "\xef\xbb\xbfRun 3\r\nStatus;B;Time ms;A\r\nfailed;y;;2\r\nOK;x;0,5;1,0\r\n", "b.csv");
  EXPECT_EQ(saved.definition->text, clean.definition->text);
  EXPECT_EQ(saved.trials[0].config, clean.trials[0].config);
  EXPECT_EQ(saved.trials[0].us, 500);
  EXPECT_THAT(rejection([] { read_recorded_space("a,time_ms,status\n1,2,ok\n2,1,fine", "a.csv"); }),
              HasSubstr(R"(line 3: has a time, but its status "fine")"));
  EXPECT_THAT(rejection([] { read_recorded_space("a,time_ms\n-,ms\n2,1", "a.csv"); }), HasSubstr("line 2"));
  EXPECT_FALSE(read_recorded_space("a,time\n1,RuntimeFailedConfig\n2,1", "a.csv").trials[0].us);
  EXPECT_THAT(rejection([] { read_recorded_space("a,time_ms,status\n1,soon,ok", "a.csv"); }),
              HasSubstr("a.csv: line 2"));
  EXPECT_THAT(
      rejection([&] { translate_trials(read_recorded_space("c,time_ms\n1,1", "c.csv"), clean, "c.csv"); }),
      HasSubstr(R"(no column "a")"));
}

TEST(Csv, TextStaysTextInASpreadsheet) {
  EXPECT_EQ(csv_line({"=1+1", "@x", "-2.5", "-x", "a,\"b\"", "plain"}),
            R"("'=1+1","'@x",-2.5,"'-x","a,""b""",plain)"
            "\n");
}

}  // namespace
}  // namespace tb
