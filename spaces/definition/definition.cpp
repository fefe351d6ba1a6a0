#include "spaces/definition/definition.hpp"

#include <algorithm>
#include <deque>
#include <nlohmann/json.hpp>

#include "spaces/definition/definition_reader.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/limits.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

// Names of operators, variants and options' values stand in keys, file names and command lines.
void check_plain_word(std::string_view word, const JsonPlace& place) {
  const auto fits = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.'; };
  if (word.empty() || !std::ranges::all_of(word, fits) || !parse_value(word).is_word()) {
    place.refuse(fmt::format("{} is not a word of letters, digits, _, - and .", quote(word)));
  }
}

class OperatorReader {
 public:
  explicit OperatorReader(const JsonPlace& root) : root_(root) {}

  Definition read(const std::map<std::string, std::string>& variant_files) {
    root_.allow({"$schema", "name", "dims", "options", "derived", "requirements", "require", "args", "flops",
                 "bytes", "reference", "variants", "prepare"});
    if (const auto schema = root_.find("$schema")) (void)schema->text();
    definition_.name = root_.at("name").text();
    check_plain_word(definition_.name, root_.at("name"));
    if (const auto description = root_.find("description")) definition_.description = description->text();
    for (std::size_t i = 0; i < fact_names.size(); ++i) {
      expressions_.scope().add_input(std::string(fact_names[i]), Op::global, i, {.is_word = i < 3});
    }
    read_options();
    read_dims();
    const auto args = spread_arguments();
    declare_arguments(args);
    rules_->macros = expressions_.read_derived(root_);
    rules_->require = expressions_.read_requirements(root_);
    for (std::size_t i = 0; i < args.size(); ++i) read_argument(args[i], definition_.args[i]);
    rules_->flops = expressions_.read(root_, "flops", Arithmetic::floating);
    rules_->bytes = expressions_.read(root_, "bytes", Arithmetic::floating);
    read_variants(variant_files);
    definition_.rules = rules_;
    return std::move(definition_);
  }

 private:
  void read_options() {
    const auto members = named_members(root_, "options");
    Scope earlier(rules_->program);
    for (const JsonPlace& json : members) {
      json.allow({"values", "default", "shorthand_for"});
      Option option{expressions_.new_name(json.key(), json), read_distinct_values(json.at("values"))};
      const auto values = json.items("values");
      option.is_flag = std::ranges::all_of(values, &JsonPlace::is_flag);
      for (const JsonPlace& value : values) {
        if (value.is_text()) check_plain_word(value.text(), value);
        if (!value.is_text() && !value.is_flag()) (void)value.integer();
      }
      rules_->options.push_back({upper_case(option.name), read_default(json, option, earlier)});
      const Term facts{.is_word = std::ranges::all_of(option.values, &Value::is_word)};
      earlier.add_input(option.name, Op::global, definition_.options.size(), facts);
      expressions_.scope().add_input(option.name, Op::global,
                                     Rules::first_option + definition_.options.size(), facts);
      definition_.options.push_back(std::move(option));
    }
    for (std::size_t i = 0; i < members.size(); ++i) {
      if (const auto target = members[i].find("shorthand_for")) read_shorthand(*target, i);
    }
  }

  static MaybeExpression read_default(const JsonPlace& json, const Option& option, const Scope& earlier) {
    const auto fallback = json.find("default");
    if (!fallback) return std::nullopt;
    if (fallback->is_object()) {
      fallback->allow({"expr"});
      return earlier.parse(fallback->at("expr").spelling(), fallback->place());
    }
    const Value value = fallback->value();
    if (std::ranges::count(option.values, value) == 0 && value != Value::word("fp8")) {
      fallback->refuse(fmt::format("{} is not among the values", quote(value.to_string())));
    }
    return earlier.parse(value.is_word() ? "'" + value.to_string() + "'" : value.to_string(),
                         fallback->place());
  }

  void read_shorthand(const JsonPlace& json, std::size_t index) {
    const auto& options = definition_.options;
    const auto target = find_named(options, json.text());
    if (!target) json.refuse(unknown_name("option", json.text(), names_of(options)));
    if (*target <= index) json.refuse("a shorthand stands for a later option");
    if (std::ranges::any_of(rules_->options,
                            [&](const OptionRules& other) { return other.shorthand_for == index; })) {
      json.refuse("an option that a shorthand stands for cannot be a shorthand itself");
    }
    for (const Value& value : options[*target].values) {
      if (std::ranges::count(options[index].values, value) == 0) {
        json.refuse(
            fmt::format("a shorthand needs every value of {}, and lacks {}", json.text(), value.to_string()));
      }
    }
    rules_->options[index].shorthand_for = target;
  }

