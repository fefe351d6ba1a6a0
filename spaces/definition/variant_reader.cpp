#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "spaces/definition/config.hpp"
#include "spaces/definition/definition_reader.hpp"
#include "spaces/problem/launch.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/limits.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

std::vector<std::string> texts_of(const std::vector<JsonPlace>& items) {
  std::vector<std::string> texts;
  texts.reserve(items.size());
  for (const JsonPlace& item : items) texts.push_back(item.text());
  return texts;
}

class VariantReader {
 public:
  VariantReader(const JsonPlace& json, ExpressionReader& expressions, const Definition& definition,
                const Rules& operator_rules)
      : json_(json), expressions_(expressions), definition_(definition), operator_rules_(operator_rules) {}

  std::pair<Variant, VariantRules> read(std::string_view name) {
    if (json_.is_object() && json_.find("library")) return read_library(name);
    json_.allow({"source",      "object", "include",      "flags",     "targets",
                 "space",       "params", "launch_only",  "derived",   "requirements",
                 "require",     "align",  "coefficients", "cost",      "workspace",
                 "tensor_maps", "args",   "launch",       "constants", "do_not_specialize"});
    if (const auto space = json_.find("space")) space->refuse("expected the path of a T1 file");
    variant_.name = name;
    if (!json_.find("object")) variant_.source = json_.at("source").text();
    variant_.include = texts_of(json_.items("include"));
    read_flags();
    read_targets();
    read_params();
    read_object();
    std::ranges::move(expressions_.read_derived(json_), std::back_inserter(rules_.macros));
    check_macros();
    rules_.require = expressions_.read_requirements(json_);
    read_align();
    for (const JsonPlace& part : json_.items("workspace")) read_workspace(part);
    for (const JsonPlace& map : named_members(json_, "tensor_maps")) read_tensor_map(map);
    for (std::size_t i = 0; i < definition_.args.size(); ++i)
      rules_.args.push_back({Reference::Kind::argument, i});
    rules_.args = read_arguments(json_);
    for (const JsonPlace& step : bounded_items(json_.at("launch"), 1, max_list_entries)) read_step(step);
    for (const JsonPlace& constant : named_members(json_, "constants")) read_constant(constant);
    read_triton();
    read_coefficients();  // last, since nothing but the cost may see them or its steps
    read_cost();
    return {std::move(variant_), std::move(rules_)};
  }

 private:
  std::pair<Variant, VariantRules> read_library(std::string_view name) {
    json_.allow({"library", "targets", "derived", "requirements", "require"});
    const std::vector<std::string> known{"cublaslt", "hipblaslt", "rocblas"};
    variant_.name = name;
    variant_.library = json_.at("library").text();
    if (std::ranges::count(known, variant_.library) == 0)
      json_.at("library").refuse(unknown_name("library", variant_.library, known));
    read_targets();
    expressions_.read_derived(json_);
    rules_.require = expressions_.read_requirements(json_);
    read_align();
    Scope own = expressions_.scope().without_names();
    variant_.params = {{"ALGORITHM"}, {"WORKSPACE"}};
    own.add_input("ALGORITHM", Op::param, 0, {.is_word = true});
    own.add_input("WORKSPACE", Op::param, 1);
    rules_.macros.push_back({"ALGORITHM", own.parse("ALGORITHM", json_.place())});
    rules_.workspace.push_back({"workspace", own.parse("WORKSPACE", json_.place())});
    return {std::move(variant_), std::move(rules_)};
  }

  void read_object() {
    const auto object = json_.find("object");
    if (!object) return;
    for (const std::string_view key : {"source", "include", "flags"}) {
      if (json_.find(key))
        json_.refuse(fmt::format("has both \"object\" and {}; prebuilt code is not compiled", quote(key)));
    }
    if (rules_.targets.empty()) json_.refuse(R"(needs "targets", to say what its "object" was built for)");
    variant_.object = read_pattern(*object);
  }

  void read_constant(const JsonPlace& json) {
    if (variant_.is_triton()) json.refuse("a Triton kernel has no __constant__ arrays");
    const auto index = find_named(definition_.args, json.text());
    if (!index) json.refuse(unknown_name("tensor", json.text(), names_of(definition_.args)));
    const Argument& tensor = definition_.args[*index];
    if (!tensor.is_tensor || tensor.use != Use::in || tensor.first_stride)
      json.refuse(fmt::format("{} must be an `in` tensor without strides", quote(tensor.name)));
    variant_.constants.push_back(read_cpp_name(json.key(), json));
    rules_.constants.push_back({Reference::Kind::argument, *index});
  }

