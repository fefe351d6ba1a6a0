// `tune devices`
#include <nlohmann/json.hpp>

#include "runtime/driver/chips.hpp"
#include "spaces/support/error.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/results/text_table.hpp"
#include "tuner/session/fleet.hpp"
#include "tuner/support/process.hpp"

namespace tb {
namespace {

Exit list_devices(bool as_json) {
  const Stop stop;
  TextTable table{{"device", "found", "compiler"}};
  Json rows = Json::array();
  for (const Backend backend : {Backend::hip, Backend::cuda, Backend::cpu}) {
    const Offer offer = survey(local_host(this_program()), backend, stop);
    const std::string compiler = offer.compiler.empty() ? "none: " + offer.no_compiler : offer.compiler;
    const auto add = [&](const std::string& label, const DeviceInfo* info) {
      const bool usable = info != nullptr && !offer.compiler.empty();
      table.add({label, info != nullptr ? describe(*info) : "not usable: " + offer.no_devices, compiler});
      Json& row = rows.emplace_back(info != nullptr ? Json::parse(device_json(*info))
                                                    : Json{{"backend", name_of(backend)}});
      row["device"] = label;
      row["usable"] = usable;
      row["compiler"] = offer.compiler.empty() ? Json{} : Json(offer.compiler);
      row["message"] = usable ? "" : info == nullptr ? offer.no_devices : offer.no_compiler;
    };
    if (offer.devices.empty()) add(std::string{name_of(backend)}, nullptr);
    for (std::size_t index = 0; index < offer.devices.size(); ++index) {
      add(backend == Backend::cpu ? "cpu" : fmt::format("{}:{}", name_of(backend), index),
          &offer.devices[index].info);
    }
  }
  if (as_json) {
    fmt::print("{}\n", dump_json(rows, 2));
  } else {
    table.print();
  }
  return Exit::success;
}

}  // namespace

void add_devices(Command& root) {
  Command command = root.subcommand("devices", "The devices and compilers found, and why one is not usable");
  bool& json = command.flags<bool>();
  command.flag("--json", json, "Print JSON");
  command.on_run([&json] { return list_devices(json); });
}

}  // namespace tb
