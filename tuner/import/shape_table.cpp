// Shapes in CSV: a column for each dim and option. AITER's tables are of this kind, with names of their
// own; their timings and kernel names are not read.
#include <filesystem>
#include <set>

#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/import/csv.hpp"
#include "tuner/import/gemm_row.hpp"
#include "tuner/import/moe_row.hpp"
#include "tuner/import/readers.hpp"

namespace tb {
namespace {

using Column = std::optional<std::size_t>;

bool has_all(const CsvTable& table, std::initializer_list<std::string_view> names) {
  return std::ranges::all_of(names, [&](std::string_view name) { return table.column({name}).has_value(); });
}
bool is_gemm_table(const CsvTable& table) { return has_all(table, {"m", "n", "k"}); }
bool is_moe_table(const CsvTable& table) {
  return has_all(table, {"token", "model_dim", "inter_dim", "expert"});
}
bool has_dims_of(const CsvTable& table, const Definition& definition) {
  const auto is_there = [&](const Dim& dim) { return table.column({dim.name}).has_value(); };
  return std::ranges::any_of(definition.dims, is_there) &&
         std::ranges::all_of(definition.dims, [&](const Dim& dim) { return dim.fallback || is_there(dim); });
}

class TableReader {
 public:
  TableReader(const CsvTable& table, const ShapeFile& file) : table_(table), file_(file) {}

  void read_gemm() {
    const GemmRow defaults = gemm_defaults();
    const Column m = column({"m"}), n = column({"n"}), k = column({"k"});
    const Column batch = column({"batch", "b", "batch_count", "batch_size"});
    const Column a_type = column({"a_dtype", "a_type", "q_dtype_a"}), b_type = column({"b_dtype", "b_type"});
    const Column type = column({"dtype", "in_dtype", "data_type", "precision"});
    const Column quantized = column({"q_dtype_w"}), out_type = column({"out_dtype", "c_dtype", "c_type"});
    const Column scale_ab = column({"scaleAB"}), shuffled = column({"bpreshuffle"});
    const auto options = option_columns(gemm_definition(), /*types=*/false);
    read_rows([&](const ShapeEntry& entry) {
      GemmRow row = defaults;
      row.m = size(m), row.n = size(n), row.k = size(k);
      if (!cell(batch).empty()) row.batch = size(batch);
      for (const Column source : {type, quantized, a_type}) {
        if (!cell(source).empty()) row.a_type = cell(source);
      }
      row.b_type = cell(cell(b_type).empty() ? quantized : b_type);
      if (row.b_type.empty()) row.b_type = cell(type);
      row.out_type = cell(cell(out_type).empty() && !cell(quantized).empty() ? type : out_type);
      const Settings written = settings(options);
      if (flag(scale_ab)) row.options = {{"scale", Value::word("tensor")}};
      const auto precision = translate_type_name(row.a_type).value_or("");
      const bool eight_bits = precision == "fp8" || precision == "i8" || precision.starts_with("e4m3");
      if (row.options.empty() && !cell(quantized).empty() && eight_bits) {
        row.options = {{"scale", Value::word("token_channel")}};
      }
      if (std::ranges::count(written, "scale", &Settings::value_type::first) > 0) row.options.clear();
      row.options.insert(row.options.end(), written.begin(), written.end());
      if (flag(shuffled)) row.unsupported = "gemm does not take AITER's shuffled weights";
      if (!cell(op_).empty() && cell(op_) != "gemm")
        reject("{}: {} is not gemm; name it with --op", entry.place, quote(cell(op_)));
      return gemm_entry(row, entry);
    });
  }

  void read_moe() {
    const std::vector<std::pair<std::string, Column>> sizes{{"tokens", column({"token"})},
                                                            {"hidden", column({"model_dim"})},
                                                            {"inner", column({"inter_dim"})},
                                                            {"experts", column({"expert"})},
                                                            {"top_k", column({"topk"})}};
    for (const char* name : {"act_type", "dtype", "q_dtype_w", "q_type", "use_g1u1", "doweight_stage1"})
      column({name});
    read_rows([&](const ShapeEntry& entry) {
      MoeRow row;
      for (const auto& [name, at] : sizes) {
        // AITER writes -1 for a size that does not apply, and moe then says why it cannot run the row.
        if (at) row.settings.emplace_back(name, parse_number(cell(at)) == Value{-1} ? -1 : size(at));
      }
      read_aiter_moe(row, place_,
                     [&](std::string_view name) { return std::string(cell(table_.column({name}))); });
      return moe_entry(row, entry);
    });
  }

  void read_operator(const Definition& definition) {
    std::vector<Column> dims;
    dims.reserve(definition.dims.size());
    for (const Dim& dim : definition.dims) dims.push_back(column({dim.name}));
    const auto options = option_columns(definition, /*types=*/true);
    read_rows([&](ShapeEntry entry) {
      entry.op = cell(op_).empty() ? definition.name : cell(op_);
      entry.settings = settings(options);
      for (std::size_t i = 0; i < dims.size(); ++i) {
        const Dim& dim = definition.dims[i];
        if (!dim.fallback || !cell(dims[i]).empty()) entry.settings.emplace_back(dim.name, size(dims[i]));
      }
      return entry;
    });
  }

