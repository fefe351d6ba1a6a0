#include <regex>

#include "runtime/driver/chips.hpp"
#include "spaces/definition/json.hpp"
#include "spaces/support/error.hpp"
#include "tests/support/toy.hpp"
#include "tuner/import/operator_source.hpp"
#include "tuner/report/page.hpp"

namespace tb::test {
namespace {

constexpr const char* markup = R"(</script><!--<img src=x onerror="document.title='run'">{0}&amp;)";

// A database of gemm with times that the test chooses.
class Report : public testing::Test {
 protected:
  Report() {
    DeviceInfo device = typical_device("sm_90a");
    device.name = markup;
    database_.put(DefinitionRow{"definition", "gemm", load_operator("gemm").definition->text});
    database_.put(DeviceRow{"device", device.target, device.name, device.compute_units, device_json(device)});
    database_.put(CodeRow{.id = "code", .resources = "{}"});
  }

  static std::string key(int m, int n) { return fmt::format("m={} n={} k=1000 dtype=bf16", m, n); }

  std::string add_config(int a, int b) {
    std::string id = fmt::format("config{}{}", a, b);
    database_.put(ConfigRow{id, "gemm", "tiled", json{{"A", a}, {"B", b}}.dump()});
    database_.put(KernelRow{id, "definition", id, "", "code"});
    return id;
  }

  void add_winner(int m, int n, double calls, WinnerRow times, const std::string& name = "layer") {
    std::tie(times.device, times.op, times.shape, times.kernel) =
        std::tuple{"device", "gemm", key(m, n), add_config(1, 1)};
    database_.put(ShapeRow{"gemm", key(m, n), name, calls});
    database_.put(times);
  }

  void add_trial(int a, int b, std::optional<double> us, const std::string& message = "") {
    const std::string id = add_config(a, b);
    database_.put(TrialRow{"device", "gemm", key(1, 8), id, "", id, us ? "ok" : "compile_error", us, 0,
                           message, ++time_});
  }

  static bool has_browser() { return run_program({"sh", "-c", "command -v chromium"}).status == 0; }

  // Loads the page in Chromium, runs the function body `script` in it, and returns its result.
  json in_browser(const std::string& script) {
    const std::string prologue = "<script>var errors = []; onerror = (error) => errors.push(error);</script>";
    const std::string epilogue = R"(<script>
      const one = (css) => document.querySelector(css), all = (css) => [...document.querySelectorAll(css)];
      const texts = (css) => all(css).map((node) => node.textContent);
      const result = (() => {)" + script +
                                 R"(})();
      document.body.textContent = "RESULT " + [...new TextEncoder().encode(JSON.stringify({result, errors}))].join(" ");
    </script>)";
    std::string page = report_page(database_);
    write_file("page.html", page.insert(page.find("<title>"), prologue) + epilogue);
    const std::string here = std::filesystem::current_path();
    const Finished browser =
        run_program({"HOME=" + here, "chromium", "--headless", "--no-sandbox", "--disable-gpu",
                     "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom", "file://" + here + "/page.html"});
    std::istringstream bytes{browser.output.substr(browser.output.find("RESULT ") + 7)};
    std::string text;
    for (int byte = 0; bytes >> byte;) text += static_cast<char>(byte);
    const json answer = json::parse(text);
    EXPECT_THAT(answer.at("errors"), IsEmpty());
    return answer.at("result");
  }

