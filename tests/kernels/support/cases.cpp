#include "tests/kernels/support/cases.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "spaces/definition/json.hpp"
#include "spaces/problem/space.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

namespace tb::test {
namespace {

std::array<const Table*, 6> all_tables() {
  return {&attention_table(), &decode_table(),  &paged_prefill_table(),
          &moe_table(),       &routing_table(), &row_table()};
}

const Table& table_of(const std::string& op) {
  for (const Table* table : all_tables()) {
    if (std::ranges::count(table->cases, op, &Case::op) > 0) return *table;
  }
  throw std::logic_error{"no table has " + op};
}

// Where FILL may be 0, each config is checked with its work both whole and split.
std::vector<Config> whole_and_split(const Definition& definition, const std::vector<Config>& drawn) {
  std::vector<Config> configs;
  for (Config config : drawn) {
    const auto& params = definition.variants[config.variant].params;
    const auto fill = find_named(params, "FILL");
    if (!fill || params[*fill].values.front() != 0) return drawn;
    for (const Value& value : {params[*fill].values.front(), params[*fill].values.back()}) {
      config.params[*fill] = value;
      configs.push_back(config);
    }
  }
  return configs;
}

}  // namespace

Problem problem_with_rows(const Definition& definition, const DeviceInfo& device, const std::string& settings,
                          Rows rows) {
  const Shape shape = make_shape(definition, parse_settings(settings), device.fp8());
  Problem dense{definition, device, shape};
  if (rows == Rows::dense) return dense;
  Layout layout{.strides = std::vector<std::int64_t>(definition.strides.size(), Layout::dense)};
  for (const Operand& operand : dense.operands()) {
    const int bits = bits_of(operand.type);
    layout.aligns.push_back(rows == Rows::skewed ? std::max(bits / 8, 1) : Layout::full_alignment);
    if (!operand.present || !operand.argument->first_stride) continue;
    const std::int64_t padding = rows == Rows::padded ? 256 / bits : bits == 4 ? 6 : 3;
    layout.strides[*operand.argument->first_stride + operand.extents.size() - 2] =
        operand.extents.back() + padding;
  }
  return {definition, device, shape, layout};
}

OperatorSource Case::source() const {
  OperatorSource loaded = load_operator(op);
  if (!x_range) return loaded;
  Json json = Json::parse(loaded.definition->text);
  // An expression's numbers have 64 bits, and its arithmetic here is floating.
  const auto spell = [](double x) {
    return std::abs(x) > 1e30 ? fmt::format("{:.0f} * 10 ** 30", x / 1e30) : fmt::format("{:.0f}", x);
  };
  for (Json& argument : json["args"]) {
    if (argument["name"] == "x" || argument["name"] == "k")
      argument["fill"] = {{"min", spell(x_range->first)}, {"max", spell(x_range->second)}};
  }
  loaded.definition = parse_definition(json.dump(), op);
  return loaded;
}

Problem Case::problem(const OperatorSource& source, const DeviceInfo& device) const {
  return problem_with_rows(*source.definition, device, shape, rows);
}

std::vector<Case> Table::of(Size size) const {
  std::vector<Case> chosen = cases;
  std::erase_if(chosen, [&](const Case& each) { return each.size != size; });
  return chosen;
}

std::vector<Case> all_cases(Size size) {
  std::vector<Case> all;
  for (const Table* table : all_tables()) std::ranges::move(table->of(size), std::back_inserter(all));
  return all;
}

std::vector<std::string> tuned_variants(const Case& each, const DeviceInfo& device) {
  const Json variants = Json::parse(each.source().definition->text).at("variants");
  std::vector<std::string> names;
  for (const auto& [name, variant] : variants.items()) {
    const Json targets = variant.value("targets", Json::array({device.target}));
    const auto is_device = [&](const Json& target) {
      return target == device.target || target == name_of(device.backend);
    };
    if (name != "plain" && takes(each, name) && std::ranges::any_of(targets, is_device))
      names.push_back(name);
  }
  return names;
}

bool takes(const Case& each, std::string_view variant) {
  const auto has = [&](std::string_view setting) { return each.shape.find(setting) != std::string::npos; };
  if (variant == each.not_for) return false;
  if (variant == "hopper_tall") return has("head_dim=64") || has("head_dim=72") || has("head_dim=80");
  if (variant == "hopper_many_heads") return has("heads=128") || (has("heads=40") && !has("fp8"));
  if (variant == "hopper_cluster") {  // a few sequences, or one in a wide table
    const int batch = std::stoi(each.shape.substr(each.shape.find('=') + 1));
    return batch == 1 || (batch < 10 && !has("context=4096 pages="));
  }
  if (each.op != "moe") return true;
  if (has("w_dtype=mxfp4") && has("a_dtype=fp8")) return variant != "hopper" && variant != "streaming";
  return variant != "scaled" && (variant != "streaming" || !has("w_dtype=") || has("a_dtype="));
}

std::string check_case(Rig& rig, const Case& each, const std::vector<std::string>& variants, int count,
                       const Edit& edit) {
  const OperatorSource op = each.source();
  const Problem problem = each.problem(op, rig.device().info());
  const Definition& definition = problem.definition();
  const int seed = static_cast<int>(each.shape.size() + rig.device().info().compute_units);
  std::vector<Config> configs;
  for (const std::string& variant : variants) {
    const auto drawn = sample_configs(problem, variant, count * sample_factor(), seed);
    if (drawn.empty() && each.rows != Rows::skewed)
      return fmt::format("{} {}: {} admits no config", each.op, each.shape, variant);
    std::ranges::move(whole_and_split(definition, drawn), std::back_inserter(configs));
  }
  if (configs.empty()) configs.push_back({definition.plain});

  const auto fault_with = [&](const Plan* prepare) -> std::string {
    Bench bench{rig.harness(), problem, prepare, each.rows == Rows::skewed};
    const Expected expected = float64_outputs(
        rig, bench, [&](HostTensors& tensors) { table_of(each.op).in_float64(problem, tensors); });
    for (const Config& config : configs) {
      if (const auto fault = bench.check(rig.plan(op, problem, config, edit), expected, true).fault)
        return fmt::format("{} {}: {}: {}", each.op, each.shape, describe(definition, config), *fault);
    }
    return "";
  };
  if (!definition.prepare) return fault_with(nullptr);
  for (const Config& data : data_sets(problem, *definition.prepare)) {
    const Plan prepare = rig.plan(op, problem, data, each.to_prepare);
    if (std::string fault = fault_with(&prepare); !fault.empty()) return fault;
  }
  return "";
}

}  // namespace tb::test
