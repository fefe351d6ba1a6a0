// Files that are old, new, foreign, damaged, read-only or being written.
#include <sqlite3.h>

#include <deque>
#include <random>
#include <set>
#include <thread>

#include "db/contents.hpp"
#include "spaces/support/error.hpp"
#include "tests/support/toy.hpp"
#include "tunebook/tunebook.h"

namespace tb::test {
namespace {

namespace fs = std::filesystem;

// version1.db holds this fixture's toy operator, tuned on a CPU for n = 100 and 1000, with one ban.
class Format : public Toy {
 protected:
  Format() { write_file("old.db", image_); }

  static void execute(const std::string& path, const char* sql) {
    sqlite3* connection = nullptr;
    sqlite3_open(path.c_str(), &connection);
    EXPECT_EQ(sqlite3_exec(connection, sql, nullptr, nullptr, nullptr), SQLITE_OK)
        << sqlite3_errmsg(connection);
    sqlite3_close(connection);
  }

  void expect_refused_by_all(const std::string& cause) const {
    const std::string before = read_file("bad.db");
    for (const std::string& command : std::vector<std::string>{
             "tune show bad.db", "tune query bad.db --op toy n=100", "tune verify bad.db",
             "tune pack bad.db -o out.db", "tune merge old.db bad.db -o out.db", "tune diff old.db bad.db",
             "tune ban bad.db " + ask("SELECT id FROM configs", "old.db").at(0), tuning("--db bad.db")}) {
      const Finished refused = run(command);
      EXPECT_EQ(refused.status, 2) << command << '\n' << refused.errors;
      EXPECT_THAT(refused.errors, testing::ContainsRegex("bad.db: .*" + cause)) << command;
    }
    tb_book* book = nullptr;
    EXPECT_EQ(tb_open("bad.db", &book), TB_BAD_DATABASE);
    EXPECT_THAT(tb_last_error(), testing::ContainsRegex(cause));
    EXPECT_TRUE(read_file("bad.db") == before);
    EXPECT_FALSE(fs::exists("out.db"));
  }

  // Everything that decides a launch.
  static std::vector<std::int64_t> checksums_of(const Contents& contents) {
    std::vector<std::int64_t> sums;
    for (const auto& row : contents.winners) sums.push_back(checksum_of(row));
    for (const auto& row : contents.fallbacks) sums.push_back(checksum_of(row));
    for (const auto& row : contents.rules.rows()) sums.push_back(checksum_of(row));
    for (const auto& [id, row] : contents.code) sums.push_back(checksum_of(row));
    for (const auto& [id, row] : contents.kernels) sums.push_back(checksum_of(row));
    for (const auto& [id, row] : contents.definitions) sums.push_back(checksum_of(row));
    return sums;
  }

