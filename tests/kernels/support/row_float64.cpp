#include "tests/kernels/support/row_float64.hpp"

#include <algorithm>
#include <cmath>
#include <complex>
#include <functional>
#include <numbers>
#include <numeric>
#include <span>

#include "spaces/support/text.hpp"

namespace tb::test {
namespace {

using Int = std::int64_t;

// Which nibble of its row holds an element, by the table in docs/gemm.md.
Int nibble_of(Int column) {
  constexpr std::array first_word{0, 8, 16, 24, 1, 9, 17, 25};
  for (Int nibble = 0;; ++nibble) {
    if (2 * (nibble / 8) + first_word[nibble % 8] == column % 32) return column / 32 * 32 + nibble;
  }
}

class Float64 {
 public:
  Float64(const Problem& problem, HostTensors& tensors, double eps)
      : problem_(problem), tensors_(tensors), eps_(eps) {}

  void compute() {
    const std::string& op = problem_.definition().name;
    if (op == "rope") return rope();
    if (op.ends_with("norm")) return norm(op == "layernorm");
    if (op.ends_with("norm_backward")) return norm_backward(op == "layernorm_backward");
    if (op == "activation_backward") return activation_backward();
    if (op == "quantize") return store([&](Int row, Int column) { return at("x", {row, column}); });
    if (op == "activation") {
      return store([&](Int row, Int column) { return activate(at("x", {row, column})) * up(row, column); });
    }
    for_each([&](Int row, Int column) {
      at("y", {row, column}) = op == "dequantize" ? dequantized(row, column)
                                                  : combined(at("a", {row, column}), at("b", {row, column}));
    });
  }

 private:
  using Element = std::function<double(Int row, Int column)>;

  [[nodiscard]] Int dim(const char* name) const {
    return problem_.shape().dims[find_named(problem_.definition().dims, name).value_or(0)];
  }
  [[nodiscard]] Value option(const char* name) const {
    return option_of(problem_.definition(), problem_.shape(), name);
  }
  [[nodiscard]] bool is(const char* name, const char* word) const {
    return option(name) == Value::word(word);
  }
  [[nodiscard]] bool has(const char* name) const { return tensors_.contains(name); }
  double& at(const char* name, std::initializer_list<Int> indices) { return tensors_.at(name).at(indices); }
  double or_zero(const char* name, std::initializer_list<Int> indices) {
    return has(name) ? at(name, indices) : 0;
  }
  [[nodiscard]] DataType type(const char* name) const { return tensors_.at(name).operand.type; }
  [[nodiscard]] double rounded(const char* name, double x) const {
    return decode(type(name), encode(type(name), x));
  }

  void for_each(const std::function<void(Int row, Int column)>& body) const {
    for (Int index = 0; index < tokens_ * width_; ++index) body(index / width_, index % width_);
  }

  [[nodiscard]] std::vector<double> row_means(const Element& element) const {
    std::vector<double> means(tokens_);
    for_each([&](Int row, Int column) { means[row] += element(row, column) / static_cast<double>(width_); });
    return means;
  }

  double& scale_of(const char* scales, const char* stored, Int row, Int column) {
    if (tensors_.at(scales).operand.extents.size() == 1) return at(scales, {row});
    const Int group = column / option("group_size").integer();
    return type(stored) == DataType::i4 && is("scale", "group") ? at(scales, {group, row})
                                                                : at(scales, {row, group});
  }

  void store(const Element& element) {
    if (is("scale", "none"))
      return for_each([&](Int row, Int column) { at("y", {row, column}) = element(row, column); });
    const std::map<DataType, double> limits{
        {DataType::i4, 7}, {DataType::i8, 127}, {DataType::e4m3fn, 448}, {DataType::e4m3fnuz, 240}};
    const double limit = limits.at(type("y"));
    const char* scales = has("scale") ? "scale" : "given_scale";
    if (has("scale")) {
      for_each([&](Int row, Int column) {
        double& scale = scale_of(scales, "y", row, column);
        const double least = type(scales) == DataType::f16 ? 0x1p-24 : 0x1p-80;
        scale = std::max({scale, least, rounded(scales, std::abs(element(row, column)) / limit)});
      });
    }
    for_each([&](Int row, Int column) {
      const double scaled =
          std::clamp(element(row, column) / scale_of(scales, "y", row, column), -limit, limit);
      at("y", {row, type("y") == DataType::i4 ? nibble_of(column) : column}) =
          is_integer(type("y")) ? std::nearbyint(scaled) : scaled;
    });
  }

  double dequantized(Int row, Int column) {
    return at("x", {row, type("x") == DataType::i4 ? nibble_of(column) : column}) *
           scale_of("scale", "x", row, column);
  }

  [[nodiscard]] double combined(double a, double b) const {
    return is("operation", "add")        ? a + b
           : is("operation", "subtract") ? a - b
           : is("operation", "multiply") ? a * b
                                         : a / b;
  }

