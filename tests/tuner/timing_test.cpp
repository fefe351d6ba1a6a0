#include "tuner/trial/timing.hpp"

#include "runtime/driver/chips.hpp"
#include "tests/support/toy.hpp"

namespace tb::test {
namespace {

TEST(Timing, OperandsThatFitInA256MiBCacheAreRotatedPastTwiceItsSize) {
  const DeviceInfo mi300x = typical_device("gfx942");
  constexpr std::size_t mib = 1 << 20;
  EXPECT_EQ(copies_to_rotate(20 * mib, mi300x), 26);
  EXPECT_EQ(copies_to_rotate(256 * mib, mi300x), 2);
  EXPECT_EQ(copies_to_rotate(600 * mib, mi300x), 1);
  EXPECT_EQ(copies_to_rotate(1024, mi300x), 256);
}

TEST(Timing, TheForeignKernelsTimeIsTakenOffAndTheNoiseStays) {
  const Measurement left = without({.us = 10, .spread = 0.02}, 2);
  EXPECT_DOUBLE_EQ(left.us, 8);
  EXPECT_DOUBLE_EQ(left.spread, 0.025);
  EXPECT_GT(without({.us = 1}, 2).us, 0);
}

// The clock drops by a fifth in the middle round, between the slower kernel's turn and the faster one's.
TEST(Timing, ADropOfTheClockDoesNotDecideARound) {
  const auto times = summarize_rounds({{105, 105, 105, 126, 126}, {100, 100, 120, 120, 120}});
  EXPECT_DOUBLE_EQ(times[0].us / times[1].us, 1.05);
  EXPECT_DOUBLE_EQ(times[0].us + times[1].us, 225);
  EXPECT_DOUBLE_EQ(times[0].spread, 0.2);
  EXPECT_DOUBLE_EQ(summarize_rounds({{3, 9, 4}}).at(0).us, 4);
}

class TimedKernel : public Toy {
 protected:
  // Has the kernel print these arguments of printf to the file `seen`.
  static void log_in_kernel(const std::string& arguments) {
    write_file("tuned.hip",
               "extern \"C\" int dprintf(int, const char*, ...), open(const char*, int, ...), close(int);\n" +
                   read_file("tuned.hip"));
    edit("tuned.hip", "  if (kind == 3)",
         "const int log = open(" + json(std::filesystem::absolute("seen").string()).dump() +
             ", 02101, 0600);\ndprintf(log, " + arguments + ");\nclose(log);\nif (kind == 3)");
  }
};

// The kernel writes down each address of x that it is given.
TEST_F(TimedKernel, MeetsManyCopiesOfItsOperands) {
  log_in_kernel(R"("%p\n", x)");
  succeed(tuning());
  EXPECT_GT(std::stoi(run_program({"sh", "-c", "sort -u seen | wc -l"}).output), 20);
}

// `prepare` puts its parameter in x[0].
void add_data_sets() {
  write_file("prepare.hip", R"(extern "C" __global__ void mark(float* x, long long set) { x[0] = set; })");
  json definition = json::parse(read_file("toy.json"));
  definition["prepare"] =
      json::parse(R"({"source": "prepare.hip", "params": {"SET": [1, 2, 3, 4]}, "launch_only": ["SET"],
    "require": ["SET < 4"], "launch": [{"kernel": "mark", "grid": [1], "block": [1], "args": ["x", "SET"]}]})");
  write_file("toy.json", definition.dump());
}

TEST_F(TimedKernel, IsCheckedOnTheDataOfEachConfigOfPrepare) {
  add_data_sets();
  edit("tuned.hip", "  if (kind == 3)", "if (x[0] == 3) z[0] = 0;\nif (kind == 3)");
  const auto tuned = run(tuning());
  EXPECT_THAT(tuned.output + tuned.errors, HasSubstr("wrong_result"));
}

// The kernel writes down what it finds in x[0].
TEST_F(TimedKernel, MeetsTheDataOfEachConfigOfPrepare) {
  add_data_sets();
  log_in_kernel(R"("%g %p\n", x[0], x)");
  succeed(tuning());
  // Only timing meets a value at so many addresses.
  const char* often_met = "sort -u seen | cut -d' ' -f1 | uniq -c | awk '$1 > 20 {print $2}'";
  EXPECT_EQ(run_program({"sh", "-c", often_met}).output, "1\n2\n3\n");

  edit("toy.json", R"("launch_only":["SET"],)", "");
  EXPECT_THAT(run(tuning()).errors, HasSubstr("only one parameter, which is launch_only"));
}

}  // namespace
}  // namespace tb::test
