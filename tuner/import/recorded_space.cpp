#include "tuner/import/recorded_space.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <unordered_map>

#include "spaces/support/error.hpp"
#include "spaces/support/limits.hpp"
#include "spaces/support/text.hpp"
#include "tuner/files.hpp"
#include "tuner/import/csv.hpp"
#include "tuner/import/t1.hpp"

namespace tb {
namespace {

struct Recording {
  std::vector<std::string> names;
  std::vector<Observation> trials;
};

std::optional<double> positive_number(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool sound = error == std::errc{} && end == text.data() + text.size();
  return sound && std::isfinite(number) && number > 0 ? std::optional(number) : std::nullopt;
}

bool has_any(const std::string& text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts,
                             [&](std::string_view part) { return text.find(part) != std::string::npos; });
}

// In Tunebook's, T4's or Kernel Tuner's words.
bool names_a_failure(std::string_view text) {
  return has_any(lower_case(text), {"fail", "error", "invalid", "wrong", "crash", "timeout", "timed", "limit",
                                    "compil", "runtime", "constraint", "correctness", "incorrect"});
}

[[noreturn]] void reject_recording(const std::string& origin, std::string_view lack) {
  reject(
      "{}: {}; a recorded space is read from an uncompressed T4 file, or a CSV table of parameters and times",
      origin, lack);
}

Recording read_csv(std::string_view text, const std::string& origin) {
  const auto time_of = [](const CsvTable& table) {
    return table.column({"time_ms", "time_us", "time", "us"});
  };
  const auto table = CsvTable::find(text, origin, [&](const CsvTable& candidate) {
    return candidate.header().size() > 1 && time_of(candidate);
  });
  if (!table) reject_recording(origin, "has no header with a time_ms column, beside one for each parameter");
  const std::size_t time = *time_of(*table);
  const double unit = table->column({"time_us", "us"}) ? 1 : 1000;
  const auto status = table->column({"status"});
  Recording recording;
  std::vector<std::size_t> columns;
  for (std::size_t i = 0; i < table->header().size(); ++i) {
    if (i == time || i == status || table->header()[i].empty()) continue;
    columns.push_back(i);
    recording.names.push_back(table->header()[i]);
  }
  table->for_each_row([&](const CsvRow& row) {
    Observation& trial = recording.trials.emplace_back();
    for (const std::size_t i : columns) {
      if (row.cells[i].empty()) reject("{}: {} is empty", table->place(row), quote(table->header()[i]));
      trial.config.params.push_back(
          parse_number(table->number_text(row, i)).value_or(parse_value(row.cells[i])));
    }
    const std::string outcome = status ? lower_case(row.cells[*status]) : "";
    if (names_a_failure(outcome)) return;
    const bool passed = outcome == "ok" || outcome == "correct";
    std::string measured = lower_case(row.cells[time]);
    std::ranges::replace(measured, ',', '.');
    if (const auto number = positive_number(measured)) trial.us = *number * unit;
    if (trial.us && !passed && !outcome.empty()) {
      reject("{}: has a time, but its status {} is neither ok nor a failure", table->place(row),
             quote(row.cells[*status]));
    }
    const bool is_missing = measured.empty() || measured == "nan" || measured == "inf" ||
                            parse_number(measured) || names_a_failure(measured);
    if (!trial.us && (passed || !is_missing))
      reject("{}: the time {} is not a positive number", table->place(row), quote(row.cells[time]));
  });
  return recording;
}

Recording read_t4(const Json& json, const std::string& origin) {
  if (!json.contains("results")) reject_recording(origin, R"(has no "results")");
  const JsonPlace results = JsonPlace(json, origin).at("results");
  if (!results.is_list()) results.refuse("expected a list");
  const auto metadata = JsonPlace(json, origin).find("metadata");
  if (const auto keys = metadata && metadata->is_object() ? metadata->find("problem_keys") : std::nullopt) {
    std::vector<std::string> names;
    for (const JsonPlace& key : keys->items()) names.push_back(quote(key.text()));
    reject("{}: its trials differ in {}, so their times do not compare; replay takes one shape on one device",
           origin, join_words(names));
  }
  Recording recording;
  for (const Json& item : results.json()) {
    const JsonPlace result(item, fmt::format("{}: result {}", origin, recording.trials.size() + 1));
    const JsonPlace configuration = result.at("configuration");
    Observation& trial = recording.trials.emplace_back();
    for (const JsonPlace& member : configuration.members()) {
      const std::size_t column = std::ranges::find(recording.names, member.key()) - recording.names.begin();
      if (column == max_params)
        configuration.refuse(fmt::format("more than the limit of {} parameters", max_params));
      if (column == recording.names.size()) recording.names.emplace_back(member.key());
      trial.config.params.resize(recording.names.size());
      trial.config.params[column] = parse_number(member.spelling()).value_or(member.value());
    }
    if (result.at("invalidity").text() != "correct") continue;
    for (const JsonPlace& measurement : result.items("measurements")) {
      if (measurement.at("name").text() != "time") continue;
      if (const auto ms = positive_number(measurement.at("value").spelling())) trial.us = *ms * 1000;
    }
  }
  // Variants differ in their parameters, and one that is absent counts as 0.
  for (Observation& trial : recording.trials) trial.config.params.resize(recording.names.size());
  return recording;
}

}  // namespace

