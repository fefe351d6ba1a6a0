// An operator at one shape and layout on one device: the place where a definition's expressions are
// evaluated. Const calls are safe from many threads. The definition must outlive it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "spaces/definition/config.hpp"
#include "spaces/definition/definition.hpp"
#include "spaces/definition/device_info.hpp"
#include "spaces/definition/shape.hpp"
#include "spaces/expression/data_type.hpp"
#include "spaces/expression/evaluator.hpp"
#include "spaces/problem/launch.hpp"
#include "spaces/support/limits.hpp"

namespace tb {

// How the caller's tensors lie in memory. The default is dense and aligned.
struct Layout {
  static constexpr std::int64_t dense = -1;
  static constexpr std::uint8_t full_alignment = 16;

  std::vector<std::int64_t> strides;  // empty, or one for each of Definition::strides
  std::vector<std::uint8_t> aligns;   // empty, or one for each argument that is from_caller
  std::size_t least_arguments = 0;    // an edition of the operator that takes fewer cannot serve the call
};

// What an argument that is from_caller must be. An absent tensor has no extents and no bytes.
struct Operand {
  const Argument* argument = nullptr;
  bool present = true;
  DataType type = DataType::f32;
  std::vector<std::int64_t> extents;  // outermost first
  std::vector<std::int64_t> strides;  // in elements, one for each extent; the last is 1
  std::size_t bytes = 0;              // from the first element to the end of the last
};

// An element passes if |found - expected| <= relative * |expected| + absolute + of_rms * rms(expected).
struct Tolerance {
  double relative = 0;
  double absolute = 0;
  double of_rms = 0;
};

// How the tuner fills and checks an operand, with defaults applied.
struct TestData {
  double min = 0;
  double max = 0;
  Tolerance tolerance;
  std::uint64_t scalar_bits = 0;  // a scalar's `value` in its type
};

using Macros = std::vector<std::pair<std::string, std::string>>;

class Problem {
 public:
  // Rejects a shape that breaks the operator's `require`, sizes that overflow, and strides that make the
  // rows of a written tensor overlap.
  Problem(const Definition& definition, const DeviceInfo& device, Shape shape, const Layout& layout = {});

  [[nodiscard]] const Definition& definition() const { return *definition_; }
  [[nodiscard]] const DeviceInfo& device() const { return device_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }

  [[nodiscard]] std::vector<Operand> operands() const;
  [[nodiscard]] std::vector<TestData> test_data() const;  // one for each operand
  struct Placed {                                         // an Operand that needs no allocation
    bool present = false;
    DataType type = DataType::f32;
    std::size_t bytes = 0;
    std::uint64_t fallback = 0;  // the bits of a scalar's default
    std::array<std::int64_t, max_rank> extents{};
    std::array<std::int64_t, max_rank> strides{};
  };
  [[nodiscard]] const Placed& placed(const Argument& argument) const {
    return placed_[static_cast<std::size_t>(&argument - definition_->args.data())];
  }
  [[nodiscard]] bool is_empty() const;  // no output has an element
  [[nodiscard]] double flops() const;   // 0 if the definition does not say
  [[nodiscard]] double bytes() const;   // default: the tensors' sizes

  [[nodiscard]] bool is_target_of(std::size_t variant) const;
  // Whether the config's targets, `align` and `require` hold. Arithmetic that fails (a division by zero)
  // counts as not holding.
  [[nodiscard]] bool admits(const Config& config) const;
  // The rule that fails, with its "why"; empty if the config is admitted.
  [[nodiscard]] std::optional<std::string> objection(const Config& config) const;

  // The rest take an admitted config.
  [[nodiscard]] std::optional<double> cost(const Config& config) const;
  [[nodiscard]] Macros macros(const Config& config) const;
  // Whether another shape or layout with these options could give other macros.
  [[nodiscard]] bool bakes_shape(const Config& config) const;
  // Throws over_limits for a grid, block or scalar that does not fit its type.
  [[nodiscard]] Launch launch(const Config& config) const;

 private:
  friend class LaunchBuilder;
  friend class TritonSignatures;
  friend class Space;

  [[nodiscard]] Evaluator evaluator(const Value* params = nullptr) const;
  void check_requirements(bool on_layout) const;
  void place_tensor(std::size_t index, const Layout& layout, Evaluator& values);

  const Definition* definition_;
  DeviceInfo device_;
  Shape shape_;
  std::vector<Value> globals_;  // laid out as Rules says
  std::vector<Placed> placed_;  // one for each argument
};

}  // namespace tb
