// The environment variables of docs/runtime.md.
#include <sys/wait.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "spaces/support/text.hpp"
#include "tests/runtime/tuned.hpp"
#include "tuner/files.hpp"

namespace tb::test {
namespace {

using nlohmann::json;

// The recorder starts again when the folder's name changes.
std::string own_folder() { return std::filesystem::absolute("new/shapes"); }

std::string record_of(pid_t process) {
  for (const auto& entry : std::filesystem::directory_iterator{own_folder()}) {
    if (entry.path().string().ends_with("-" + std::to_string(process) + ".json")) return entry.path();
  }
  return "no record";
}

TEST_F(Tuned, ShapesAreCountedWithNoDatabaseAndTuneTakesTheFile) {
  const Variable record{"TUNEBOOK_RECORD", own_folder()};
  const auto serve = [](const tunebook::Book& book) {
    const tunebook::Op sums{book, "sums", "rows columns", "lossy=true", {.only_if_faster = true}};
    for (const std::int64_t rows : {3, 5, 3, 3}) EXPECT_FALSE(sums({rows, 9}, {}));
  };
  serve({});
  EXPECT_EQ(json::parse(read_file(record_of(::getpid()))), json::parse(R"([
    {"op": "sums", "rows": 3, "columns": 9, "lossy": 1, "calls": 3, "match": "none", "declined": true},
    {"op": "sums", "rows": 5, "columns": 9, "lossy": 1, "calls": 1, "match": "none", "declined": true}])"));
  output_of({"tune", "--op", operators_folder() / "sums.json", "--shapes", record_of(::getpid()), "--device",
             "cpu"});
  EXPECT_EQ(open_sums(tunebook::Book{"tunebook.db"}, "lossy=true").plan({5, 9}).info().match, TB_MATCH_EXACT);
}

TEST_F(Tuned, AKilledChildProcessLeavesEveryShapeThatItMetInAFileOfItsOwn) {
  const Variable record{"TUNEBOOK_RECORD", own_folder()};
  const tunebook::Gemm gemm{tunebook::Book{}, {}, {.only_if_faster = true}};
  gemm({.m = 9, .n = 8, .k = 8});
  const pid_t child = ::fork();
  if (child == 0) {
    for (const std::int64_t m : {1, 2, 3}) gemm({.m = m, .n = 8, .k = 8});
    ::raise(SIGKILL);
  }
  ::waitpid(child, nullptr, 0);
  std::vector<int> tokens;
  for (const json& shape : json::parse(output_of({"tune", "shapes", record_of(child)})))
    tokens.push_back(shape.at("m"));
  EXPECT_THAT(tokens, ElementsAre(1, 2, 3));
  EXPECT_EQ(json::parse(read_file(record_of(::getpid()))).size(), 1);
}

TEST_F(Tuned, NoChildHangsThatIsForkedWhileAThreadChoosesPlansAndRecordsShapes) {
  const Variable record{"TUNEBOOK_RECORD", own_folder()};
  const tunebook::Op sums = open_sums(tunebook::Book{path_});
  const std::jthread other{[&](const std::stop_token& stop) {
    for (std::int64_t columns = 1; !stop.stop_requested(); ++columns)
      static_cast<void>(run_sums(sums, 1, columns));
  }};
  for (int forks = 0; forks < 30; ++forks) {
    const pid_t child = ::fork();
    if (child == 0) {
      ::alarm(30);
      ::_exit(run_sums(sums, 2, 3) == std::vector(2, 7.0F) ? 0 : 1);
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    ASSERT_EQ(status, 0) << forks;
  }
}

TEST_F(TunedOnHip, ShapesMetDuringCaptureAreMarked) {
  const Variable record{"TUNEBOOK_RECORD", own_folder()};
  {
    const tunebook::Gemm gemm{tunebook::Book{}, {}, {.backend = backend(), .only_if_faster = true}};
    Device& device = current_device(backend_);
    gemm({.m = 1, .n = 8, .k = 8}, {device.own_stream().handle});
    device.record([&] { gemm({.m = 2, .n = 8, .k = 8}, {device.own_stream().handle}); }, device.own_stream());
  }
  const json shapes = json::parse(read_file(record_of(::getpid())));
  EXPECT_FALSE(shapes.at(0).contains("captured"));
  EXPECT_EQ(shapes.at(1).at("captured"), true);
}

TEST_F(Tuned, ARecordThatCannotBeWrittenIsAnError) {
  write_file("file", "");
  const Variable record{"TUNEBOOK_RECORD", "file/shapes"};
  EXPECT_THAT(error_of([&] { static_cast<void>(run_sums(open_sums(tunebook::Book{path_}), 1, 1)); }),
              is_error(TB_BAD_ARGUMENT, "TUNEBOOK_RECORD"));
}

TEST_F(Tuned, EachChoiceIsLoggedOnceWithItsReason) {
  const Variable log{"TUNEBOOK_LOG", "choices.log"};
  const tunebook::Book book{path_};
  const tunebook::Op sums = open_sums(book);
  for (const std::int64_t rows : {8, 8, 9}) static_cast<void>(run_sums(sums, rows, sums_columns));
  tunebook::Gemm{book, {}, {.only_if_faster = true}}({.m = gemm_m, .n = gemm_n, .k = gemm_k});
  const std::string lines = read_file("choices.log");
  EXPECT_THAT(split(lines, "\n"),
              ElementsAre(AllOf(HasSubstr("sums rows=8 columns=64"), HasSubstr("split"), HasSubstr("exact")),
                          AllOf(HasSubstr("rows=9"), HasSubstr("near_shape: it won at rows=8")),
                          AllOf(HasSubstr("gemm m=40"), HasSubstr("declined"))));
}

TEST_F(Tuned, AVariantOrAConfigCanBeDisabled) {
  const tunebook::Plan usual = open_sums(tunebook::Book{path_}).plan({sums_rows, sums_columns});
  ASSERT_STREQ(usual.info().variant, "split");
  for (const std::string& names : {std::string{"split"}, "other," + std::string{usual.info().config}}) {
    const Variable disable{"TUNEBOOK_DISABLE", names};
    const tunebook::Op sums = open_sums(tunebook::Book{path_});
    EXPECT_STREQ(sums.plan({sums_rows, sums_columns}).info().variant, "plain");
    EXPECT_THAT(run_sums(sums, sums_rows, sums_columns), Each(2 * sums_columns + 1));
  }
}

TEST_P(TunedOnEach, TheCheckFindsAKernelThatIsWrongOnlyOnTheCallersData) {
  const Variable check{"TUNEBOOK_CHECK", "1"};
  const tunebook::Op lossy = open_sums(tunebook::Book{path_}, "lossy=true");
  EXPECT_THAT(run_sums(lossy, 2, 3, 1), Each(7));
  EXPECT_THAT(error_of([&] { static_cast<void>(run_sums(lossy, 2, 3, -1)); }),
              is_error(TB_WRONG_RESULT, "total[0] is 1, and the reference gives -5"));
}

}  // namespace
}  // namespace tb::test
