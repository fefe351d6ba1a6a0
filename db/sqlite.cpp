#include "db/sqlite.hpp"

#include <sqlite3.h>

#include <filesystem>
#include <system_error>

#include "spaces/support/error.hpp"

namespace tb {

Statement::Statement(const Connection& connection, std::string_view sql)
    : connection_(connection), handle_(nullptr, sqlite3_finalize) {
  sqlite3_stmt* handle = nullptr;
  connection.check(sqlite3_prepare_v2(connection.handle_.get(), sql.data(), static_cast<int>(sql.size()),
                                      &handle, nullptr));
  handle_.reset(handle);
}

bool Statement::step() {
  const int status = sqlite3_step(handle_.get());
  if (status == SQLITE_ROW) return true;
  if (status != SQLITE_DONE) connection_.check(sqlite3_reset(handle_.get()));
  return false;
}

void Statement::rewind() { sqlite3_reset(handle_.get()); }

void Statement::set(int index, std::int64_t value) {
  connection_.check(sqlite3_bind_int64(handle_.get(), index, value));
}

void Statement::set(int index, double value) {
  connection_.check(sqlite3_bind_double(handle_.get(), index, value));
}

void Statement::set(int index, const std::optional<double>& value) {
  connection_.check(value ? sqlite3_bind_double(handle_.get(), index, *value)
                          : sqlite3_bind_null(handle_.get(), index));
}

void Statement::set(int index, std::string_view value) {
  const char* text = value.empty() ? "" : value.data();  // a null pointer would bind NULL
  connection_.check(
      sqlite3_bind_text64(handle_.get(), index, text, value.size(), SQLITE_STATIC, SQLITE_UTF8));
}

void Statement::set(int index, const Blob& value) {
  connection_.check(
      sqlite3_bind_blob64(handle_.get(), index, value.bytes.data(), value.bytes.size(), SQLITE_STATIC));
}

void Statement::get(int column, std::int64_t& value) const {
  value = sqlite3_column_int64(handle_.get(), column);
}

void Statement::get(int column, double& value) const { value = sqlite3_column_double(handle_.get(), column); }

void Statement::get(int column, std::optional<double>& value) const {
  value.reset();
  if (sqlite3_column_type(handle_.get(), column) != SQLITE_NULL) get(column, value.emplace());
}

void Statement::get(int column, std::string& value) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(handle_.get(), column));
  value.assign(bytes != nullptr ? bytes : "",
               static_cast<std::size_t>(sqlite3_column_bytes(handle_.get(), column)));
}

Connection::Connection(const std::string& path, Access access)
    : name_(path), handle_(nullptr, sqlite3_close_v2) {
  // An absolute path is never taken for a URI or for ":memory:".
  open(std::filesystem::absolute(path),
       access == Access::read ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE);
  refuse_foreign_journal();
}

// SQLite applies whatever log bears a file's name. A file that has a log of its own says so in its header.
// That is read through SQLite, since closing another descriptor would release this process's locks.
void Connection::refuse_foreign_journal() const {
  const std::string log = sqlite3_filename_wal(sqlite3_db_filename(handle_.get(), "main"));
  const auto has_log = [&] {
    std::error_code missing;
    return std::filesystem::file_size(log, missing) > 0 && !missing;
  };
  if (!has_log()) return;
  constexpr int write_version_offset = 18;
  sqlite3_file* file = nullptr;
  check(sqlite3_file_control(handle_.get(), "main", SQLITE_FCNTL_FILE_POINTER, static_cast<void*>(&file)));
  char version = 0;
  file->pMethods->xRead(file, &version, 1, write_version_offset);
  if (version == 2 || !has_log()) return;
  fail(ErrorKind::bad_database,
       "{0}: {0}-wal is left from a run on another file of this name; delete it, or put that file back",
       name_);
}

void Connection::check_in_place() const {
  int has_moved = 0;
  sqlite3_file_control(handle_.get(), "main", SQLITE_FCNTL_HAS_MOVED, &has_moved);
  if (has_moved != 0)
    fail(ErrorKind::failure, "{}: was deleted or replaced while it was being written", name_);
}

Connection::Connection(std::string name, std::optional<std::string_view> image)
    : name_(std::move(name)), handle_(nullptr, sqlite3_close_v2) {
  open(":memory:", SQLITE_OPEN_READWRITE);
  if (!image) return;
  auto* bytes = reinterpret_cast<unsigned char*>(const_cast<char*>(image->data()));
  const auto size = static_cast<sqlite3_int64>(image->size());
  check(sqlite3_deserialize(handle_.get(), "main", bytes, size, size, SQLITE_DESERIALIZE_READONLY));
}

void Connection::open(const std::string& path, int flags) {
  sqlite3* handle = nullptr;
  const int status = sqlite3_open_v2(path.c_str(), &handle, flags | SQLITE_OPEN_NOMUTEX, nullptr);
  handle_.reset(handle);
  check(status);
  constexpr int patience_ms = 60'000;
  sqlite3_busy_timeout(handle, patience_ms);
  sqlite3_db_config(handle, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, nullptr);
}

void Connection::execute(const std::string& script) const {
  check(sqlite3_exec(handle_.get(), script.c_str(), nullptr, nullptr, nullptr));
}

bool Connection::try_execute(const char* script) const noexcept {
  return sqlite3_exec(handle_.get(), script, nullptr, nullptr, nullptr) == SQLITE_OK;
}

int Connection::changed_rows() const { return sqlite3_changes(handle_.get()); }

std::string Connection::serialize() const {
  sqlite3_int64 size = 0;
  const std::unique_ptr<unsigned char, void (*)(void*)> bytes{
      sqlite3_serialize(handle_.get(), "main", &size, 0), sqlite3_free};
  if (!bytes) fail(ErrorKind::out_of_memory, "{}: does not fit in memory", name_);
  return {reinterpret_cast<const char*>(bytes.get()), static_cast<std::size_t>(size)};
}

void Connection::check(int status) const {
  if (status == SQLITE_OK) return;
  std::string cause = sqlite3_errmsg(handle_.get());
  const int system_error = sqlite3_system_errno(handle_.get());
  switch (status) {
    case SQLITE_NOTADB:
      fail(ErrorKind::bad_database, "{}: is not a Tunebook database, nor any SQLite file", name_);
    case SQLITE_CORRUPT:
    case SQLITE_ERROR:  // our statements are fixed, so it is the schema that is wrong
      fail(ErrorKind::bad_database, "{}: is damaged or truncated ({})", name_, cause);
    case SQLITE_CANTOPEN:
    case SQLITE_READONLY:
    case SQLITE_IOERR:
      if (system_error != 0) cause += ": " + std::generic_category().message(system_error);
      fail(status == SQLITE_IOERR ? ErrorKind::failure : ErrorKind::bad_input, "{}: {}", name_, cause);
    default:
      fail(ErrorKind::failure, "{}: {}", name_, cause);
  }
}

Transaction::Transaction(const Connection& connection, Connection::Access access) : connection_(connection) {
  connection.execute(access == Connection::Access::read ? "BEGIN" : "BEGIN IMMEDIATE");
}

Transaction::~Transaction() {
  // After a failed write SQLite may have rolled back already.
  if (open_) static_cast<void>(connection_.try_execute("ROLLBACK"));
}

void Transaction::commit() {
  connection_.check_in_place();
  connection_.execute("COMMIT");
  open_ = false;
}

}  // namespace tb
