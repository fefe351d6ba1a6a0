#include "tuner/trial/probes.hpp"

#include <algorithm>
#include <set>

#include "runtime/launch/element.hpp"
#include "spaces/support/error.hpp"
#include "tuner/trial/bench.hpp"

namespace tb {
namespace {

using Serves = std::function<bool(const Problem&)>;

std::optional<Problem> if_legal(const Problem& like, const Shape& shape, const Layout& layout = {}) {
  try {
    return Problem{like.definition(), like.device(), shape, layout};
  } catch (const Error&) {
    return std::nullopt;
  }
}

// The problem with one dim at the first value from `least` that is served: `least` itself, or it rounded
// up to a power of two's multiple.
std::optional<Problem> with_dim(const Problem& base, std::size_t dim, std::int64_t least,
                                const Serves& serves) {
  Shape shape = base.shape();
  for (std::int64_t multiple = 1; multiple <= 1024; multiple *= 2) {
    shape.dims[dim] = (least + multiple - 1) / multiple * multiple;
    if (auto problem = if_legal(base, shape); problem && serves(*problem)) return problem;
  }
  return std::nullopt;
}

Layout awkward_layout(const Problem& problem, std::int64_t padding, bool skewed) {
  Layout layout{std::vector(problem.definition().strides.size(), Layout::dense), {}};
  for (const Operand& operand : problem.operands()) {
    const Argument& argument = *operand.argument;
    const bool moved = skewed && argument.is_tensor && operand.present;
    layout.aligns.push_back(moved ? static_cast<std::uint8_t>(element_bytes(operand.type))
                                  : Layout::full_alignment);
    if (!argument.first_stride || operand.extents.size() < 2 || operand.type == DataType::i4) continue;
    std::int64_t stride = operand.extents.back() + padding;
    for (std::size_t axis = operand.extents.size() - 1; axis-- > 0; stride *= operand.extents[axis]) {
      layout.strides[*argument.first_stride + axis] = stride;
    }
  }
  return layout;
}

}  // namespace

std::vector<Probe> ragged_probes(const Problem& tuned, const Serves& serves) {
  const Definition& definition = tuned.definition();
  const std::vector<std::int64_t>& dims = tuned.shape().dims;
  constexpr std::int64_t small = 67;
  Problem base = tuned;
  for (std::size_t dim = 0; dim < dims.size(); ++dim) {
    if (dims[dim] <= small) continue;
    if (auto smaller = with_dim(base, dim, small, serves)) base = std::move(*smaller);
  }

  std::vector<Probe> probes;
  std::set<std::vector<std::int64_t>> seen{dims};
  const std::size_t most_bytes = std::max(2 * bench_bytes(tuned.operands()), std::size_t{64} << 20);
  const auto add = [&](const std::optional<Problem>& problem) {
    if (!problem || problem->is_empty() || bench_bytes(problem->operands()) > most_bytes) return;
    if (seen.insert(problem->shape().dims).second) {
      probes.push_back({*problem, false, dims_key(definition, problem->shape().dims)});
    }
  };
  add(base);
  for (std::size_t dim = 0; dim < dims.size(); ++dim) {
    // A dim with a default, such as a batch, repeats the problem and is not tiled.
    const std::vector<std::int64_t> sizes = definition.dims[dim].fallback
                                                ? std::vector<std::int64_t>{3}
                                                : std::vector<std::int64_t>{1, 3, 4, 33, 259, dims[dim] + 1};
    for (const std::int64_t size : sizes) add(with_dim(base, dim, size, serves));
  }

  for (const auto& [padding, skewed] : {std::pair{16, false}, std::pair{1, false}, std::pair{0, true}}) {
    if (padding > 0 && definition.strides.empty()) continue;
    const auto problem = if_legal(base, base.shape(), awkward_layout(base, padding, skewed));
    if (!problem || !serves(*problem)) continue;
    const std::string how = skewed ? "unaligned tensors" : fmt::format("rows padded by {}", padding);
    probes.push_back(
        {*problem, skewed, fmt::format("{} with {}", dims_key(definition, base.shape().dims), how)});
  }
  return probes;
}

Problem awkward_version(const Problem& tuned, std::int64_t least) {
  Problem problem = tuned;
  for (std::size_t dim = 0; dim < tuned.shape().dims.size(); ++dim) {
    if (tuned.definition().dims[dim].fallback) continue;
    const auto odd = with_dim(problem, dim, std::max(tuned.shape().dims[dim], least) | 1,
                              [](const Problem&) { return true; });
    if (odd) problem = *odd;
  }
  return if_legal(problem, problem.shape(), awkward_layout(problem, 2, true)).value_or(problem);
}

std::optional<Problem> resized_version(const Problem& tuned, std::int64_t least, std::size_t dim) {
  if (tuned.shape().dims.empty()) return std::nullopt;
  return with_dim(tuned, dim, least, [](const Problem&) { return true; });
}

}  // namespace tb
