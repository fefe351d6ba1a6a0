#include "tuner/session/shared_database.hpp"

#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "spaces/support/error.hpp"
#include "tuner/files.hpp"

namespace tb {
namespace {

bool looks_packed(const Database& database) {
  return database.all<TrialRow>("LIMIT 1").empty() &&
         !database.all<WinnerRow>("WHERE us NOT NULL LIMIT 1").empty();
}

}  // namespace

std::unique_ptr<Database> open_for_reading(const std::string& path) {
  try {
    auto database = std::make_unique<Database>(path, Database::Access::read);
    database->check_all();
    return database;
  } catch (const Error& error) {
    const bool is_damaged = std::string_view{error.what()}.find("is damaged") != std::string_view::npos;
    if (!is_damaged || !std::filesystem::exists(path + "-wal")) throw;
    fail(error.kind(), "{}; if {}-wal is left from another file of this name, delete it", error.what(), path);
  }
}

std::unique_ptr<Database> open_for_writing(const std::string& path) {
  std::error_code error;
  for (const std::string& journal : {path + "-wal", path + "-journal"}) {
    if (std::filesystem::exists(journal, error) && !std::filesystem::exists(path, error))
      reject("{}: is missing, and {} is left from a run on it; delete that to start afresh", path, journal);
  }
  if (!std::filesystem::exists(path, error)) {
    write_file(path, Database{}.serialize(), FileMode::writable,
               IfExists::keep);  // another tuner may be first
  } else if (std::filesystem::is_regular_file(path) && std::filesystem::is_empty(path)) {
    write_file(path, Database{}.serialize());
  }
  const bool is_packed = looks_packed(*open_for_reading(path));
  if (access(path.c_str(), W_OK) != 0 && errno == EACCES) {
    reject(
        "{}: is read-only, as packed files are; change the file that it came from and pack again, or chmod "
        "+w it",
        path);
  }
  auto database = std::make_unique<Database>(path, Database::Access::write);
  if (is_packed)
    fmt::print(stderr, "{} has winners and no trials, as packed files do; pack it again before you ship it\n",
               path);
  return database;
}

}  // namespace tb
