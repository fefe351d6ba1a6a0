#include "tuner/ship/cost_fit.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "spaces/definition/definition_reader.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/hash.hpp"
#include "tuner/import/fitted_costs.hpp"
#include "tuner/import/operator_source.hpp"
#include "tuner/results/results.hpp"
#include "tuner/search/least_squares.hpp"

namespace tb {
namespace {

constexpr std::size_t most_fitted_trials = 2000;
constexpr std::size_t least_trials_each = 3;  // for each coefficient

struct TimedConfig {
  DeviceInfo device;
  Shape shape;
  Config config;
  double us = 0;
};

struct VariantTrials {
  DefinitionPtr definition;
  std::map<std::string, TimedConfig>
      latest;  // by a hash of device, shape and config, which also shuffles them
};

// One variant's formula, with coefficients that can be changed.
class OpenFormula {
 public:
  OpenFormula(const Definition& definition, const CostFit& fit)
      : json_(Json::parse(definition.text)), fit_(fit) {
    for (const Variant& other :
         definition.variants) {  // it is read again for every change, so it must be short
      if (other.name != "plain" && other.name != fit.variant) json_["variants"].erase(other.name);
    }
    json_.erase("reference");
    const Json& variant = json_["variants"][fit.variant];
    for (const JsonPlace& coefficient : named_members(JsonPlace{variant, fit.op}, "coefficients")) {
      names.emplace_back(coefficient.key());
      start.push_back(coefficient_on(variant, names.back(), fit.target));
    }
  }

  std::vector<double> errors(const std::vector<TimedConfig>& trials, const std::vector<double>& values) {
    for (std::size_t index = 0; index < names.size(); ++index)
      set_coefficient(json_["variants"][fit_.variant], names[index], fit_.target, rounded(values[index], 8));
    const DefinitionPtr definition = read_definition(json_, fit_.op);
    const std::size_t variant = definition->find_variant(fit_.variant).value();
    std::vector<double> errors;
    errors.reserve(trials.size());
    for (const auto& [device, shape, config, us] : trials) {
      const auto cost = Problem{*definition, device, shape}.cost({variant, config.params});
      errors.push_back(cost ? std::log(*cost / us) : 10);
    }
    return errors;
  }

  std::vector<double> fit(const std::vector<TimedConfig>& trials) {
    return fit_coefficients(start, [&](const std::vector<double>& values) { return errors(trials, values); });
  }

  double mean_error(const std::vector<TimedConfig>& trials, const std::vector<double>& values) {
    double sum = 0;
    for (const double error : errors(trials, values)) sum += std::abs(error);
    return std::expm1(sum / static_cast<double>(trials.size()));
  }

  static double rounded(double value, int digits) {
    return std::strtod(fmt::format("{:.{}g}", value, digits).c_str(), nullptr);
  }

  std::vector<std::string> names;
  std::vector<double> start;

 private:
  Json json_;
  const CostFit& fit_;
};

// A clear loser is launched only by its check, so its time includes the host's, and has no spread.
bool is_well_timed(const Result& trial) { return trial.us && (trial.spread > 0 || *trial.us > 200); }

std::map<std::array<std::string, 3>, VariantTrials> gather_trials(const Database& database) {
  const std::vector<std::string> built_in = built_in_operators();
  std::map<std::string, DefinitionPtr> editions;
  std::map<std::array<std::string, 3>, VariantTrials> groups;
  for_each_trial(database, [&](const Result& trial) {
    if (!is_well_timed(trial)) return;
    const std::string& op = trial.definition->name;
    DefinitionPtr& edition = editions[op];
    if (!edition && std::ranges::count(built_in, op) != 0) edition = load_operator(op).definition;
    if (!edition || !extends(*edition, *trial.definition)) edition = trial.definition;
    VariantTrials& group = groups[{op, trial.device.target, trial.config.variant}];
    if (!group.definition)
      group.definition = edition->find_variant(trial.config.variant) ? edition : trial.definition;
    const Definition& definition = *group.definition;
    const auto config = find_config(definition, trial.config.variant, trial.config.params);
    try {
      const Problem problem{definition, trial.device,
                            make_shape(definition, parse_settings(trial.key), trial.device.fp8())};
      if (config && problem.admits(*config) && problem.cost(*config))
        group.latest[hash_id({trial.device_id, trial.key, trial.config.id})] = {trial.device, problem.shape(),
                                                                                *config, *trial.us};
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): an earlier edition's shape teaches nothing
    }
  });
  std::erase_if(groups, [](const auto& group) { return group.second.latest.empty(); });
  return groups;
}

}  // namespace

std::vector<CostFit> fit_costs(const Database& database) {
  std::vector<CostFit> fits;
  for (const auto& [key, group] : gather_trials(database)) {
    CostFit fit{key[0], key[1], key[2], group.latest.size()};
    OpenFormula formula{*group.definition, fit};
    if (formula.names.empty()) continue;
    std::vector<TimedConfig> trials;
    for (const auto& [hash, trial] : group.latest) {
      if (trials.size() < most_fitted_trials) trials.push_back(trial);
    }
    if (trials.size() >= std::max<std::size_t>(least_trials_each * formula.names.size(), 8)) {
      const auto split = trials.begin() + std::ssize(trials) / 4;
      const std::vector held_out(trials.begin(), split);
      fit.error_before = formula.mean_error(held_out, formula.start);
      fit.error_after = formula.mean_error(held_out, formula.fit({split, trials.end()}));
    }
    const std::vector<double> values =
        fit.error_after < fit.error_before ? formula.fit(trials) : std::vector<double>{};
    for (std::size_t index = 0; index < values.size(); ++index)
      fit.coefficients[formula.names[index]] = OpenFormula::rounded(values[index], 4);
    fits.push_back(fit);
  }
  return fits;
}

}  // namespace tb
