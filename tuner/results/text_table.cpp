#include "tuner/results/text_table.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "runtime/driver/chips.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

std::size_t width_of(const std::string& text) {
  return static_cast<std::size_t>(
      std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; }));
}

std::optional<double> rate(double amount, std::optional<double> us, double unit) {
  return us && amount > 0 ? std::optional{amount / *us / unit} : std::nullopt;
}

void print_gain(const std::vector<Result>& group, std::optional<double> Result::* rival_us,
                std::string_view rival, std::optional<double> Result::* our_us = &Result::us) {
  const Gain gain = gain_over(group, rival_us, our_us);
  if (gain.shapes == 0) return;
  double log_sum = 0;
  for (const Result& winner : group)
    log_sum += winner.*our_us && winner.*rival_us ? std::log(*(winner.*rival_us) / *(winner.*our_us)) : 0;
  const bool is_early = 2 * std::ranges::count(group, true, &Result::is_barely_tried) > std::ssize(group);
  const std::string certainty =
      is_early ? "from too few trials to be sure"
               : fmt::format("{} the noise of {:.1f}%", gain.is_beyond_noise() ? "beyond" : "within",
                             100 * std::max(gain.noise, least_noise));
  fmt::print("Speed against {}: {:.3f}x weighted by calls, {}; geometric mean {:.3f}x over {}\n", rival,
             gain.speedup, certainty, std::exp(log_sum / static_cast<double>(gain.shapes)),
             counted(gain.shapes, "shape"));
}

void print_group(const std::vector<Result>& group) {
  fmt::print("{} on {}\n", group.front().definition->name, describe(group.front().device));
  TextTable table{{"name", "shape", ">µs", ">TFLOP/s", ">GB/s", ">vs vendor", ">lone µs", ">lone vs vendor",
                   "config", "winner", "note"}};
  for (const Result& winner : group) {
    const auto& lone_us = winner.lone_call_us;
    const std::string lone_note = winner.lone_config ? "lone calls launch " + winner.lone_config->id : "";
    table.add(
        {winner.name, winner.key, winner.us ? format_figure(winner.us) : "untimed",
         format_figure(rate(winner.flops, winner.us, 1e6)), format_figure(rate(winner.bytes, winner.us, 1e3)),
         winner.vendor_us && winner.us ? fmt::format("{:.2f}x", *winner.vendor_us / *winner.us) : "-",
         lone_us ? format_figure(lone_us) : "",
         lone_us && winner.vendor_lone_us ? fmt::format("{:.2f}x", *winner.vendor_lone_us / *lone_us) : "",
         winner.config.id, describe(winner.config), winner.is_stale ? "stale" : lone_note});
  }
  table.print();
  print_gain(group, &Result::default_us, "the untuned default");
  print_gain(group, &Result::vendor_us, "the vendor library");
  print_gain(group, &Result::vendor_lone_us, "the vendor library in lone calls", &Result::lone_call_us);
}

}  // namespace

TextTable::TextTable(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    right_aligned_.push_back(heading.starts_with('>'));
    if (right_aligned_.back()) heading.erase(0, 1);
  }
  rows_.push_back(std::move(headings));
}

void TextTable::add(std::vector<std::string> cells) {
  for (std::string& cell : cells)
    std::ranges::replace_if(cell, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; }, ' ');
  rows_.push_back(std::move(cells));
}

void TextTable::print() const {
  std::vector<std::size_t> widths(right_aligned_.size());
  for (std::size_t column = 0; column < widths.size(); ++column) {
    for (std::size_t row = 1; row < rows_.size(); ++row)
      widths[column] = std::max(widths[column], width_of(rows_[row][column]));
    if (widths[column] > 0) widths[column] = std::max(widths[column], width_of(rows_[0][column]));
  }
  for (const auto& row : rows_) {
    std::string line;
    for (std::size_t column = 0; column < widths.size(); ++column) {
      if (widths[column] == 0) continue;  // nothing in it
      const std::string padding(widths[column] - width_of(row[column]), ' ');
      line += (right_aligned_[column] ? padding + row[column] : row[column] + padding) + "  ";
    }
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

std::string format_figure(std::optional<double> number) {
  if (!number) return "-";
  return fmt::format("{:.{}f}", *number, *number >= 1000 ? 0 : *number >= 10 ? 1 : *number >= 1 ? 2 : 3);
}

std::string describe(const ConfigRow& config) {
  std::string text = config.variant;
  const Json params = Json::parse(config.params);
  for (const auto& [name, value] : params.items()) {
    text += fmt::format(" {}={}", name, value.is_string() ? value.get<std::string>() : value.dump());
  }
  return text;
}

void print_winners(const std::vector<Result>& winners) {
  for (auto first = winners.begin(); first != winners.end();) {
    const auto end = std::find_if(first, winners.end(), [&](const Result& other) {
      return other.device_id != first->device_id || other.definition->name != first->definition->name;
    });
    if (first != winners.begin()) fmt::print("\n");
    print_group({first, end});
    first = end;
  }
}

std::string dump_json(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

void JsonArrayPrinter::add(const Json& element) {
  fmt::print("{}\n  {}", std::exchange(is_empty_, false) ? "[" : ",", dump_json(element));
}

void JsonArrayPrinter::finish() const { fmt::print("{}]\n", is_empty_ ? "[" : "\n"); }

void print_winners_json(const std::vector<Result>& winners) {
  JsonArrayPrinter printer;
  for (const Result& winner : winners) printer.add(to_json(winner));
  printer.finish();
}

}  // namespace tb
