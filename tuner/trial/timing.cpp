#include "tuner/trial/timing.hpp"

#include <algorithm>
#include <cmath>

namespace tb {
namespace {

// From this long a launch hides the host's time to enqueue the next, and needs no graph.
constexpr double long_launch_us = 500;
constexpr double most_launches_per_sample = 256;
constexpr double least_us = 1e-3;  // a clock's tick can be longer than a tiny kernel

std::size_t round_up(std::size_t count, std::size_t unit) { return (count + unit - 1) / unit * unit; }
std::size_t pitch_of(const Operand& operand) { return round_up(operand.bytes, 256); }

struct Sampler {
  Work sample;
  std::size_t launches = 1;
  bool is_graph = false;
};

Sampler make_sampler(Rotation& rotation, const Launcher& launcher, double estimate_us, const Effort& effort) {
  const Harness& harness = rotation.bench().harness();
  const Stream stream = harness.stream();
  const double wanted = std::ceil(effort.sample_us / std::max(estimate_us, 0.01));
  auto launches = static_cast<std::size_t>(std::clamp(wanted, 1.0, most_launches_per_sample));
  if (estimate_us >= long_launch_us || harness.device().info().backend == Backend::cpu) {
    launches = round_up(launches, rotation.data_sets());
    const Work sample = [&rotation, &launcher, launches, stream] {
      for (std::size_t launch = 0; launch < launches; ++launch) launcher(rotation.next(), stream);
    };
    return {sample, launches, false};
  }
  // A graph always starts at the first copy, so it must pass through them all.
  launches = round_up(launches, rotation.size());
  const Work batch = [&] {
    for (std::size_t launch = 0; launch < launches; ++launch)
      launcher(rotation.copy(launch % rotation.size()), stream);
  };
  return {harness.device().record(batch, stream), launches, true};
}

}  // namespace

std::size_t tensor_bytes(const Bench& bench) {
  std::size_t bytes = 0;
  for (const Operand& operand : bench.operands()) bytes += operand.argument->is_tensor ? operand.bytes : 0;
  return bytes;
}

std::size_t copies_to_rotate(std::size_t bytes, const DeviceInfo& device) {
  // An NVIDIA kernel can say which lines to evict first, and so keep others through a short rotation.
  const std::size_t caches = device.backend == Backend::cuda ? 8 : 2;
  const auto wanted = caches * static_cast<std::size_t>(device.cache_bytes);
  return std::clamp<std::size_t>((wanted + bytes - 1) / std::max<std::size_t>(bytes, 1), 1,
                                 Rotation::most_copies);
}

Rotation::Rotation(const Bench& bench, std::span<const std::unique_ptr<Bench>> others)
    : bench_(bench), others_(others), memory_(bench.operands().size()) {
  Device& device = bench.harness().device();
  const std::size_t bytes = tensor_bytes(bench);
  while (size() < round_up(copies_to_rotate(bytes, device.info()), data_sets()))
    copies_.push_back(data_of(size()).arguments());
  const auto twice_the_cache = 2 * static_cast<std::size_t>(device.info().cache_bytes);
  if (device.info().backend == Backend::hip && size() * bytes < twice_the_cache)
    flusher_ = {device, twice_the_cache};
  for (std::size_t index = 0; index < memory_.size() && size() > data_sets(); ++index) {
    const Operand& operand = bench.operands()[index];
    if (!operand.argument->is_tensor || operand.bytes == 0) continue;
    memory_[index] = {device, size() * pitch_of(operand)};
    for (std::size_t copy = 0; copy < size(); ++copy) {
      copies_[copy][index] = {memory_[index].data() + copy * pitch_of(operand)};
    }
    // Outputs too: the host maps a page when it is first written.
    replicate(index, [&](const Bench& data) { return data.arguments()[index].address; });
  }
}

const Bench& Rotation::data_of(std::size_t copy) const {
  return copy % data_sets() == 0 ? bench_ : *others_[copy % data_sets() - 1];
}

void Rotation::replicate(std::size_t operand, const std::function<const void*(const Bench&)>& source) const {
  const Harness& harness = bench_.harness();
  const auto copy = [&](std::size_t to, const void* from, std::size_t bytes) {
    harness.device().copy(copies_[to][operand].address, from, bytes, Device::Direction::within_device,
                          harness.stream());
  };
  const Operand& tensor = bench_.operands()[operand];
  for (std::size_t set = 0; set < data_sets(); ++set) copy(set, source(data_of(set)), tensor.bytes);
  for (std::size_t done = data_sets(); done < size(); done *= 2)
    copy(done, copies_[0][operand].address, std::min(done, size() - done) * pitch_of(tensor));
}

void Rotation::flush_cache() const {
  bench_.harness().device().fill(flusher_.data(), 0, flusher_.size(), bench_.harness().stream());
}

void Rotation::restore() const {
  for (std::size_t index = 0; index < memory_.size(); ++index) {
    if (bench_.original(index).data() != nullptr)
      replicate(index, [&](const Bench& data) { return data.original(index).data(); });
  }
}

std::vector<Measurement> time_interleaved(Rotation& rotation, std::span<const Launcher> launchers,
                                          const Effort& effort) {
  const Harness& harness = rotation.bench().harness();
  const Stream stream = harness.stream();
  rotation.restore();
  std::vector<Work> parts;
  for (const Launcher& launcher : launchers) {
    parts.emplace_back([&] {
      for (std::size_t set = 0; set < rotation.data_sets(); ++set) launcher(rotation.next(), stream);
    });
  }
  std::vector<double> estimates = harness.time(parts);
  for (double& estimate : estimates) estimate /= static_cast<double>(rotation.data_sets());

  // A graph's first replay uploads it. These also keep the device busy while the first samples are enqueued.
  parts.clear();
  std::vector<Sampler> samplers;
  double round_us = 0;
  for (std::size_t index = 0; index < launchers.size(); ++index) {
    const Sampler& sampler =
        samplers.emplace_back(make_sampler(rotation, launchers[index], estimates[index], effort));
    if (sampler.is_graph) parts.push_back(sampler.sample);
    round_us += estimates[index] * static_cast<double>(sampler.launches);
  }
  const auto affordable = static_cast<std::size_t>(effort.total_us / std::max(round_us, 1.0));
  const std::size_t rounds = std::clamp(affordable, effort.least_rounds, effort.most_rounds);
  const bool drifts = std::ranges::any_of(rotation.bench().operands(), [](const Operand& operand) {
    return operand.argument->use == Use::inout;
  });

  std::vector<std::vector<std::size_t>> positions(launchers.size());
  for (std::size_t round = 0; round < rounds; ++round) {
    for (std::size_t turn = 0; turn < launchers.size(); ++turn) {
      const std::size_t index = (round + turn) % launchers.size();
      if (drifts) parts.emplace_back([&] { rotation.restore(); });
      if (rotation.needs_flush()) parts.emplace_back([&] { rotation.flush_cache(); });
      positions[index].push_back(parts.size());
      parts.push_back(samplers[index].sample);
    }
  }
  const std::vector<double> times = harness.time(parts);
  std::vector<std::vector<double>> samples(launchers.size());
  for (std::size_t index = 0; index < launchers.size(); ++index) {
    for (const std::size_t position : positions[index])
      samples[index].push_back(times[position] / static_cast<double>(samplers[index].launches));
  }
  return summarize_rounds(samples);
}

std::vector<Measurement> time_apart(Rotation& rotation, std::span<const Launcher> launchers,
                                    const Launcher& foreign, const Effort& effort) {
  std::vector<Launcher> followed;
  for (const Launcher& launcher : launchers) {
    followed.emplace_back([&](std::span<const CallArgument> arguments, Stream stream) {
      launcher(arguments, stream);
      foreign(arguments, stream);
    });
  }
  followed.push_back(foreign);
  std::vector<Measurement> times = time_interleaved(rotation, followed, effort);
  const double foreign_us = times.back().us;
  times.pop_back();
  for (Measurement& time : times) time = without(time, foreign_us);
  return times;
}

Measurement without(const Measurement& both, double other_us) {
  const double us = std::max(both.us - other_us, least_us);
  return {us, both.spread * both.us / us};
}

Measurement summarize(std::vector<double> samples) {
  std::ranges::sort(samples);
  const auto quantile = [&](double share) {
    const double position = share * static_cast<double>(samples.size() - 1);
    const auto below = static_cast<std::size_t>(position);
    return std::lerp(samples[below], samples[std::min(below + 1, samples.size() - 1)],
                     position - std::floor(position));
  };
  const double median = std::max(quantile(0.5), least_us);
  return {median, (quantile(0.75) - quantile(0.25)) / median};
}

std::vector<Measurement> summarize_rounds(const std::vector<std::vector<double>>& samples) {
  if (samples.empty()) return {};
  std::vector<double> totals(samples.front().size());
  for (const std::vector<double>& own : samples)
    std::ranges::transform(totals, own, totals.begin(), std::plus{});
  const double usual_total = summarize(totals).us;
  std::vector<Measurement> measurements;
  for (const std::vector<double>& own : samples) {
    std::vector<double> scaled(own.size());
    std::ranges::transform(own, totals, scaled.begin(), [&](double us, double total) {
      return us * (usual_total / std::max(total, least_us));
    });
    measurements.push_back({summarize(std::move(scaled)).us, summarize(own).spread});
  }
  return measurements;
}

}  // namespace tb
