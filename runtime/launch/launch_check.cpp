#include "runtime/launch/launch_check.hpp"

#include <cmath>

#include "runtime/launch/element.hpp"
#include "spaces/support/error.hpp"

namespace tb {
namespace {

// Calls `visit` with each element's offset, until it returns false.
template <class Visit>
bool for_each_element(const Operand& tensor, const Visit& visit, std::size_t axis = 0,
                      std::int64_t offset = 0) {
  if (axis == tensor.extents.size()) return visit(static_cast<std::uint64_t>(offset));
  for (std::int64_t index = 0; index < tensor.extents[axis]; ++index) {
    if (!for_each_element(tensor, visit, axis + 1, offset + index * tensor.strides[axis])) return false;
  }
  return true;
}

std::optional<std::string> compare(const Operand& tensor, const Tolerance& bound, const std::byte* found,
                                   const std::byte* expected) {
  double squares = 0;
  double count = 0;
  for_each_element(tensor, [&](std::uint64_t offset) {
    if (const double value = element_at(expected, tensor.type, offset); std::isfinite(value)) {
      squares += value * value;
      ++count;
    }
    return true;
  });
  const double floor = bound.absolute + bound.of_rms * std::sqrt(squares / std::max(count, 1.0));
  std::optional<std::string> mismatch;
  for_each_element(tensor, [&](std::uint64_t offset) {
    const double value = element_at(found, tensor.type, offset);
    const double wanted = element_at(expected, tensor.type, offset);
    const bool passes = std::isfinite(wanted)
                            ? std::abs(value - wanted) <= bound.relative * std::abs(wanted) + floor
                            : !std::isfinite(value);
    if (!passes)
      mismatch = fmt::format("{} is {:.9g}, and the reference gives {:.9g}", element_name(tensor, offset),
                             value, wanted);
    return passes;
  });
  return mismatch;
}

}  // namespace

std::optional<std::string> launch_and_check(Device& device, const Problem& problem, const Plan& reference,
                                            std::span<const CallArgument> arguments, Stream stream,
                                            const std::function<void()>& launch) {
  const std::vector<Operand> operands = problem.operands();
  std::vector<CallArgument> redirected{arguments.begin(), arguments.end()};
  std::vector<Buffer> expected(operands.size());
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const Operand& operand = operands[index];
    if (!operand.argument->is_tensor || operand.argument->use == Use::in || operand.bytes == 0) continue;
    expected[index] = {device, operand.bytes};
    device.copy(expected[index].data(), arguments[index].address, operand.bytes,
                Device::Direction::within_device, stream);
    redirected[index] = {expected[index].data()};
  }
  const Buffer workspace{device, reference.workspace_bytes()};
  reference.launch(redirected, workspace.data(), stream);  // first, in case an output is also an input
  launch();

  const std::vector<TestData> test_data = problem.test_data();
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const std::size_t bytes = expected[index].size();
    if (bytes == 0) continue;
    std::vector<std::byte> both(2 * bytes);
    device.copy(both.data(), arguments[index].address, bytes, Device::Direction::to_host, stream);
    device.copy(both.data() + bytes, expected[index].data(), bytes, Device::Direction::to_host, stream);
    if (auto mismatch =
            compare(operands[index], test_data[index].tolerance, both.data(), both.data() + bytes))
      return mismatch;
  }
  return std::nullopt;
}

}  // namespace tb