 private:
  using OptionColumns = std::vector<std::pair<const Option*, Column>>;

  // AITER keeps a table for each kernel family, and only the file's name says which.
  GemmRow gemm_defaults() {
    const std::string name = lower_case(std::filesystem::path(file_.name).filename().string());
    GemmRow row;
    if (name.find("a4w4") != std::string::npos) {
      row.a_type = "fp4";
    } else if (name.find("a8w8") != std::string::npos) {
      const bool blocks = name.find("blockscale") != std::string::npos;
      row.a_type = blocks ? "fp8" : "i8";
      if (blocks) row.options = {{"scale", Value::word("block")}};
      if (name.find("bpreshuffle") != std::string::npos)
        row.unsupported = "gemm does not take AITER's shuffled weights";
    }
    if (row.a_type != GemmRow{}.a_type && !table_.column({"q_dtype_w"}) && !table_.column({"dtype"})) {
      file_.shapes.note(fmt::format("{} has no dtype column; by AITER's naming its inputs are {}{}",
                                    file_.name, row.a_type, row.options.empty() ? "" : " with block scales"));
    }
    return row;
  }

  Column column(std::initializer_list<std::string_view> names) {
    const Column found = table_.column(names);
    if (found) used_.insert(*found);
    return found;
  }

  OptionColumns option_columns(const Definition& definition, bool types) {
    OptionColumns columns;
    for (const Option& option : definition.options) {
      if (types || !option.name.ends_with("dtype")) columns.emplace_back(&option, column({option.name}));
    }
    return columns;
  }

  [[nodiscard]] std::string_view cell(Column at) const {
    return at ? std::string_view(row_->cells[*at]) : "";
  }
  [[nodiscard]] bool flag(Column at) const { return at && read_flag(cell(at), table_.header()[*at], place_); }
  [[nodiscard]] std::int64_t size(Column at) const {
    return read_size(table_.number_text(*row_, *at), table_.header()[*at], place_);
  }

  [[nodiscard]] Settings settings(const OptionColumns& columns) const {
    Settings settings;
    for (const auto& [option, at] : columns) {
      if (cell(at).empty()) continue;
      const std::string letter = upper_case(cell(at));
      if (option->name.starts_with("trans") && (letter == "N" || letter == "T")) {
        reject(
            "{}: {} is {}, which in BLAS is column-major, with n counting tokens; write true or false as "
            "`tune ops` explains them, or give the BLAS log itself",
            place_, table_.header()[*at], letter);
      }
      settings.emplace_back(option->name, option->is_flag ? Value(flag(at) ? 1 : 0) : parse_value(cell(at)));
    }
    return settings;
  }

  void read_rows(const std::function<ShapeEntry(ShapeEntry)>& translate) {
    const Column name = column({"name", "label", "layer"}), calls = column({"calls", "count", "call_count"});
    op_ = column({"op"});
    std::vector<std::string> unread;
    for (std::size_t i = 0; i < table_.header().size(); ++i) {
      if (!used_.contains(i) && !table_.header()[i].empty() && unread.size() < 16)
        unread.push_back(quote(table_.header()[i]));
    }
    if (!unread.empty())
      file_.shapes.note(fmt::format("{}: columns not read: {}", file_.name, join_words(unread)));
    table_.for_each_row([&](const CsvRow& row) {
      row_ = &row;
      place_ = table_.place(row);
      ShapeEntry entry{.name = std::string(cell(name)), .place = place_};
      if (!cell(calls).empty()) entry.calls = read_calls(table_.number_text(row, *calls), place_);
      file_.shapes.add(translate(std::move(entry)));
    });
  }

  const CsvTable& table_;
  const ShapeFile& file_;
  std::set<std::size_t> used_;
  Column op_;
  const CsvRow* row_ = nullptr;
  std::string place_;
};

}  // namespace

bool read_shape_table(std::string_view text, const ShapeFile& file) {
  const Definition* own = file.query.op == "gemm" ? nullptr : file.query.definition.get();
  const auto table = CsvTable::find(text, file.name, [&](const CsvTable& candidate) {
    return (own != nullptr && has_dims_of(candidate, *own)) || is_gemm_table(candidate) ||
           is_moe_table(candidate);
  });
  if (!table) return false;
  double rows = -1;  // without the header
  for (std::string_view rest = text; !rest.empty();) rows += trim(take_line(rest)).empty() ? 0 : 1;
  file.shapes.expect(rows, file.name);
  TableReader reader(*table, file);
  if (own != nullptr && has_dims_of(*table, *own)) {
    reader.read_operator(*own);
  } else if (is_gemm_table(*table)) {
    reader.read_gemm();
  } else {
    reader.read_moe();
  }
  return true;
}

}  // namespace tb
