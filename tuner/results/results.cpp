#include "tuner/results/results.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "db/contents.hpp"
#include "runtime/driver/chips.hpp"
#include "spaces/support/error.hpp"

namespace tb {
namespace {

class Resolver {
 public:
  explicit Resolver(const Database& database) : database_(database) {}

  // The result is reused, as a shape's trials follow each other.
  Result& resolve(const std::string& device, const std::string& op, const std::string& key,
                  const std::string& kernel_id) {
    const KernelRow* kernel = kernel_id.empty() ? nullptr : &remembered(kernels_, kernel_id, [&] {
      return database_.get<KernelRow>(kernel_id);
    });
    const DefinitionPtr definition =
        kernel != nullptr ? definition_of(kernel->definition) : definition_for(op, key);
    if (definition != result_.definition || device != result_.device_id || key != result_.key)
      describe_shape(definition, device, key);
    result_.kernel_id = kernel_id;
    result_.code_id = kernel != nullptr ? kernel->code : "";
    result_.resources = kernel == nullptr ? "" : remembered(resources_, kernel->code, [&] {
      return database_.get<CodeRow>(kernel->code).resources;
    });
    if (kernel != nullptr) result_.config = config(kernel->config);
    return result_;
  }

  const ConfigRow& config(const std::string& id) {
    return remembered(configs_, id, [&] { return database_.get<ConfigRow>(id); });
  }

 private:
  template <class Value, class Load>
  static const Value& remembered(std::map<std::string, Value>& known, const std::string& id,
                                 const Load& load) {
    const auto found = known.find(id);
    return found != known.end() ? found->second : known.emplace(id, load()).first->second;
  }

  DefinitionPtr definition_of(const std::string& id) {
    return remembered(definitions_, id, [&] {
      return parse_definition(database_.get<DefinitionRow>(id).json, database_.name());
    });
  }

  // A trial that did not compile names no edition, so any that has its shape will do.
  DefinitionPtr definition_for(const std::string& op, const std::string& key) {
    if (result_.definition && result_.definition->name == op && result_.key == key) return result_.definition;
    for (const DefinitionRow& row : database_.all<DefinitionRow>("WHERE op = ?", op)) {
      try {
        make_shape(*definition_of(row.id), parse_settings(key), "");
        return definition_of(row.id);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      }
    }
    database_.damaged_row(DefinitionRow::table, op);
  }

  void describe_shape(const DefinitionPtr& definition, const std::string& device, const std::string& key) {
    result_ = {.definition = definition, .key = key, .device_id = device};
    result_.device = remembered(devices_, device,
                                [&] { return parse_device_json(database_.get<DeviceRow>(device).facts); });
    result_.shape = make_shape(*definition, parse_settings(key), result_.device.fp8());
    const Problem problem{*definition, result_.device, result_.shape};
    result_.flops = problem.flops();
    result_.bytes = problem.bytes();
    if (const auto label = database_.find<ShapeRow>(definition->name, key)) {
      result_.name = label->name;
      result_.calls = label->calls;
    }
  }

