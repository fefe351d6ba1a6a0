// A call in the log of hipBLASLt or rocBLAS. Both forms become the same
// fields, in BLAS's column-major terms:
//
//   hipblaslt-bench -m 1280 -n 1 -k 5120 --transA T --transB N --a_type bf16_r ...
//   - { function: matmul, M: 6144, N: 512, K: 4096, transA: T, ..., call_count: 32 }
#include <yaml-cpp/yaml.h>

#include <map>

#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/import/gemm_row.hpp"
#include "tuner/import/readers.hpp"

namespace tb {
namespace {

class Call {
 public:
  Call(std::string place, std::string_view default_type)
      : place_(std::move(place)), default_type_(default_type) {}

  void set(std::string_view name, std::string_view value) {
    if (name == "m" && fields_.contains(name)) reject("{}: holds parts of two calls", place_);
    fields_[lower_case(name)] = value;
  }

  [[nodiscard]] std::string_view get(std::initializer_list<const char*> names,
                                     std::string_view fallback = "") const {
    for (const char* name : names) {
      if (const auto found = fields_.find(name); found != fields_.end()) return found->second;
    }
    return fallback;
  }

  [[nodiscard]] std::optional<ShapeEntry> entry() const {
    const std::string name = lower_case(get({"f", "function", "rocblas_function"}));
    if (name.empty() && get({"m", "sizem", "n", "sizen"}).empty()) return std::nullopt;
    if (!get({"api_method"}).empty() && get({"d_type", "r", "precision"}).empty())
      reject("{}: is cut off before its types", place_);
    ShapeEntry entry{.calls = read_calls(get({"call_count"}, "1"), place_), .place = place_};
    if (name.empty() || name.find("gemm") != std::string::npos || name.find("matmul") != std::string::npos) {
      return gemm_entry(gemm_row(name), std::move(entry));
    }
    entry.op = name;
    entry.unsupported = no_such_operator(quote(name));
    for (const char* size : {"m", "n", "k"}) {
      if (!get({size}).empty()) entry.settings.emplace_back(size, parse_value(get({size})));
    }
    return entry;
  }

 private:
  // A mode such as --scaleA is a flag in some releases, and a number or a word in others.
  [[nodiscard]] std::string mode(std::initializer_list<const char*> names) const {
    const std::string value = lower_case(get(names));
    return value == "false" || value == "0" || value == "none" ? "" : value == "true" ? "1" : value;
  }

  [[nodiscard]] std::string precision(std::string_view function) const {
    static const std::map<std::string_view, std::string> letters{
        {"h", "f16"}, {"s", "f32"}, {"d", "f64"}, {"c", "f32_c"}, {"z", "f64_c"}};
    const bool typed_name = function.starts_with("rocblas_") && function.find("gemm") == 9;
    const std::string_view written =
        get({"r", "precision"}, typed_name ? function.substr(8, 1) : default_type_);
    const auto letter = letters.find(written);
    return letter != letters.end() ? letter->second : std::string(written);
  }

  [[nodiscard]] GemmRow gemm_row(std::string_view function) const {
    GemmRow row{read_size(get({"m", "sizem"}), "m", place_), read_size(get({"n", "sizen"}), "n", place_),
                read_size(get({"k", "sizek"}), "k", place_),
                read_size(get({"batch_count", "batch"}, "1"), "batch_count", place_)};
    const std::string type = precision(function);
    row.a_type = get({"a_type"}, type);
    row.b_type = get({"b_type"}, row.a_type);
    row.out_type = get({"d_type", "c_type"}, get({"r", "precision"}).empty() ? row.a_type : type);
    if (get({"compute_type"}).find("xf32") != std::string_view::npos) row.a_type = row.b_type = "tf32";
    read_scales(row);
    read_epilogue(row);
    row.swap_from_blas(read_transpose(get({"transa", "transposea"}, "N"), "transA", place_),
                       read_transpose(get({"transb", "transposeb"}, "N"), "transB", place_));
    return row;
  }

