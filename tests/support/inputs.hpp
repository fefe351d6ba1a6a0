// What the tests of definitions, importers and search share.
#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>

#include "spaces/definition/json.hpp"
#include "spaces/problem/problem.hpp"
#include "spaces/support/error.hpp"
#include "tuner/import/t1.hpp"

namespace tb {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

// The message with which `action` rejects its input, which must be one line.
inline std::string rejection(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::bad_input) << error.what();
    EXPECT_THAT(error.what(), testing::Not(HasSubstr("\n")));
    return error.what();
  }
  return "(accepted)";
}

inline DeviceInfo hopper_facts() {
  return {Backend::cuda, "sm_90a", "H100", 132, 32, 1, 90, 232448, 50 << 20, 16, 3'000'000, 800'000'000};
}

inline Problem problem_at(const Definition& definition, std::string_view settings, const Layout& layout = {},
                          const DeviceInfo& device = hopper_facts()) {
  return {definition, device, make_shape(definition, parse_settings(settings), device.fp8()), layout};
}

inline DefinitionPtr space_of(std::string_view variant) {
  return definition_of_space(parse_json(variant, "test"), "test");
}

inline std::filesystem::path public_data(std::string_view name) {
  return std::filesystem::path(TUNEBOOK_DATA) / name;
}

#define SKIP_WITHOUT_PUBLIC_DATA() \
  if (std::string_view(TUNEBOOK_DATA).empty()) GTEST_SKIP() << "configure with -DTUNEBOOK_DATA=FOLDER"

}  // namespace tb
