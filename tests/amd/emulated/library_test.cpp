// The vendor's algorithms as candidates, on the stand-ins of hipBLASLt and rocBLAS.
#include <fmt/format.h>

#include <set>

#include "runtime/launch/bound_operator.hpp"
#include "tests/amd/emulated/standin.hpp"
#include "tests/amd/emulated/tune_fixture.hpp"

namespace tb::test {
namespace {

using testing::HasSubstr;

class Libraries : public TuneOnStandIn {
 protected:
  static constexpr const char* blas = "TUNEBOOK_LIBRARY_PATH=" TUNEBOOK_STANDIN "/blas ";
  static constexpr const char* fastest = "xb....4c00000";  // solution 11, with 76 MiB

  static json tune(const std::string& flags = "", const std::string& device = "mi300x") {
    return json_of(device, std::string{blas} + "tune --shapes shapes.json --evals 1 " + flags).at(0);
  }
  // Tuning on the stand-in is slow, so the tests share one run.
  static json tuned_once() {
    static const std::pair<json, std::string> first{tune(), read_file("tunebook.db")};
    write_file("tunebook.db", first.second);
    return first.first;
  }
  static json winner(const std::string& file = "tunebook.db") {
    return json_of("", "tune show " + file).at(0);
  }
  static std::string log_of_example(const std::string& variables, const std::string& file = "tunebook.db") {
    const Finished example = run("mi300x", variables + " TUNEBOOK_LOG=1 gemm_example " + file + " 40 64 128");
    EXPECT_EQ(example.status, 0) << example.output << example.errors;
    return example.errors;
  }
  static void rule(const std::string& words) { EXPECT_EQ(run("", "tune " + words).status, 0) << words; }
};

TEST_F(Libraries, ALateAlgorithmWinsAndOursRunsWhereItsLibraryIsMissingOrDiffers) {
  const json best = tuned_once();
  EXPECT_EQ(best.at("params").at("ALGORITHM"), fastest);
  EXPECT_GT(best.at("vendor_us"), 2000);
  std::multiset<std::string> statuses;
  for (const json& trial : json_of("", "tune show tunebook.db --trials")) {
    if (trial.at("variant") == "hipblaslt") statuses.insert(trial.at("status").get<std::string>());
  }
  EXPECT_EQ(statuses.count("ok"), 11);
  EXPECT_EQ(statuses.count("wrong_result"), 1);

  const std::string own = best.at("own").at("config");
  rule("pack tunebook.db -o app.db");
  EXPECT_THAT(log_of_example(blas, "app.db"),
              testing::AllOf(HasSubstr(fastest), testing::Not(HasSubstr("gives way"))));
  EXPECT_THAT(log_of_example("", "app.db"),
              testing::AllOf(HasSubstr("libhipblaslt.so is not under"), HasSubstr(own)));
  EXPECT_THAT(log_of_example(std::string{blas} + "HIP_STANDIN_ROCM=6", "app.db"),
              testing::AllOf(HasSubstr("is of hipBLASLt 1.0.0 (standin), and this is hipBLASLt 0.10.0"),
                             HasSubstr(own)));
  EXPECT_THAT(run("mi300x", std::string{blas} + "tune verify app.db").errors, HasSubstr("2 passed"));
  EXPECT_THAT(run("mi300x", "tune verify app.db").errors, HasSubstr("1 passed, 0 failed and 1 were not run"));

  rule("pack tunebook.db --self-contained -o alone.db");
  EXPECT_EQ(winner("alone.db").at("config"), own);
  EXPECT_THAT(log_of_example(std::string{blas} + "HIP_STANDIN_BLASLT=crash", "alone.db"), HasSubstr(own));

  const json without = tune("--no-library");
  EXPECT_EQ(without.at("config"), own);
  EXPECT_GT(without.at("vendor_us"), 2000);
  rule("merge tunebook.db app.db -o merged.db");
  EXPECT_EQ(winner("merged.db").at("config"), best.at("config"));

  const std::string algorithm = best.at("config");
  rule("ban merged.db " + algorithm);
  EXPECT_NE(winner("merged.db").at("config"), algorithm);
  rule("ban merged.db --undo " + algorithm);
  EXPECT_EQ(winner("merged.db").at("config"), algorithm);
  rule("pin merged.db " + own);
  EXPECT_EQ(winner("merged.db").at("config"), own);
  rule("pin merged.db " + algorithm);
  EXPECT_EQ(winner("merged.db").at("config"), algorithm);
  EXPECT_EQ(tune().at("config"), algorithm);
}

TEST_F(Libraries, AWinnerRunsInAGraphOnceItsLibraryHasStartedAndOursDoesBefore) {
  tuned_once();
  ::setenv("TUNEBOOK_LIBRARY_PATH", TUNEBOOK_STANDIN "/blas", 1);
  Device& device = emulated("gfx942").device();
  const Stream stream = device.own_stream();
  const BoundOperator gemm{
      std::make_shared<OpenBook>(read_contents(Database{"tunebook.db", Database::Access::read})),
      {.name = "gemm"}};
  const std::array<std::int64_t, 3> dims{40, 64, 128};
  const std::vector<std::uint16_t> ones(std::size_t{64} * 128, 0x3F80);
  const Buffer inputs{device, 2 * ones.size()};
  const Buffer output{device, std::size_t{2} * 40 * 64};
  const Buffer workspace{device, 80 << 20};
  device.copy(inputs.data(), ones.data(), inputs.size(), Device::Direction::to_device, stream);
  const std::array<CallArgument, 3> arguments{{{inputs.data()}, {inputs.data()}, {output.data()}}};
  const Call call{dims, {}, arguments, workspace.data() + 16, workspace.size() - 16, stream};
  for (const bool has_started : {false, true}) {
    const Work graph = device.record(
        [&] {
          EXPECT_EQ(gemm.lookup(call).choice.kernel->is_of_library(), has_started);
          EXPECT_TRUE(gemm.launch(call));
        },
        stream);
    device.fill(output.data(), 0xFF, output.size(), stream);
    graph();
    std::vector<std::uint16_t> sums(output.size() / 2);
    device.copy(sums.data(), output.data(), output.size(), Device::Direction::to_host, stream);
    EXPECT_THAT(sums, testing::Each(0x4300));  // 128
    EXPECT_TRUE(gemm.lookup(call).choice.kernel->is_of_library());
  }
  const std::array<std::int64_t, 3> other_dims{39, 64, 128};
  EXPECT_FALSE(gemm.lookup({.dims = other_dims, .workspace_bytes = SIZE_MAX}).choice.kernel->is_of_library());
  EXPECT_FALSE(gemm.lookup({.dims = dims}).choice.kernel->is_of_library());
  ::unsetenv("TUNEBOOK_LIBRARY_PATH");
}

TEST_F(Libraries, AWinnerAndTheDefaultAreTimedBesideAForeignKernelToo) {
  const json before = tuned_once();
  {  // only brief launches are, and the stand-in has none
    Database database{"tunebook.db", Database::Access::write};
    WinnerRow ours = database.all<WinnerRow>().at(0);
    ours.us = 10;
    database.put(ours);
  }
  const json after = tune();
  EXPECT_EQ(after.at("config"), before.at("config"));
  EXPECT_EQ(after.at("us"), before.at("us"));
  EXPECT_TRUE(after.at("lone_us").is_number());
  EXPECT_TRUE(after.at("vendor_lone_us").is_number());
  EXPECT_THAT(run("", "tune show tunebook.db").output, HasSubstr("against the vendor library in lone calls"));
}

TEST_F(Libraries, OnRadeonRocblasIsTheBaselineAndCompetes) {
  const std::string trace = "HIP_STANDIN_TRACE=" + std::filesystem::absolute("trace").string();
  json_of("rx7900xtx", trace + " " + blas + "tune --shapes shapes.json --evals 1 --no-library");
  EXPECT_THAT(read_file("trace"),
              testing::AllOf(HasSubstr("rocBLAS loads 1\n"), testing::Not(HasSubstr("hipBLASLt"))));
  const json best = json_of("rx7900xtx", std::string{"HIP_STANDIN_BLASLT=fail "} + blas +
                                             "tune --shapes shapes.json --evals 1")
                        .at(0);
  EXPECT_EQ(best.at("variant"), "rocblas");
  EXPECT_EQ(best.at("params").at("ALGORITHM"), "s11");
}

TEST_F(Libraries, EachReleaseComputesTheOptionsThatItIsGiven) {
  const auto check = [](const std::string& variables, const std::string& config, const std::string& options) {
    std::vector<std::string> words{"ROCM_PATH=" TUNEBOOK_STANDIN, "HIP_STANDIN_DEVICES=mi300x"};
    for (const std::string line =
             variables + " " + blas + TUNEBOOK_BIN "/tune run --op gemm m=8 n=16 k=32 " + options;
         const auto word : split(line, " "))
      words.emplace_back(word);
    words.push_back("--config=" + config);
    const Finished ran = run_program(words);
    EXPECT_THAT(ran.output, HasSubstr("passes the check")) << variables << ' ' << options << '\n'
                                                           << ran.errors;
  };
  const std::string hipblaslt = std::string{"hipblaslt WORKSPACE=8192 ALGORITHM="} + fastest;
  check("HIP_STANDIN_ROCM=6", hipblaslt, "dtype=fp8 scale=token_channel bias=true activation=relu");
  check("HIP_STANDIN_ROCM=7", hipblaslt, "dtype=fp8 scale=token_channel bias=true activation=relu");
  const std::string turned = "dtype=f16 trans_a=true trans_b=true residual=true batch=3";
  check("HIP_STANDIN_DEVICES=mi100", hipblaslt, turned);
  check("HIP_STANDIN_DEVICES=mi100", "rocblas WORKSPACE=8192 ALGORITHM=s11", turned);
}

TEST_F(Libraries, ABrokenHipblasLtCostsOnlyTheComparisonAndIsNamed) {
  for (const auto& [defect, note] : {std::pair{"fail", "hipblasLt could not start"},
                                     {"crash", "without the vendor"},
                                     {"nothing", "has no kernel"}}) {
    tuned_once();
    const std::string variables = fmt::format("{}HIP_STANDIN_ROCM=6 HIP_STANDIN_BLASLT={} ", blas, defect);
    const Finished tuned = run("mi300x", variables + "tune --shapes shapes.json --evals 1 --json");
    ASSERT_EQ(tuned.status, 0) << tuned.errors;
    EXPECT_EQ(json::parse(tuned.output).at(0).at("variant").get<std::string>().find("blas"),
              std::string::npos);
    const Finished timed = run("mi300x", variables + "tune verify tunebook.db --time --json");
    EXPECT_THAT(timed.errors, HasSubstr(note));
    EXPECT_GT(json::parse(timed.output).at(0).at("us"), 0);
    EXPECT_TRUE(json::parse(timed.output).at(0).at("vendor_us").is_null());
  }
}

}  // namespace
}  // namespace tb::test