  void read_scales(GemmRow& row) const {
    const auto kind_of = [](const std::string& scale) -> std::string_view {
      if (scale.empty()) return "none";
      if (scale == "1" || scale == "s" || scale == "scalar") return "tensor";
      return scale == "2" || scale == "v" || scale == "vector" ? "token_channel" : "";
    };
    const std::string_view kind = kind_of(mode({"scalea"}));
    if (kind.empty() || kind != kind_of(mode({"scaleb"}))) {
      row.unsupported = "gemm scales A and B alike: by a scalar or by a vector";
    } else {
      row.options.emplace_back("scale", Value::word(kind));
    }
  }

  void read_epilogue(GemmRow& row) const {
    const auto factor = [&](const char* name, std::string_view fallback) {
      const Value value = parse_value(get({name}, fallback));
      return value.is_word() ? -1.0 : value.real();
    };
    const std::string activation = mode({"activation_type"});
    if (!mode({"bias_vector"}).empty()) row.options.emplace_back("bias", 1);
    const std::string ours = activation == "swish" ? "silu" : activation == "gelu" ? "gelu_tanh" : activation;
    if (!ours.empty()) row.options.emplace_back("activation", Value::word(ours));
    if (factor("beta", "0") != 0) row.options.emplace_back("residual", 1);
    if (factor("beta", "0") != 0 &&
        factor("beta", "0") != 1) {  // alpha is a call's, and no part of its shape
      row.unsupported = fmt::format("gemm has beta 0 or 1, not {}", quote(get({"beta"}, "0")));
    } else if (factor("beta", "0") != 0 && !activation.empty()) {
      row.unsupported = "gemm adds its residual after the activation, not before";
    }
    for (const char* feature :
         {"grouped_gemm", "gradient", "use_e", "scalealpha_vector", "amaxd", "swizzlea", "swizzleb"}) {
      if (!mode({feature}).empty())
        row.unsupported = fmt::format("gemm has nothing like hipBLASLt's {}", feature);
    }
  }

  std::string place_;
  std::string_view default_type_;
  std::map<std::string, std::string, std::less<>> fields_;
};

std::optional<ShapeEntry> read_command(std::string_view line, const std::string& place) {
  const auto words = split(line, " \t=\"'\\\r\n");
  const auto program = std::ranges::find_if(words, [](std::string_view word) {
    if (word.ends_with(".exe")) word.remove_suffix(4);
    return word.ends_with("hipblaslt-bench") || word.ends_with("rocblas-bench");
  });
  if (program == words.end()) return std::nullopt;
  Call call(place, program->find("rocblas-bench") == std::string_view::npos ? "f16" : "f32");
  const auto is_flag = [](std::string_view word) {
    return word.size() > 1 && word[0] == '-' &&
           (word[1] == '-' || std::isalpha(static_cast<unsigned char>(word[1])) != 0);
  };
  for (auto word = program + 1; word != words.end(); ++word) {
    if (!is_flag(*word)) continue;
    const bool has_value = word + 1 != words.end() && !is_flag(word[1]);
    call.set(word->substr(word->starts_with("--") ? 2 : 1), has_value ? word[1] : "true");
  }
  return call.entry();
}

std::optional<ShapeEntry> read_yaml(std::string_view record, const std::string& place) {
  const auto has = [&](std::string_view text) { return record.find(text) != std::string_view::npos; };
  if (!has("rocblas_function") && !has("function: matmul") && !has("transA")) return std::nullopt;
  const std::size_t start = has("{") ? record.find('{') : record.find("- ");
  if (start == std::string_view::npos) return std::nullopt;
  Call call(place, has("rocblas_function") ? "f32" : "f16");
  std::string text(record.substr(start));
  std::ranges::replace(text, '\r', '\n');
  try {
    const YAML::Node parsed = YAML::Load(text);
    const YAML::Node fields = parsed.IsSequence() && parsed.size() > 0 ? parsed[0] : parsed;
    if (!fields.IsMap()) return std::nullopt;
    for (const auto& field : fields) {
      if (field.first.IsScalar() && field.second.IsScalar())
        call.set(field.first.Scalar(), field.second.Scalar());
    }
  } catch (const YAML::Exception& error) {
    reject("{}: is not valid YAML: {}", place, quote(error.msg));
  }
  return call.entry();
}

}  // namespace

std::optional<ShapeEntry> read_blas_call(std::string_view line, const std::string& place) {
  return line.find("-bench") != std::string_view::npos ? read_command(line, place) : read_yaml(line, place);
}

}  // namespace tb
