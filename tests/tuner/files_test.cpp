// No command harms a database that it was not asked to change.
#include <unistd.h>

#include <csignal>
#include <numeric>

#include "tests/support/toy.hpp"

namespace tb::test {
namespace {

class Files : public Toy {
 protected:
  // Enough to keep a run busy until a test has done its part.
  static void define_slow_configs() {
    std::vector<int> slows(2000);
    std::iota(slows.begin(), slows.end(), 2);
    define({sound}, slows);
  }
  [[nodiscard]] static bool has_more_trials_than(std::size_t earlier) {
    return eventually([&] { return count("trials") > earlier; });
  }
};

TEST_F(Files, OnlyADatabaseOfOursIsReplacedAndOnlyByAnother) {
  succeed(tuning());
  succeed("tune pack tunebook.db -o app.db");
  std::string foreign = read_file("app.db");
  foreign.replace(68, 4, "MINE");  // the application's id
  write_file("foreign.db", foreign);
  for (const auto& [command, file] : {std::pair{"report tunebook.db", "app.db"},
                                      {"report app.db", "tunebook.db"},
                                      {"pack tunebook.db", "foreign.db"},
                                      {"merge app.db", "foreign.db"}}) {
    const std::string before = read_file(file);
    EXPECT_EQ(run(std::string{"tune "} + command + " -o " + file).status, 2) << command;
    EXPECT_TRUE(read_file(file) == before) << command;
  }
  EXPECT_EQ(run("tune pack app.db -o tunebook.db-wal").status, 2);

  std::filesystem::permissions("app.db", std::filesystem::perms::owner_all);
  EXPECT_THAT(succeed(tuning("--db app.db --evals 1")).errors, HasSubstr("pack it again"));
}

TEST_F(Files, AFileInAReadOnlyFolderIsLeftAsItWas) {
  namespace fs = std::filesystem;
  fs::create_directory("shelf");
  succeed(tuning("--db shelf/a.db"));
  const std::string before = read_file("shelf/a.db");
  const std::string ban = "tune ban shelf/a.db " + ask("SELECT id FROM configs", "shelf/a.db").at(0);
  fs::permissions("shelf", fs::perms::owner_read | fs::perms::owner_exec);
  const std::string as_a_user = ::geteuid() == 0 ? "setpriv --bounding-set=-dac_override " : "";
  for (const std::string& command : {tuning("--db shelf/a.db"), ban})
    EXPECT_THAT(run(as_a_user + command).errors, HasSubstr("journal cannot be written")) << command;
  fs::permissions("shelf", fs::perms::owner_all);
  EXPECT_TRUE(read_file("shelf/a.db") == before);
}

TEST_F(Files, TheJournalOfAKilledRunIsNeverAppliedToAnotherFile) {
  succeed(tuning());
  const std::string backup = read_file("tunebook.db");
  const std::size_t earlier = count("trials");
  define_slow_configs();
  Running tuner{words(tuning())};
  ASSERT_TRUE(has_more_trials_than(earlier));
  ::kill(tuner.pid(), SIGKILL);
  tuner.wait();
  std::filesystem::remove("tunebook.db");
  EXPECT_THAT(run(tuning()).errors, HasSubstr("tunebook.db-wal is left"));
  write_file("tunebook.db", backup);
  for (const std::string& command : {tuning(), std::string{"tune show tunebook.db"}})
    EXPECT_THAT(run(command).errors, HasSubstr("tunebook.db-wal is left")) << command;
  EXPECT_TRUE(read_file("tunebook.db") == backup);
}

TEST_F(Files, ARunWhoseFileIsDeletedFails) {
  define_slow_configs();
  Running tuner{words(tuning())};
  ASSERT_TRUE(has_more_trials_than(0));
  std::filesystem::remove("tunebook.db");
  const Finished ended = tuner.wait();
  EXPECT_EQ(ended.status, 1);
  EXPECT_THAT(ended.errors, HasSubstr("was deleted or replaced"));
}

}  // namespace
}  // namespace tb::test