RecordedSpace read_recorded_space(std::string_view text, const std::string& origin) {
  text = without_byte_order_mark(text, origin);
  if (is_gzipped(text)) reject_recording(origin, "is compressed");
  const bool is_json = trim(text).starts_with('{') || trim(text).starts_with("//");
  Recording recording = is_json ? read_t4(parse_json(text, origin), origin) : read_csv(text, origin);
  if (std::ranges::none_of(recording.trials, [](const Observation& trial) { return trial.us.has_value(); })) {
    reject("{}: has no row that has a time and whose status is ok or correct", origin);
  }

  // Parameters and rows are put in order, so that the search does not depend on the file's.
  std::vector<std::pair<std::string, std::size_t>> columns;
  for (const std::string& name : recording.names) {
    std::string plain = lower_case(name);
    std::ranges::replace_if(plain, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
    columns.emplace_back("_" + plain, columns.size());
  }
  std::ranges::sort(columns);
  const auto before = [](const Value& a, const Value& b) {
    if (a.is_word() != b.is_word()) return b.is_word();
    return a.is_word() ? a.text() < b.text() : a.real() < b.real();
  };
  for (Observation& trial : recording.trials) {
    const std::vector<Value> written = trial.config.params;
    for (std::size_t i = 0; i < columns.size(); ++i) trial.config.params[i] = written[columns[i].second];
  }
  std::ranges::stable_sort(recording.trials, [&](const Observation& a, const Observation& b) {
    return std::ranges::lexicographical_compare(a.config.params, b.config.params, before);
  });
  const auto repeats = std::ranges::unique(recording.trials, {}, &Observation::config);
  recording.trials.erase(repeats.begin(), repeats.end());

  Json params = Json::object();
  for (std::size_t i = 0; i < columns.size(); ++i) {
    if (params.contains(columns[i].first))
      reject("{}: has two columns {}", origin, quote(recording.names[columns[i].second]));
    std::set<Value, decltype(before)> values(before);
    for (const Observation& trial : recording.trials) values.insert(trial.config.params[i]);
    for (const Value& value : values) params[columns[i].first].push_back(to_json(value));
  }
  return {definition_of_space({{"params", params}}, origin), std::move(recording.trials)};
}

std::vector<Observation> translate_trials(const RecordedSpace& other, const RecordedSpace& space,
                                          std::string_view origin) {
  const auto& theirs = other.definition->variants[0].params;
  const auto& ours = space.definition->variants[0].params;
  std::vector<std::optional<std::size_t>> columns;
  for (const Param& param : ours) {
    columns.push_back(find_named(theirs, param.name));
    if (!columns.back() && param.values.size() > 1) {
      reject("{}: has no column {}; --warm takes the same kernel's results from elsewhere", origin,
             quote(param.name.substr(1)));
    }
  }
  std::vector<Observation> trials;
  trials.reserve(other.trials.size());
  for (const Observation& trial : other.trials) {
    Observation& translated = trials.emplace_back(Observation{.us = trial.us});
    for (std::size_t i = 0; i < ours.size(); ++i) {
      translated.config.params.push_back(ours[i].values.size() > 1 ? trial.config.params[*columns[i]]
                                                                   : ours[i].values[0]);
    }
  }
  return trials;
}

}  // namespace tb