  InTemporaryFolder folder_;
  Database database_;
  std::int64_t time_ = 0;
};

TEST_F(Report, OpensWithTheGainWeightedByCallsAndSaysWhenItIsNoise) {
  add_winner(1, 8, 9, {.us = 10, .spread = 0.02, .vendor_us = 5, .default_us = 10});
  add_winner(128, 8, 1, {.us = 10, .spread = 0.02, .vendor_us = 5, .default_us = 110});
  add_winner(129, 8, 1, {.us = 100, .spread = 0.05, .default_us = 103});
  const std::string page = report_page(database_);
  const std::size_t start = page.find("<table");
  const std::string table = std::regex_replace(page.substr(start, page.find("</table>") - start),
                                               std::regex{"( *<[^>]*> *)+"}, "|");
  EXPECT_THAT(table,
              HasSubstr("128 tokens|2 shapes|2.000×|faster, beyond the noise of 2.0%|0.500×|slower, beyond"));
  EXPECT_THAT(table, HasSubstr("Prefill|1 shape|1.030×|within the noise of 5.0%|not measured"));
  EXPECT_THAT(table, HasSubstr("All|3 shapes|1.515×|"));
  EXPECT_THAT(table, HasSubstr("on 2 of the shapes"));
}

TEST_F(Report, GivesTheGainInLoneCallsWhereThatWasTimed) {
  add_winner(1, 8, 1, {.us = 10, .vendor_us = 20, .at = 1});
  EXPECT_THAT(report_page(database_), Not(HasSubstr("in lone calls")));
  add_winner(1, 8, 1, {.us = 10, .vendor_us = 20, .at = 1, .lone_us = 30, .vendor_lone_us = 24});
  EXPECT_THAT(report_page(database_),
              testing::AllOf(HasSubstr("in lone calls"), HasSubstr("2.000×"), HasSubstr("0.800×")));
  LoneWinnerRow lone{database_.all<WinnerRow>().at(0)};
  std::tie(lone.kernel, lone.lone_us) = std::pair{add_config(2, 2), 16.0};
  database_.put(lone);
  EXPECT_THAT(report_page(database_), testing::AllOf(HasSubstr("2.000×"), HasSubstr("1.500×")));
}

TEST_F(Report, ShowsWhatTheTrialsTeachAndKeepsTextAsText) {
  if (!has_browser()) GTEST_SKIP() << "chromium is not installed";
  add_winner(1, 8, 1, {.us = 10}, markup);
  add_winner(2, 8, 1, {});
  add_trial(2, 2, 22);
  add_trial(3, 1, {}, std::string{"a.hip:3: error: 12 is too large\n"} + markup);
  add_trial(4, 1, {}, "a.hip:3: error: 4096 is too large");
  add_trial(5, 1, {}, "a.hip:9: error: no such \xff type");
  add_trial(2, 1, 20);
  add_trial(1, 1, 10);
  const json seen = in_browser(R"(return {
    images: all("img").length, title: document.title, device: one("h2").textContent, rows: texts("#winners td"),
    effects: texts("#effects tr"), failures: texts("#failures summary"), message: one("#failures pre").textContent,
    progress: group().progress.map((step) => Math.round(100 * step.mean)), broken: /NaN|undefined/.test(one("main").innerHTML)};)");
  EXPECT_EQ(seen["images"], 0);
  EXPECT_NE(seen["title"], "run");
  EXPECT_EQ(seen["broken"], false);
  EXPECT_THAT(seen["device"].get<std::string>(), HasSubstr(markup));
  EXPECT_THAT(seen["message"].get<std::string>(), HasSubstr(markup));
  EXPECT_EQ(seen["rows"][0], markup);
  EXPECT_EQ(seen["rows"][4], "0.00160");  // 2 * 8 * 1000 operations in 10 µs
  EXPECT_THAT(seen["effects"], ElementsAre("A100.0% (1)", "B10.0% (1)"));
  EXPECT_THAT(seen["progress"], ElementsAre(45, 45, 45, 45, 50, 100));
  EXPECT_THAT(seen["failures"], ElementsAre("2 × compile_error a.hip:3: error: 12 is too large",
                                            "1 × compile_error a.hip:9: error: no such \uFFFD type"));
}

TEST_F(Report, PagesSortsAndFiltersFiveThousandShapes) {
  if (!has_browser()) GTEST_SKIP() << "chromium is not installed";
  for (int n = 1; n <= 250; ++n) {
    for (int m = 1; m <= 20; ++m) add_winner(m, n, 1, {.us = m * n, .vendor_us = m * n + 1});
  }
  const json seen = in_browser(R"js(
    const seen = {elements: all("*").length, pagers: texts(".pager"), dots: all("#roofline circle").length};
    for (const _ of [1, 2]) all("#winners th button").find((button) => button.textContent.startsWith("µs")).click();
    seen.slowest = texts("#winners td")[1];
    one("#filter").value = "M=1 n=25";
    one("#filter").dispatchEvent(new Event("input"));
    seen.filtered = texts("#winners td:nth-child(2)");
    seen.cards = all(".card").length;
    return seen;)js");
  EXPECT_LT(seen["elements"], 10'000);
  EXPECT_GT(seen["dots"], 1000);
  EXPECT_THAT(seen["pagers"], ElementsAre("Previous 1 to 12 of 250 Next", "Previous 1 to 100 of 5000 Next"));
  EXPECT_EQ(seen["slowest"], key(20, 250));
  EXPECT_THAT(seen["filtered"], ElementsAre(key(1, 25)));
  EXPECT_EQ(seen["cards"], 1);
}

TEST_F(Report, SaysWhenThereIsNothingToShow) {
  EXPECT_THAT(report_page(database_), HasSubstr("Nothing has been tuned yet"));
  add_trial(1, 1, {}, "error: no");
  EXPECT_THAT(report_page(database_), HasSubstr("No config has passed"));
}

}  // namespace
}  // namespace tb::test
