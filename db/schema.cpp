#include "db/schema.hpp"

#include "spaces/support/error.hpp"

namespace tb {
namespace {

// SQLite keeps the comments, so `.schema` in its shell documents a file. A new file is made as an old one is
// migrated, so the two cannot differ.
constexpr const char* format_1 = R"sql(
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
)sql";

// Every row and key of format 1 stays as it is.
constexpr const char* to_format_2 = R"sql(
ALTER TABLE winners ADD COLUMN written_by /* Tunebook's version; empty if from format 1 */ TEXT NOT NULL DEFAULT '';
ALTER TABLE winners ADD COLUMN lone_us /* with a foreign kernel between launches, less that one's time */ REAL;
ALTER TABLE winners ADD COLUMN vendor_lone_us /* from the same round */ REAL;
CREATE TABLE library_winners (  -- a vendor's algorithm that goes before the shape's row of winners, with its columns
  device      TEXT NOT NULL REFERENCES devices,
  op          TEXT NOT NULL,
  shape       TEXT NOT NULL,
  kernel      TEXT NOT NULL REFERENCES kernels,  -- its code's compiler is the library's version
  fingerprint TEXT NOT NULL,
  us          REAL,
  spread      REAL,
  vendor_us   REAL,
  default_us  REAL,
  driver      INTEGER NOT NULL,
  at          INTEGER NOT NULL,
  searched    TEXT NOT NULL,
  checksum    INTEGER NOT NULL,
  written_by  TEXT NOT NULL,
  lone_us     REAL,
  vendor_lone_us REAL,
  PRIMARY KEY (device, op, shape)
) WITHOUT ROWID;
CREATE TABLE lone_winners (  -- a kernel of ours with a lesser lone_us than the shape's row of winners, with its columns
  device      TEXT NOT NULL REFERENCES devices,
  op          TEXT NOT NULL,
  shape       TEXT NOT NULL,
  kernel      TEXT NOT NULL REFERENCES kernels,
  fingerprint TEXT NOT NULL,
  us          REAL,              -- its trial's
  spread      REAL,
  vendor_us   REAL,
  default_us  REAL,
  driver      INTEGER NOT NULL,
  at          INTEGER NOT NULL,  -- that of the winner which it beat; beside another, the row counts for nothing
  searched    TEXT NOT NULL,
  checksum    INTEGER NOT NULL,
  written_by  TEXT NOT NULL,
  lone_us     REAL,
  vendor_lone_us REAL,
  PRIMARY KEY (device, op, shape)
) WITHOUT ROWID;
CREATE TABLE baselines (
  device   TEXT NOT NULL REFERENCES devices,
  op       TEXT NOT NULL,
  shape    TEXT NOT NULL,
  kernel   TEXT NOT NULL,  -- the winner's when it was timed
  engine   TEXT NOT NULL,  -- with its version
  speed    REAL NOT NULL,  -- the time of the engine's kernel over the winner's
  at       INTEGER NOT NULL,
  checksum INTEGER NOT NULL,
  PRIMARY KEY (device, op, shape, kernel)
) WITHOUT ROWID;
DROP VIEW IF EXISTS results;
CREATE VIEW results AS
  SELECT devices.name AS device, devices.target, best.op, shapes.name, best.shape, shapes.calls,
         configs.id AS config, configs.variant, configs.params, us, spread, vendor_us, default_us, written_by,
         lone_us, vendor_lone_us
  FROM (SELECT * FROM library_winners UNION ALL
        SELECT * FROM winners WHERE (device, op, shape) NOT IN (SELECT device, op, shape FROM library_winners)) AS best
  JOIN devices ON devices.id = best.device
  JOIN kernels ON kernels.id = best.kernel
  JOIN configs ON configs.id = kernels.config
  LEFT JOIN shapes ON shapes.op = best.op AND shapes.shape = best.shape;
PRAGMA user_version = 2;
)sql";

}  // namespace

void create_schema(const Connection& connection) {
  connection.execute(fmt::format("PRAGMA application_id = {};{}{}", application_id, format_1, to_format_2));
}

void migrate(const Connection& connection) {
  if (check_format(connection) == format_version) return;
  Transaction transaction{connection, Connection::Access::write};
  if (check_format(connection) == 1) connection.execute(to_format_2);  // another writer may have been first
  transaction.commit();
}

std::string_view table_in_format_1(std::string_view table) {
  if (table == "winners")
    return "(SELECT *, '' AS written_by, NULL AS lone_us, NULL AS vendor_lone_us FROM winners)";
  if (table == "library_winners" || table == "lone_winners")
    return "(SELECT *, '' AS written_by, NULL AS lone_us, NULL AS vendor_lone_us FROM winners WHERE 0)";
  if (table == "baselines") return "(SELECT *, '' AS engine, 0 AS speed FROM winners WHERE 0)";
  return table;
}

const char* tunebook_version() { return TUNEBOOK_VERSION; }

std::int64_t check_format(const Connection& connection) {
  const auto version = connection.ask<std::int64_t>("PRAGMA user_version");
  if (connection.ask<std::int64_t>("PRAGMA application_id") != application_id || version < 1) {
    fail(ErrorKind::bad_database, "{}: is not a Tunebook database", connection.name());
  }
  if (version > format_version) {
    fail(ErrorKind::bad_database,
         "{}: has format version {}, which is newer than this Tunebook's {}; upgrade Tunebook",
         connection.name(), version, format_version);
  }
  return version;
}

}  // namespace tb