  void read_dims() {
    rules_->first_dim = Rules::first_option + definition_.options.size();
    const auto items = bounded_items(root_.at("dims"), 0, max_list_entries);
    Scope dims_alone(rules_->program);
    for (const JsonPlace& json : items) {
      if (json.is_object()) json.allow({"name", "default", "canonical", "capacity"});
      Dim dim{expressions_.new_name(json.is_object() ? json.at("name").text() : json.text(), json)};
      const auto given = json.is_object() ? json.find("default") : std::nullopt;
      if (given && dim.fallback.emplace(given->integer()) < 0) given->refuse("a size cannot be negative");
      dim.capacity = json.is_object() && json.find("capacity");
      expressions_.scope().add_input(dim.name, Op::shape_global, rules_->first_dim + definition_.dims.size());
      dims_alone.add_input(dim.name, Op::global, definition_.dims.size());
      definition_.dims.push_back(std::move(dim));
    }
    for (std::size_t i = 0; i < items.size(); ++i) {
      for (const auto& [key, rules] :
           {std::pair{"canonical", &rules_->canonical}, {"capacity", &rules_->capacities}}) {
        if (const auto rule = items[i].is_object() ? items[i].find(key) : std::nullopt)
          rules->emplace_back(i, dims_alone.parse(rule->spelling(), rule->place()));
      }
    }
    rules_->first_stride = rules_->first_dim + definition_.dims.size();
  }

  // The operator's `args`, with one scalar for each dim in place of "...dims", and likewise "...strides".
  std::vector<JsonPlace> spread_arguments() {
    const auto written = bounded_items(root_.at("args"), 1, max_list_entries);
    std::vector<std::string> strides;
    for (const JsonPlace& json : written) {
      for (const JsonPlace& stride : json.items("strides")) strides.push_back(stride.text());
    }
    std::vector<JsonPlace> args;
    for (const JsonPlace& json : written) {
      const std::string& name = json.at("name").text();
      if (name != "...dims" && name != "...strides") {
        args.push_back(json);
        continue;
      }
      json.allow({"name", "type"});
      for (const std::string& each : name == "...dims" ? names_of(definition_.dims) : strides) {
        if (args.size() >= max_list_entries)
          json.refuse(fmt::format("more than the limit of {} arguments", max_list_entries));
        args.emplace_back(spread_.emplace_back(Json{{"name", each}, {"type", json.at("type").text()}}),
                          json.place());
      }
    }
    return args;
  }

  // Strides and alignments come into scope before the derived values, which may use them.
  void declare_arguments(const std::vector<JsonPlace>& args) {
    const auto declare = [&](std::string_view name, const JsonPlace& place, std::size_t slot) {
      expressions_.scope().add_input(expressions_.new_name(name, place), Op::shape_global, slot,
                                     {.on_layout = true});
    };
    for (const JsonPlace& json : args) {
      json.allow({"name", "type", "shape", "use", "strides", "when", "restrict", "in_place", "fill",
                  "tolerance", "value", "default"});
      Argument argument{.name = read_identifier(json.at("name")),
                        .is_tensor = json.find("shape").has_value()};
      if (find_named(definition_.args, argument.name)) {
        json.refuse(fmt::format("the name {} is already taken", quote(argument.name)));
      }
      if (argument.is_tensor) argument.rank = bounded_items(json.at("shape"), 1, max_rank).size();
      if (const auto strides = argument.is_tensor ? json.find("strides") : std::nullopt) {
        argument.first_stride = definition_.strides.size();
        for (const JsonPlace& name : bounded_items(*strides, argument.rank - 1, argument.rank - 1)) {
          declare(name.text(), name, rules_->first_stride + definition_.strides.size());
          definition_.strides.push_back(name.text());
        }
      }
      definition_.args.push_back(std::move(argument));
    }
    rules_->first_align = rules_->first_stride + definition_.strides.size();
    rules_->least_align = rules_->first_align + args.size();
    for (std::size_t i = 0; i < args.size(); ++i) {
      const Argument& argument = definition_.args[i];
      if (!argument.is_tensor) continue;
      declare(argument.name + "_align", args[i], rules_->first_align + i);
      const auto strides = definition_.strides.begin() + argument.first_stride.value_or(0);
      expressions_.scope().add_tensor(argument.name,
                                      {strides, strides + (argument.first_stride ? argument.rank - 1 : 0)});
    }
  }

