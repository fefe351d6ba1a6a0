// Times launches as an application meets them: back to back, with operands that are not in the cache. A
// GPU's speed drifts with its heat, so only candidates that were timed together can be compared.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tuner/trial/bench.hpp"

namespace tb {

// Copies of a Bench's tensors that together are at least twice the last-level cache. On AMD, where small
// tensors would need too many copies for that, the cache is emptied before each sample instead.
class Rotation {
 public:
  static constexpr std::size_t most_copies = 256;

  // The copies hold the data of `bench` and of each of the `others` in turn, so a time is the mean over
  // those. They must all outlive it.
  explicit Rotation(const Bench& bench, std::span<const std::unique_ptr<Bench>> others = {});

  [[nodiscard]] const Bench& bench() const { return bench_; }
  [[nodiscard]] std::size_t data_sets() const { return 1 + others_.size(); }
  [[nodiscard]] std::size_t size() const { return copies_.size(); }
  [[nodiscard]] std::span<const CallArgument> copy(std::size_t index) const { return copies_[index]; }
  std::span<const CallArgument> next() { return copies_[cursor_++ % copies_.size()]; }
  // Puts back the `inout` tensors, which would otherwise drift to zero or infinity.
  void restore() const;
  [[nodiscard]] bool needs_flush() const { return flusher_.size() > 0; }
  void flush_cache() const;

 private:
  [[nodiscard]] const Bench& data_of(std::size_t copy) const;
  // `source` gives a data set's tensor.
  void replicate(std::size_t operand, const std::function<const void*(const Bench&)>& source) const;

  const Bench& bench_;
  std::span<const std::unique_ptr<Bench>> others_;
  std::vector<Buffer> memory_;
  std::vector<std::vector<CallArgument>> copies_;
  Buffer flusher_;
  std::size_t cursor_ = 0;
};

std::size_t tensor_bytes(const Bench& bench);
// How many copies of `bytes` a Rotation wants on this device.
std::size_t copies_to_rotate(std::size_t bytes, const DeviceInfo& device);

// Enqueues one launch of a candidate.
using Launcher = std::function<void(std::span<const CallArgument> arguments, Stream stream)>;

struct Measurement {
  double us = 0;      // the median of a launch
  double spread = 0;  // the interquartile range over the median
};

struct Effort {
  double sample_us = 0;  // launches are batched into samples of at least this long
  double total_us = 0;   // rounds are added until all take this long
  std::size_t least_rounds = 0;
  std::size_t most_rounds = 0;
};
constexpr Effort trial_effort{200, 1'000, 2, 5};
constexpr Effort finals_effort{600, 100'000, 3, 15};
constexpr Effort lone_effort{300, 12'000, 3, 7};
constexpr Effort close_finals_effort{1'000, 1'000'000, 7, 61};

// Each round takes one sample of every candidate, in an order that turns from round to round.
std::vector<Measurement> time_interleaved(Rotation& rotation, std::span<const Launcher> launchers,
                                          const Effort& effort);

// The same with a small foreign kernel after each launch, so that none overlaps the next. That kernel is
// timed alone in the same rounds, and its time is taken off.
std::vector<Measurement> time_apart(Rotation& rotation, std::span<const Launcher> launchers,
                                    const Launcher& foreign, const Effort& effort);

Measurement summarize(std::vector<double> samples);
// For samples[candidate][round]. A chip that throttles drops its clock in one step, and two plain medians can
// fall on either side of that. So each round is first scaled to the median round's total.
std::vector<Measurement> summarize_rounds(const std::vector<std::vector<double>>& samples);
// What is left of two kernels' time when one's is taken off. All the noise stays with it.
Measurement without(const Measurement& both, double other_us);

}  // namespace tb