  static std::string read_cpp_name(std::string_view name, const JsonPlace& place) {
    const auto fits = [](unsigned char c) {
      return std::isalnum(c) != 0 ||
             std::string_view{"_:<>, *+-/%()"}.find(static_cast<char>(c)) != std::string::npos;
    };
    if (!is_identifier(name.substr(0, name.find_first_of(":< "))) || !std::ranges::all_of(name, fits))
      place.refuse(fmt::format("{} is not a name, such as scale or mine::scale<float, BLOCK>", quote(name)));
    return std::string{name};
  }

  void read_triton() {
    if (!variant_.is_triton()) {
      if (const auto list = json_.find("do_not_specialize")) list->refuse("is for Triton's kernels");
      return;
    }
    for (const std::string_view key : {"flags", "tensor_maps"}) {
      if (json_.find(key)) json_.refuse(fmt::format("has {}, which a Triton kernel cannot take", quote(key)));
    }
    if (rules_.targets.empty()) rules_.targets = {"cuda", "hip"};
    if (std::ranges::count(rules_.targets, "cpu") > 0) json_.at("targets").refuse("Triton needs a GPU");
    rules_.specializes = true;
    const auto known = names_of(rules_.computed, names_of(definition_.args));
    for (const JsonPlace& name : json_.items("do_not_specialize")) {
      if (std::ranges::count(known, name.text()) == 0)
        name.refuse(unknown_name("argument", name.text(), known));
      rules_.not_specialized.push_back(name.text());
    }
  }

  // Text in which {NAME} stands for a parameter that chooses the code.
  [[nodiscard]] const std::string& read_pattern(const JsonPlace& json) const {
    std::vector<std::pair<std::string, std::string>> blanks;
    for (const Param& param : variant_.params) {
      if (find_named(rules_.macros, param.name)) blanks.emplace_back(param.name, "");
    }
    if (json.text().empty() || fill_placeholders(json.text(), blanks).find('{') != std::string::npos)
      json.refuse("expected a name, in which each {NAME} is a parameter that is not launch_only");
    return json.text();
  }

  void read_flags() {
    const auto flags = json_.find("flags");
    if (!flags) return;
    if (flags->is_object()) flags->allow({"cpu", "cuda", "hip"});
    for (const Backend backend : {Backend::cpu, Backend::cuda, Backend::hip}) {
      variant_.flags[backend] =
          texts_of(flags->is_object() ? flags->items(name_of(backend)) : flags->items());
    }
  }

  void read_targets() {
    for (const JsonPlace& target : json_.items("targets")) {
      const std::string& name = rules_.targets.emplace_back(target.text());
      if (!parse_backend(name) && name.find_first_of("0123456789") == std::string::npos) {
        target.refuse(unknown_name("target", name, {"cpu", "cuda", "hip"}));
      }
    }
  }

  void read_params() {
    const auto launch_only = texts_of(json_.items("launch_only"));
    double combinations = 1;
    for (const JsonPlace& json : named_members(json_, "params")) {
      if (variant_.params.size() == max_params) {
        json.refuse(fmt::format("more than the limit of {} parameters", max_params));
      }
      Param param{expressions_.new_name(json.key(), json), read_distinct_values(json)};
      expressions_.scope().add_input(param.name, Op::param, variant_.params.size(),
                                     {.is_word = std::ranges::all_of(param.values, &Value::is_word)});
      if (std::ranges::count(launch_only, param.name) == 0) {
        rules_.macros.push_back({param.name, expressions_.scope().parse(param.name, json.place())});
      }
      combinations *= static_cast<double>(param.values.size());
      if (combinations > max_combinations) {
        json.refuse(
            fmt::format("the parameters have more than the limit of {} combinations", max_combinations));
      }
      variant_.params.push_back(std::move(param));
    }
    for (const JsonPlace& name : json_.items("launch_only")) {
      if (!find_named(variant_.params, name.text())) {
        name.refuse(unknown_name("parameter", name.text(), names_of(variant_.params)));
      }
    }
  }

  void check_macros() const {
    for (const OptionRules& option : operator_rules_.options) {
      if (find_named(rules_.macros, option.macro) || find_named(operator_rules_.macros, option.macro)) {
        json_.refuse(fmt::format("the macro {} is already an option's", option.macro));
      }
    }
  }

  void read_align() {
    const auto json = json_.find("align");
    const std::int64_t align = json                                                     ? json->integer()
                               : variant_.name == "plain" || variant_.name == "prepare" ? 1
                                                                                        : 16;
    if (align < 1 || 16 % align != 0) json->refuse("expected 1, 2, 4, 8 or 16");
    rules_.align = align;
    if (align == 1) return;
    Scope inner = expressions_.scope().without_names();
    inner.add_input("alignment", Op::shape_global, operator_rules_.least_align, {.on_layout = true});
    rules_.require.insert(rules_.require.begin(),
                          {inner.parse(fmt::format("alignment >= {}", align), json_.place()),
                           fmt::format("every tensor's address must be a multiple of {} bytes", align)});
  }

