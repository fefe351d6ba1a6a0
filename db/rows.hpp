// The rows of the current format; db/schema.cpp says what each column means. Every key is derived from
// content, so the union of two files needs no renumbering. `fields` lists a row's members in the order of
// its table's columns, of which the first `key_columns` are its key. Where a later format has added
// columns, `first_columns` counts those of format 1.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "db/sqlite.hpp"

namespace tb {

// Stored as their names, so the lists only grow.
namespace status {
constexpr std::string_view ok = "ok";
constexpr std::string_view compile_error = "compile_error";
constexpr std::string_view over_limits = "over_limits";
constexpr std::string_view crashed = "crashed";
constexpr std::string_view timed_out = "timed_out";
constexpr std::string_view wrong_result = "wrong_result";
}  // namespace status

namespace ragged {
constexpr std::string_view unchecked = "unchecked";
constexpr std::string_view passed = "passed";
constexpr std::string_view failed = "failed";
}  // namespace ragged

namespace role {
constexpr std::string_view plain = "plain";
constexpr std::string_view general = "general";
constexpr std::string_view spare = "spare";
constexpr std::string_view reference = "reference";
constexpr std::string_view prepare = "prepare";
}  // namespace role

// A spare goes before a winner if its estimate is this much lower.
constexpr double spare_handicap = 1.02;

namespace ruling {
constexpr std::string_view ban = "ban";
constexpr std::string_view pin = "pin";
constexpr std::string_view lifted = "lifted";
}  // namespace ruling

struct DefinitionRow {
  std::string id, op, json;

  static constexpr std::string_view table = "definitions";
  static constexpr std::string_view columns = "id, op, json";
  static constexpr std::size_t key_columns = 1;
  static auto fields(auto& row) { return std::tie(row.id, row.op, row.json); }
};

struct DeviceRow {
  std::string id, target, name;
  std::int64_t compute_units = 0;
  std::string facts;

  static constexpr std::string_view table = "devices";
  static constexpr std::string_view columns = "id, target, name, compute_units, facts";
  static constexpr std::size_t key_columns = 1;
  static auto fields(auto& row) {
    return std::tie(row.id, row.target, row.name, row.compute_units, row.facts);
  }
};

struct ShapeRow {
  std::string op, shape, name;
  double calls = 1;

  static constexpr std::string_view table = "shapes";
  static constexpr std::string_view columns = "op, shape, name, calls";
  static constexpr std::size_t key_columns = 2;
  static auto fields(auto& row) { return std::tie(row.op, row.shape, row.name, row.calls); }
};

struct ConfigRow {
  std::string id, op, variant, params;

  static constexpr std::string_view table = "configs";
  static constexpr std::string_view columns = "id, op, variant, params";
  static constexpr std::size_t key_columns = 1;
  static auto fields(auto& row) { return std::tie(row.id, row.op, row.variant, row.params); }
};

struct CodeRow {
  std::string id, target, compiler;
  std::int64_t object_version = 0;
  std::int64_t needs_driver = 0;
  std::string resources;
  Blob object;

  static constexpr std::string_view table = "code";
  static constexpr std::string_view columns =
      "id, target, compiler, object_version, needs_driver, resources, object";
  static constexpr std::size_t key_columns = 1;
  static auto fields(auto& row) {
    return std::tie(row.id, row.target, row.compiler, row.object_version, row.needs_driver, row.resources,
                    row.object);
  }
};

struct KernelRow {
  std::string id, definition, config, options, code, macros;
  std::string ragged{ragged::unchecked};
  std::string message;

  static constexpr std::string_view table = "kernels";
  static constexpr std::string_view columns =
      "id, definition, config, options, code, macros, ragged, message";
  static constexpr std::size_t key_columns = 1;
  static auto fields(auto& row) {
    return std::tie(row.id, row.definition, row.config, row.options, row.code, row.macros, row.ragged,
                    row.message);
  }
};

struct TrialRow {
  std::string device, op, shape, config, fingerprint, kernel, status;
  std::optional<double> us, spread;
  std::string message;
  std::int64_t at = 0;

