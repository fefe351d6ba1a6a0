#include "tests/kernels/support/attention_float64.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace tb::test {
namespace {

using HeadRow = std::span<double>;

double dot(HeadRow a, HeadRow b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

void add_multiple(HeadRow sum, double factor, HeadRow term) {
  for (std::size_t index = 0; index < sum.size(); ++index) sum[index] += factor * term[index];
}

class Attention64 {
 public:
  Attention64(HostTensors& tensors, const AttentionRule& rule) : tensors_(tensors), rule_(rule) {}

  void compute() {
    if (!backward_ && tensors_.contains("lse")) {
      for (std::int64_t head = 0; head < extent("q", 1); ++head) {
        for (std::int64_t query = 0; query < extent("q", 0); ++query)
          tensors_.at("lse").at({head, query}) = sink(head);
      }
    }
    for (std::int64_t sequence = 0; sequence < rule_.sequences; ++sequence) {
      const std::int64_t query_end = start("q", sequence + 1), key_end = start("k", sequence + 1);
      for (std::int64_t query = start("q", sequence); query < query_end; ++query) {
        std::vector<std::int64_t> keys;
        for (std::int64_t key = start("k", sequence); key < key_end; ++key) {
          const std::int64_t age = (key_end - key) - (query_end - query);
          if ((!rule_.causal || age >= 0) && (rule_.window == 0 || age < rule_.window)) keys.push_back(key);
        }
        for (std::int64_t head = 0; head < extent("q", 1); ++head) attend(query, head, keys);
      }
    }
  }

 private:
  std::int64_t extent(const std::string& name, std::size_t axis) {
    return tensors_.at(name).operand.extents[axis];
  }

  std::int64_t start(const std::string& name, std::int64_t sequence) {
    if (!tensors_.contains(name + "_starts")) return extent(name, 0) / rule_.sequences * sequence;
    return std::llround(tensors_.at(name + "_starts").at({sequence}));
  }

  double sink(std::int64_t head) {
    return tensors_.contains("sinks") ? tensors_.at("sinks").at({head}) : -HUGE_VAL;
  }

  HeadRow row(const std::string& name, std::int64_t token, std::int64_t head) {
    return {&tensors_.at(name).at({token, head, 0}), static_cast<std::size_t>(extent(name, 2))};
  }

  void attend(std::int64_t query, std::int64_t head, const std::vector<std::int64_t>& keys) {
    const std::int64_t kv_head = head * extent("k", 1) / extent("q", 1);
    const HeadRow q = row("q", query, head), o = row("o", query, head);
    std::vector<double> exponentials(keys.size());
    std::ranges::transform(keys, exponentials.begin(), [&](std::int64_t key) {
      const double score = rule_.scale * dot(q, row("k", key, kv_head));
      return std::exp(rule_.soft_cap > 0 ? rule_.soft_cap * std::tanh(score / rule_.soft_cap) : score);
    });
    const double sum = std::accumulate(exponentials.begin(), exponentials.end(), std::exp(sink(head)));
    if (!backward_ && tensors_.contains("lse")) tensors_.at("lse").at({head, query}) = std::log(sum);
    for (std::size_t index = 0; const std::int64_t key : keys) {
      const double weight = exponentials[index++] / sum;
      if (!backward_) {
        add_multiple(o, weight, row("v", key, kv_head));
        continue;
      }
      const HeadRow d_o = row("d_o", query, head);
      const double d_product = rule_.scale * weight * (dot(d_o, row("v", key, kv_head)) - dot(d_o, o));
      add_multiple(row("dq", query, head), d_product, row("k", key, kv_head));
      add_multiple(row("dk", key, kv_head), d_product, q);
      add_multiple(row("dv", key, kv_head), weight, d_o);
    }
  }

  HostTensors& tensors_;
  AttentionRule rule_;
  bool backward_ = tensors_.contains("dq");
};

}  // namespace

void attention_in_float64(HostTensors& tensors, const AttentionRule& rule) {
  Attention64{tensors, rule}.compute();
}

}  // namespace tb::test