  void read_coefficients() {
    Scope on_target = expressions_.scope().without_names();
    on_target.add_input("arch", Op::global, std::ranges::find(fact_names, "arch") - fact_names.begin(),
                        {.is_word = true});
    const auto number = [](const JsonPlace& json) {
      if (!json.json().is_number()) json.refuse("expected a number");
      return json.spelling();
    };
    const auto coefficients = named_members(json_, "coefficients");
    std::map<std::string, std::size_t> values_for;
    for (const JsonPlace& json : coefficients) {
      std::string text;
      for (const JsonPlace& value : json.is_object() ? json.members() : std::vector<JsonPlace>{}) {
        if (value.key() == "default" || value.key() == "description") continue;
        if (value.key().find_first_of("0123456789") == std::string::npos ||
            value.key().find('\'') != std::string::npos)
          value.refuse("expected \"default\", or a target such as gfx942");
        text += fmt::format("{} if arch == '{}' else ", number(value), value.key());
        if (++values_for[std::string{value.key()}] == coefficients.size())
          variant_.fitted_targets.emplace_back(value.key());
      }
      text += number(json.is_object() ? json.at("default") : json);
      expressions_.scope().add_derived(expressions_.new_name(json.key(), json),
                                       on_target.parse(text, json.place(), Arithmetic::floating),
                                       Arithmetic::floating);
    }
  }

  void read_cost() {
    const auto cost = json_.find("cost");
    if (cost && !cost->is_object()) rules_.cost = expressions_.read(*cost, Arithmetic::floating);
    if (!cost || !cost->is_object()) return;
    for (const JsonPlace& step : named_members(json_, "cost")) {
      rules_.cost = expressions_.read(step, Arithmetic::floating);
      expressions_.scope().add_derived(expressions_.new_name(step.key(), step), *rules_.cost,
                                       Arithmetic::floating);
    }
  }

  [[nodiscard]] std::optional<Reference> find_reference(std::string_view name) const {
    if (const auto i = find_named(definition_.args, name)) return Reference{Reference::Kind::argument, *i};
    if (const auto i = find_named(rules_.workspace, name)) return Reference{Reference::Kind::workspace, *i};
    if (const auto i = find_named(rules_.tensor_maps, name))
      return Reference{Reference::Kind::tensor_map, *i};
    return std::nullopt;
  }

  [[nodiscard]] std::string new_reference(std::string_view name, const JsonPlace& place) const {
    if (!is_identifier(name))
      place.refuse(fmt::format("{} is not a name: use letters, digits and _", quote(name)));
    if (find_reference(name)) place.refuse(fmt::format("the name {} is already taken", quote(name)));
    return std::string(name);
  }

  void read_workspace(const JsonPlace& json) {
    json.allow({"name", "type", "bytes", "zeroed"});
    if (rules_.workspace.size() == max_kernel_arguments) {
      json.refuse(fmt::format("more than the limit of {} workspace parts", max_kernel_arguments));
    }
    rules_.workspace.push_back({new_reference(json.at("name").text(), json),
                                expressions_.read(json.at("bytes")), expressions_.read(json, "zeroed")});
    if (const auto type = json.find("type")) rules_.workspace.back().type = expressions_.read_type(*type);
  }

  void read_tensor_map(const JsonPlace& json) {
    json.allow({"tensor", "type", "dims", "strides", "box", "swizzle", "l2_promotion", "when"});
    if (rules_.tensor_maps.size() == max_tensor_maps) {
      json.refuse(fmt::format("more than the limit of {} tensor maps", max_tensor_maps));
    }
    const JsonPlace name = json.at("tensor");
    const auto tensor = find_reference(name.text());
    if (!tensor)
      name.refuse(
          unknown_name("tensor", name.text(), names_of(rules_.workspace, names_of(definition_.args))));
    const bool in_workspace = tensor->kind == Reference::Kind::workspace;
    if (!in_workspace &&
        (tensor->kind != Reference::Kind::argument || !definition_.args[tensor->index].is_tensor)) {
      name.refuse(fmt::format("{} is not a tensor or a workspace part", quote(name.text())));
    }
    TensorMapRules map{new_reference(json.key(), json), *tensor};
    if (in_workspace || json.find("type")) map.type = expressions_.read_type(json.at("type"));
    map.dims = expressions_.read_list(json.at("dims"), 1, TensorMap{}.dims.size());
    const std::size_t rank = map.dims.size();
    if (rank > 1 || json.find("strides"))
      map.strides = expressions_.read_list(json.at("strides"), rank - 1, rank - 1);
    map.box = expressions_.read_list(json.at("box"), rank, rank);
    map.swizzle = expressions_.read(json, "swizzle");
    map.l2_promotion = expressions_.read(json, "l2_promotion");
    map.when = expressions_.read(json, "when");
    rules_.tensor_maps.push_back(std::move(map));
  }