  const std::string image_ = read_file(TUNEBOOK_FIXTURES "/version1.db");
};

TEST_F(Format, AFileOfVersion1OpensWholeRunsAndCanBeTunedFurther) {
  const json winners = json_of("tune show old.db");
  ASSERT_EQ(winners.size(), 2);
  EXPECT_EQ(winners[1].at("shape"), (json{{"n", 1000}}));
  EXPECT_EQ(json_of("tune show old.db --trials").size(), count("trials", TUNEBOOK_FIXTURES "/version1.db"));
  tb_book* book = nullptr;
  EXPECT_EQ(tb_open("old.db", &book), TB_OK) << tb_last_error();
  tb_close(book);
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    EXPECT_THAT(succeed("tune verify old.db").errors, HasSubstr("2 passed"));
  }
#endif
  write_shapes({7});
  succeed(tuning("--db old.db"));
  EXPECT_EQ(count("winners", "old.db"), 3);
  EXPECT_EQ(count("rules", "old.db"), 1);
  EXPECT_THAT(ask("SELECT written_by FROM winners WHERE shape = 'n=7'", "old.db"), ElementsAre(tb_version()));
}

TEST_F(Format, AFileOfVersion1IsNotChangedByReading) {
  for (const char* command :
       {"tune show old.db", "tune pack old.db -o app.db", "tune merge old.db -o all.db"})
    succeed(command);
  EXPECT_TRUE(read_file("old.db") == image_);
  EXPECT_THAT(ask("PRAGMA user_version", "app.db"), ElementsAre("2"));
  EXPECT_EQ(json_of("tune show all.db --trials"), json_of("tune show old.db --trials"));
}

TEST_F(Format, MigrationKeepsEveryRowAndGivesTheSchemaOfANewFile) {
  const auto rows = [](const std::string& path) {
    std::vector<std::vector<std::string>> all;
    for (const std::string& table :
         ask("SELECT name FROM sqlite_schema WHERE type = 'table'", TUNEBOOK_FIXTURES "/version1.db"))
      all.push_back(ask("SELECT checksum FROM " + table + " ORDER BY 1", path));
    all.push_back(ask("SELECT shape || config || us FROM results ORDER BY 1", path));
    return all;
  };
  const auto before = rows("old.db");
  ASSERT_EQ(before.size(), 11);
  ASSERT_THAT(before, Each(Not(IsEmpty())));
  Database{"old.db", Database::Access::write}.check_all();
  EXPECT_THAT(ask("PRAGMA user_version", "old.db"), ElementsAre("2"));
  EXPECT_EQ(rows("old.db"), before);
  EXPECT_THAT(ask("SELECT written_by FROM winners", "old.db"), ElementsAre("", ""));
  EXPECT_EQ(count("winners WHERE lone_us IS NULL AND vendor_lone_us IS NULL", "old.db"), 2);
  write_file("new.db", Database{}.serialize());
  const std::string schema = "SELECT sql FROM sqlite_schema WHERE sql NOT NULL ORDER BY name";
  EXPECT_EQ(ask(schema, "old.db"), ask(schema, "new.db"));
}

TEST_F(Format, AReaderGoesOnWhenItsFileIsMigratedAndTheNewColumnsAreChecksummed) {
  {
    const Database reader{"old.db", Database::Access::read};
    WinnerRow winner = reader.all<WinnerRow>().at(0);
    winner.written_by = "7.1";
    std::tie(winner.lone_us, winner.vendor_lone_us) = std::pair{2.5, 3.5};
    Database writer{"old.db", Database::Access::write};
    writer.put(winner);
    EXPECT_EQ(read_contents(reader).winners.at(0).written_by, "7.1");
  }
  execute("old.db", "PRAGMA journal_mode = DELETE");  // so that it can be copied
  for (const char* change : {"UPDATE winners SET written_by = ''", "UPDATE winners SET lone_us = NULL",
                             "UPDATE winners SET vendor_lone_us = 2 * vendor_lone_us"}) {
    write_file("bad.db", read_file("old.db"));
    execute("bad.db", change);
    EXPECT_THAT(run("tune show bad.db").errors, HasSubstr("damaged")) << change;
  }
}

TEST_F(Format, ANewerFileIsRefused) {
  write_file("bad.db", image_);
  execute("bad.db", "PRAGMA user_version = 1000");
  expect_refused_by_all("version 1000, which is newer");
}

TEST_F(Format, AnotherProgramsDatabaseIsRefused) {
  execute("bad.db", "CREATE TABLE winners (name); PRAGMA user_version = 1");
  expect_refused_by_all("not a Tunebook database");
}

TEST_F(Format, ATruncatedFileIsRefused) {
  for (const std::size_t size : {image_.size() / 8192 * 4096, image_.size() - 1}) {
    write_file("bad.db", image_.substr(0, size));
    expect_refused_by_all("damaged");
  }
}

TEST_F(Format, CodeWithAFlippedBitIsRefused) {
  std::string image = image_;
  for (auto at = image.find("\177ELF"); at != std::string::npos; at = image.find("\177ELF", at + 1))
    image[at + 9] ^= 1;
  write_file("bad.db", image);
  expect_refused_by_all("damaged");
}

TEST_F(Format, AnyFlippedBitIsRefusedOrChangesNothing) {
  succeed("tune pack old.db -o app.db");
  const std::string packed = read_file("app.db");
  const auto intact = checksums_of(read_contents(Database{Database::Image{packed}}));
  std::mt19937 random{1};
  int refused = 0;
  const auto flip = [&](std::size_t offset) {
    std::string image = packed;
    image[offset] = static_cast<char>(image[offset] ^ (1 << random() % 8));
    try {
      EXPECT_EQ(checksums_of(read_contents(Database{Database::Image{image}})), intact) << "byte " << offset;
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::bad_database) << "byte " << offset << ": " << error.what();
      ++refused;
    }
  };
  for (int round = 0; round < 1000; ++round) flip(random() % packed.size());
  for (std::size_t page = 0; page < packed.size(); page += 4096) {
    for (std::size_t header = 0; header < 16; ++header) flip(page + header);
  }
  EXPECT_GT(refused, 100);
}

TEST_F(Format, AFinishedFileOpensInAReadOnlyFolderAndGetsNoSideFile) {
  fs::create_directory("shipped");
  succeed(tuning("--db shipped/tuned.db"));
  succeed("tune pack shipped/tuned.db -o shipped/app.db");
  fs::permissions("shipped", fs::perms{0555});
  const auto untouched = fs::last_write_time("shipped");  // root could write there, and this would show it
  for (const std::string path : {"shipped/app.db", "shipped/tuned.db"}) {
    tb_book* book = nullptr;
    EXPECT_EQ(tb_open(path.c_str(), &book), TB_OK) << tb_last_error();
    tb_close(book);
    succeed("tune show " + path);
  }
  EXPECT_TRUE(fs::last_write_time("shipped") == untouched);
  EXPECT_THAT(files_in("shipped"), ElementsAre("app.db", "tuned.db"));
  fs::permissions("shipped", fs::perms{0755});
}

// Each transaction gives all the winners one new time, so a torn state would show two.
TEST_F(Format, EightReadersBesideAWriterEachSeeAWholeState) {
  std::set<double> seen;
  Database writer{"old.db", Database::Access::write};
  double us = 0;
  const auto write = [&] {
    Transaction transaction = writer.transaction(Database::Access::write);
    ++us;
    for (WinnerRow& row : writer.all<WinnerRow>()) {
      row.us = us;
      writer.put(row);
      std::this_thread::sleep_for(std::chrono::microseconds{200});
    }
    transaction.commit();
  };
  write();
  const std::jthread writing{[&](const std::stop_token& stop) {
    while (!stop.stop_requested()) write();
  }};
  for (int round = 0; round < 5; ++round) {
    std::deque<Running> readers;
    while (readers.size() < 8) readers.emplace_back(words("tune show old.db --json"));
    for (Running& reader : readers) {
      const Finished read = reader.wait();
      ASSERT_EQ(read.status, 0) << read.errors;
      const json winners = json::parse(read.output);
      EXPECT_EQ(winners.at(0).at("us"), winners.at(1).at("us"));
      seen.insert(winners.at(0).at("us").get<double>());
    }
  }
  EXPECT_GT(seen.size(), 1);
}

}  // namespace
}  // namespace tb::test
