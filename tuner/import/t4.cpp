#include "tuner/import/t4.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

namespace tb {
namespace {

const char* invalidity_of(const std::string& status) {
  if (status == "ok") return "correct";
  if (status == "compile_error") return "compile";
  if (status == "timed_out") return "timeout";
  return status == "wrong_result" ? "correctness" : "runtime";
}

Json context_of(const Json& trial) {
  Json context{{"op", trial.at("op")}, {"device", trial.at("device")}, {"variant", trial.at("variant")}};
  context.update(trial.at("shape"));
  return context;
}

}  // namespace

Json to_t4(const Json& trials) {
  Json common = trials.empty() ? Json::object() : context_of(trials.front());
  for (const Json& trial : trials) {
    const Json context = context_of(trial);
    Json same = Json::object();
    for (const auto& [key, value] : common.items()) {
      if (context.contains(key) && context[key] == value) same[key] = value;
    }
    common = std::move(same);
  }

  Json results = Json::array();
  std::set<std::string> varying;
  for (const Json& trial : trials) {
    Json configuration = context_of(trial);
    for (const auto& member : common.items()) configuration.erase(member.key());
    for (const auto& member : configuration.items()) {
      if (member.key() != "variant") varying.insert(member.key());
    }
    configuration.update(trial.at("params"));
    const std::string status = trial.at("status");
    Json runtimes = Json::array();
    Json measurements = Json::array();
    if (status == "ok" && trial.at("us").is_number()) {
      const double ms = trial.at("us").get<double>() / 1000;
      runtimes.push_back(ms);
      measurements.push_back({{"name", "time"}, {"value", ms}, {"unit", "ms"}});
    }
    results.push_back({{"configuration", std::move(configuration)},
                       {"times", {{"runtimes", std::move(runtimes)}}},
                       {"invalidity", invalidity_of(status)},
                       {"correctness", status == "ok" ? 1 : 0},
                       {"measurements", std::move(measurements)},
                       {"objectives", {"time"}}});
  }
  if (!varying.empty()) common["problem_keys"] = varying;
  common["timeunit"] = "milliseconds";
  return {{"schema_version", "1.0.0"}, {"metadata", std::move(common)}, {"results", std::move(results)}};
}

}  // namespace tb
