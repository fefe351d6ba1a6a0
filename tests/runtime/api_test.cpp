// What tunebook.h promises.
#include <set>

#include "db/database.hpp"
#include "runtime/launch/plan_cache.hpp"
#include "spaces/support/text.hpp"
#include "tests/runtime/tuned.hpp"
#include "tuner/files.hpp"
#include "tuner/support/process.hpp"

namespace tb::test {
namespace {

TEST(SharedLibrary, ExportsTheHeadersFunctionsAndNothingElse) {
  std::set<std::string> declared;
  const std::string header = read_file("runtime/include/tunebook/tunebook.h");
  for (const auto line : split(header, "\n")) {
    if (line.starts_with("TB_API ")) declared.emplace(split(line.substr(0, line.find('(')), " ").back());
  }
  const Finished listed = run_program({"nm", "--dynamic", "--defined-only", "--format=just-symbols",
                                       this_program().parent_path() / "../lib/libtunebook.so"});
  const auto exported = split(listed.output, "\n");
  ASSERT_TRUE(declared.contains("tb_launch"));
  EXPECT_EQ(std::set<std::string>(exported.begin(), exported.end()), declared);
}

TEST_F(Tuned, EmbeddedBytesMayBeFreedAndHandlesClosedInAnyOrder) {
  output_of({"tune", "pack", path_, "-o", "app.db"});
  std::string bytes = read_file("app.db");
  std::optional<tunebook::Book> book{std::in_place, bytes.data(), bytes.size()};
  std::ranges::fill(bytes, 0);
  std::optional<tunebook::Op> sums = open_sums(*book);
  book.reset();
  EXPECT_THAT(run_sums(*sums, 2, 3), ElementsAre(7, 7));
  const tunebook::Plan plan = sums->plan({1, 2}, {}, {}, 0);
  sums.reset();
  alignas(16) const std::array x{1.0F, 2.0F};
  alignas(16) float total = 0;
  plan({x.data(), &total, 10.0F, -1});
  EXPECT_EQ(total, 29);
}

TEST_F(Tuned, FilesThatAreMissingForeignOrCutShortAreRefused) {
  const std::string bytes = read_file(path_);
  write_file("notes.txt", std::string(4096, 'x'));
  EXPECT_THAT(error_of([] { tunebook::Book{"none.db"}; }), is_error(TB_BAD_ARGUMENT, "none.db"));
  EXPECT_THAT(error_of([] { tunebook::Book{"notes.txt"}; }), is_error(TB_BAD_DATABASE, "notes.txt"));
  for (const std::size_t size : {std::size_t{0}, std::size_t{50}, bytes.size() / 2, bytes.size() - 1})
    EXPECT_THAT(error_of([&] { tunebook::Book(bytes.data(), size); }), is_error(TB_BAD_DATABASE, "memory"))
        << size;
}

TEST_F(Tuned, ErrorsNameTheArgumentAtFaultAndPrintNothing) {
  testing::internal::CaptureStderr();
  const tunebook::Book book{path_};
  const tunebook::Op sums = open_sums(book);
  alignas(16) std::array<float, 64> memory{};
  const std::vector<tunebook::Arg> args{memory.data(), &memory[32], 1.0F, 0};
  const auto expect_refused = [](const std::function<void()>& call, const std::string& words) {
    EXPECT_THAT(error_of(call), is_error(TB_BAD_ARGUMENT, words));
  };
  expect_refused([&] { sums({2, 3}, {memory.data(), memory.data(), 1.0F, 0}); },
                 "cannot be at the address of x");
  expect_refused(
      [&] { tunebook::Gemm{book}({.m = 4, .n = 4, .k = 4, .a = &memory, .b = &memory[32], .c = &memory}); },
      "c is written, and cannot be at the address of a");
  expect_refused([&] { sums({2, -3}, args); }, "dim columns is -3");
  expect_refused([&] { sums({2}, args); }, "dim columns is not given");
  expect_refused([&] { sums({2, 3, 4}, args); }, "it takes rows and columns");
  expect_refused([&] { sums({2, 3}, {memory.data(), nullptr, 1.0F, 0}); }, "argument total is null");
  expect_refused([&] { sums({2, 3}, {memory.data(), &memory[32], 1.0F}); }, "argument offset is not given");
  expect_refused([&] { sums({2, 3}, args, {}, {-2}); }, "stride ldx is -2");
  expect_refused([&] { sums({2, 3}, args, {}, {3, 3}); }, "2 strides are given");
  expect_refused([&] { sums({INT64_MAX, 3}, args); }, "too large");
  expect_refused([&] { sums({2, 3}, args, {.workspace_bytes = 4096}); }, "the workspace is null");
  expect_refused([&] { sums({2, 3}, {reinterpret_cast<char*>(memory.data()) + 1, &memory[32], 1.0F, 0}); },
                 "the address of x");
  expect_refused([&] { tunebook::Op{book, "sums", "rows colums"}; }, "colums");
  expect_refused([&] { tunebook::Op{book, "sums", "rows rows"}; }, "rows is named twice");
  expect_refused([&] { tunebook::Op{book, "sums", "", "losy=true"}; }, "lossy");
  expect_refused([&] { tunebook::Gemm{book, {.dtype = "f64"}}; }, "f64");
  expect_refused(
      [&] {
        tunebook::Gemm{book}({.m = 2, .n = 4, .k = 4, .a = &memory, .b = &memory, .c = &memory, .ldc = 3});
      },
      "\"c\" is written, and its strides make its rows overlap");
  expect_refused([&] { static_cast<void>(sums.prepare({{2, 3}, {2, -1}})); }, "dim columns is -1");
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST_F(Tuned, NullsAndShortStructsAreErrors) {
  const tunebook::Book book{path_};
  const tunebook::Op sums = open_sums(book);
  const auto expect_refused = [](tb_status status, const std::string& words) {
    EXPECT_THAT(error_of([&] { tunebook::check(status); }), is_error(TB_BAD_ARGUMENT, words));
  };
  tb_op* op = nullptr;
  tb_book* opened = nullptr;
  const tb_call empty{sizeof empty};
  const tb_call too_short{8};
  const tb_call no_dims{.size = sizeof no_dims, .dim_count = 2};
  const tb_op_spec nameless{sizeof nameless};
  const tb_op_spec flagged{.size = sizeof flagged, .name = "sums", .flags = 10};
  const std::int64_t dim = 1;
  expect_refused(tb_open(path_.c_str(), nullptr), "book is null");
  expect_refused(tb_open_memory(nullptr, 10, &opened), "bytes is null");
  expect_refused(tb_op_open(book.get(), nullptr, &op), "spec is null");
  expect_refused(tb_op_open(book.get(), &nameless, &op), "spec->name is null");
  expect_refused(tb_op_open(book.get(), &flagged, &op), "spec->flags");
  expect_refused(tb_launch(nullptr, &empty), "op is null");
  expect_refused(tb_launch(sums.get(), nullptr), "call is null");
  expect_refused(tb_launch(sums.get(), &too_short), "call->size is 8");
  expect_refused(tb_launch(sums.get(), &no_dims), "call->dims is null");
  expect_refused(tb_prepare(sums.get(), &dim, 2, SIZE_MAX / 2 + 1, nullptr), "shape_count");
  expect_refused(tb_plan_launch(nullptr, &empty), "plan is null");
  expect_refused(tb_allocate(TB_BACKEND_AUTO, 1, reinterpret_cast<void**>(&op)), "backend 0");
  tb_close(nullptr);
  tb_op_close(nullptr);
  tb_plan_destroy(nullptr);
  tb_free(TB_BACKEND_CPU, nullptr);
}

TEST_F(Tuned, UntunedOptionsGiveTheCommandThatAddsThem) {
  std::filesystem::copy_file(path_, "app.db");
  const tunebook::GemmCall call{.m = 3, .n = 8, .k = 16};
  const std::string error = error_of(
      [&] { static_cast<void>(tunebook::Gemm{tunebook::Book{"app.db"}, {.dtype = "f32"}}.plan(call)); });
  ASSERT_THAT(error, is_error(TB_NOT_FOUND, "add it with: tune "));
  const auto words = split(std::string_view{error}.substr(error.find("tune --db")), " ");
  std::vector<std::string> command{words.begin(), words.end()};
  command.insert(command.end(), {"--evals", "1"});
  output_of(command);
  EXPECT_EQ(tunebook::Gemm(tunebook::Book{"app.db"}, {.dtype = "f32"}).plan(call).info().match,
            TB_MATCH_EXACT);
}

TEST_F(TunedOnHip, AFileWithNothingForThisDeviceOrOperatorSaysWhatItHas) {
  const tunebook::Book book{path_};
  EXPECT_EQ(book.default_backend(), TB_BACKEND_HIP);
  EXPECT_THAT(error_of([&] { tunebook::Op(book, "sums", "", "", {.backend = TB_BACKEND_CPU})({1, 1}, {}); }),
              is_error(TB_NOT_FOUND, "gfx942, 80 compute units"));
  EXPECT_THAT(error_of([&] { tunebook::Op(book, "scale")({1}, {}); }),
              is_error(TB_NOT_FOUND, "it has gemm and sums"));
}

TEST_F(TunedOnHip, APlanIsRefusedOnAnotherDeviceAddressOrWorkspace) {
  const tunebook::Plan plan = open_sums(tunebook::Book{path_}).plan({sums_rows, sums_columns});
  const tunebook::DeviceMemory memory{backend(), 4096};
  auto* const data = static_cast<float*>(memory.data());
  const tunebook::LaunchOptions on{nullptr, data + 768, 1024};
  EXPECT_EQ(error_of([&] { plan({data, data + 512, 1.0F, 0}, on); }), "no error");
  EXPECT_THAT(error_of([&] { plan({data, data + 512, 1.0F, 0}); }),
              is_error(TB_BAD_ARGUMENT, "needs a workspace"));
  EXPECT_THAT(error_of([&] { plan({data + 1, data + 512, 1.0F, 0}, on); }),
              is_error(TB_BAD_ARGUMENT, "address of x"));
  open_device(backend_, 1);
  EXPECT_THAT(error_of([&] { plan({data, data + 512, 1.0F, 0}, on); }),
              is_error(TB_BAD_ARGUMENT, "another device"));
}

TEST_F(Tuned, PreparingGivesTheLargestWorkspaceAndLessMeansAConfigWithNone) {
  const tunebook::Op sums = open_sums(tunebook::Book{path_});
  const std::array<std::int64_t, 6> dims{16, 4, 160, 4, 32, 4};
  std::size_t largest = 0;
  ASSERT_EQ(tb_prepare(sums.get(), dims.data(), 2, 3, &largest), TB_OK);
  EXPECT_EQ(largest, 160 * 4 * sizeof(float));
  EXPECT_STREQ(sums.plan({160, 4}, {}, {}, largest).info().variant, "split");
  EXPECT_STREQ(sums.plan({160, 4}, {}, {}, largest - 1).info().variant, "plain");
}

TEST_F(Tuned, ACallWithEmptyOutputsDoesNothingEvenWithNullTensors) {
  EXPECT_TRUE(tunebook::Gemm{tunebook::Book{path_}}({.m = 0, .n = gemm_n, .k = gemm_k}));
}

TEST_F(Tuned, OnlyIfFasterDeclinesAllButAnExactWinBeyondTheNoise) {
  const auto launches = [&](std::optional<double> vendor_us, std::int64_t rows, const char* name = "sums") {
    std::filesystem::copy_file(path_, "raced.db", std::filesystem::copy_options::overwrite_existing);
    {
      Database database{"raced.db", Database::Access::write};
      for (WinnerRow winner : database.all<WinnerRow>()) {
        std::tie(winner.us, winner.spread, winner.vendor_us) = std::tuple{10.0, 0.05, vendor_us};
        database.put(winner);
      }
    }
    const tunebook::Op op{tunebook::Book{"raced.db"}, name, "rows columns", "", {.only_if_faster = true}};
    return run_sums(op, rows, sums_columns).front() == 2 * sums_columns + 1;
  };
  EXPECT_TRUE(launches(11, sums_rows));
  EXPECT_FALSE(launches(10.4, sums_rows));
  EXPECT_FALSE(launches(9, sums_rows));
  EXPECT_FALSE(launches(std::nullopt, sums_rows));
  EXPECT_FALSE(launches(11, sums_rows + 1));
  EXPECT_FALSE(launches(11, sums_rows, "unknown"));
  const tunebook::Gemm untuned{tunebook::Book{path_}, {.dtype = "f16"}, {.only_if_faster = true}};
  EXPECT_FALSE(untuned({.m = 1, .n = 1, .k = 1}));
  EXPECT_FALSE(untuned.plan({.m = 1, .n = 1, .k = 1}));
}

TEST_F(Tuned, ALoneCallGoesByTheTimesBesideAForeignKernelAndAChainByTheOthers) {
  // The winner takes 10 µs back to back and 14 alone, and the vendor 12 either way.
  const auto chosen = [&](std::optional<double> rival_us, const tunebook::OpOptions& how) -> std::string {
    std::filesystem::copy_file(path_, "raced.db", std::filesystem::copy_options::overwrite_existing);
    {
      Database database{"raced.db", Database::Access::write};
      for (WinnerRow winner : database.all<WinnerRow>("WHERE op = 'sums'")) {
        std::tie(winner.us, winner.spread, winner.vendor_us, winner.lone_us, winner.vendor_lone_us) =
            std::tuple{10.0, 0.01, 12.0, 14.0, 12.0};
        database.put(winner);
        LoneWinnerRow lone{winner};
        std::tie(lone.us, lone.lone_us) = std::pair{11.0, rival_us};
        if (rival_us) database.put(lone);
      }
    }
    const tunebook::Op op{tunebook::Book{"raced.db"}, "sums", "rows columns", "", how};
    const auto plan = op.plan({sums_rows, sums_columns});
    return !plan ? "declined" : plan.info().us == 10 ? "winner" : "rival";
  };
  EXPECT_EQ(chosen(std::nullopt, {.only_if_faster = true}), "declined");
  EXPECT_EQ(chosen(13, {.only_if_faster = true}), "declined");
  EXPECT_EQ(chosen(11, {.only_if_faster = true}), "rival");
  EXPECT_EQ(chosen(13, {.lone = true}), "rival");
  EXPECT_EQ(chosen(std::nullopt, {.lone = true}), "winner");
  EXPECT_EQ(chosen(11, {}), "winner");
  EXPECT_EQ(chosen(11, {.only_if_faster_between = true}), "winner");
}

TEST_F(Tuned, ThePlanCacheIsBoundedAndRightAfterItStartsAgain) {
  const tunebook::Op sums = open_sums(tunebook::Book{path_});
  std::size_t most = 0;
  for (std::size_t rows = 16; rows < 16 * (PlanCache::most_plans + 1000); rows += 16) {
    ASSERT_EQ(sums.workspace_size({static_cast<std::int64_t>(rows), 1}), rows * 4 * sizeof(float));
    most = std::max(most, PlanCache::plans_in_all_threads());
  }
  EXPECT_EQ(most, PlanCache::most_plans);
  EXPECT_THAT(run_sums(sums, 16, 1), Each(3));
}

}  // namespace
}  // namespace tb::test