  void read_argument(const JsonPlace& json, Argument& argument) {
    ArgumentRules rules{.type = expressions_.read_type(json.at("type")), .position = caller_count_};
    if (argument.is_tensor) {
      read_tensor(json, argument, rules);
    } else {
      read_scalar(json, argument, rules);
    }
    if (rules.type.on_layout || (rules.when && rules.when->on_layout) ||
        (rules.fallback && rules.fallback->on_layout) || std::ranges::any_of(rules.shape, &Term::on_layout)) {
      json.refuse("its type, shape, `when` and `default` cannot depend on strides or alignments");
    }
    if (argument.from_caller) ++caller_count_;
    rules_->args.push_back(std::move(rules));
  }

  void read_tensor(const JsonPlace& json, Argument& argument, ArgumentRules& rules) const {
    if (json.find("value")) json.refuse("a tensor has no \"value\"; \"fill\" sets its test data");
    if (json.find("default")) json.refuse("a tensor has no \"default\"; \"when\" makes it optional");
    argument.from_caller = true;
    const std::vector<std::string> uses{"in", "out", "inout"};
    const auto use = std::ranges::find(uses, json.at("use").text());
    if (use == uses.end()) json.at("use").refuse(unknown_name("use", json.at("use").text(), uses));
    argument.use = static_cast<Use>(use - uses.begin());
    rules.shape = expressions_.read_list(json.at("shape"), 1, max_rank);
    rules.when = expressions_.read(json, "when");
    for (const auto& [key, value] :
         {std::pair{"restrict", &rules.is_restrict}, {"in_place", &argument.in_place}}) {
      const auto flag = json.find(key);
      if (flag && !flag->is_flag()) flag->refuse("expected true or false");
      if (flag) *value = flag->value().truth();
    }
    argument.in_place = argument.in_place && !rules.is_restrict;
    if (const auto fill = json.find("fill"); fill && fill->is_text()) {
      argument.fill = fill->text();
      if (!is_python_function(argument.fill) && !argument.fill.ends_with(".npy"))
        fill->refuse(R"(expected FILE.npy, FILE.py:FUNCTION, or "min" and "max")");
      if (argument.use == Use::out) fill->refuse("an `out` tensor has no test data; it may be `inout`");
    } else if (fill) {
      fill->allow({"min", "max"});
      rules.fill_min = expressions_.read(*fill, "min", Arithmetic::floating);
      rules.fill_max = expressions_.read(*fill, "max", Arithmetic::floating);
    }
    if (const auto tolerance = json.find("tolerance")) {
      tolerance->allow({"relative", "absolute", "of_rms"});
      rules.relative = expressions_.read(*tolerance, "relative", Arithmetic::floating);
      rules.absolute = expressions_.read(*tolerance, "absolute", Arithmetic::floating);
      rules.of_rms = expressions_.read(*tolerance, "of_rms", Arithmetic::floating);
    }
  }

  void read_scalar(const JsonPlace& json, Argument& argument, ArgumentRules& rules) {
    for (const std::string_view key : {"use", "strides", "restrict", "in_place", "fill", "tolerance"}) {
      if (json.find(key))
        json.refuse(fmt::format("{} is for tensors, and this has no \"shape\"", quote(key)));
    }
    const auto derived = root_.find("derived");
    argument.from_caller =
        !find_named(definition_.dims, argument.name) &&
        std::ranges::count(definition_.strides, argument.name) == 0 &&
        !(derived && derived->find(argument.name) && expressions_.scope().has(argument.name));
    if (!argument.from_caller) {
      for (const std::string_view key : {"value", "default", "when"}) {
        if (!json.find(key)) continue;
        json.refuse(fmt::format("{} takes the value that it is named after, so it cannot have a {}",
                                quote(argument.name), quote(key)));
      }
      rules.value = expressions_.scope().parse(argument.name, json.place());
      return;
    }
    const auto type = parse_data_type(json.at("type").text());
    rules.exact_value = type && is_integer(*type);
    const Arithmetic arithmetic = rules.exact_value ? Arithmetic::exact : Arithmetic::floating;
    rules.when = expressions_.read(json, "when");
    rules.fallback = expressions_.read(json, "default", arithmetic);
    argument.has_default = rules.fallback.has_value();
    rules.value = json.find("value") ? expressions_.read(json, "value", arithmetic) : rules.fallback;
    if (!rules.value) {
      json.refuse(fmt::format(
          "{} is no dim, stride or derived value, so it needs a \"value\" to be tuned with, or a \"default\"",
          quote(argument.name)));
    }
  }

