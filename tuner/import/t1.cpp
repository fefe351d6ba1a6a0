#include "tuner/import/t1.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "spaces/definition/definition_reader.hpp"
#include "spaces/expression/evaluator.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

// Splits at a separator where it stands outside all brackets and quotes.
std::vector<std::string_view> split_outermost(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> parts;
  int depth = 0;
  char quoted_by = 0;
  std::size_t start = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quoted_by != 0) {
      if (c == quoted_by) quoted_by = 0;
    } else if (c == '\'' || c == '"') {
      quoted_by = c;
    } else if (c == '(' || c == '[' || c == ')' || c == ']') {
      depth += c == '(' || c == '[' ? 1 : -1;
    } else if (depth == 0 && i >= start && text.substr(i).starts_with(separator)) {
      parts.push_back(trim(text.substr(start, i - start)));
      start = i + separator.size();
    }
  }
  parts.push_back(trim(text.substr(start)));
  return parts;
}

std::optional<std::string_view> between(std::string_view text, std::string_view opening, char closing) {
  if (!text.starts_with(opening) || !text.ends_with(closing)) return std::nullopt;
  return text.substr(opening.size(), text.size() - opening.size() - 1);
}

// T1 gives values as Python: lists, range(), list(), comprehensions, and sums of those.
class ValuesReader {
 public:
  explicit ValuesReader(const JsonPlace& json) : json_(json) {}

  std::vector<Value> sequence(std::string_view text, std::size_t depth = 0) {
    constexpr std::size_t deepest = 8;
    if (depth > deepest) json_.refuse("its lists nest too deeply");
    std::vector<Value> values;
    for (const std::string_view part : split_outermost(text, "+")) {
      const std::vector<Value> more = term(part, depth + 1);
      values.insert(values.end(), more.begin(), more.end());
    }
    return values;
  }

 private:
  std::vector<Value> term(std::string_view text, std::size_t depth) {
    if (const auto inner = between(text, "list(", ')')) return sequence(*inner, depth);
    if (const auto inner = between(text, "range(", ')')) return range(literals(*inner));
    const auto inner = text.starts_with('[') ? between(text, "[", ']') : between(text, "(", ')');
    if (!inner) json_.refuse(fmt::format("{} is not a list, a range or a comprehension", quote(text)));
    const auto halves = split_outermost(*inner, " for ");
    if (halves.size() > 2) json_.refuse("a comprehension can have only one `for`");
    return halves.size() == 1 ? literals(*inner) : comprehension(halves[0], halves[1], depth);
  }

  std::vector<Value> literals(std::string_view text) {
    std::vector<Value> values;
    for (const std::string_view item : split_outermost(text, ",")) {
      if (item.empty()) continue;
      count(1);
      NodePool program;
      const Expression expression = Scope(program).parse(item == "true"    ? "True"
                                                         : item == "false" ? "False"
                                                                           : item,
                                                         json_.place());
      values.push_back(Evaluator(program, nullptr, nullptr).value(expression));
    }
    return values;
  }

  std::vector<Value> range(const std::vector<Value>& args) {
    if (args.empty() || args.size() > 3 || !std::ranges::all_of(args, &Value::is_integer) ||
        (args.size() == 3 && !args[2].truth())) {
      json_.refuse("range takes one to three whole numbers, and a step that is not 0");
    }
    const std::int64_t stop = args[args.size() > 1 ? 1 : 0].integer();
    const std::int64_t step = args.size() == 3 ? args[2].integer() : 1;
    std::vector<Value> values;
    for (std::int64_t i = args.size() > 1 ? args[0].integer() : 0; step > 0 ? i < stop : i > stop;) {
      count(1);
      values.emplace_back(i);
      if (__builtin_add_overflow(i, step, &i)) break;
    }
    return values;
  }

  std::vector<Value> comprehension(std::string_view item, std::string_view clause, std::size_t depth) {
    const auto filtered = split_outermost(clause, " if ");
    const auto loop = split_outermost(filtered[0], " in ");
    if (loop.size() != 2 || filtered.size() > 2)
      json_.refuse("expected [VALUE for NAME in LIST if CONDITION]");
    NodePool program;
    Scope scope(program);
    scope.add_input(std::string(loop[0]), Op::param, 0);
    const Expression value = scope.parse(item, json_.place());
    const Expression keep = scope.parse(filtered.size() == 2 ? filtered[1] : "True", json_.place());
    std::vector<Value> values;
    for (const Value& variable : sequence(loop[1], depth)) {
      Evaluator evaluator(program, nullptr, &variable);
      if (evaluator.value(keep).truth()) values.push_back(evaluator.value(value));
    }
    return values;
  }

  void count(std::size_t values) {
    made_ += values;
    if (made_ > max_param_values)
      json_.refuse(fmt::format("more than the limit of {} values", max_param_values));
  }

  const JsonPlace& json_;
  std::size_t made_ = 0;
};

}  // namespace

bool is_t1(const Json& json) { return json.contains("ConfigurationSpace"); }

Json read_t1_space(const Json& json, std::string_view origin) {
  const JsonPlace space = JsonPlace(json, origin).at("ConfigurationSpace");
  Json params = Json::object();
  for (const JsonPlace& param : bounded_items(space.at("TuningParameters"), 0, max_params)) {
    const std::string& name = read_identifier(param.at("Name"));
    if (params.contains(name)) param.refuse(fmt::format("the name {} is already taken", quote(name)));
    const JsonPlace written = param.at("Values");
    Json& values = params[name] = written.is_list() ? written.json() : Json::array();
    if (written.is_list()) continue;
    std::set<std::pair<std::int64_t, std::int64_t>> seen;
    for (const Value& value : ValuesReader(written).sequence(written.text())) {
      if (seen.emplace(value.numerator(), value.denominator()).second) values.push_back(to_json(value));
    }
  }
  Json require = Json::array();
  for (const JsonPlace& condition : space.items("Conditions"))
    require.push_back(condition.at("Expression").text());
  return {{"params", std::move(params)}, {"require", std::move(require)}};
}

DefinitionPtr definition_of_space(Json space, std::string_view origin) {
  Json json = parse_json(
      R"({"name": "space", "dims": [], "args": [{"name": "unused", "type": "i32", "value": 0}]})", origin);
  space["source"] = "";
  space["launch"] = parse_json(R"([{"kernel": "none", "grid": [0], "block": [1]}])", origin);
  json["variants"]["plain"] = std::move(space);
  return read_definition(json, origin, {{"plain", std::string(origin)}});
}

}  // namespace tb
