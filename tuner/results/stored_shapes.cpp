#include "tuner/results/stored_shapes.hpp"

#include <algorithm>
#include <set>

#include "db/database.hpp"
#include "spaces/support/error.hpp"
#include "tuner/import/operator_source.hpp"

namespace tb {

void read_stored_shapes(const ShapeFile& file) {
  const Database database{file.name, Database::Access::read};
  // A device's own 8-bit float is "fp8" again, so that one vendor's shapes can be tuned on the other's.
  std::set<std::string> native_floats;
  for (const DeviceRow& row : database.all<DeviceRow>())
    native_floats.emplace(parse_device_json(row.facts).fp8());
  const std::vector<std::string> built_in = built_in_operators();
  for (const ShapeRow& row :
       database.all<ShapeRow>("WHERE ?1 IN ('', op) ORDER BY op, shape", file.query.op)) {
    ShapeEntry entry{.op = row.op,
                     .settings = parse_settings(row.shape),
                     .name = row.name,
                     .calls = row.calls,
                     .place = fmt::format("{}: {}", file.name, row.op)};
    for (auto& [name, value] : entry.settings) {
      if (native_floats.size() == 1 && native_floats.contains(value.to_string())) value = Value::word("fp8");
    }
    if (file.query.op.empty() && std::ranges::count(built_in, row.op) == 0)
      entry.unsupported = "a database holds no source, so name this operator's definition with --op";
    file.shapes.add(std::move(entry));
  }
}

}  // namespace tb
