#include "tuner/trial/harness.hpp"

#include <algorithm>
#include <numeric>

#include "runtime/launch/rank_group.hpp"
#include "spaces/support/error.hpp"

namespace tb {
namespace {

constexpr std::uint64_t middle_tallies = 2048;

std::uint64_t type_of(const Harness::Rows& rows) { return static_cast<std::uint64_t>(rows.type); }

}  // namespace

std::vector<std::string> Harness::kernel_names() {
  return {"fill", "hash_words", "find_changes", "sum_squares", "compare", "fold"};
}

Harness::Harness(Device& device, std::string_view code, Company company)
    : company_(std::move(company)),
      program_(device, code, kernel_names()),
      stream_(device.own_stream()),
      block_(device.info().backend == Backend::cpu ? 1 : 256),
      most_threads_(static_cast<std::uint64_t>(device.info().compute_units) * 8 * block_),
      tallies_(device, (most_threads_ + middle_tallies + harness::folded_tallies) * sizeof(Tally)) {}

std::vector<double> Harness::time(std::span<const Work> parts) const {
  if (group() == nullptr) return device().time(parts, stream_);
  device().synchronize(stream_);
  company_.meet({});
  const std::vector<double> times = device().time(parts, stream_);
  group()->check(stream_);
  return company_.meet(times);
}

std::uint64_t Harness::threads_for(std::uint64_t elements) const {
  const std::uint64_t elements_per_thread = block_ == 1 ? 65536 : 64;
  return std::clamp<std::uint64_t>(elements / elements_per_thread, 1, most_threads_);
}

// Returns how many threads ran, which is `threads` rounded up to whole blocks.
template <class... Arguments>
std::uint64_t Harness::launch(Kernel kernel, std::uint64_t threads, Arguments... arguments) {
  static_assert(((sizeof(Arguments) == 8) && ...), "the kernels take only 64-bit parameters");
  const auto block = static_cast<std::uint32_t>(std::min<std::uint64_t>(block_, threads));
  const Step step{.grid = {static_cast<std::uint32_t>((threads + block - 1) / block), 1, 1},
                  .block = {block, 1, 1}};
  std::array<void*, sizeof...(Arguments)> pointers{static_cast<void*>(&arguments)...};
  device().launch(program_.functions[static_cast<std::size_t>(kernel)], step, pointers.data(), stream_);
  return std::uint64_t{step.grid[0]} * block;
}

template <class... Arguments>
Harness::Tally Harness::tally(Kernel kernel, std::uint64_t elements, Arguments... arguments) {
  auto* parts = reinterpret_cast<Tally*>(tallies_.data());
  std::uint64_t count = launch(kernel, threads_for(elements), parts, arguments...);
  Tally* next = parts + most_threads_;
  for (const std::uint64_t fewer : {middle_tallies, std::uint64_t{harness::folded_tallies}}) {
    if (count <= fewer) continue;
    count = launch(Kernel::fold, fewer, next, parts, count);
    parts = std::exchange(next, next + count);
  }
  std::vector<Tally> folded(count);
  device().copy(folded.data(), parts, count * sizeof(Tally), Device::Direction::to_host, stream_);
  return std::accumulate(folded.begin(), folded.end(), Tally{}, [](const Tally& sum, const Tally& part) {
    return Tally{sum.count + part.count, std::min(sum.first, part.first), sum.hash + part.hash,
                 sum.squares + part.squares};
  });
}

void Harness::fill(void* data, const Rows& rows, std::uint64_t seed, double low, double high) {
  launch(Kernel::fill, threads_for(rows.span), data, rows.span, rows.length, rows.pitch, type_of(rows), seed,
         low, high);
}

std::uint64_t Harness::hash(const void* aligned, std::size_t bytes) {
  return tally(Kernel::hash_words, bytes / 8, aligned, bytes / 8).hash;
}

Harness::Tally Harness::find_changes(const void* first_band, std::size_t bytes, std::size_t distance,
                                     std::uint8_t value) {
  return tally(Kernel::find_changes, bytes, first_band, bytes, distance, std::uint64_t{value});
}

Harness::Tally Harness::sum_squares(const void* data, const Rows& rows) {
  return tally(Kernel::sum_squares, rows.span, data, rows.span, rows.length, rows.pitch, type_of(rows));
}

Harness::Tally Harness::compare(const void* found, const void* expected, const Rows& rows,
                                std::uint8_t padding, double relative, double absolute) {
  const int unused_bits = 64 - bits_of(static_cast<DataType>(rows.type));
  const std::int64_t padding_bits = static_cast<std::int64_t>(padding * 0x0101010101010101ULL) >> unused_bits;
  return tally(Kernel::compare, rows.span, found, expected, rows.span, rows.length, rows.pitch, type_of(rows),
               padding_bits, relative, absolute);
}

void Harness::test_device() {
  constexpr std::size_t count = 8192;
  const Rows rows{count, count, count, static_cast<int>(DataType::i32)};
  const Buffer buffer{device(), count * sizeof(std::int32_t)};
  device().fill(buffer.data(), 0, buffer.size(), stream_);
  fill(buffer.data(), rows, 1, 1, 1000);
  std::vector<std::int32_t> values(count);
  device().copy(values.data(), buffer.data(), buffer.size(), Device::Direction::to_host, stream_);
  const Tally found = sum_squares(buffer.data(), rows);
  const bool in_range =
      std::ranges::all_of(values, [](std::int32_t value) { return value >= 1 && value <= 1000; });
  if (!in_range || found.count != count ||
      found.squares != std::inner_product(values.begin(), values.end(), values.begin(), 0.0)) {
    fail(ErrorKind::device, "a known-good kernel gives a wrong result");
  }
}

Harness::Rows rows_of(const Operand& operand) {
  const auto type = static_cast<int>(operand.type);
  const auto& extents = operand.extents;
  if (operand.bytes == 0) return {0, 1, 1, type};
  std::uint64_t span = 1;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    span += static_cast<std::uint64_t>((extents[axis] - 1) * operand.strides[axis]);
  }
  if (extents.size() < 2) return {span, span, span, type};
  return {span, static_cast<std::uint64_t>(extents.back()),
          static_cast<std::uint64_t>(operand.strides[extents.size() - 2]), type};
}

}  // namespace tb
