#include "db/database.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <thread>

#include "db/schema.hpp"
#include "spaces/support/descriptor.hpp"
#include "spaces/support/error.hpp"

namespace tb {
namespace {

std::string existing_file(const std::string& path) {
  std::error_code error;
  const auto status = std::filesystem::status(path, error);
  if (error) reject("{}: cannot be read: {}", path, error.message());
  if (!std::filesystem::is_regular_file(status)) reject("{}: is not a file", path);
  return path;
}

// SQLite itself notices only a missing page, not part of one.
void check_length(const Connection& connection, std::uintmax_t bytes) {
  if (bytes % static_cast<std::uintmax_t>(connection.ask<std::int64_t>("PRAGMA page_size")) != 0) {
    fail(ErrorKind::bad_database, "{}: is damaged or truncated (it ends inside a page)", connection.name());
  }
}

void run_check(const Connection& connection, const std::string& pragma) {
  auto verdict = connection.ask<std::string>(pragma);
  if (verdict == "ok") return;
  verdict.erase(0, verdict.rfind('\n') + 1);
  fail(ErrorKind::bad_database, "{}: is damaged ({})", connection.name(), verdict);
}

}  // namespace

Database::Database(const std::string& path, Access access) : connection_(existing_file(path), access) {
  was_format_1_ = check_format(connection_) == 1;
  check_length(connection_, std::filesystem::file_size(path));
  if (access == Access::read) return;
  if (::access(std::filesystem::canonical(path).parent_path().c_str(), W_OK) != 0)
    reject("{}: cannot be changed, since its journal cannot be written beside it: {}", path,
           last_system_error());
  // Changing the mode writes one page. With the journal in memory, a kill at that moment leaves no hot
  // journal, which a reader could not roll back.
  if (connection_.ask<std::string>("PRAGMA journal_mode") != "wal") {
    connection_.execute("PRAGMA journal_mode = MEMORY");
    if (connection_.ask<std::string>("PRAGMA journal_mode = WAL") != "wal") {
      connection_.execute("PRAGMA journal_mode = DELETE");  // a file system without shared memory
    }
  }
  in_wal_mode_ = connection_.ask<std::string>("PRAGMA journal_mode") == "wal";
  if (in_wal_mode_) connection_.execute("PRAGMA synchronous = NORMAL");
  migrate(connection_);
  was_format_1_ = false;
}

Database::Database(Image image) : connection_("the database in memory", image.bytes) {
  constexpr std::size_t read_version_offset = 19;
  if (image.bytes.starts_with("SQLite") && image.bytes.size() > read_version_offset &&
      image.bytes[read_version_offset] == 2) {
    fail(ErrorKind::bad_database, "{}: is still being tuned; embed the output of `tune pack`", name());
  }
  was_format_1_ = check_format(connection_) == 1;
  check_length(connection_, image.bytes.size());
}

Database::Database() : connection_("the new database", std::nullopt) { create_schema(connection_); }

Database::~Database() {
  inserts_.clear();
  if (!in_wal_mode_) return;
  // The change is refused, without waiting, while another process has the file open. A reader soon
  // leaves; after another tuner, the last to finish makes it.
  for (int attempt = 0; attempt < 100; ++attempt) {
    if (connection_.try_execute("PRAGMA busy_timeout = 0; PRAGMA journal_mode = MEMORY")) return;
    std::this_thread::sleep_for(std::chrono::milliseconds{7});
  }
}

// A tuner may migrate the file while a reader has it open.
bool Database::is_format_1() const { return was_format_1_ && check_format(connection_) == 1; }

void Database::check_pages(std::string_view table) const {
  if ((table == LibraryWinnerRow::table || table == LoneWinnerRow::table) && is_format_1()) return;
  run_check(connection_, fmt::format("PRAGMA quick_check({})", table));
}

void Database::check_all() const {
  const Transaction snapshot = transaction(Access::read);
  run_check(connection_, "PRAGMA integrity_check(1)");
  for_each_table([this]<class Row>(const Row&) { scan<Row>([](const Row&) {}); });
}

void Database::damaged_row(std::string_view table, std::string_view key) const {
  std::string shown{key.substr(0, 40)};
  std::ranges::replace_if(shown, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  fail(ErrorKind::bad_database, "{}: is damaged (a row of {}, \"{}\", is missing or fails its checksum)",
       name(), table, shown);
}

std::string Database::select_sql(std::string_view table, std::string_view columns,
                                 std::string_view clause) const {
  return fmt::format("SELECT {}, checksum FROM {} {}", columns,
                     is_format_1() ? table_in_format_1(table) : table, clause);
}

std::string Database::key_clause(std::string_view columns, std::size_t count) {
  std::string clause;
  for (std::size_t index = 0; index < count; ++index) {
    const std::size_t comma = columns.find(',');
    clause += fmt::format("{} {} = ?", index == 0 ? "WHERE" : " AND", columns.substr(0, comma));
    columns.remove_prefix(comma + 1);
  }
  return clause;
}

Statement& Database::insert_statement(std::string_view conflict, std::string_view table,
                                      std::string_view columns) {
  if (const auto found = inserts_.find({conflict, table}); found != inserts_.end()) return found->second;
  std::string marks = "?, ?";
  for (auto commas = std::ranges::count(columns, ','); commas > 0; --commas) marks += ", ?";
  const auto sql =
      fmt::format("INSERT OR {} INTO {} ({}, checksum) VALUES ({})", conflict, table, columns, marks);
  return inserts_.try_emplace({conflict, table}, connection_, sql).first->second;
}

std::int64_t timestamp() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

}  // namespace tb