  void read_step(const JsonPlace& json) {
    json.allow({"kernel", "grid", "block", "shared", "cluster", "overlap", "when", "args"});
    const JsonPlace name = json.at("kernel");
    const std::string kernel = variant_.is_triton()      ? read_identifier(name)
                               : variant_.object.empty() ? read_cpp_name(name.text(), name)
                                                         : read_pattern(name);
    auto& kernels = variant_.kernels;
    StepRules step{static_cast<std::size_t>(std::ranges::find(kernels, kernel) - kernels.begin())};
    if (variant_.is_triton()) step.kernel = kernels.size();  // it is compiled for the step's arguments
    if (step.kernel == kernels.size()) kernels.push_back(kernel);
    step.grid = expressions_.read_list(json.at("grid"), 1, 3);
    if (!variant_.is_triton()) step.block = expressions_.read_list(json.at("block"), 1, 3);
    for (const std::string_view key : {"block", "shared", "cluster"}) {
      if (variant_.is_triton() && json.find(key))
        json.at(key).refuse("comes from Triton's compiler; make num_warps or num_ctas a parameter");
    }
    if (const auto cluster = json.find("cluster")) step.cluster = expressions_.read_list(*cluster, 1, 3);
    step.shared = expressions_.read(json, "shared");
    step.overlap = expressions_.read(json, "overlap");
    step.when = expressions_.read(json, "when");
    if (const auto args = json.find("args"); args && args->is_object()) {
      read_packed_arguments(json, step);
    } else {
      step.args = read_arguments(json);
    }
    if (step.args.size() > max_kernel_arguments) {
      json.refuse(fmt::format("more than the limit of {} arguments", max_kernel_arguments));
    }
    rules_.steps.push_back(std::move(step));
  }

  void read_packed_arguments(const JsonPlace& json, StepRules& step) {
    if (variant_.object.empty()) json.at("args").refuse("expected a list; only prebuilt code takes offsets");
    for (const JsonPlace& arg : named_members(json, "args")) {
      const auto offset = parse_number(arg.key());
      if (!offset || !offset->is_integer() || offset->integer() < 0 ||
          std::cmp_greater_equal(offset->integer(), max_packed_bytes))
        arg.refuse(fmt::format("expected an offset in bytes, below {}", max_packed_bytes));
      step.offsets.push_back(static_cast<std::uint32_t>(offset->integer()));
      step.args.push_back(read_argument(arg));
    }
  }

  // Of the variant, where "..." stands for the operator's, or of a step, where it stands for the variant's.
  std::vector<Reference> read_arguments(const JsonPlace& parent) {
    const auto list = parent.find("args");
    if (!list) return rules_.args;
    std::vector<Reference> args;
    for (const JsonPlace& json : list->items()) {
      if (json.is_text() && json.text() == "...") {
        args.insert(args.end(), rules_.args.begin(), rules_.args.end());
      } else {
        args.push_back(read_argument(json));
      }
      if (args.size() > max_kernel_arguments)
        parent.refuse(fmt::format("more than the limit of {} arguments", max_kernel_arguments));
    }
    return args;
  }

  Reference read_argument(const JsonPlace& json) {
    if (json.is_text() && is_identifier(json.text())) {
      if (const auto named = find_reference(json.text())) return *named;
      if (!expressions_.scope().has(json.text()) && json.text() != "True" && json.text() != "False") {
        const auto known =
            names_of(definition_.args, names_of(rules_.workspace, expressions_.scope().names()));
        json.refuse(unknown_name("name", json.text(), names_of(rules_.tensor_maps, known)));
      }
    }
    if (json.is_object()) {
      json.allow({"name", "type", "value"});
      const auto name = json.find("name");
      rules_.computed.push_back({name ? read_identifier(*name) : "", expressions_.read_type(json.at("type")),
                                 expressions_.read(name && !json.find("value") ? *name : json.at("value"))});
    } else {
      rules_.computed.push_back({json.is_text() && is_identifier(json.text()) ? json.text() : "",
                                 expressions_.scope().parse("'i64'", json.place()), expressions_.read(json)});
    }
    return {Reference::Kind::computed, rules_.computed.size() - 1};
  }

  const JsonPlace& json_;
  ExpressionReader& expressions_;
  const Definition& definition_;
  const Rules& operator_rules_;
  Variant variant_;
  VariantRules rules_;
};

}  // namespace

void read_variant(const JsonPlace& json, std::string_view name, ExpressionReader expressions,
                  Definition& definition, Rules& rules) {
  auto [variant, variant_rules] = VariantReader(json, expressions, definition, rules).read(name);
  definition.variants.push_back(std::move(variant));
  rules.variants.push_back(std::move(variant_rules));
}

}  // namespace tb
