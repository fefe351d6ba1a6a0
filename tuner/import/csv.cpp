#include "tuner/import/csv.hpp"

#include <csv.h>

#include <algorithm>
#include <deque>
#include <memory>

#include "spaces/expression/value.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/limits.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

constexpr std::size_t rows_above_header = 30;

// libcsv calls back from C, which an exception cannot cross, so rows are queued.
struct Queue {
  std::size_t line = 0;
  CsvRow open;
  std::deque<CsvRow> rows;

  static void add_cell(void* bytes, std::size_t size, void* self) {
    CsvRow& row = static_cast<Queue*>(self)->open;
    if (row.cells.empty()) row.line = static_cast<Queue*>(self)->line;
    row.cells.emplace_back(trim({static_cast<const char*>(bytes), size}));
  }

  static void end_row(int /*terminator*/, void* self) {
    Queue& queue = *static_cast<Queue*>(self);
    while (!queue.open.cells.empty() && queue.open.cells.back().empty()) queue.open.cells.pop_back();
    if (!queue.open.cells.empty()) queue.rows.push_back(std::exchange(queue.open, {}));
  }
};

std::string column_key(std::string_view name) {
  std::string key = lower_case(trim(name.substr(name.starts_with('#') ? 1 : 0)));
  std::erase_if(key, [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return key;
}

// A row that opens with '#' may also open with a name, or with a spreadsheet's error in place of a number.
bool is_comment(const CsvRow& row, const std::vector<std::string>& header) {
  const std::string& first = row.cells[0];
  if (!first.starts_with('#')) return false;
  const std::string column = column_key(header[0]);
  const bool is_name = column == "name" || column == "label" || column == "layer";
  const bool is_error =
      first == "#N/A" || first.ends_with('!') || first.ends_with('?') || first.ends_with("##");
  return row.cells.size() == 1 || !(is_name || is_error);
}

// None for a title with a stray quote, or a quoted header that has another separator.
std::vector<std::string> cells_if_whole(std::string_view line, char separator) {
  std::vector<std::string> cells;
  try {
    for_each_csv_row(line, 1, separator, "", [&](const CsvRow& row) {
      cells = row.cells;
      return false;
    });
  } catch (const Error&) {
    return {};
  }
  return cells;
}

}  // namespace

void for_each_csv_row(std::string_view text, std::size_t first_line, char separator, std::string_view origin,
                      const std::function<bool(const CsvRow&)>& visit) {
  csv_parser parser{};
  csv_init(&parser, 0);
  const std::unique_ptr<csv_parser, decltype(&csv_free)> owner(&parser, csv_free);
  csv_set_delim(&parser, static_cast<unsigned char>(separator));
  csv_set_space_func(&parser, [](unsigned char c) { return c == ' ' ? 1 : 0; });
  Queue queue{.line = first_line - 1};
  std::size_t unfinished = 0;  // bytes since the last whole row
  const auto deliver = [&] {
    for (; !queue.rows.empty(); queue.rows.pop_front()) {
      if (!visit(queue.rows.front())) return false;
    }
    return true;
  };
  for (bool more = true; more;) {
    const std::string_view line = take_line(text);
    more = !text.empty();
    ++queue.line;
    unfinished += line.size();
    if (unfinished > max_line_bytes) {
      reject("{}: line {}: a row is longer than the limit of {} KiB", origin, queue.line,
             max_line_bytes >> 10);
    }
    csv_parse(&parser, line.data(), line.size(), Queue::add_cell, Queue::end_row, &queue);
    csv_parse(&parser, "\n", 1, Queue::add_cell, Queue::end_row, &queue);
    if (parser.quoted == 0) unfinished = 0;
    if (!deliver()) return;
  }
  if (parser.quoted != 0) {
    reject("{}: line {}: a quote is not closed", origin,
           queue.open.cells.empty() ? queue.line : queue.open.line);
  }
}

std::optional<CsvTable> CsvTable::find(std::string_view text, std::string_view origin,
                                       const Test& is_header) {
  CsvTable table;
  table.origin_ = origin;
  for (const char separator : {',', ';', '\t', '|'}) {
    table.separator_ = separator;
    std::string_view rest = text;
    for (std::size_t line = 1, rows = 0; !rest.empty() && rows < rows_above_header; ++line) {
      const std::string_view candidate = take_line(rest);
      if (trim(candidate).empty()) continue;
      table.header_ = {line, cells_if_whole(candidate, separator)};
      table.text_ = rest;
      rows += candidate.find_first_not_of(",;\t| ") != std::string_view::npos ? 1 : 0;
      if (!table.header().empty() && is_header(table)) return table;
    }
  }
  return std::nullopt;
}

std::optional<std::size_t> CsvTable::column(std::initializer_list<std::string_view> names) const {
  std::optional<std::size_t> found;
  for (std::size_t i = 0; i < header().size(); ++i) {
    const std::string key = column_key(header()[i]);
    if (std::ranges::none_of(names, [&](std::string_view name) { return column_key(name) == key; })) continue;
    if (found) {
      reject("{}: the columns {} and {} mean the same; remove one", place(header_), quote(header()[*found]),
             quote(header()[i]));
    }
    found = i;
  }
  return found;
}

void CsvTable::for_each_row(const std::function<void(const CsvRow&)>& visit) const {
  for_each_csv_row(text_, header_.line + 1, separator_, origin_, [&](const CsvRow& row) {
    if (row.cells == header() || is_comment(row, header())) return true;
    if (row.cells.size() > header().size()) {
      reject("{}: has {} cells, and the header {}", place(row), row.cells.size(), header().size());
    }
    CsvRow padded = row;
    padded.cells.resize(header().size());
    visit(padded);
    return true;
  });
}

std::string CsvTable::place(const CsvRow& row) const { return fmt::format("{}: line {}", origin_, row.line); }

std::string CsvTable::number_text(const CsvRow& row, std::size_t column) const {
  std::string text = row.cells[column];
  for (const std::string_view space : {" ", "'", "\u00a0", "\u202f", "\u2019"}) {
    for (auto at = text.find(space); at != std::string::npos; at = text.find(space))
      text.erase(at, space.size());
  }
  if (text.starts_with('+')) text.erase(0, 1);
  // Where commas separate cells, numbers have a decimal point, and a comma can only group thousands.
  const auto mark = text.find_last_of(".,");
  if (mark == std::string::npos) return text;
  const bool one_mark = text.find_first_of(".,") == mark;
  const bool may_group = text.size() - mark == 4 && text[0] != '0' && (!one_mark || mark <= 3);
  const bool groups = may_group && (one_mark ? text[mark] == ',' && separator_ == ','
                                             : text[text.find_first_of(".,")] == text[mark]);
  if (one_mark && may_group && !groups && (text[mark] == ',' || separator_ == ';')) {
    reject("{}: {} is {}, where the mark may group thousands or open a fraction; write it without",
           place(row), header()[column], quote(row.cells[column]));
  }
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool is_mark = text[i] == '.' || text[i] == ',';
    const bool grouping = is_mark && (i != mark || groups);
    if (grouping && std::min(text.find_first_of(".,", i + 1), text.size()) != i + 4) return row.cells[column];
    if (!grouping) plain += is_mark ? '.' : text[i];
  }
  return plain;
}

std::string csv_line(const std::vector<std::string>& cells) {
  std::string line;
  for (const std::string& cell : cells) {
    if (&cell != cells.data()) line += ',';
    const std::string_view start = trim(cell).substr(0, 1);
    const bool formula = start.find_first_of("=+-@") == 0 && !parse_number(cell);
    const std::string text = formula ? "'" + cell : cell;
    if (!formula && text.find_first_of(",;\"\t\r\n") == std::string::npos && trim(text) == text) {
      line += text;
      continue;
    }
    std::string quoted(csv_write(nullptr, 0, text.data(), text.size()), '\0');
    csv_write(quoted.data(), quoted.size(), text.data(), text.size());
    line += quoted;
  }
  return line + '\n';
}

}  // namespace tb
