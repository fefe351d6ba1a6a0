// The database of a run, shared by its threads. Each `write` is one transaction, so a kill or a full disk
// leaves whole trials and whole winners.
#pragma once

#include <mutex>
#include <string>
#include <utility>

#include "db/database.hpp"

namespace tb {

// Opens a database for writing, after checking all of it; a file that is refused is left as it was.
// Makes it if it is missing or empty.
std::unique_ptr<Database> open_for_writing(const std::string& path);

// Opens one for a command that only reads, after checking all of it.
std::unique_ptr<Database> open_for_reading(const std::string& path);

class SharedDatabase {
 public:
  explicit SharedDatabase(Database& database) : database_(database) {}

  template <class Read>
  auto read(const Read& body) {
    const std::scoped_lock lock{mutex_};
    return body(std::as_const(database_));
  }

  // For a body that makes its own transactions.
  template <class Change>
  void change(const Change& body) {
    const std::scoped_lock lock{mutex_};
    body(database_);
  }

  template <class Write>
  void write(const Write& body) {
    const std::scoped_lock lock{mutex_};
    Transaction transaction = database_.transaction(Database::Access::write);
    body(database_);
    transaction.commit();
  }

 private:
  std::mutex mutex_;
  Database& database_;
};

}  // namespace tb
