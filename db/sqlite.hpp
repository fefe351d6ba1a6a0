// SQLite's C API with ownership, typed values and errors that name the file.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct sqlite3;
struct sqlite3_stmt;

namespace tb {

struct Blob {
  std::string bytes;
};

class Connection;

class Statement {
 public:
  Statement(const Connection& connection, std::string_view sql);

  // Rewinds, and binds the parameters in order. Text is not copied: it must outlive the steps.
  template <class... Values>
  Statement& bind(const Values&... values) {
    rewind();
    [[maybe_unused]] int index = 0;
    (set(++index, values), ...);
    return *this;
  }

  // False at the end of the rows.
  bool step();

  template <class... Values>
  void read(Values&... values) const {
    int column = 0;
    (get(column++, values), ...);
  }

 private:
  void rewind();
  void set(int index, std::int64_t value);
  void set(int index, double value);
  void set(int index, const std::optional<double>& value);
  void set(int index, std::string_view value);
  void set(int index, const Blob& value);
  void get(int column, std::int64_t& value) const;
  void get(int column, double& value) const;
  void get(int column, std::optional<double>& value) const;
  void get(int column, std::string& value) const;
  void get(int column, Blob& value) const { get(column, value.bytes); }

  const Connection& connection_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_;
};

class Connection {
 public:
  enum class Access : std::uint8_t { read, write };
  Connection(const std::string& path, Access access);
  // In memory: a read-only view of `image`, which must outlive it, or an empty writable database.
  Connection(std::string name, std::optional<std::string_view> image);
  Connection(const Connection&) = delete;

  [[nodiscard]] const std::string& name() const { return name_; }

  void execute(const std::string& script) const;
  [[nodiscard]] bool try_execute(const char* script) const noexcept;

  // The first column of the first row.
  template <class Value>
  [[nodiscard]] Value ask(std::string_view sql) const {
    Statement statement{*this, sql};
    Value value{};
    if (statement.step()) statement.read(value);
    return value;
  }

  // Throws if the file has been deleted or replaced, so that what is written would be lost.
  void check_in_place() const;
  [[nodiscard]] int changed_rows() const;  // by the last statement
  [[nodiscard]] std::string serialize() const;

 private:
  friend Statement;
  void open(const std::string& path, int flags);
  void check(int status) const;
  void refuse_foreign_journal() const;

  std::string name_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

// Rolls back unless committed. For reading, it is one consistent snapshot.
class Transaction {
 public:
  Transaction(const Connection& connection, Connection::Access access);
  Transaction(const Transaction&) = delete;
  ~Transaction();
  void commit();

 private:
  const Connection& connection_;
  bool open_ = true;
};

}  // namespace tb
