#include "tests/kernels/support/moe_float64.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <span>

namespace tb::test {
namespace {

class MoeInFloat64 {
 public:
  using Numbers = std::vector<double>;

  MoeInFloat64(const Problem& problem, HostTensors& tensors) : problem_(problem), tensors_(tensors) {}

  void compute(double routed_scale) {
    const auto row_of = [&](const char* name, std::int64_t token) {
      HostTensor& tensor = tensors_.at(name);
      return std::span{&tensor.at({token, 0}), static_cast<std::size_t>(tensor.operand.extents[1])};
    };
    std::vector<Numbers> weights;
    for (std::int64_t token = 0; token < dim("tokens"); ++token) {
      std::vector<std::size_t> chosen;
      weights.push_back(is("routing", "given") ? given(token, routed_scale)
                                               : route(row_of("logits", token), routed_scale, chosen));
      std::ranges::fill(row_of("y", token), 0);
    }
    const bool on_input = is("weights_on_input", "true");
    for (std::int64_t expert = 0; expert < dim("experts") + dim("shared_experts"); ++expert) {
      Numbers gate_up, down;
      const auto project = [&](const Numbers& matrix, const Numbers& input, const char* bias) {
        Numbers sums = times(matrix, input);
        if (tensors_.contains(bias))
          std::ranges::transform(sums, row_of(bias, expert), sums.begin(), std::plus{});
        return sums;
      };
      for (std::int64_t token = 0; token < dim("tokens"); ++token) {
        const double weight = expert < dim("experts") ? weights[token][expert] : 1;
        if (weight == 0) continue;
        if (down.empty())
          std::tie(gate_up, down) = std::pair{matrix("gate_up", expert), matrix("down", expert)};
        const auto x = row_of("x", token);
        Numbers input = as_multiplied({x.begin(), x.end()});
        for (double& each : input) each *= on_input ? weight : 1;
        const auto y = row_of("y", token);
        const Numbers parts =
            project(down, as_multiplied(activate(project(gate_up, input, "gate_up_bias"))), "down_bias");
        for (std::size_t i = 0; const double part : parts) y[i++] += on_input ? part : weight * part;
      }
    }
  }

  void compute_routing(double routed_scale) {
    for (std::int64_t token = 0; token < dim("tokens"); ++token) {
      const std::span logits{&tensors_.at("logits").at({token, 0}), static_cast<std::size_t>(dim("experts"))};
      std::vector<std::size_t> chosen;
      const Numbers weights = route(logits, routed_scale, chosen);
      for (std::int64_t slot = 0; const std::size_t expert : chosen) {
        tensors_.at("ids").at({token, slot}) = static_cast<double>(expert);
        tensors_.at("routing_weights").at({token, slot++}) = weights[expert];
      }
    }
  }

 private:
  // An 8-bit input is rounded to `dtype` and then quantized, in floats since exact ties are common.
  [[nodiscard]] Numbers as_multiplied(Numbers row) const {
    const auto type_of = [&](const char* option) {
      return option_of(problem_.definition(), problem_.shape(), option).data_type().value();
    };
    const DataType wide = type_of("dtype"), narrow = type_of("a_dtype");
    if (narrow == wide) return row;
    for (double& x : row) x = decode(wide, encode(wide, x));
    const std::size_t length = is("scale", "block") ? 128 : row.size();
    for (std::size_t first = 0; first < row.size(); first += length) {
      const auto span = std::span{row}.subspan(first, std::min(length, row.size() - first));
      const double largest = std::abs(std::ranges::max(span, {}, [](double x) { return std::abs(x); }));
      const float scale =
          std::max(static_cast<float>(largest / (narrow == DataType::e4m3fn ? 448 : 240)), 0x1p-80F);
      for (double& x : span) x = decode(narrow, encode(narrow, static_cast<float>(x) * (1 / scale))) * scale;
    }
    return row;
  }

  [[nodiscard]] std::int64_t dim(const char* name) const {
    return dim_of(problem_.definition(), problem_.shape(), name);
  }
  [[nodiscard]] bool is(const char* option, const std::string& value) const {
    const Settings settings = parse_settings(std::string{option} + "=" + value);
    return option_of(problem_.definition(), problem_.shape(), option) == settings.begin()->second;
  }

  [[nodiscard]] Numbers activate(const Numbers& sums) const {
    const auto inner = static_cast<std::size_t>(dim("inner"));
    const auto each = [&](const auto& function) {
      Numbers results;
      for (std::size_t i = 0; i < inner; ++i)
        results.push_back(function(sums[i], sums[sums.size() - inner + i]));
      return results;
    };
    if (is("function", "silu"))
      return each([](double gate, double up) { return gate / (1 + std::exp(-gate)) * up; });
    if (is("function", "gelu"))
      return each(
          [](double gate, double up) { return gate * std::erfc(-gate / std::numbers::sqrt2) / 2 * up; });
    if (is("function", "relu2")) return each([](double x, double) { return x > 0 ? x * x : 0; });
    if (is("function", "gelu_tanh")) {
      return each([](double gate, double up) {
        const double inside = std::sqrt(2 / std::numbers::pi) * (gate + 0.044715 * std::pow(gate, 3));
        return gate * (1 + std::tanh(inside)) / 2 * up;
      });
    }
    const double limit = tuned_scalar(problem_, "swiglu_limit"),
                 alpha = tuned_scalar(problem_, "swiglu_alpha");
    return each([&](double gate, double up) {
      gate = std::min(gate, limit);
      return gate / (1 + std::exp(-alpha * gate)) * (std::clamp(up, -limit, limit) + 1);
    });
  }

