// A log: calls of any kind among an application's other output. Each line is judged on its own.
#include "spaces/support/error.hpp"
#include "spaces/support/limits.hpp"
#include "spaces/support/text.hpp"
#include "tuner/import/readers.hpp"

namespace tb {
namespace {

// A command goes on after a backslash, and a YAML item on the lines that are indented further.
bool continues(std::string_view record, std::string_view rest) {
  const std::string_view line = take_line(rest);
  if (record.size() > max_line_bytes) return false;
  if (trim(record).ends_with('\\')) return true;
  return trim(record).starts_with("- ") && !trim(record).ends_with('}') && !trim(line).starts_with("- ") &&
         line.find_first_not_of(" \t") > record.find('-');
}

}  // namespace

bool read_log(std::string_view text, const ShapeFile& file) {
  std::size_t calls = 0, passed_over = 0, fewest_fields = SIZE_MAX;
  std::string first_damage;
  for (std::size_t number = 1, lines = 1; !text.empty(); number += lines) {
    std::string_view record = take_line(text);
    for (lines = 1; !text.empty() && continues(record, text); ++lines)
      record = {record.begin(), take_line(text).end()};
    const bool has_end = record.end() != text.end();
    const std::string_view content = trim(record);
    if (content.empty() || content.starts_with('#') || content.find("Validator") != std::string_view::npos)
      continue;
    std::optional<ShapeEntry> call;
    try {
      const std::string place = file.place(number);
      if (record.size() <= max_line_bytes) call = read_tunableop_row(record, place);
      if (record.size() <= max_line_bytes && !call) call = read_blas_call(record, place);
      const std::size_t fields = call ? split(record, " \t,;_").size() : SIZE_MAX;
      if (!has_end && calls > 0 && fields < fewest_fields) reject("{}: is cut off", place);
      const bool is_typed = call && record.find("ld") == std::string_view::npos;  // libraries log strides
      fewest_fields = std::min(fewest_fields, is_typed ? 0 : fields);
    } catch (const Error& error) {
      if (first_damage.empty()) first_damage = error.what();
      call.reset();
    }
    (call ? calls : passed_over) += lines;
    if (!call) continue;
    // Up to seven digits and a space are a count from `uniq -c`. Any other prefix means nothing.
    if (const auto digits = content.find_first_not_of("0123456789"); digits <= 7 && content[digits] == ' ') {
      call->calls *= parse_value(content.substr(0, digits)).real();
      file.shapes.note(file.name + ": the numbers that open its lines are read as counts of calls");
    }
    file.shapes.add(std::move(*call));
  }
  if (calls == 0 && !first_damage.empty()) reject("{}", first_damage);
  if (calls > 0 && passed_over > 0)
    file.shapes.note(fmt::format("{}: passed over {} of {} lines, which hold no whole call", file.name,
                                 passed_over, passed_over + calls));
  if (!first_damage.empty()) file.shapes.note(first_damage);
  return calls > 0;
}

}  // namespace tb