  const Database& database_;
  std::map<std::string, KernelRow> kernels_;
  std::map<std::string, DefinitionPtr> definitions_;
  std::map<std::string, DeviceInfo> devices_;
  std::map<std::string, ConfigRow> configs_;
  std::map<std::string, std::string> resources_;
  Result result_;
};

Json number_or_null(std::optional<double> number) { return number ? Json(*number) : Json(nullptr); }

}  // namespace

std::vector<Result> read_winners(const Database& database) {
  const Transaction snapshot = database.transaction(Database::Access::read);
  Resolver resolver{database};
  const BansAndPins rules{database.all<RuleRow>()};
  using Order = std::tuple<std::string, std::string, std::string, std::vector<std::int64_t>>;
  std::multimap<Order, Result> sorted;
  database.scan<WinnerRow>([&](const WinnerRow& own) {
    const auto library = database.find<LibraryWinnerRow>(own.device, own.op, own.shape);
    const WinnerRow& row = library ? *library : own;
    Result result = resolver.resolve(row.device, row.op, row.shape, row.kernel);
    if (library)
      std::tie(result.own_config, result.own_us) =
          std::tuple{database.get<KernelRow>(own.kernel).config, own.us};
    std::tie(result.us, result.spread, result.vendor_us, result.default_us) =
        std::tie(row.us, row.spread, row.vendor_us, row.default_us);
    std::tie(result.lone_us, result.vendor_lone_us, result.lone_call_us) =
        std::tie(row.lone_us, row.vendor_lone_us, row.lone_us);
    if (const auto lone = lone_winner(database, own, rules); lone && lone->lone_us < row.lone_us) {
      result.lone_config = resolver.config(database.get<KernelRow>(lone->kernel).config);
      result.lone_call_us = lone->lone_us;
    }
    const auto trials = database.all<TrialRow>("WHERE device = ? AND op = ? AND shape = ? LIMIT 3",
                                               own.device, own.op, own.shape);
    result.is_barely_tried = trials.size() == 1 || trials.size() == 2;
    result.is_stale = own.is_stale();
    result.written_by = row.written_by;
    const auto baseline = database.find<BaselineRow>(row.device, row.op, row.shape, row.kernel);
    if (baseline && row.us)
      std::tie(result.engine, result.engine_us) = std::pair{baseline->engine, *row.us * baseline->speed};
    Order order{row.op,
                describe(result.device),
                options_key(*result.definition, result.shape.options),
                {result.shape.dims.rbegin(), result.shape.dims.rend()}};
    sorted.emplace(std::move(order), std::move(result));
  });
  std::vector<Result> winners;
  winners.reserve(sorted.size());
  for (auto& [order, result] : sorted) winners.push_back(std::move(result));
  return winners;
}

std::string stale_warning(const std::vector<Result>& winners, const std::string& database) {
  const auto count = std::ranges::count(winners, true, &Result::is_stale);
  if (count == 0) return {};
  const Result& first = *std::ranges::find(winners, true, &Result::is_stale);
  return fmt::format(
      "{} has stale winners, which were not checked against the operator's latest source: {} of {}, such as "
      "{} {} on {}. Renew them with --shapes {}",
      database, count, winners.size(), first.definition->name, first.key, describe(first.device), database);
}

void for_each_trial(const Database& database, const std::function<void(const Result&)>& visit) {
  const Transaction snapshot = database.transaction(Database::Access::read);
  Resolver resolver{database};
  const auto resolve = [&](const TrialRow& row) {
    Result& result = resolver.resolve(row.device, row.op, row.shape, row.kernel);
    result.config = resolver.config(row.config);
    std::tie(result.us, result.spread, result.status, result.message, result.at) =
        std::tie(row.us, row.spread, row.status, row.message, row.at);
    visit(result);
  };
  database.scan<TrialRow>(resolve, "ORDER BY device, op, shape, at");
}

Json to_json(const Result& result) {
  Json json{{"op", result.definition->name},
            {"shape", to_json(*result.definition, result.shape)},
            {"name", result.name},
            {"calls", result.calls},
            {"device", describe(result.device)},
            {"target", result.device.target},
            {"config", result.config.id},
            {"variant", result.config.variant},
            {"params", Json::parse(result.config.params)},
            {"us", number_or_null(result.us)},
            {"spread", number_or_null(result.spread)},
            {"vendor_us", number_or_null(result.vendor_us)},
            {"default_us", number_or_null(result.default_us)},
            {"lone_us", number_or_null(result.lone_us)},
            {"vendor_lone_us", number_or_null(result.vendor_lone_us)}};
  if (const auto& config = result.lone_config) {
    json["lone"] = {{"config", config->id},
                    {"variant", config->variant},
                    {"params", Json::parse(config->params)},
                    {"lone_us", number_or_null(result.lone_call_us)}};
  }
  if (result.is_stale) json["stale"] = true;
  if (!result.written_by.empty()) json["written_by"] = result.written_by;
  if (result.engine_us) json.update({{"engine", result.engine}, {"engine_us", *result.engine_us}});
  if (!result.resources.empty() && result.resources != "{}")
    json["resources"] = Json::parse(result.resources);
  if (!result.own_config.empty())
    json["own"] = {{"config", result.own_config}, {"us", number_or_null(result.own_us)}};
  if (!result.status.empty()) {
    json["status"] = result.status;
    json["message"] = result.message;
  }
  return json;
}

bool Gain::is_beyond_noise() const { return std::abs(std::log(speedup)) > std::max(noise, least_noise); }

Gain gain_over(const std::vector<Result>& winners, std::optional<double> Result::* rival_us,
               std::optional<double> Result::* our_us) {
  Gain gain;
  double ours = 0;
  double theirs = 0;
  for (const Result& winner : winners) {
    if (!(winner.*our_us) || !(winner.*rival_us)) continue;
    ++gain.shapes;
    ours += winner.calls * *(winner.*our_us);
    theirs += winner.calls * *(winner.*rival_us);
    gain.noise += winner.calls * *(winner.*our_us) * winner.spread.value_or(0);
  }
  if (ours > 0) gain = {gain.shapes, theirs / ours, gain.noise / ours};
  return gain;
}

}  // namespace tb
