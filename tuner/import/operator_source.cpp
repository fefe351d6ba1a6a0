#include "tuner/import/operator_source.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "spaces/definition/definition_reader.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/limits.hpp"
#include "spaces/support/text.hpp"
#include "tuner/files.hpp"
#include "tuner/import/fitted_costs.hpp"
#include "tuner/import/t1.hpp"

namespace tb {
namespace {

namespace fs = std::filesystem;

fs::path built_in_path(const std::string& name) {
  return fs::path("spaces/operators") / name / (name + ".json");
}

Json read_json(const fs::path& path, bool built_in) {
  if (!built_in) return parse_json(read_file(path, max_definition_bytes), path.string());
  const auto text = find_embedded(path);
  if (!text) reject("{}: is not among the built-in files", path.string());
  return parse_json(*text, path.string());
}

// Paths in a variant's own file are relative to that file, and must become relative to the definition.
void rebase_paths(Json& variant, const fs::path& folder) {
  if (!variant.is_object() || folder.empty()) return;
  const auto rebase = [&](Json& path) {
    if (path.is_string() && !path.get<std::string>().starts_with(built_in_prefix))
      path = (folder / path.get<std::string>()).lexically_normal().string();
  };
  if (variant.contains("source")) rebase(variant["source"]);
  if (variant.contains("object")) rebase(variant["object"]);
  if (variant.contains("include")) std::ranges::for_each(variant["include"], rebase);
}

// Likewise for the Python reference and the test data of an operator that another extends.
void rebase_user_data(Json& definition, const fs::path& folder) {
  const auto rebase = [&](Json& path) {
    path = (folder / path.get<std::string>()).lexically_normal().string();
  };
  if (definition.contains("reference") && definition["reference"].is_string() &&
      is_python_function(definition["reference"].get<std::string>()))
    rebase(definition["reference"]);
  if (!definition.contains("args")) return;
  for (Json& argument : definition["args"]) {
    if (argument.contains("fill") && argument["fill"].is_string()) rebase(argument["fill"]);
  }
}

// A T1 file's parameters and conditions join the variant's own.
void inline_space(Json& variant, const Json& space, const std::string& origin) {
  definition_of_space(space, origin);  // so that a mistake in it is reported with its own file
  variant.erase("space");
  Json& params = variant["params"];
  for (const auto& [name, values] : space["params"].items()) {
    if (params.contains(name)) reject("{}: {} is also among the variant's own params", origin, quote(name));
    if (params.is_null() || params.is_object()) params[name] = values;
  }
  Json& require = variant["require"];
  for (const Json& condition : space["require"]) {
    if (require.is_null() || require.is_array()) require.push_back(condition);
  }
}

template <class Visit>
void for_each_variant(Json& definition, const Visit& visit) {
  if (definition.contains("variants") && definition["variants"].is_object()) {
    for (const auto& member : definition["variants"].items()) {
      if (member.key() != "description") visit(member.key(), member.value());
    }
  }
  if (definition.contains("prepare")) visit("prepare", definition["prepare"]);
}

// An object in place of the list of a base's arguments changes those that it names.
void change_arguments(Json& base, Json& patch) {
  if (!patch.contains("args") || !patch["args"].is_object() || !base.contains("args") ||
      !base["args"].is_array())
    return;
  for (const auto& change : patch["args"].items()) {
    const auto is_named = [&](const Json& argument) {
      return argument.contains("name") && argument["name"] == change.key();
    };
    const auto argument = std::find_if(base["args"].begin(), base["args"].end(), is_named);
    if (argument == base["args"].end())
      reject("\"args\" changes {}, which is no argument of what it extends", quote(change.key()));
    argument->merge_patch(change.value());
  }
  patch.erase("args");
}

// Replaces every name of another file with that file's content. Paths stay relative to `folder`.
struct Inliner {
  static constexpr int most_bases = 256;  // which also ends a cycle

