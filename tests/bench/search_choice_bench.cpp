// Chooses the settings of a search that has no hints, and scores that way of choosing on kernels that had no
// say in it: each kernel in turn is left out, and gets the settings that are best on the others.
//
//     search_choice_bench SEEDS BATCH DATA/spaces/*.csv tests/bench/spaces/*.csv    # named KERNEL-DEVICE.csv
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "tuner/files.hpp"
#include "tuner/import/recorded_space.hpp"

namespace tb {
namespace {

constexpr std::array<std::size_t, 3> marks{20, 50, 100};
using Score = std::array<double, marks.size()>;  // the fraction of the best speed after so many trials

struct Contender {
  const char* name;
  GuidedSettings settings;
  std::vector<std::pair<std::string, Score>> scores;  // for each space, with its kernel

  template <class Filter>
  [[nodiscard]] Score mean(const Filter& counts) const {
    const auto spaces =
        static_cast<double>(std::ranges::count_if(scores, counts, &std::pair<std::string, Score>::first));
    Score sum{};
    for (const auto& [kernel, score] : scores) {
      for (std::size_t i = 0; i < sum.size() && counts(kernel); ++i) sum[i] += score[i] / spaces;
    }
    return sum;
  }
};

void print(const std::string& label, const Score& score) {
  fmt::print("{:60} {:.3f} {:.3f} {:.3f}\n", label, score[0], score[1], score[2]);
  std::fflush(stdout);
}

// The product of the distances from 1, so that closing a share of any of them counts the same.
template <class Filter>
const Contender& best_on(const std::vector<Contender>& contenders, const Filter& counts) {
  return *std::ranges::min_element(contenders, {}, [&](const Contender& each) {
    const Score score = each.mean(counts);
    return (1 - score[0]) * (1 - score[1]) * (1 - score[2]);
  });
}

void choose(std::size_t seeds, std::size_t batch, std::span<char*> files) {
  std::vector<Contender> contenders{{"as with hints", {}},
                                    {"nearby, additive", {0, true, 3}},
                                    {"half rank, nearby, additive", {0.5, true, 3}},
                                    {"rank, nearby, additive", {1, true, 3}}};
  const auto all = [](const std::string&) { return true; };
  std::multiset<std::string> kernels;
  for (const std::filesystem::path file : files) {
    const std::string name = file.filename(), kernel = name.substr(0, name.find('-'));
    kernels.insert(kernel);
    const RecordedSpace space = read_recorded_space(read_file(file), name);
    for (Contender& each : contenders) {
      const auto curve =
          replay(space, {},
                 {.evals = marks.back(), .seeds = seeds, .batch = batch, .without_hints = each.settings})
              .curve;
      Score& score = each.scores.emplace_back(kernel, Score{}).second;
      for (std::size_t i = 0; i < marks.size(); ++i) score[i] = curve[std::min(marks[i], curve.size()) - 1];
    }
  }
  for (const Contender& each : contenders) print(each.name, each.mean(all));

  Contender left_out{"each kernel with the others' choice"};
  for (const std::string& kernel : std::set(kernels.begin(), kernels.end())) {
    const auto is_it = [&](const std::string& other) { return other == kernel; };
    const Contender& chosen = best_on(contenders, std::not_fn(is_it));
    print(fmt::format("{}: {}", kernel, contenders.front().name), contenders.front().mean(is_it));
    print(fmt::format("{}: {}", kernel, chosen.name), chosen.mean(is_it));
    left_out.scores.insert(left_out.scores.end(), kernels.count(kernel), {kernel, chosen.mean(is_it)});
  }
  print(left_out.name, left_out.mean(all));
  fmt::print("the choice of all kernels: {}\n", best_on(contenders, all).name);
}

}  // namespace
}  // namespace tb

int main(int count, char** words) try {
  if (count < 5) throw std::invalid_argument{"give SEEDS, BATCH, and the spaces of two or more kernels"};
  tb::choose(std::stoul(words[1]), std::stoul(words[2]), {words + 3, words + count});
} catch (const std::exception& error) {
  std::fprintf(stderr, "search_choice_bench: %s\n", error.what());
  return 2;
}
