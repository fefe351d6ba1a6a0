#include "tuner/trial/chain.hpp"

#include <algorithm>
#include <numeric>

namespace tb {
namespace {

using Choices = std::vector<std::vector<std::size_t>>;

constexpr double least_gain = 1.002;  // of the whole chain; less is noise

// Enough for every set of test data, and for the operands to leave the cache.
std::size_t passes_of(std::span<const Link> links) {
  std::size_t bytes = 0, data_sets = 1;
  for (const Link& link : links) {
    bytes += tensor_bytes(link.rotation->bench());
    data_sets = std::lcm(data_sets, link.rotation->data_sets());
  }
  const std::size_t wanted = copies_to_rotate(bytes, links[0].rotation->bench().harness().device().info());
  return (std::max<std::size_t>(wanted, 2) + data_sets - 1) / data_sets * data_sets;
}

std::vector<std::size_t> improved(std::vector<std::size_t> chosen, std::span<const std::size_t> counts,
                                  const ChainTimer& time) {
  constexpr std::size_t most_sweeps = 2;
  for (std::size_t turn = 0, settled = 0; settled < counts.size() && turn < most_sweeps * counts.size();
       ++turn) {
    const std::size_t link = turn % counts.size();
    ++settled;
    if (counts[link] < 2) continue;
    Choices choices(counts[link], chosen);
    for (std::size_t index = 0; index < choices.size(); ++index) choices[index][link] = index;
    const std::vector<double> us = time(choices);
    const auto best = std::ranges::min_element(us);
    if (least_gain * *best > us[chosen[link]]) continue;
    chosen[link] = static_cast<std::size_t>(best - us.begin());
    settled = 1;
  }
  return chosen;
}

}  // namespace

ChainTimer chain_timer(std::span<const Link> links, std::span<const std::size_t> order) {
  return [links, order, passes = passes_of(links)](const Choices& choices) {
    constexpr std::size_t rounds = 3;
    const Harness& harness = links[0].rotation->bench().harness();
    std::vector<Work> graphs;
    for (const std::vector<std::size_t>& chosen : choices) {
      const Work launch = [&] {
        for (std::size_t step = 0; step < passes * order.size(); ++step) {
          const std::size_t link = order[step % order.size()];
          const Rotation& rotation = *links[link].rotation;
          links[link].launchers[chosen[link]](rotation.copy(step / order.size() % rotation.size()),
                                              harness.stream());
        }
      };
      graphs.push_back(harness.device().record(launch, harness.stream()));
    }
    std::vector<Work> parts;  // a graph's first replay uploads it, and does not count
    for (std::size_t round = 0; round <= rounds; ++round)
      parts.insert(parts.end(), graphs.begin(), graphs.end());
    const std::vector<double> times = harness.time(parts);
    std::vector<std::vector<double>> samples(graphs.size());
    for (std::size_t part = graphs.size(); part < times.size(); ++part)
      samples[part % graphs.size()].push_back(times[part] / static_cast<double>(passes));
    std::vector<double> us(graphs.size());
    std::ranges::transform(summarize_rounds(samples), us.begin(), &Measurement::us);
    return us;
  };
}

ChainChoice choose_in_chain(std::span<const std::size_t> counts, const std::vector<std::size_t>& roomy,
                            const ChainTimer& time) {
  const std::vector<std::size_t> in_use(counts.size());
  Choices finalists{in_use, improved(in_use, counts, time)};
  if (roomy != in_use) finalists.push_back(improved(roomy, counts, time));
  // The best of many is partly luck, so the result must win once more.
  const std::vector<double> us = time(finalists);
  const auto best = std::ranges::min_element(us);
  if (least_gain * *best > us[0]) return {in_use, us[0], us[0]};
  return {finalists[static_cast<std::size_t>(best - us.begin())], us[0], *best};
}

}  // namespace tb