  void read_variants(const std::map<std::string, std::string>& files) {
    const auto add = [&](const JsonPlace& json) {
      const auto file = files.find(std::string(json.key()));
      read_variant(file == files.end() ? json : JsonPlace(json.json(), file->second), json.key(),
                   expressions_, definition_, *rules_);
    };
    const JsonPlace variants = root_.at("variants");
    for (const JsonPlace& json : variants.members()) {
      if (json.key() == "description" && json.is_text()) continue;
      check_plain_word(json.key(), json);
      if (json.key() == "prepare") json.refuse("\"prepare\" stands beside \"variants\", not among them");
      add(json);
    }
    const auto plain = definition_.find_variant("plain");
    if (!plain)
      variants.refuse("has no \"plain\"; every operator needs it, as the last resort for any shape");
    definition_.plain = definition_.reference = *plain;
    if (const auto name = root_.find("reference"); name && is_python_function(name->text())) {
      definition_.python_reference = name->text();
    } else if (name) {
      const auto reference = definition_.find_variant(name->text());
      if (!reference) name->refuse(unknown_name("variant", name->text(), names_of(definition_.variants)));
      definition_.reference = *reference;
    }
    if (const auto prepare = root_.find("prepare")) {
      definition_.prepare = definition_.variants.size();
      add(*prepare);
      const std::vector<Param>& params = definition_.variants.back().params;
      if (!params.empty() && (params.size() > 1 || params[0].values.size() > max_data_sets ||
                              find_named(rules_->variants.back().macros, params[0].name))) {
        prepare->refuse(fmt::format(
            "can have only one parameter, which is launch_only and has up to {} values", max_data_sets));
      }
    }
    if (definition_.variants[*plain].is_library() || definition_.variants[definition_.reference].is_library())
      variants.refuse("\"plain\" and the reference need a source, since a library may be missing");
    for (const std::size_t index : {*plain, definition_.reference, definition_.prepare.value_or(*plain)})
      rules_->variants[index].specializes = false;  // they serve every shape
  }

  const JsonPlace& root_;
  Definition definition_;
  std::shared_ptr<Rules> rules_ = std::make_shared<Rules>();
  ExpressionReader expressions_{rules_->program};
  std::deque<Json> spread_;
  std::size_t caller_count_ = 0;
};

}  // namespace

std::optional<std::size_t> Definition::find_variant(std::string_view variant_name) const {
  return find_named(variants, variant_name);
}

DefinitionPtr read_definition(const Json& json, std::string_view origin,
                              const std::map<std::string, std::string>& variant_files) {
  std::string text = json.dump();
  if (text.size() > max_definition_bytes) {
    reject("{}: is larger than the limit of {} MiB", origin, max_definition_bytes >> 20);
  }
  const JsonPlace root(json, origin);
  auto definition = std::make_shared<Definition>(OperatorReader(root).read(variant_files));
  definition->text = std::move(text);
  return definition;
}

DefinitionPtr parse_definition(std::string_view text, std::string_view origin) {
  return read_definition(parse_json(text, origin), origin);
}

bool extends(const Definition& newer, const Definition& older) {
  const auto opens = [](const auto& whole, const auto& start) {
    return std::ranges::mismatch(whole, start).in2 == start.end();
  };
  const auto call_of = [](const Definition& definition) {
    std::vector<std::tuple<std::string_view, std::size_t, Use>> call;
    for (const Argument& arg : definition.args) {
      if (arg.from_caller) call.emplace_back(arg.name, arg.rank, arg.use);
    }
    return call;
  };
  return opens(names_of(newer.dims), names_of(older.dims)) && opens(newer.strides, older.strides) &&
         opens(call_of(newer), call_of(older));
}

}  // namespace tb
