// One table of cases for paged_attention and mla_decode, which the CPU, the stand-in and real GPUs all run.
#pragma once

#include "tests/kernels/support/row_cases.hpp"

namespace tb::test {

const std::vector<RowCase>& decode_cases();

// Checks against float64: `plain` if `with_plain`; `count` configs of `tiled`, each with its keys whole and
// split; and as many of `hopper` where it serves. Returns the first fault, or nothing.
std::string check_decode_case(Rig& rig, const RowCase& each, bool with_plain, int count,
                              const Edit& edit = {});

}  // namespace tb::test
