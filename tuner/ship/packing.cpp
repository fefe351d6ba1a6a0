#include "tuner/ship/packing.hpp"

#include "db/contents.hpp"
#include "spaces/definition/definition.hpp"
#include "spaces/support/error.hpp"
#include "tuner/policy/winner_policy.hpp"
#include "tuner/session/shared_database.hpp"
#include "tuner/ship/overruling.hpp"

namespace tb {
namespace {

std::string canonical_image(const Database& rows) {
  Database sorted;
  Transaction transaction = sorted.transaction(Database::Access::write);
  for_each_table([&]<class Row>(const Row&) {
    std::string order = "ORDER BY 1";
    for (std::size_t column = 2; column <= Row::key_columns; ++column) order += fmt::format(", {}", column);
    rows.scan<Row>([&](const Row& row) { sorted.add(row); }, order);
  });
  transaction.commit();
  return sorted.serialize();
}

// Of two rows with one key, the one with the lesser precedence is kept; the checksum breaks ties.
class Precedence {
 public:
  explicit Precedence(const Database& merged) : merged_(merged) {}
  void use(BansAndPins bans_and_pins) { bans_and_pins_ = std::move(bans_and_pins); }

  int operator()(const auto& /*row*/) const { return 0; }
  double operator()(const ShapeRow& row) const { return -row.calls; }
  std::int64_t operator()(const TrialRow& row) const { return row.at; }
  std::int64_t operator()(const RuleRow& row) const { return -row.at; }
  std::int64_t operator()(const BaselineRow& row) const { return -row.at; }
  int operator()(const KernelRow& row) const {
    return row.ragged == ragged::failed ? 0 : row.ragged == ragged::passed ? 1 : 2;
  }
  auto operator()(const WinnerRow& row) const {
    return merge_rank(row, merged_.get<KernelRow>(row.kernel).config, bans_and_pins_);
  }
  std::optional<double> operator()(const LoneWinnerRow& row) const { return row.lone_us; }
  auto operator()(const LibraryWinnerRow& row) const { return (*this)(static_cast<const WinnerRow&>(row)); }

 private:
  const Database& merged_;
  BansAndPins bans_and_pins_;
};

template <class Row>
void merge_row(Database& merged, const Row& row, const Precedence& precedence) {
  if (merged.add(row)) return;
  const Row stored = [&]<std::size_t... column>(std::index_sequence<column...>) {
    return merged.find<Row>(std::get<column>(Row::fields(row))...).value();
  }(std::make_index_sequence<Row::key_columns>{});
  if (std::pair{precedence(row), checksum_of(row)} < std::pair{precedence(stored), checksum_of(stored)})
    merged.put(row);
}

void refuse_clashing_operators(const Database& merged) {
  std::vector<DefinitionPtr> definitions;
  const Contents contents = read_contents(merged);
  for (const auto& [id, row] : contents.definitions) {
    const DefinitionPtr definition = parse_definition(row.json, row.op);
    for (const DefinitionPtr& other : definitions) {
      if (other->name != definition->name || extends(*other, *definition) || extends(*definition, *other))
        continue;
      reject("the files have two operators named {} with different dims or arguments; rename one", row.op);
    }
    definitions.push_back(definition);
  }
}

std::size_t trials_lost(const std::string& path, const Database& replacement) {
  std::size_t lost = 0;
  Database{path, Database::Access::read}.scan<TrialRow>([&](const TrialRow& row) {
    if (!replacement.find<TrialRow>(row.device, row.op, row.shape, row.config, row.fingerprint)) ++lost;
  });
  return lost;
}

}  // namespace

std::string pack(const Database& database, bool self_contained) {
  const Contents contents = read_contents(database, self_contained);
  if (contents.winners.empty()) reject("{}: has no winners to pack", database.name());
  Database packed;
  Transaction transaction = packed.transaction(Database::Access::write);
  const auto add_all = [&](const auto&... tables) {
    const auto add = [&](const auto& rows) {
      for (const auto& [id, row] : rows) packed.add(row);
    };
    (add(tables), ...);
  };
  add_all(contents.definitions, contents.devices, contents.configs, contents.code, contents.kernels);
  for (const WinnerRow& winner : contents.winners) {
    packed.add(winner);
    if (const auto label = database.find<ShapeRow>(winner.op, winner.shape)) packed.add(*label);
  }
  for (const BaselineRow& baseline : contents.baselines) {
    if (packed.has<KernelRow>(baseline.kernel)) packed.add(baseline);
  }
  for (const LibraryWinnerRow& winner : contents.library_winners) packed.add(winner);
  for (const LoneWinnerRow& winner : contents.lone_winners) packed.add(winner);
  for (const FallbackRow& fallback : contents.fallbacks) packed.add(fallback);
  for (const RuleRow& rule : contents.rules.rows()) {
    packed.add(rule);
    packed.add(database.get<ConfigRow>(rule.config));
  }
  transaction.commit();
  return canonical_image(packed);
}

std::string merge(const std::vector<std::string>& paths) {
  Database merged;
  Precedence precedence{merged};
  std::tuple<std::vector<WinnerRow>, std::vector<LibraryWinnerRow>, std::vector<LoneWinnerRow>>
      winners;  // they are decided last, under the rules of all the files
  Transaction transaction = merged.transaction(Database::Access::write);
  for (const std::string& path : paths) {
    const auto input = open_for_reading(path);
    const Transaction snapshot = input->transaction(Database::Access::read);
    for_each_table([&]<class Row>(const Row&) {
      input->scan<Row>([&](Row& row) {
        if constexpr (std::is_base_of_v<WinnerRow, Row>) {
          std::get<std::vector<Row>>(winners).push_back(std::move(row));
        } else {
          merge_row(merged, row, precedence);
        }
      });
    });
  }
  precedence.use(BansAndPins{merged.all<RuleRow>()});
  for (const auto& winner : std::get<0>(winners)) merge_row(merged, winner, precedence);
  for (const auto& winner : std::get<1>(winners)) merge_row(merged, winner, precedence);
  enforce_rules(merged);
  for (const LoneWinnerRow& lone : std::get<2>(winners)) {  // each follows the winner that it beat
    const auto winner = merged.find<WinnerRow>(lone.device, lone.op, lone.shape);
    if (winner && winner->at == lone.at) merge_row(merged, lone, precedence);
  }
  transaction.commit();
  refuse_clashing_operators(merged);
  return canonical_image(merged);
}

void write_database(const std::string& path, const std::string& image, FileMode mode) {
  if (std::filesystem::exists(path + "-wal")) {
    reject("{}: is being tuned, or a killed run left {}-wal; finish that run, or write to another file", path,
           path);
  }
  const std::size_t lost = is_database(path) ? trials_lost(path, Database{Database::Image{image}}) : 0;
  if (lost > 0)
    reject("{}: replacing it would lose {} trials; give -o another file, or delete it first", path, lost);
  write_file(path, image, mode);
}

}  // namespace tb
