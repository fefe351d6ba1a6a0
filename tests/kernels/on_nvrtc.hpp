// The fixture of tests that compile for NVIDIA. They need no GPU, and are skipped without NVRTC.
#pragma once

#include <gtest/gtest.h>

#include "spaces/support/error.hpp"
#include "tuner/compile/compiler.hpp"

namespace tb::test {

class OnNvrtc : public testing::Test {
 protected:
  void SetUp() override {
    try {
      make_compiler(Backend::cuda);
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }
};

}  // namespace tb::test
