#include "tuner/session/shared_database.hpp"

#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "spaces/support/error.hpp"
#include "tuner/files.hpp"

namespace tb {

std::unique_ptr<Database> open_for_reading(const std::string& path) {
  auto database = std::make_unique<Database>(path, Database::Access::read);
  database->check_all();
  return database;
}

std::unique_ptr<Database> open_for_writing(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::exists(path, error)) {
    write_file(path, Database{}.serialize(), FileMode::writable,
               IfExists::keep);  // another tuner may be first
  } else if (std::filesystem::is_regular_file(path) && std::filesystem::is_empty(path)) {
    write_file(path, Database{}.serialize());
  }
  open_for_reading(path);
  if (access(path.c_str(), W_OK) != 0 && errno == EACCES) {
    reject(
        "{}: is read-only, as packed files are; change the file that it came from and pack again, or chmod "
        "+w it",
        path);
  }
  return std::make_unique<Database>(path, Database::Access::write);
}

}  // namespace tb
