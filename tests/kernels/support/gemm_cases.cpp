#include "tests/kernels/support/gemm_cases.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "spaces/support/error.hpp"

namespace tb::test {
namespace {

class Float64Gemm {
 public:
  Float64Gemm(const Problem& problem, HostTensors& tensors) : problem_(problem), tensors_(tensors) {}

  void compute() const {
    for (std::int64_t entry = 0; entry < dim("batch"); ++entry) compute(entry);
  }

 private:
  void compute(std::int64_t entry) const {
    const std::int64_t n = dim("n");
    const double alpha = tuned_scalar(problem_, "alpha");
    const std::string_view activation = option("activation").text();
    const std::int64_t out_n = activation == "gated_silu" ? n / 2 : n;
    std::vector<std::vector<double>> b(n);
    for (std::int64_t column = 0; column < n; ++column) b[column] = b_row(entry, column);

    for (std::int64_t row = 0; row < dim("m"); ++row) {
      const std::vector<double> a = a_row(entry, row);
      const auto linear = [&](std::int64_t column) {
        const double bias = tensors_.contains("bias") ? tensors_.at("bias").values[column] : 0;
        return alpha * std::inner_product(a.begin(), a.end(), b[column].begin(), 0.0) + bias;
      };
      for (std::int64_t column = 0; column < out_n; ++column) {
        double x = linear(column);
        if (activation == "relu") x = std::max(x, 0.0);
        if (activation == "gelu") x *= (1 + std::erf(x / std::sqrt(2.0))) / 2;
        if (activation == "gelu_tanh")
          x *= (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
        if (activation.ends_with("silu")) x /= 1 + std::exp(-x);
        if (activation == "gated_silu") x *= linear(out_n + column);
        if (tensors_.contains("residual")) x += tensors_.at("residual").at({entry, row, column});
        tensors_.at("c").at({entry, row, column}) = x;
      }
    }
  }

  [[nodiscard]] std::int64_t dim(std::string_view name) const {
    return dim_of(problem_.definition(), problem_.shape(), name);
  }
  [[nodiscard]] Value option(std::string_view name) const {
    return option_of(problem_.definition(), problem_.shape(), name);
  }

  [[nodiscard]] DataType a_type() const { return option("a_dtype").data_type().value(); }

  [[nodiscard]] std::vector<double> stored_row(const std::string& name, std::int64_t entry,
                                               std::int64_t row) const {
    HostTensor& tensor = tensors_.at(name);
    const bool transposed = option("trans_" + name).truth();
    std::vector<double> values(dim("k"));
    for (std::int64_t k = 0; k < std::ssize(values); ++k) {
      values[k] = transposed ? tensor.at({entry, k, row}) : tensor.at({entry, row, k});
    }
    return values;
  }

  [[nodiscard]] std::vector<double> a_row(std::int64_t entry, std::int64_t row) const {
    std::vector<double> values = stored_row("a", entry, row);
    if (!tensors_.contains("a_scale")) return values;
    for (std::int64_t k = 0; k < std::ssize(values); ++k)
      values[k] *= tensors_.at("a_scale").at({entry, row, k / 128});
    return values;
  }

  [[nodiscard]] std::vector<double> b_row(std::int64_t entry, std::int64_t row) const {
    std::vector<double> values = stored_row("b", entry, row);
    const std::string_view scale = option("scale").text();
    if (scale == "none") return values;
    if (scale == "group") return dequantized(values, entry, row);
    HostTensor& factors = tensors_.at("b_scale");
    for (std::int64_t k = 0; k < std::ssize(values); ++k) {
      values[k] *= scale == "block" ? factors.at({entry, row / 128, k / 128}) : factors.at({entry, 0, row});
      if (scale == "block" && bits_of(a_type()) == 16)
        values[k] = decode(a_type(), encode(a_type(), static_cast<float>(values[k])));
    }
    return values;
  }

  // The layout is the table in kernels/primitives/int4_layout.h, read from nibbles to weights.
  [[nodiscard]] std::vector<double> dequantized(const std::vector<double>& nibbles, std::int64_t entry,
                                                std::int64_t row) const {
    constexpr std::array first_word{0, 8, 16, 24, 1, 9, 17, 25};
    const std::int64_t group_size = option("group_size") == 0 ? dim("k") : option("group_size").integer();
    std::vector<double> weights(nibbles.size());
    for (std::int64_t nibble = 0; nibble < std::ssize(nibbles); ++nibble) {
      const std::int64_t k = nibble / 32 * 32 + 2 * (nibble % 32 / 8) + first_word[nibble % 8];
      const double zero =
          tensors_.contains("b_zero") ? tensors_.at("b_zero").at({entry, k / group_size, row}) : 0;
      const double value =
          option("b_dtype").text() == "mxfp4" ? e2m1_of_nibble(nibbles[nibble]) : nibbles[nibble];
      const double scale = tensors_.at("b_scale").at({entry, k / group_size, row});
      weights[k] = bits_of(a_type()) == 8 ? value * std::exp2(std::logb(scale))
                                          : decode(a_type(), encode(a_type(), (value - zero) * scale));
    }
    return weights;
  }

  const Problem& problem_;
  HostTensors& tensors_;
};

}  // namespace

bool has_4_bit_weights(std::string_view settings) {
  return settings.find("=i4") != std::string_view::npos || settings.find("=mxfp4") != std::string_view::npos;
}

const OperatorSource& gemm() {
  static const OperatorSource op = load_operator("gemm");
  return op;
}

const std::vector<std::string>& gemm_family(Size size) {
  static const std::vector<std::string> family{
      "dtype=bf16",
      "dtype=f16 bias=true activation=gelu residual=true batch=2",
      "dtype=f32 activation=relu",
      "dtype=bf16 out_dtype=f32 bias=true activation=gated_silu",
      "dtype=fp8 scale=tensor activation=silu",
      "dtype=fp8 scale=block out_dtype=f16 activation=gated_silu batch=2",
      "dtype=i8 scale=token_channel bias=true batch=2",
      "dtype=bf16 b_dtype=i4 group_size=32 zero_points=true activation=gated_silu batch=2",
      "dtype=f16 b_dtype=i4 group_size=128 activation=gelu_tanh",
      "dtype=bf16 trans_b=true activation=gated_silu residual=true",
      "dtype=fp8 scale=token_channel trans_a=true trans_b=true",
      "dtype=f32 trans_a=true activation=gelu_tanh",
      "dtype=bf16 b_dtype=mxfp4 bias=true",
      "dtype=bf16 b_dtype=fp8 scale=block activation=gated_silu batch=2",
      "dtype=f16 b_dtype=fp8 scale=channel batch=2",
      "dtype=bf16 b_dtype=i4 group_size=0 zero_points=true batch=2",
      "dtype=fp8 b_dtype=mxfp4 bias=true activation=gated_silu batch=2",
  };
  static const std::vector<std::string> more{
      "out_dtype=f32 residual=true activation=relu",
      "trans_a=true",
      "trans_b=true activation=silu",
      "dtype=f16 trans_a=true trans_b=true activation=gated_silu",
      "dtype=fp8 scale=token_channel out_dtype=f32",
      "dtype=fp8 scale=block",
      "dtype=i8 scale=tensor out_dtype=f16",
      "b_dtype=i4",
      "b_dtype=i4 group_size=64 activation=gated_silu",
      "b_dtype=i4 zero_points=true",
      "dtype=f16 b_dtype=i4 group_size=32 zero_points=true",
      "activation=gated_silu bias=true",
      "dtype=f16 b_dtype=mxfp4 activation=gated_silu",
      "b_dtype=fp8",
      "b_dtype=i4 group_size=0",
  };
  static const std::vector<std::string> of_models{
      "m=4096",
      "m=256 dtype=fp8",
      "m=16 dtype=fp8 scale=block",
      "m=4096 dtype=i8",
      "m=16 b_dtype=i4",
      "m=16 b_dtype=mxfp4",
      "m=64 b_dtype=fp8 scale=block",
      "m=512 activation=gated_silu trans_a=true trans_b=true",
  };
  if (size == Size::model) return of_models;
  return size == Size::small ? family : more;
}

const std::vector<HopperConfig>& hopper_cases() {
  static const std::vector<HopperConfig> cases{
      {"m=200 n=520 k=456", "hopper_persistent", "TILE_M=128 TILE_N=256 CLUSTER_M=1 CLUSTER_N=1"},
      {"m=200 n=520 k=456 bias=true residual=true", "hopper_persistent",
       "TILE_M=128 TILE_N=160 CLUSTER_M=2 CLUSTER_N=2"},
      {"m=260 n=200 k=456 activation=gated_silu out_dtype=f32", "hopper_persistent",
       "TILE_M=128 TILE_N=128 PING_PONG=true CLUSTER_M=2 CLUSTER_N=4"},
      {"m=1100 n=3080 k=136", "hopper_persistent", "TILE_M=128 TILE_N=96 PING_PONG=true CLUSTER_M=2"},
      {"m=200 n=520 k=720 dtype=fp8", "hopper_persistent", "TILE_M=128 TILE_N=128 SLABS=1"},
      {"m=200 n=520 k=720 dtype=fp8 scale=block", "hopper_persistent", "TILE_M=256 TILE_N=128"},
      {"m=200 n=520 k=720 dtype=i8", "hopper_persistent", "TILE_M=128 TILE_N=256 CLUSTER_M=2"},
      {"m=5 n=203 k=1160", "hopper_split", "TILE_M=8 TILE_N=64 SPLITS=1"},
      {"m=5 n=203 k=1160", "hopper_split", "TILE_M=8 TILE_N=64 SPLITS=4"},
      {"m=100 n=400 k=1160 activation=gated_silu", "hopper_split",
       "TILE_M=64 TILE_N=128 SPLITS=2 CLUSTER_M=2"},
      {"m=13 n=203 k=1168 dtype=fp8", "hopper_split", "TILE_M=16 SPLITS=3"},
      {"m=13 n=203 k=1168 dtype=i8", "hopper_split", "TILE_M=16 SPLITS=2"},
      {"m=13 n=208 k=1152 b_dtype=i4 zero_points=true", "hopper_split", "TILE_M=16 TILE_N=64 SPLITS=2"},
      {"m=13 n=208 k=1152 b_dtype=i4", "hopper_split", "TILE_M=16 TILE_N=128 SPLITS=2"},
      {"m=13 n=203 k=1184 b_dtype=i4 group_size=32 zero_points=true", "hopper_any_n", "TILE_M=16 SPLITS=2"},
      {"m=13 n=203 k=1184 b_dtype=i4 group_size=0", "hopper_split", "TILE_M=16 DEPTH=2 SPLITS=2"},
      {"m=13 n=208 k=1184 b_dtype=mxfp4", "hopper_split", "TILE_M=16 SPLITS=2"},
      {"m=13 n=203 k=1168 b_dtype=fp8 scale=channel", "hopper_split", "TILE_M=16 DEPTH=1 SPLITS=2"},
      {"m=40 n=406 k=1168 b_dtype=fp8 scale=block activation=gated_silu", "hopper_split",
       "TILE_M=32 TILE_N=128 DEPTH=2 SPLITS=2"},
      {"m=1100 n=3080 k=456 constant_b=true", "hopper_persistent",
       "TILE_M=128 TILE_N=160 CLUSTER_M=2 CLUSTER_N=2 OVERLAP=true"},
      {"m=200 n=520 k=1160 bias=true residual=true", "hopper_stream", "TILE_M=128 TILE_N=192 CLUSTER_M=2"},
      {"m=1100 n=4400 k=456 activation=gated_silu", "hopper_stream",
       "TILE_M=128 TILE_N=256 CLUSTER_M=1 CLUSTER_N=1"},
      {"m=200 n=520 k=2896 dtype=fp8 scale=block", "hopper_stream", "TILE_M=256 TILE_N=128"},
      {"m=50 n=520 k=2896 dtype=fp8 scale=block", "hopper_split", "TILE_M=64 TILE_N=64 SPLITS=3"},
      {"m=200 n=520 k=2896 dtype=fp8 scale=block", "hopper_split_blocks",
       "TILE_M=128 TILE_N=128 SPLITS=3 CLUSTER_M=2"},
      {"m=300 n=208 k=1152 b_dtype=i4", "hopper_split", "TILE_M=256 TILE_N=128 SPLITS=2"},
      {"m=300 n=208 k=1152 b_dtype=i4 zero_points=true bias=true residual=true", "hopper_persistent_narrow",
       "TILE_M=256 CLUSTER_N=1"},
      {"m=1100 n=4400 k=256 b_dtype=i4 activation=gated_silu constant_b=true", "hopper_persistent_narrow",
       "TILE_M=160 CLUSTER_N=2 OVERLAP=true"},
      {"m=1100 n=3080 k=464 b_dtype=fp8 scale=block", "hopper_persistent_narrow", "TILE_M=128 CLUSTER_N=2"},
      {"m=13 n=208 k=1152 b_dtype=i4 zero_points=true activation=gated_silu", "hopper_any_n",
       "TILE_M=16 SPLITS=2"},
      {"m=5 n=203 k=8192 b_dtype=fp8 scale=channel", "hopper_split",
       "TILE_M=8 TILE_N=64 DEPTH=1 SPLITS=1 RING_KIB=226"},  // the most stages
      {"m=5 n=203 k=4160 constant_b=true", "hopper_split",
       "TILE_M=8 TILE_N=64 SPLITS=2 RING_KIB=54 OVERLAP=true"},
      {"m=13 n=208 k=1152 b_dtype=i4 zero_points=true constant_b=true", "hopper_split",
       "TILE_M=16 SPLITS=2 OVERLAP=true"},
  };
  return cases;
}

Problem gemm_problem(const DeviceInfo& device, const std::string& settings, Rows rows) {
  return problem_with_rows(*gemm().definition, device, settings, rows);
}

GemmCase::GemmCase(Rig& rig, const std::string& settings, Rows rows)
    : rig_(rig),
      name_(rig.device().info().target + " " + settings),
      problem_(gemm_problem(rig.device().info(), settings, rows)),
      bench_(rig.harness(), problem_, nullptr, rows == Rows::skewed),
      expected_(float64_outputs(rig, bench_,
                                [&](HostTensors& tensors) { Float64Gemm{problem_, tensors}.compute(); })) {}

std::string GemmCase::fault_of(const Config& config, const Edit& edit) {
  std::optional<std::string> fault = problem_.objection(config);
  try {
    if (!fault) fault = bench_.check(rig_.plan(gemm(), problem_, config, edit), expected_, true).fault;
  } catch (const Error& error) {
    fault = error.what();
  }
  return fault ? fmt::format("{}: {}: {}", name_, describe(problem_.definition(), config), *fault) : "";
}

std::string GemmCase::fault_of(const Plan& plan) {
  return bench_.check(plan, expected_, true).fault.value_or("");
}

std::string GemmCase::fault_of_sample(std::string_view variant, int count, int seed) {
  const auto configs = sample_configs(problem_, variant, count * sample_factor(), seed);
  for (const Config& config : configs) {
    if (std::string fault = fault_of(config); !fault.empty()) return fault;
  }
  return configs.empty() ? fmt::format("{}: {} admits no config", name_, variant) : "";
}

double far_corner_product(Rig& rig, std::string_view variant, double a, double b) {
  constexpr std::int64_t n = 1040;
  constexpr std::int64_t stride = (std::int64_t{1} << 21) - 8;
  const std::int64_t m = variant == "skinny" || variant == "cpu_dot" ? 2 : n;
  const Definition& definition = *gemm().definition;
  Layout layout;
  for (const std::string& name : definition.strides)
    layout.strides.push_back(name.starts_with("ld") ? stride : Layout::dense);
  const Problem problem{definition, rig.device().info(),
                        make_shape(definition, {{"m", m}, {"n", n}, {"k", 8}}, "e4m3fn"), layout};

  // One buffer holds A, B and C side by side. On the host, only the pages in use exist.
  const Buffer memory{rig.device(), 2 * n * stride};
  auto* elements = reinterpret_cast<std::uint16_t*>(memory.data());
  std::vector<CallArgument> arguments(3);
  for (const int operand : {0, 1, 2}) arguments[operand] = {elements + 8 * operand};
  const auto set_row = [&](std::uint16_t* row, double first) {
    const std::array<std::uint16_t, 8> values{static_cast<std::uint16_t>(encode(DataType::bf16, first))};
    rig.device().copy(row, values.data(), sizeof values, Device::Direction::to_device, {});
  };
  std::uint16_t* const corner = elements + (m - 1) * stride + 16 + n - 1;
  set_row(elements + (m - 1) * stride, a);
  set_row(elements + (n - 1) * stride + 8, b);
  set_row(corner, 0);
  rig.plan(gemm(), problem, most_promising(problem, variant).value()).launch(arguments, nullptr, {});
  std::uint16_t result = 0;
  rig.device().copy(&result, corner, sizeof result, Device::Direction::to_host, {});
  return decode(DataType::bf16, result);
}

}  // namespace tb::test
