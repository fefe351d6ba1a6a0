// The file format's identity and tables (docs/database.md). A released format never changes: a change is a
// new version with a migration from the one before.
#pragma once

#include <cstdint>
#include <string_view>

#include "db/sqlite.hpp"

namespace tb {

constexpr std::int64_t application_id = 0x54554E45;  // "TUNE"
constexpr std::int64_t format_version = 2;

void create_schema(const Connection& connection);

// Returns the file's version. Rejects a file that is foreign or newer.
std::int64_t check_format(const Connection& connection);

// Brings an older file to the current format, in one transaction.
void migrate(const Connection& connection);

// What stands after FROM to read a file of format 1 as if it were migrated.
std::string_view table_in_format_1(std::string_view table);

// The release that this is, as winners record it.
const char* tunebook_version();

}  // namespace tb