  static constexpr std::string_view table = "trials";
  static constexpr std::string_view columns =
      "device, op, shape, config, fingerprint, kernel, status, us, spread, message, at";
  static constexpr std::size_t key_columns = 5;
  static auto fields(auto& row) {
    return std::tie(row.device, row.op, row.shape, row.config, row.fingerprint, row.kernel, row.status,
                    row.us, row.spread, row.message, row.at);
  }
};

struct WinnerRow {
  std::string device, op, shape, kernel, fingerprint;
  std::optional<double> us, spread, vendor_us, default_us;
  std::int64_t driver = 0;
  std::int64_t at = 0;
  std::string searched, written_by;
  std::optional<double> lone_us, vendor_lone_us;

  // In `searched`: the operator's reference has changed since the winner was checked.
  static constexpr std::string_view stale = "stale";
  [[nodiscard]] bool is_stale() const { return searched == stale; }

  static constexpr std::string_view table = "winners";
  static constexpr std::string_view columns =
      "device, op, shape, kernel, fingerprint, us, spread, vendor_us, default_us, driver, at, searched, "
      "written_by, lone_us, vendor_lone_us";
  static constexpr std::size_t key_columns = 3;
  static constexpr std::size_t first_columns = 12;
  static auto fields(auto& row) {
    return std::tie(row.device, row.op, row.shape, row.kernel, row.fingerprint, row.us, row.spread,
                    row.vendor_us, row.default_us, row.driver, row.at, row.searched, row.written_by,
                    row.lone_us, row.vendor_lone_us);
  }
};

// An algorithm of a vendor's library that goes before the shape's WinnerRow, which is the best of our own.
struct LibraryWinnerRow : WinnerRow {
  static constexpr std::string_view table = "library_winners";
};

// Another of our kernels, which beat the shape's WinnerRow with a foreign kernel between the launches. It
// counts only beside the winner that has the same `at`; see `lone_winner` in db/contents.hpp.
struct LoneWinnerRow : WinnerRow {
  static constexpr std::string_view table = "lone_winners";
};

// How a winner's kernel fared against an engine's own. It says nothing of a later winner of the shape.
struct BaselineRow {
  std::string device, op, shape, kernel, engine;
  double speed = 1;
  std::int64_t at = 0;

  static constexpr std::string_view table = "baselines";
  static constexpr std::string_view columns = "device, op, shape, kernel, engine, speed, at";
  static constexpr std::size_t key_columns = 4;
  static auto fields(auto& row) {
    return std::tie(row.device, row.op, row.shape, row.kernel, row.engine, row.speed, row.at);
  }
};

struct FallbackRow {
  std::string device, op, options, role, kernel;

  static constexpr std::string_view table = "fallbacks";
  static constexpr std::string_view columns = "device, op, options, role, kernel";
  static constexpr std::size_t key_columns = 5;
  static auto fields(auto& row) { return std::tie(row.device, row.op, row.options, row.role, row.kernel); }
};

struct RuleRow {
  std::string op, shape, config, ruling;
  std::int64_t at = 0;

  static constexpr std::string_view table = "rules";
  static constexpr std::string_view columns = "op, shape, config, ruling, at";
  static constexpr std::size_t key_columns = 3;
  static auto fields(auto& row) { return std::tie(row.op, row.shape, row.config, row.ruling, row.at); }
};

// Calls `visit` with an empty row of each table.
template <class Visit>
void for_each_table(const Visit& visit) {
  std::apply([&](const auto&... rows) { (visit(rows), ...); },
             std::tuple<DefinitionRow, DeviceRow, ShapeRow, ConfigRow, CodeRow, KernelRow, TrialRow,
                        WinnerRow, LibraryWinnerRow, LoneWinnerRow, BaselineRow, FallbackRow, RuleRow>{});
}

}  // namespace tb
