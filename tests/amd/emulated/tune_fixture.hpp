// Runs `tune` in an empty folder, with only the environment pointing at the stand-in.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "spaces/support/text.hpp"
#include "tests/kernels/support/programs.hpp"
#include "tests/kernels/support/rig.hpp"
#include "tuner/files.hpp"

namespace tb::test {

using nlohmann::json;

class TuneOnStandIn : public testing::Test {
 protected:
  TuneOnStandIn() {
    write_file("shapes.json", R"({"op": "gemm", "shapes": [{"m": 40, "n": 64, "k": 128}]})");
  }

  // `command` is words between spaces: variables, then `tune` or `gemm_example`, then arguments.
  static Finished run(const std::string& devices, const std::string& command) {
    std::vector<std::string> words{"ROCM_PATH=" TUNEBOOK_STANDIN, "HIP_STANDIN_DEVICES=" + devices,
                                   "HIP_STANDIN_PCI_DOMAIN=" + std::to_string(::getpid())};
    for (const auto word : split(command, " ")) {
      words.push_back((word == "tune" || word == "gemm_example" ? TUNEBOOK_BIN "/" : "") + std::string{word});
    }
    return run_program(words);
  }

  static json json_of(const std::string& devices, const std::string& command) {
    const Finished finished = run(devices, command + " --json");
    EXPECT_EQ(finished.status, 0) << finished.errors;
    return json::parse(finished.output);
  }

  static std::string match_on(const std::string& device) {
    return json_of(device, "tune query tunebook.db --op gemm m=40 n=64 k=128").at("match");
  }

  static void expect_example_passes(const std::string& device) {
    const Finished example = run(device, "gemm_example tunebook.db 40 64 128");
    EXPECT_EQ(example.status, 0) << example.output << example.errors;
    EXPECT_THAT(example.output, testing::HasSubstr("A compiler library is not loaded"));
  }

  static std::vector<std::string> visible_targets(const std::string& variables) {
    std::vector<std::string> targets;
    for (const json& device : json_of("mi100,mi250x,mi300x,mi355x", variables + " tune devices")) {
      if (device.at("device").get<std::string>().starts_with("hip:")) targets.push_back(device.at("target"));
    }
    return targets;
  }

 private:
  InTemporaryFolder folder_;
};

}  // namespace tb::test
