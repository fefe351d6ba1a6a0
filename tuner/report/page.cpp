#include "tuner/report/page.hpp"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "runtime/driver/chips.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/files.hpp"
#include "tuner/report/html.hpp"
#include "tuner/report/model_steps.hpp"
#include "tuner/report/trial_digest.hpp"
#include "tuner/results/text_table.hpp"

namespace tb {
namespace {

constexpr std::int64_t most_decode_tokens = 128;

// One operator on one device.
struct Group {
  DefinitionPtr definition;
  DeviceInfo device;
  std::vector<Result> winners;
  TrialDigest digest;

  [[nodiscard]] std::string title() const { return definition->name + " on " + describe(device); }
};

// Without a '<', no text can end the script element or open a comment in it.
std::string as_script_data(const Json& json) {
  std::string data;
  for (const char letter : dump_json(json)) letter == '<' ? data += "\\u003c" : data += letter;
  return data;
}

std::string gain_cell(const std::vector<Result>& winners, std::optional<double> Result::* rival_us,
                      std::optional<double> Result::* our_us = &Result::us) {
  const Gain gain = gain_over(winners, rival_us, our_us);
  if (gain.shapes == 0) return "<td><small>not measured</small></td>";
  const char* verdict = !gain.is_beyond_noise() ? "same" : gain.speedup > 1 ? "faster" : "slower";
  return fmt::format(R"(<td><b class="{}">{:.3f}×</b> <small>{} the noise of {:.1f}%{}</small></td>)",
                     verdict, gain.speedup,
                     gain.is_beyond_noise() ? verdict + std::string{", beyond"} : "within",
                     100 * std::max(gain.noise, least_noise),
                     gain.shapes < winners.size() ? fmt::format(", on {} of the shapes", gain.shapes) : "");
}

std::string gain_row(const std::string& label, const std::vector<Result>& winners, bool with_lone) {
  if (winners.empty()) return "";
  return fmt::format("<tr><th>{} <small>{}</small></th>{}{}{}</tr>\n", label,
                     counted(winners.size(), "shape"), gain_cell(winners, &Result::default_us),
                     gain_cell(winners, &Result::vendor_us),
                     with_lone ? gain_cell(winners, &Result::vendor_lone_us, &Result::lone_call_us) : "");
}

std::string answer(const Group& group) {
  const std::string heading = fmt::format("<h2>{}</h2>\n", escape_html(group.title()));
  if (group.winners.empty()) return heading + "<p>No config has passed; the failures are below.</p>\n";
  const bool with_lone = std::ranges::any_of(
      group.winners, [](const Result& winner) { return winner.vendor_lone_us.has_value(); });
  std::string rows;
  if (counts_tokens(*group.definition)) {
    std::vector<Result> decode;
    std::vector<Result> prefill;
    for (const Result& winner : group.winners)
      (winner.shape.dims[0] <= most_decode_tokens ? decode : prefill).push_back(winner);
    rows = gain_row(fmt::format("Decode, up to {} tokens", most_decode_tokens), decode, with_lone) +
           gain_row("Prefill", prefill, with_lone);
  }
  return heading +
         "<table class=\"answer\">\n<tr><th>Speed, weighted by calls</th><th>over the untuned default</th>"
         "<th>over the vendor library</th>" +
         (with_lone ? "<th>the same in lone calls</th>" : "") + "</tr>\n" + rows +
         gain_row("All", group.winners, with_lone) + "</table>\n";
}

// A layer is a shape without its first dim, and without the capacities that follow from that. An operator
// may have no dims, and a key no first dim.
std::string layer_of(const Result& winner) {
  const Definition& definition = *winner.definition;
  const std::vector<std::int64_t>& dims = winner.shape.dims;
  const std::vector<std::int64_t> usual = with_capacities(definition, dims);
  std::string layer;
  for (const std::string_view setting : split(winner.key, " ")) {
    const auto dim = find_named(definition.dims, setting.substr(0, setting.find('=')));
    if (dim && (*dim == 0 || (definition.dims[*dim].capacity && usual == dims))) continue;
    layer.append(layer.empty() ? "" : " ").append(setting);
  }
  return layer;
}

Json shape_data(const Result& winner) {
  Json json{{"name", winner.name},
            {"shape", winner.key},
            {"layer", layer_of(winner)},
            {"x", winner.shape.dims.empty() ? 1 : winner.shape.dims[0]},
            {"calls", winner.calls},
            {"flops", winner.flops},
            {"bytes", winner.bytes},
            {"config", winner.config.id},
            {"winner", describe(winner.config)}};
  for (const auto& [name, figure] : {std::pair{"us", winner.us},
                                     {"spread", winner.spread},
                                     {"vendor_us", winner.vendor_us},
                                     {"default_us", winner.default_us},
                                     {"lone_us", winner.lone_call_us},
                                     {"vendor_lone_us", winner.vendor_lone_us}}) {
    if (figure) json[name] = *figure;
  }
  return json;
}

Json group_data(Group& group) {
  const auto& dims = group.definition->dims;
  Json json = group.digest.finish();
  json["title"] = group.title();
  json["axis"] = counts_tokens(*group.definition) ? "tokens" : dims.empty() ? "" : dims[0].name;
  json["bytes_per_us"] = group.device.bytes_per_us;
  json["flops_per_us"] = group.device.flops_per_us;
  Json& shapes = json["shapes"] = Json::array();
  for (const Result& winner : group.winners) shapes.push_back(shape_data(winner));
  return json;
}

std::string_view asset(const std::string& name) { return find_embedded("tuner/report/" + name).value(); }

}  // namespace

std::string report_page(const Database& database) {
  std::map<std::pair<std::string, std::string>, Group> groups;
  const auto group_of = [&](const Result& result) -> Group& {
    Group& group = groups[{result.definition->name, result.device_id}];
    if (!group.definition) group = {result.definition, result.device};
    return group;
  };
  std::vector<Result> winners = read_winners(database);
  std::string answers = model_steps(winners);
  for (Result& winner : winners) group_of(winner).winners.push_back(std::move(winner));
  for_each_trial(database, [&](const Result& trial) { group_of(trial).digest.add(trial); });

  if (groups.empty()) answers = "<p>Nothing has been tuned yet.</p>";
  Json data = Json::array();
  for (auto& [key, group] : groups) {
    answers += answer(group);
    data.push_back(group_data(group));
  }
  return fmt::format(fmt::runtime(asset("page.html")),
                     escape_html(std::filesystem::path{database.name()}.filename().string()),
                     asset("page.css"), answers, as_script_data(data), asset("chart.js"), asset("page.js"));
}

}  // namespace tb