  void norm(bool centered) {
    if (has("sum")) {
      for_each([&](Int row, Int column) {
        at("sum", {row, column}) = rounded("sum", at("x", {row, column}) + at("residual", {row, column}));
      });
    }
    const Element x = [&](Int row, Int column) { return at(has("sum") ? "sum" : "x", {row, column}); };
    const auto mean = centered ? row_means(x) : std::vector<double>(tokens_);
    const auto variance =
        row_means([&](Int row, Int column) { return std::pow(x(row, column) - mean[row], 2); });
    for (Int row = 0; row < tokens_; ++row) {
      if (has("mean")) at("mean", {row}) = mean[row];
      if (has("rstd")) at("rstd", {row}) = 1 / std::sqrt(variance[row] + eps_);
    }
    store([&](Int row, Int column) {
      return (x(row, column) - mean[row]) / std::sqrt(variance[row] + eps_) * at("weight", {column}) +
             or_zero("bias", {column});
    });
  }

  void norm_backward(bool centered) {
    const Element normal = [&](Int row, Int column) {
      return (at("x", {row, column}) - or_zero("mean", {row})) * at("rstd", {row});
    };
    const Element g = [&](Int row, Int column) { return at("dy", {row, column}) * at("weight", {column}); };
    const auto mean_g = centered ? row_means(g) : std::vector<double>(tokens_);
    const auto mean_gn = row_means([&](Int row, Int column) { return g(row, column) * normal(row, column); });
    for_each([&](Int row, Int column) {
      at("dx", {row, column}) =
          at("rstd", {row}) * (g(row, column) - mean_g[row] - normal(row, column) * mean_gn[row]) +
          or_zero("d_sum", {row, column});
      at("d_weight", {column}) += at("dy", {row, column}) * normal(row, column);
      if (has("d_bias")) at("d_bias", {column}) += at("dy", {row, column});
    });
  }

  [[nodiscard]] double activate(double x) const {
    if (is("function", "silu")) return x / (1 + std::exp(-x));
    if (is("function", "gelu")) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
  }

  double up(Int row, Int column) { return option("gated").truth() ? at("x", {row, width_ + column}) : 1; }

  void activation_backward() {
    for_each([&](Int row, Int column) {
      const double x = at("x", {row, column});
      const double step = 1e-5 * std::max(1.0, std::abs(x));
      const double slope = (activate(x + step) - activate(x - step)) / (2 * step);
      at("dx", {row, column}) = at("dy", {row, column}) * slope * up(row, column);
      if (option("gated").truth()) at("dx", {row, width_ + column}) = at("dy", {row, column}) * activate(x);
    });
  }

  void normalize(const char* name, const char* weight, Int token, Int head) {
    const std::span row{&at(name, {token, head, 0}), static_cast<std::size_t>(dim("head_dim"))};
    const double squares = std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
    const double root = std::sqrt(squares / static_cast<double>(row.size()) + tuned_scalar(problem_, "eps"));
    for (Int i = 0; double& value : row) value *= at(weight, {i++}) / root;
  }

  void rotate(const char* name, const char* weight, Int token, Int head) {
    if (has(weight)) normalize(name, weight, token, head);
    const Int half = tensors_.at("cos_sin").operand.extents[1] / 2;
    const Int position =
        has("positions") ? static_cast<Int>(at("positions", {token})) : token % dim("table_rows");
    const bool interleaved = option("interleaved").truth();
    for (Int pair = 0; pair < half; ++pair) {
      double& real = at(name, {token, head, interleaved ? 2 * pair : pair});
      double& imaginary = at(name, {token, head, interleaved ? 2 * pair + 1 : half + pair});
      const std::complex turn{at("cos_sin", {position, pair}), at("cos_sin", {position, half + pair})};
      const std::complex turned =
          std::complex{real, imaginary} * (option("backward").truth() ? std::conj(turn) : turn);
      real = turned.real();
      imaginary = turned.imag();
    }
  }

  void rope() {
    for (Int token = 0; token < tokens_; ++token) {
      for (Int head = 0; head < dim("heads"); ++head) rotate("q", "q_weight", token, head);
      const Int slot = has("slots") ? static_cast<Int>(at("slots", {token})) : -1;
      for (Int head = 0; head < dim("kv_heads"); ++head) {
        rotate("k", "k_weight", token, head);
        for (Int i = 0; slot >= 0 && i < dim("head_dim"); ++i) {
          at("k_cache", {slot / dim("page_size"), slot % dim("page_size"), head, i}) =
              has("k_scale") ? rounded("k", at("k", {token, head, i})) / at("k_scale", {0})
                             : at("k", {token, head, i});
          at("v_cache", {slot / dim("page_size"), slot % dim("page_size"), head, i}) =
              at("v", {token, head, i}) / (has("v_scale") ? at("v_scale", {0}) : 1);
        }
      }
    }
  }

  const Problem& problem_;
  HostTensors& tensors_;
  double eps_;
  Int tokens_ = dim("tokens");
  Int width_ = dim("width");
};

}  // namespace

void compute_in_float64(const Problem& problem, HostTensors& tensors, double eps) {
  Float64{problem, tensors, eps}.compute();
}

}  // namespace tb::test
