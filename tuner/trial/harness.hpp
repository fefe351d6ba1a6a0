// Launches the checking kernels of kernels/harness/, so that tensors of any size are filled and compared
// where they lie. Calls that return something wait for the stream.
#pragma once

#include <string>
#include <vector>

#include "kernels/harness/tally.h"
#include "runtime/launch/plan.hpp"
#include "spaces/problem/problem.hpp"

namespace tb {

class RankGroup;

// For a rank of a collective: its group, and a call that waits for all ranks and gives their largest values.
struct Company {
  const RankGroup* group = nullptr;
  std::function<std::vector<double>(const std::vector<double>&)> meet;
};

class Harness {
 public:
  using Rows = harness::Rows;
  using Tally = harness::Tally;

  static std::vector<std::string> kernel_names();

  Harness(Device& device, std::string_view code, Company company = {});

  [[nodiscard]] Device& device() const { return program_.device; }
  [[nodiscard]] Stream stream() const { return stream_; }

  [[nodiscard]] const RankGroup* group() const { return company_.group; }

  // Device::time. Ranks start together, and all get the slowest one's times.
  [[nodiscard]] std::vector<double> time(std::span<const Work> parts) const;

  void fill(void* data, const Rows& rows, std::uint64_t seed, double low, double high);
  std::uint64_t hash(const void* aligned, std::size_t bytes);
  // Finds bytes that are not `value`, in two bands of `bytes` that start `distance` apart.
  Tally find_changes(const void* first_band, std::size_t bytes, std::size_t distance, std::uint8_t value);
  Tally sum_squares(const void* data, const Rows& rows);
  Tally compare(const void* found, const void* expected, const Rows& rows, std::uint8_t padding,
                double relative, double absolute);

  // Throws unless the device computes a known answer.
  void test_device();

 private:
  enum class Kernel : std::uint8_t { fill, hash_words, find_changes, sum_squares, compare, fold };
  template <class... Arguments>
  std::uint64_t launch(Kernel kernel, std::uint64_t threads, Arguments... arguments);
  template <class... Arguments>
  Tally tally(Kernel kernel, std::uint64_t elements, Arguments... arguments);
  [[nodiscard]] std::uint64_t threads_for(std::uint64_t elements) const;

  Company company_;
  Program program_;
  Stream stream_;
  std::uint32_t block_;
  std::uint64_t most_threads_;
  Buffer tallies_;
};

// The operand's memory as rows. Only its rows may be padded.
Harness::Rows rows_of(const Operand& operand);

}  // namespace tb