  Numbers given(std::int64_t token, double routed_scale) {
    Numbers weights(dim("experts"));
    for (std::int64_t slot = 0; slot < dim("top_k"); ++slot) {
      double id = tensors_.at("ids").at({token, slot});
      if (id >= 0 && tensors_.contains("expert_map"))
        id = tensors_.at("expert_map").at({static_cast<std::int64_t>(id)});
      if (id >= 0)
        weights[static_cast<std::size_t>(id)] +=
            routed_scale * tensors_.at("routing_weights").at({token, slot});
    }
    return weights;
  }

  // From the highest score down, and of equal ones the first.
  static std::vector<std::size_t> ranking(const Numbers& scores) {
    std::vector<std::size_t> order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](std::size_t index) { return std::pair{-scores[index], index}; });
    return order;
  }

  // Each expert's weight, which is zero unless it is among the `chosen`.
  Numbers route(std::span<const double> logits, double routed_scale, std::vector<std::size_t>& chosen) {
    const bool by_sigmoid = is("routing", "sigmoid");
    Numbers scores;
    for (const double logit : logits)
      scores.push_back(by_sigmoid ? 1 / (1 + std::exp(-logit)) : std::exp(logit));
    Numbers merits = scores;
    if (by_sigmoid) {
      std::ranges::transform(scores, tensors_.at("bias").values, merits.begin(), std::plus{});
      const std::int64_t size = dim("experts") / dim("groups");
      Numbers of_groups;
      for (auto first = merits.begin(); first != merits.end(); first += size) {
        const Numbers group(first, first + size);
        const auto order = ranking(group);
        of_groups.push_back(group[order[0]] + (size > 1 ? group[order[1]] : 0));
      }
      const auto order = ranking(of_groups);
      for (const std::size_t dropped : std::span{order}.subspan(dim("top_groups")))
        std::fill_n(&merits[dropped * size], size, -HUGE_VAL);
    }
    Numbers weights(scores.size());
    chosen = ranking(merits);
    chosen.resize(dim("top_k"));
    for (const std::size_t expert : chosen) weights[expert] = scores[expert];
    const auto total = [](const Numbers& each) { return std::accumulate(each.begin(), each.end(), 0.0); };
    const double divisor = is("renormalize", "true") ? total(weights) : by_sigmoid ? 1 : total(scores);
    for (double& weight : weights) weight *= routed_scale / divisor;
    return weights;
  }

  Numbers matrix(const std::string& name, std::int64_t expert) {
    HostTensor& stored = tensors_.at(name);
    const std::int64_t rows = stored.operand.extents[1], width = stored.operand.extents[2];
    const double* first = &stored.at({expert, 0, 0});
    Numbers values(first, first + rows * width);
    if (is("scale", "none")) return values;
    HostTensor& scales = tensors_.at(name + "_scale");
    const bool by_block = is("scale", "block"), by_group = is("scale", "group"),
               is_mxfp4 = is("w_dtype", "mxfp4");
    const bool only_exponents = !is("a_dtype", "bf16") && !is("a_dtype", "f16");
    const auto zeros = tensors_.find(name + "_zero");
    for (std::int64_t index = 0; index < rows * width; ++index) {
      const std::int64_t row = index / width, nibble = index % width;
      if (!by_group) {
        values[index] *=
            by_block ? scales.at({expert, row / 128, nibble / 128}) : scales.at({expert, 0, row});
        continue;
      }
      constexpr std::array first_word{0, 8, 16, 24, 1, 9, 17, 25};  // by the table in docs/gemm.md
      const std::int64_t column = nibble / 32 * 32 + nibble % 32 / 8 * 2 + first_word[nibble % 8];
      const std::int64_t group = column * scales.operand.extents[1] / width;
      const double zero = zeros == tensors_.end() ? 0 : zeros->second.at({expert, group, row});
      const double value = is_mxfp4 ? e2m1_of_nibble(first[index]) : first[index];
      const double scale = scales.at({expert, group, row});
      values[row * width + column] = (value - zero) * (only_exponents ? std::exp2(std::logb(scale)) : scale);
    }
    return values;
  }

  static Numbers times(const Numbers& matrix, std::span<const double> vector) {
    Numbers sums;
    for (std::size_t first = 0; first < matrix.size(); first += vector.size())
      sums.push_back(std::inner_product(vector.begin(), vector.end(), &matrix[first], 0.0));
    return sums;
  }

  const Problem& problem_;
  HostTensors& tensors_;
};

}  // namespace

void moe_in_float64(const Problem& problem, HostTensors& tensors, double routed_scale) {
  MoeInFloat64 moe{problem, tensors};
  problem.definition().name == "moe" ? moe.compute(routed_scale) : moe.compute_routing(routed_scale);
}

}  // namespace tb::test
