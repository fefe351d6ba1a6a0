// The models' cases of the tables, compiled for AMD.
#include "tests/kernels/support/cases.hpp"

#include <gmock/gmock.h>

#include "runtime/driver/amd_code_object.hpp"
#include "runtime/driver/chips.hpp"
#include "tests/amd/rocm/rocm.hpp"

namespace tb::test {
namespace {

void expect_instruction_and_no_scratch(const Table& table, const char* instruction) {
  for (const Case& each : table.of(Size::model)) {
    if (!each.target.starts_with("gfx")) continue;
    const OperatorSource op = each.source();
    const Problem problem = each.problem(op, typical_device(each.target));
    const Config config = most_promising(problem).value();
    SCOPED_TRACE(each.target + " " + each.op + " " + describe(problem.definition(), config));
    const std::string object = compile_for_amd(unit_of(op, problem, config));
    for (const auto& [name, kernel] : read_amd_code_object(object).kernels)
      EXPECT_EQ(kernel.scratch_bytes, 0) << name;
    EXPECT_THAT(disassemble(object), testing::Contains(testing::ContainsRegex(instruction)));
  }
}

TEST_F(RealRocm, AttentionDecodeAndMoeCompileToMatrixInstructionsWithoutScratch) {
  for (const Table* table : {&attention_table(), &decode_table(), &paged_prefill_table(), &moe_table()})
    expect_instruction_and_no_scratch(*table, "^v_(mfma|wmma)_f32_16x16");
}

TEST_F(RealRocm, AttentionAndMlaTransposeAsTheyReadOnGfx950) {
  const Table table{{model("gfx950", "attention", "tokens=8192 heads=64 kv_heads=8 head_dim=128"),
                     model("gfx950", "mla_decode", "batch=32 heads=128 context=4096")},
                    {}};
  expect_instruction_and_no_scratch(table, "^ds_read_b64_tr_b16 ");
}

// Format 4, of the first operand alone, is e2m1.
TEST_F(RealRocm, Mxfp4WeightsGoIntoTheScaledInstructionsOfGfx950) {
  const Table table{{model("gfx950", "gemm", "m=4096 n=8192 k=8192 dtype=fp8 b_dtype=mxfp4"),
                     model("gfx950", "moe",
                           "tokens=4096 hidden=2880 inner=2880 experts=128 top_k=4 w_dtype=mxfp4 a_dtype=fp8 "
                           "biases=true function=clamped_swiglu")},
                    {}};
  expect_instruction_and_no_scratch(table, "^v_mfma_scale_f32_.*_f8f6f4 .* op_sel_hi:.0,0,0. cbsz:4$");
}

TEST_F(RealRocm, TheRowOperatorsCompileFor16ByteLoadsWithoutScratch) {
  expect_instruction_and_no_scratch(row_table(), "^(global|flat)_load_(dwordx4|b128) ");
}

}  // namespace
}  // namespace tb::test
