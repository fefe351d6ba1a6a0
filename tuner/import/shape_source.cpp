#include "tuner/import/shape_source.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "spaces/problem/problem.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/limits.hpp"
#include "spaces/support/text.hpp"
#include "tuner/files.hpp"
#include "tuner/import/engine_shapes.hpp"
#include "tuner/import/readers.hpp"
#include "tuner/import/t1.hpp"

namespace tb {
namespace {

namespace fs = std::filesystem;

std::string identity_of(const ShapeEntry& entry) {
  std::vector<std::string> parts;
  parts.reserve(entry.settings.size());
  for (const auto& [name, value] : entry.settings) parts.push_back(name + '=' + value.to_string());
  std::ranges::sort(parts);
  std::string identity = entry.op + '\n' + entry.unsupported;
  for (const std::string& part : parts) identity += '\n' + part;
  if (entry.range) identity += fmt::format("\n{} to {}", entry.range->dim, entry.range->to);
  return identity;
}

// A log can open with a bracket too: "[rank 0] ...".
bool looks_like_json(std::string_view text) {
  text = trim(text);
  const std::string_view next = trim(text.substr(1));
  if (text.starts_with('[')) return next.starts_with('{') || next.starts_with(']') || next.starts_with('/');
  return text.starts_with('{') && (next.starts_with('"') || next.starts_with('}') || next.starts_with('/'));
}

// Tunebook's own files are strict JSON, and a model's config is whatever Python writes and reads.
Json parse_shapes_or_model(std::string_view text, const std::string& name) {
  try {
    return parse_json(text, name);
  } catch (const Error&) {
    Json json = parse_json(text, name, JsonDialect::python);
    if (!is_model_config(json)) throw;
    return json;
  }
}

// A model's folder stands for its config.
std::string file_in(const std::string& name) {
  std::error_code ignored;
  const fs::path config = fs::path(name) / "config.json";
  return fs::exists(config, ignored) ? config.string() : name;
}

std::string load(const std::string& name, ShapeCollector& shapes) {
  std::error_code ignored;
  if (fs::path(name).has_parent_path() || (fs::exists(name, ignored) && !fs::is_directory(name, ignored))) {
    return read_file(name);
  }
  const fs::path folder = "spaces/shapes";
  std::vector<std::string> bundled;
  for (const EmbeddedFile& file : embedded_files()) {
    const fs::path path = file.path;
    if (path.parent_path() != folder) continue;
    bundled.push_back(path.filename());
    if (path.filename() != name && path.stem() != name) continue;
    shapes.note(fmt::format("{} is no file here, so it is the bundled list", name));
    return std::string(file.content);
  }
  reject("{}: is not a file, and not a bundled list ({})", name, join_words(bundled, "or"));
}

}  // namespace

void ShapeCollector::expect(double rows, std::string_view place) const {
  if (rows > max_shapes || static_cast<double>(rows_) + rows > max_shape_rows) {
    reject("{}: more than the limit of {} shapes", place, max_shapes);
  }
}

void ShapeCollector::add(ShapeEntry entry) {
  if (++rows_ > max_shape_rows) reject("{}: more than the limit of {} rows", entry.place, max_shape_rows);
  if (!entry.note.empty()) note(std::exchange(entry.note, {}));
  const auto [found, is_new] = positions_.try_emplace(identity_of(entry), list_.entries.size());
  if (is_new) {
    expect(static_cast<double>(positions_.size()), entry.place);
    list_.entries.push_back(std::move(entry));
    return;
  }
  ShapeEntry& first = list_.entries[found->second];
  first.calls += entry.calls;
  std::ranges::copy(entry.in_chains, std::back_inserter(first.in_chains));
  if (first.name.empty()) first.name = std::move(entry.name);
}

void ShapeCollector::note(std::string text) {
  if (std::ranges::count(list_.notes, text) == 0) list_.notes.push_back(std::move(text));
}

std::string ShapeFile::place(std::size_t line) const { return fmt::format("{}: line {}", name, line); }

void reject_kind(const ShapeFile& file, std::string_view lack) {
  reject(
      "{}: {}; shapes are read from uncompressed JSON lists of shapes, models' configs and folders, CSV "
      "tables, "
      "logs of TunableOp, hipBLASLt and rocBLAS, and databases",
      file.name, lack);
}

bool read_shape_text(std::string_view text, const ShapeFile& file) {
  text = without_byte_order_mark(text, file.name);
  if (trim(text).empty()) reject("{}: is empty", file.name);
  if (!looks_like_json(text)) {
    if (is_gzipped(text)) reject_kind(file, "is compressed");
    if (read_log(text, file) || read_shape_table(text, file)) return false;
    if (!lower_case(file.name).ends_with(".json"))
      reject_kind(file, "has no CSV header with m, n and k, and no logged calls");
  }
  const Json json = parse_shapes_or_model(text, file.name);
  if (is_t1(json))
    reject("{}: is a T1 search space, not shapes; name it as a variant's \"space\"", file.name);
  const bool is_model = is_model_config(json);
  (is_model ? read_model_config : read_shape_json)(json, file);
  return is_model;
}

void use_capacities(const Definition& definition, Settings& settings) {
  std::vector<std::int64_t> dims;  // make_shape says what is wrong with those that are missing or no numbers
  for (const Dim& dim : definition.dims) {
    const auto given = std::ranges::find(settings, dim.name, &Settings::value_type::first);
    const bool is_size = given != settings.end() && given->second.is_integer();
    dims.push_back(is_size ? given->second.integer() : dim.fallback.value_or(0));
  }
  dims = with_capacities(definition, std::move(dims));
  for (std::size_t index = 0; index < dims.size(); ++index) {
    const Dim& dim = definition.dims[index];
    if (!dim.capacity) continue;
    std::erase_if(settings, [&](const auto& setting) { return setting.first == dim.name; });
    settings.emplace_back(dim.name, dims[index]);
  }
}

// The CPU has both 8-bit floats, so only the device can object later.
std::string objection_to(const Definition& definition, const Settings& settings) {
  const DeviceInfo cpu;
  try {
    const Problem legal(definition, cpu, make_shape(definition, settings, cpu.fp8()));
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

std::vector<Settings> read_shape_words(const std::vector<std::string>& words) {
  std::vector<Settings> lists;  // one for each name
  for (const std::string& word : words) {
    for (const std::string_view item : split(word, " \t\r\n")) {
      for (bool is_first = true; const std::string_view part : split(item, ",")) {
        if (std::exchange(is_first, false) || part.find('=') != std::string_view::npos) {
          lists.push_back(parse_settings(part));
        } else {
          lists.back().emplace_back(std::string{lists.back().front().first}, parse_value(part));
          if (part.size() == 3 && part.starts_with('0'))
            reject("{}: write numbers without commas", quote(item));
        }
      }
    }
  }
  std::vector<Settings> shapes(lists.empty() ? 0 : 1);
  for (const Settings& list : lists) {
    if (shapes.size() * list.size() > max_shapes)
      reject("the command line: more than the limit of {} shapes", max_shapes);
    for (const Settings& shape : std::exchange(shapes, {})) {
      for (const auto& setting : list) shapes.emplace_back(shape).push_back(setting);
    }
  }
  return shapes;
}

ShapeList read_shapes(const ShapeQuery& query) {
  for (const std::int64_t tokens : query.tokens) {
    if (tokens < 0 || tokens > std::int64_t{1} << 32)
      reject("--tokens has {}, which is no count of tokens", tokens);
  }
  check_engine(query);
  ShapeCollector shapes;
  bool has_model = false;
  for (const std::string& given : query.files) {
    const std::string name = file_in(given);
    if (query.read_database != nullptr && is_database(name)) {
      query.read_database({name, query, shapes});
    } else {
      has_model |= read_shape_text(load(name, shapes), {name, query, shapes});
    }
  }
  if (shapes.rows() == 0 && !query.files.empty()) reject("{}: no shapes are listed", join_words(query.files));
  if (!has_model && (query.tp || !query.tokens.empty())) {
    shapes.note("--tp and --tokens change nothing here: they apply to a model's config.json");
  }
  if (!has_model && query.block_size)
    shapes.note("--block-size changes nothing here: it applies to a model's config.json");
  return shapes.finish();
}

}  // namespace tb