  void inline_operator(Json& json, const fs::path& folder) {
    for_each_variant(json, [&](const std::string& name, Json& variant) {
      if (variant.is_string()) {
        variant_files[name] = folder / variant.get<std::string>();
        variant = read_variant(folder, variant.get<std::string>());
      }
      inline_variant(variant, folder);
    });
    lay_over_bases(json, folder, [&](const fs::path& relative) {
      if (std::error_code error;
          !built_in && is_identifier(relative.string()) && !fs::is_regular_file(folder / relative, error))
        return read_built_in(relative);
      Json base = read_json(folder / relative, built_in);
      inline_operator(base, folder / relative.parent_path());
      for_each_variant(
          base, [&](const std::string&, Json& variant) { rebase_paths(variant, relative.parent_path()); });
      rebase_user_data(base, relative.parent_path());
      return base;
    });
  }

  static Json read_built_in(const std::string& name) {
    const fs::path path = built_in_path(name);
    if (!find_embedded(path)) reject("\"extends\": {}", unknown_name("operator", name, built_in_operators()));
    Json json = read_json(path, true);
    Inliner{true}.inline_operator(json, path.parent_path());
    for_each_variant(json, [&](const std::string&, Json& variant) {
      rebase_paths(variant, path.parent_path());
      const auto mark = [](Json& file) { file = std::string{built_in_prefix} + file.get<std::string>(); };
      if (variant.contains("source")) mark(variant["source"]);
      if (variant.contains("include")) std::ranges::for_each(variant["include"], mark);
    });
    return json;
  }

  void inline_variant(Json& variant, const fs::path& folder) {
    lay_over_bases(variant, folder, [&](const fs::path& relative) { return read_variant(folder, relative); });
    if (!variant.contains("space") || !variant["space"].is_string()) return;
    const fs::path file = folder / variant["space"].get<std::string>();
    inline_space(variant, read_t1_space(read_json(file, built_in), file.string()), file.string());
  }

  Json read_variant(const fs::path& folder, const fs::path& relative) {
    Json variant = read_json(folder / relative, built_in);
    inline_variant(variant, folder / relative.parent_path());
    rebase_paths(variant, relative.parent_path());
    return variant;
  }

  void lay_over_bases(Json& json, const fs::path& folder, const std::function<Json(const fs::path&)>& read) {
    if (!json.contains("extends")) return;
    Json merged;
    for (const Json& path : json["extends"].is_array() ? json["extends"] : Json::array({json["extends"]})) {
      if (!path.is_string())
        reject("\"extends\" has {}; expected the path of a file, or a list of them", path.dump());
      if (++bases > most_bases) {
        reject("{}: extends itself, or is past the limit of {} extended files",
               (folder / path.get<std::string>()).lexically_normal().string(), most_bases);
      }
      merged.merge_patch(read(path.get<std::string>()));
    }
    json.erase("extends");
    change_arguments(merged, json);
    merged.merge_patch(json);
    json = std::move(merged);
  }

  bool built_in = false;
  std::map<std::string, std::string> variant_files{};
  int bases = 0;
};

}  // namespace

std::vector<std::string> built_in_operators() {
  std::vector<std::string> names;
  for (const EmbeddedFile& file : embedded_files()) {
    const std::string name = fs::path(file.path).stem();
    if (built_in_path(name) == file.path) names.push_back(name);
  }
  return names;
}

OperatorSource load_operator(const std::string& name_or_path) {
  const bool is_name = is_identifier(name_or_path);
  const bool built_in = is_name && find_embedded(built_in_path(name_or_path));
  std::error_code ignored;
  if (is_name && !built_in && !fs::is_regular_file(name_or_path, ignored)) {
    reject("{} (`tune ops` lists them; your own is named by its file)",
           unknown_name("operator", name_or_path, built_in_operators()));
  }
  const fs::path path = built_in ? built_in_path(name_or_path) : fs::path(name_or_path);
  Json json = read_json(path, built_in);
  if (is_t1(json)) {
    reject("{}: is a T1 file: name it as a variant's \"space\", or count its configs with `tune space`",
           path.string());
  }

  Inliner inliner{built_in};
  inliner.inline_operator(json, path.parent_path());
  add_fitted_costs(json);
  return {read_definition(json, path.string(), inliner.variant_files), path.parent_path(), built_in};
}

}  // namespace tb
