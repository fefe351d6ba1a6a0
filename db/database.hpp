// A Tunebook file as typed rows. Every row that is read has its checksum checked. One thread at a time.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "db/checksum.hpp"
#include "db/rows.hpp"
#include "db/sqlite.hpp"

namespace tb {

class Database {
 public:
  using Access = Connection::Access;
  struct Image {
    std::string_view bytes;  // must outlive the Database
  };

  // These reject what is missing, foreign, newer or truncated. A writer keeps the file in WAL mode, so
  // that readers work beside it and after it is killed, and leaves a file that stands alone. A writer
  // also migrates an older file, which a reader leaves as it is.
  Database(const std::string& path, Access access);
  explicit Database(Image image);
  Database();  // new, empty, in memory
  ~Database();

  [[nodiscard]] const std::string& name() const { return connection_.name(); }
  [[nodiscard]] Transaction transaction(Access access) const { return {connection_, access}; }
  [[nodiscard]] std::string serialize() const { return connection_.serialize(); }

  void check_in_place() const { connection_.check_in_place(); }

  // Throws if the pages of a table are damaged.
  void check_pages(std::string_view table) const;
  // Throws if any page, index or row is.
  void check_all() const;

  // Calls `visit` for each row that `clause` selects ("WHERE op = ?").
  template <class Row, class Visit, class... Values>
  void scan(const Visit& visit, std::string_view clause = "", const Values&... values) const {
    Statement statement{connection_, select_sql(Row::table, Row::columns, clause)};
    statement.bind(values...);
    Row row;
    for (std::int64_t checksum = 0; statement.step();) {
      std::apply([&](auto&... field) { statement.read(field..., checksum); }, Row::fields(row));
      if (checksum != checksum_of(row)) damaged_row(Row::table, std::get<0>(Row::fields(row)));
      visit(row);
    }
  }

  template <class Row, class... Values>
  [[nodiscard]] std::vector<Row> all(std::string_view clause = "", const Values&... values) const {
    std::vector<Row> rows;
    scan<Row>([&](Row& row) { rows.push_back(std::move(row)); }, clause, values...);
    return rows;
  }

  // The row with this key.
  template <class Row, class... Key>
  [[nodiscard]] std::optional<Row> find(const Key&... key) const {
    static_assert(sizeof...(Key) == Row::key_columns);
    auto rows = all<Row>(key_clause(Row::columns, Row::key_columns), key...);
    if (rows.empty()) return std::nullopt;
    return std::move(rows.front());
  }

  template <class Row>
  [[nodiscard]] bool has(const std::string& id) const {
    return Statement{connection_, "SELECT 1 FROM " + std::string{Row::table} + " WHERE id = ?"}
        .bind(id)
        .step();
  }

  // Like `find`, for a row that another row refers to.
  template <class Row>
  [[nodiscard]] Row get(const std::string& id) const {
    auto row = find<Row>(id);
    if (!row) damaged_row(Row::table, id);
    return std::move(*row);
  }

  // Where the key is taken, `add` keeps the stored row and returns false, and `put` replaces it.
  template <class Row>
  bool add(const Row& row) {
    write("IGNORE", row);
    return connection_.changed_rows() > 0;
  }
  template <class Row>
  void put(const Row& row) {
    write("REPLACE", row);
  }

  template <class Row, class... Values>
  void remove(std::string_view clause, const Values&... values) {
    Statement{connection_, "DELETE FROM " + std::string{Row::table} + " " + std::string{clause}}
        .bind(values...)
        .step();
  }

  // Removes the row with this key, if there is one.
  template <class Row, class... Key>
  void erase(const Key&... key) {
    static_assert(sizeof...(Key) == Row::key_columns);
    remove<Row>(key_clause(Row::columns, Row::key_columns), key...);
  }

  [[noreturn]] void damaged_row(std::string_view table, std::string_view key) const;

 private:
  template <class Row>
  void write(std::string_view conflict, const Row& row) {
    Statement& statement = insert_statement(conflict, Row::table, Row::columns);
    std::apply([&](const auto&... field) { statement.bind(field..., checksum_of(row)).step(); },
               Row::fields(row));
  }

  [[nodiscard]] bool is_format_1() const;
  [[nodiscard]] std::string select_sql(std::string_view table, std::string_view columns,
                                       std::string_view clause) const;
  static std::string key_clause(std::string_view columns, std::size_t count);
  Statement& insert_statement(std::string_view conflict, std::string_view table, std::string_view columns);

  Connection connection_;
  std::map<std::pair<std::string_view, std::string_view>, Statement> inserts_;
  bool was_format_1_ = false;  // when it was opened
  bool in_wal_mode_ = false;
};

// Now, as the `at` columns count.
std::int64_t timestamp();

}  // namespace tb
