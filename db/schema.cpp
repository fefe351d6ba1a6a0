#include "db/schema.hpp"

#include "spaces/support/error.hpp"

namespace tb {
namespace {

// SQLite keeps the comments, so `.schema` in its shell documents a file.
constexpr const char* tables = R"sql(
CREATE TABLE definitions (
  id       TEXT NOT NULL PRIMARY KEY,  -- a hash of json
  op       TEXT NOT NULL,
  json     TEXT NOT NULL,              -- with its variants inlined
  checksum INTEGER NOT NULL            -- in every table: of the row's other columns
);
CREATE TABLE devices (
  id            TEXT NOT NULL PRIMARY KEY,  -- a hash of the next three
  target        TEXT NOT NULL,
  name          TEXT NOT NULL,              -- empty for `tune compile`'s typical device
  compute_units INTEGER NOT NULL,
  facts         TEXT NOT NULL,              -- JSON: what expressions see
  checksum      INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE shapes (
  op       TEXT NOT NULL,
  shape    TEXT NOT NULL,  -- 'm=7 n=8192 k=8192 dtype=bf16', without what is at its default
  name     TEXT NOT NULL,
  calls    REAL NOT NULL,
  checksum INTEGER NOT NULL,
  PRIMARY KEY (op, shape)
) WITHOUT ROWID;
CREATE TABLE configs (
  id       TEXT NOT NULL PRIMARY KEY,  -- a hash of the next three
  op       TEXT NOT NULL,
  variant  TEXT NOT NULL,
  params   TEXT NOT NULL,              -- JSON
  checksum INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE code (
  id             TEXT NOT NULL PRIMARY KEY,  -- a hash of source, includes, macros, flags, target, compiler
  target         TEXT NOT NULL,
  compiler       TEXT NOT NULL,
  object_version INTEGER NOT NULL,           -- the ELF file's ABI version
  needs_driver   INTEGER NOT NULL,           -- the oldest driver that loads it, as the vendor numbers them
  resources      TEXT NOT NULL,              -- JSON: registers, shared memory and scratch of each function
  object         BLOB NOT NULL,
  checksum       INTEGER NOT NULL
);
CREATE TABLE kernels (                   -- a config, compiled for one set of options
  id         TEXT NOT NULL PRIMARY KEY,  -- a hash of the next four
  definition TEXT NOT NULL REFERENCES definitions,
  config     TEXT NOT NULL REFERENCES configs,
  options    TEXT NOT NULL,              -- the tail of a shape: 'dtype=bf16'
  code       TEXT NOT NULL REFERENCES code,
  macros     TEXT NOT NULL,              -- it serves only shapes that give the same
  ragged     TEXT NOT NULL,              -- on shapes besides its own: unchecked, passed or failed
  message    TEXT NOT NULL,              -- how it failed
  checksum   INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE trials (         -- a row never changes
  device      TEXT NOT NULL REFERENCES devices,
  op          TEXT NOT NULL,
  shape       TEXT NOT NULL,
  config      TEXT NOT NULL REFERENCES configs,
  fingerprint TEXT NOT NULL,  -- a hash of the code's id, the launch steps and the check
  kernel      TEXT NOT NULL,  -- empty if nothing was compiled
  status      TEXT NOT NULL,  -- ok, compile_error, over_limits, crashed, timed_out or wrong_result
  us          REAL,
  spread      REAL,           -- the samples' interquartile range over their median
  message     TEXT NOT NULL,
  at          INTEGER NOT NULL,  -- microseconds since 1970
  checksum    INTEGER NOT NULL,
  PRIMARY KEY (device, op, shape, config, fingerprint)
) WITHOUT ROWID;
CREATE TABLE winners (
  device      TEXT NOT NULL REFERENCES devices,
  op          TEXT NOT NULL,
  shape       TEXT NOT NULL,
  kernel      TEXT NOT NULL REFERENCES kernels,
  fingerprint TEXT NOT NULL,
  us          REAL,              -- null if untimed; from one interleaved round with the next three
  spread      REAL,
  vendor_us   REAL,
  default_us  REAL,              -- the config that is first choice without tuning
  driver      INTEGER NOT NULL,
  at          INTEGER NOT NULL,  -- later trials have yet to meet it; 0 if it never won a round
  searched    TEXT NOT NULL,     -- a hash of the space, once the guided search has ended
  checksum    INTEGER NOT NULL,
  PRIMARY KEY (device, op, shape)
) WITHOUT ROWID;
CREATE TABLE fallbacks (
  device   TEXT NOT NULL REFERENCES devices,
  op       TEXT NOT NULL,
  options  TEXT NOT NULL,
  role     TEXT NOT NULL,  -- plain, general, reference or prepare
  kernel   TEXT NOT NULL REFERENCES kernels,
  checksum INTEGER NOT NULL,
  PRIMARY KEY (device, op, options, role, kernel)
) WITHOUT ROWID;
CREATE TABLE rules (
  op       TEXT NOT NULL,
  shape    TEXT NOT NULL,  -- empty for every shape
  config   TEXT NOT NULL,
  ruling   TEXT NOT NULL,  -- ban, pin or lifted
  at       INTEGER NOT NULL,
  checksum INTEGER NOT NULL,
  PRIMARY KEY (op, shape, config)
) WITHOUT ROWID;
CREATE VIEW results AS
  SELECT devices.name AS device, devices.target, winners.op, shapes.name, winners.shape, shapes.calls,
         configs.id AS config, configs.variant, configs.params, us, spread, vendor_us, default_us
  FROM winners
  JOIN devices ON devices.id = winners.device
  JOIN kernels ON kernels.id = winners.kernel
  JOIN configs ON configs.id = kernels.config
  LEFT JOIN shapes ON shapes.op = winners.op AND shapes.shape = winners.shape;
)sql";

}  // namespace

void create_schema(const Connection& connection) {
  connection.execute(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {};{}", application_id,
                                 format_version, tables));
}

void check_format(const Connection& connection) {
  const auto version = connection.ask<std::int64_t>("PRAGMA user_version");
  if (connection.ask<std::int64_t>("PRAGMA application_id") != application_id || version < 1) {
    fail(ErrorKind::bad_database, "{}: is not a Tunebook database", connection.name());
  }
  if (version > format_version) {
    fail(ErrorKind::bad_database,
         "{}: has format version {}, which is newer than this Tunebook's {}; upgrade Tunebook",
         connection.name(), version, format_version);
  }
}

}  // namespace tb
