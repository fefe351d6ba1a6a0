#include "tuner/trial/bench.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/launch/element.hpp"
#include "runtime/launch/rank_group.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/hash.hpp"

namespace tb {
namespace {

// No value is close to both, in any type, so an element that is never written fails one of the two runs.
// Each repeats its nibble, so that 4-bit padding has one value.
constexpr std::array<std::uint8_t, 2> poisons{0xFF, 0x55};

double fetch_element(const Harness& harness, const std::byte* data, DataType type, std::uint64_t index) {
  const auto bits = static_cast<std::uint64_t>(bits_of(type));
  std::array<std::byte, 8> bytes{};
  harness.device().copy(bytes.data(), data + index * bits / 8, (bits + 7) / 8, Device::Direction::to_host,
                        harness.stream());
  return element_at(bytes.data(), type, bits < 8 ? index % 2 : 0);
}

}  // namespace

std::size_t bench_bytes(const std::vector<Operand>& operands) {
  double bytes = 0;
  for (const Operand& operand : operands) {
    const Use use = operand.argument->use;
    bytes += static_cast<double>(operand.bytes) * (use == Use::in ? 1 : use == Use::out ? 2 : 3);
  }
  return static_cast<std::size_t>(std::min(bytes, 1e19));
}

Bench::Bench(Harness& harness, const Problem& problem, const Plan* prepare, bool skewed,
             const TensorBytes& given)
    : harness_(harness),
      operands_(problem.operands()),
      test_data_(problem.test_data()),
      buffers_(operands_.size()),
      originals_(operands_.size()),
      input_hashes_(operands_.size()),
      arguments_(operands_.size(), CallArgument{nullptr}) {
  const RankGroup* group = harness.group();
  if (group == nullptr && ranks_of(problem) > 0)
    reject("{} is a collective, and runs only among ranks", problem.definition().name);
  constexpr std::size_t always_fits = std::size_t{16} << 20;
  if (const std::size_t needed = bench_bytes(operands_); needed > always_fits) {
    if (const std::size_t free = harness.device().memory().free; needed > free / 10 * 9) {
      fail(ErrorKind::out_of_memory,
           "too large for the device: checking it takes {:.1f} GB of memory, and {:.1f} GB is free",
           static_cast<double>(needed) / 1e9, static_cast<double>(free) / 1e9);
    }
  }
  for (std::size_t index = 0; index < operands_.size(); ++index) {
    const Operand& operand = operands_[index];
    if (!operand.argument->is_tensor) arguments_[index] = {.bits = test_data_[index].scalar_bits};
    if (operand.argument->name == group_argument && group != nullptr) arguments_[index] = {group->address()};
    if (!operand.argument->is_tensor || !operand.present) continue;
    buffers_[index] = {harness, operand.bytes, skewed ? element_bytes(operand.type) : 0};
    arguments_[index] = {buffers_[index].data()};
    if (is(index, Use::out) || operand.bytes == 0) continue;
    if (index < given.size() && !given[index].empty()) {
      upload(index, given[index]);
      continue;
    }
    harness.fill(buffers_[index].data(), rows_of(operand),
                 hash_bytes(operand.argument->name, group != nullptr ? group->spec().rank : 0),
                 test_data_[index].min, test_data_[index].max);
  }
  if (prepare != nullptr) {
    const Buffer workspace{harness.device(), prepare->workspace_bytes()};
    prepare->launch(arguments_, workspace.data(), harness.stream());
    harness.device().synchronize(harness.stream());
  }
  for (std::size_t index = 0; index < operands_.size(); ++index) {
    if (is(index, Use::in)) input_hashes_[index] = buffers_[index].hash();
    if (!is(index, Use::inout)) continue;
    originals_[index] = {harness, operands_[index].bytes};
    originals_[index].copy_from(buffers_[index]);
  }
}

bool Bench::is(std::size_t operand, Use use) const {
  const Argument& argument = *operands_[operand].argument;
  return argument.is_tensor && operands_[operand].present && argument.use == use;
}

Bench::Run Bench::run(const Plan& plan, std::uint8_t poison) {
  const GuardedBuffer workspace{harness_, plan.workspace_bytes()};
  workspace.fill(poison);
  for (std::size_t index = 0; index < operands_.size(); ++index) {
    if (is(index, Use::out)) buffers_[index].fill(poison);
    if (is(index, Use::inout)) buffers_[index].copy_from(originals_[index]);
  }
  const Work launch = [&] { plan.launch(arguments_, workspace.data(), harness_.stream()); };
  const double us = harness_.time({&launch, 1}).front();

  const auto stray = [](std::string_view name, const GuardedBuffer& buffer) -> std::optional<std::string> {
    const auto offset = buffer.first_stray_write();
    if (!offset) return std::nullopt;
    return fmt::format("writes out of bounds: byte {} of {}, which has {} bytes", *offset, name,
                       buffer.size());
  };
  for (std::size_t index = 0; index < operands_.size(); ++index) {
    const std::string& name = operands_[index].argument->name;
    if (is(index, Use::in) && buffers_[index].hash() != input_hashes_[index]) {
      return {stray(name, buffers_[index]).value_or("overwrites its input " + name), us};
    }
    if (!is_written(index)) continue;
    if (auto fault = stray(name, buffers_[index])) return {std::move(fault), us};
  }
  return {workspace.size() > 0 ? stray("the workspace", workspace) : std::nullopt, us};
}

Expected Bench::run_reference(const Plan& reference) {
  if (const auto fault = run(reference, poisons[0]).fault) reject("the reference {}", *fault);
  return keep_outputs();
}

void Bench::upload(std::size_t operand, const std::string& bytes) const {
  harness_.device().copy(buffers_[operand].data(), bytes.data(), bytes.size(), Device::Direction::to_device,
                         harness_.stream());
}

std::string Bench::download_input(std::size_t operand) const {
  const GuardedBuffer& buffer = is(operand, Use::inout) ? originals_[operand] : buffers_[operand];
  std::string bytes(buffer.size(), '\0');
  harness_.device().copy(bytes.data(), buffer.data(), bytes.size(), Device::Direction::to_host,
                         harness_.stream());
  return bytes;
}

Expected Bench::expect(const TensorBytes& outputs) {
  for (std::size_t index = 0; index < outputs.size(); ++index) upload(index, outputs[index]);
  return keep_outputs();
}

Expected Bench::keep_outputs() {
  Expected expected{std::vector<GuardedBuffer>(operands_.size()), std::vector<double>(operands_.size())};
  for (std::size_t index = 0; index < operands_.size(); ++index) {
    const Operand& operand = operands_[index];
    if (!is_written(index) || operand.bytes == 0) continue;
    const auto finite = harness_.sum_squares(buffers_[index].data(), rows_of(operand));
    if (finite.count == 0) reject("the reference writes no finite value to {}", operand.argument->name);
    expected.rms[index] = std::sqrt(finite.squares / static_cast<double>(finite.count));
    expected.outputs[index] = {harness_, operand.bytes};
    expected.outputs[index].copy_from(buffers_[index]);
  }
  return expected;
}

Checked Bench::check(const Plan& plan, const Expected& expected, bool must_repeat) {
  Checked checked{.us = HUGE_VAL};
  std::vector<std::uint64_t> first_hashes(operands_.size());
  for (const std::uint8_t poison : poisons) {
    auto [fault, us] = run(plan, poison);
    if (fault) return {std::move(fault), us};
    checked.us = std::min(checked.us, us);
    for (std::size_t index = 0; index < operands_.size(); ++index) {
      if (!is_written(index) || operands_[index].bytes == 0) continue;
      const Tolerance& bound = test_data_[index].tolerance;
      const auto tally =
          harness_.compare(buffers_[index].data(), expected.outputs[index].data(), rows_of(operands_[index]),
                           is(index, Use::out) ? poison : GuardedBuffer::guard_byte, bound.relative,
                           bound.absolute + bound.of_rms * expected.rms[index]);
      if (tally.count > 0) return {describe_mismatch(index, tally, expected), us};
      if (poison == poisons[0]) first_hashes[index] = tally.hash;
      if (must_repeat && tally.hash != first_hashes[index]) {
        return {fmt::format("two launches give different bits in {}; --allow-nondeterministic accepts that",
                            operands_[index].argument->name),
                us};
      }
    }
  }
  return checked;
}

std::string Bench::describe_mismatch(std::size_t operand, const Harness::Tally& tally,
                                     const Expected& expected) const {
  const Operand& tensor = operands_[operand];
  const Harness::Rows rows = rows_of(tensor);
  if (tally.first % rows.pitch >= rows.length) {
    return fmt::format("writes to the padding after row {} of {}", tally.first / rows.pitch,
                       tensor.argument->name);
  }
  return fmt::format(
      "{} is {:.9g}, and the reference gives {:.9g} ({} wrong in all)", element_name(tensor, tally.first),
      fetch_element(harness_, buffers_[operand].data(), tensor.type, tally.first),
      fetch_element(harness_, expected.outputs[operand].data(), tensor.type, tally.first), tally.count);
}

}  // namespace tb
