#include "tuner/report/model_steps.hpp"

#include <bit>
#include <map>
#include <set>

#include "runtime/driver/chips.hpp"
#include "tuner/report/html.hpp"

namespace tb {
namespace {

struct ModelStep {
  std::map<std::string, double> us_by_op;
  double us = 0, engine_us = 0, limit_us = 0;
  bool decodes = false;  // it has an operator that counts sequences, and so is a whole step
  bool has_baseline = false;

  void add(const Result& winner) {
    const std::optional<double> theirs = winner.engine_us ? winner.engine_us : winner.vendor_us;
    const double ours = winner.calls * std::min(*winner.us, theirs.value_or(*winner.us));
    us_by_op[winner.definition->name] += ours;
    us += ours;
    engine_us += winner.calls * theirs.value_or(*winner.us);
    limit_us += winner.calls * winner.bytes / static_cast<double>(winner.device.bytes_per_us);
    decodes = decodes || winner.definition->dims[0].name == "batch";
    has_baseline = has_baseline || theirs.has_value();
  }
};

std::string steps_table(const std::map<std::int64_t, ModelStep>& steps) {
  constexpr std::size_t most_rows = 12;
  std::set<std::string> ops;
  for (const auto& [batch, step] : steps) {
    for (const auto& [op, us] : step.us_by_op) ops.insert(op);
  }
  std::string table = R"(<table class="steps"><tr><th>batch</th><th>a step</th><th>time saved</th>)"
                      "<th>over the memory's limit</th>";
  for (const std::string& op : ops) table += fmt::format("<th>{}</th>", escape_html(op));
  for (const auto& [batch, step] : steps) {
    if (steps.size() > most_rows && !std::has_single_bit(static_cast<std::uint64_t>(batch))) continue;
    const std::string saved = step.has_baseline
                                  ? fmt::format(R"(<b class="faster">{:.3f}×</b> {:.2f} ms)",
                                                step.engine_us / step.us, (step.engine_us - step.us) / 1e3)
                                  : "<small>not measured</small>";
    table += fmt::format("</tr>\n<tr><th>{}</th><td>{:.2f} ms</td><td>{}</td><td>{:.2f}×</td>", batch,
                         step.us / 1e3, saved, step.us / step.limit_us);
    for (const std::string& op : ops) {
      const auto found = step.us_by_op.find(op);
      table +=
          fmt::format("<td>{:.0f}%</td>", found == step.us_by_op.end() ? 0 : 100 * found->second / step.us);
    }
  }
  return table + "</tr></table>\n";
}

}  // namespace

std::string model_steps(const std::vector<Result>& winners) {
  std::map<std::string, std::map<std::int64_t, ModelStep>> models;
  for (const Result& winner : winners) {
    const std::size_t slash = winner.name.find('/');
    if (slash == std::string::npos || !winner.us || winner.shape.dims.empty()) continue;
    const std::string title =
        fmt::format("A decode step under {} on {}", winner.name.substr(0, slash), describe(winner.device));
    models[title][winner.shape.dims[0]].add(winner);
  }
  std::string html;
  for (auto& [title, steps] : models) {
    std::erase_if(steps, [](const auto& step) { return !step.second.decodes; });
    if (steps.empty()) continue;
    html += fmt::format(
        "<h2>{}</h2>\n{}<p class=\"note\">The sum of the tuned calls, each timed alone, without the engine's "
        "own work between steps. Where the engine's kernel was faster, that one counts. The limit is the "
        "time "
        "to move each call's bytes once.</p>\n",
        escape_html(title), steps_table(steps));
  }
  return html;
}

}  // namespace tb
