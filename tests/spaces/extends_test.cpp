#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "spaces/definition/json.hpp"
#include "tests/support/inputs.hpp"
#include "tuner/files.hpp"
#include "tuner/import/operator_source.hpp"

namespace tb {
namespace {

class Extends : public testing::Test {
 protected:
  Extends() {
    std::filesystem::create_directories(folder_ / "base");
    write_file(folder_ / "base/steps.json", R"({"source": "k.hip", "params": {"A": [1, 2], "B": [3]},
                                                "launch": [{"kernel": "k", "grid": [1], "block": [1]}]})");
    write_file(folder_ / "base/op.json", R"({"name": "base", "dims": ["n"],
      "args": [{"name": "y", "type": "f32", "shape": ["n"], "use": "out"}],
      "variants": {"plain": {"extends": "steps.json", "params": null}, "tuned": "steps.json"}})");
  }
  ~Extends() override { std::filesystem::remove_all(folder_); }

  [[nodiscard]] Json load(const std::string& text) const {
    write_file(folder_ / "own.json", text);
    return Json::parse(load_operator(folder_ / "own.json").definition->text);
  }

  std::filesystem::path folder_ = testing::TempDir() + "tunebook-extends-" + std::to_string(::getpid());
};

TEST_F(Extends, OwnKeysWinAndPathsStayRelativeToTheirFiles) {
  const Json own =
      load(R"({"extends": "base/op.json", "name": "own", "variants": {"tuned": {"params": {"A": [7]}}}})");
  EXPECT_EQ(own["name"], "own");
  EXPECT_EQ(own["variants"]["tuned"]["params"].dump(), R"({"A":[7],"B":[3]})");
  EXPECT_EQ(own["variants"]["plain"]["source"], "base/k.hip");
  EXPECT_FALSE(own["variants"]["plain"].contains("params"));
}

TEST_F(Extends, ACycleAMissingFileAndANumberAreNamed) {
  for (const auto& [base, cause] : {std::pair{R"("own.json")", "own.json: extends itself"},
                                    {R"("absent.json")", "absent.json"},
                                    {"3", "expected the path of a file"}}) {
    const std::string text = std::string{R"({"extends": )"} + base + "}";
    EXPECT_THAT(rejection([&] { (void)load(text); }), testing::HasSubstr(cause));
  }
}

}  // namespace
}  // namespace tb
