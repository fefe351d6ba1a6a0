// launch_winners CODE [PART PARTS]: launches each distinct pre-tuned config of the first NVIDIA GPU once, for
// a sanitizer to watch. Several processes can each take a PART of them, counted from 0.
//
// A sanitizer is thousands of times slower, so a config runs on the quickest shape that it won, and a long
// shape is cut down. Compiled code is kept in the folder CODE, which a machine with no GPU can fill.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "runtime/driver/chips.hpp"
#include "spaces/problem/space.hpp"
#include "spaces/support/error.hpp"
#include "tests/kernels/support/rig.hpp"
#include "tuner/files.hpp"
#include "tuner/session/pretuned.hpp"

namespace tb::test {
namespace {

// Halves the largest dim, for as long as the config can run the rest.
Shape cut_down(const Problem& whole, const Config& config, double us) {
  constexpr double longest_us = 32;
  Shape shape = whole.shape();
  while (us > longest_us) {
    us /= 2;
    Shape half = shape;
    *std::ranges::max_element(half.dims) /= 2;
    try {
      if (!Problem{whole.definition(), whole.device(), half}.admits(config)) break;
    } catch (const Error&) {
      break;  // the operator has no such shape
    }
    shape = std::move(half);
  }
  return shape;
}

class Winners {
 public:
  Winners(std::filesystem::path code, Device* device)
      : code_(std::move(code)), info_(device != nullptr ? device->info() : typical_device("sm_90a")) {
    std::filesystem::create_directories(code_);
    const std::string harness = object_of(harness_source(), {});
    if (device != nullptr) harness_.emplace(*device, harness);
  }

  void launch_part(std::size_t part, std::size_t parts) {
    std::set<std::string> seen;
    for (const PretunedFile& file : built_in_pretuned()) {
      const OperatorSource op = load_operator(file.op);
      const Definition& definition = *op.definition;
      std::vector<std::pair<double, std::string>> shapes;
      for (const auto& [key, entry] : file.winners) shapes.emplace_back(entry.us, key);
      std::ranges::sort(shapes);
      for (const auto& [us, key] : shapes) {
        const Problem won{definition, info_, make_shape(definition, parse_settings(key), info_.fp8())};
        for (const Config& config : pretuned_configs(won, {file})) {
          const std::string name =
              config_id(definition, config) + options_key(definition, won.shape().options);
          if (seen.insert(name).second && seen.size() % parts == part)
            launch(op, {definition, info_, cut_down(won, config, us)}, config);
        }
      }
    }
  }

 private:
  [[nodiscard]] std::string object_of(const Source& source, const Macros& macros) const {
    const std::filesystem::path path = code_ / source.code_id(info_, macros, "");
    if (!std::filesystem::exists(path)) write_file(path, compile_unit(source.unit(info_, macros)).object);
    return read_file(path);
  }

  [[nodiscard]] std::optional<Plan> plan_of(const OperatorSource& op, const Problem& problem,
                                            const Config& config) const {
    const Variant& variant = problem.definition().variants[config.variant];
    const std::string object = object_of(Source{op, variant}, problem.macros(config));
    if (!harness_) return std::nullopt;
    return Plan{std::make_shared<Program>(harness_->device(), object, variant.kernels),
                problem.launch(config)};
  }

  void launch(const OperatorSource& op, const Problem& problem, const Config& config) {
    const Definition& definition = problem.definition();
    const auto plan = plan_of(op, problem, config);
    const auto prepare = definition.prepare
                             ? plan_of(op, problem, data_sets(problem, *definition.prepare).front())
                             : std::nullopt;
    if (plan && harness_) {
      const Bench bench{*harness_, problem, prepare ? &*prepare : nullptr};
      const Buffer workspace{harness_->device(), plan->workspace_bytes()};
      plan->launch(bench.arguments(), workspace.data(), harness_->stream());
      harness_->device().synchronize(harness_->stream());
    }
    fmt::print("{} {} {}: {}\n", plan ? "launched" : "compiled", definition.name,
               shape_key(definition, problem.shape()), describe(definition, config));
    std::fflush(stdout);
  }

  std::filesystem::path code_;
  DeviceInfo info_;
  std::optional<Harness> harness_;
};

Device* first_gpu() {
  try {
    return &open_device(Backend::cuda, 0);
  } catch (const Error& error) {
    fmt::print(stderr, "{}; only compiling, for sm_90a\n", error.what());
    return nullptr;
  }
}

}  // namespace
}  // namespace tb::test

int main(int count, char** words) try {
  const std::size_t part = count == 4 ? std::stoul(words[2]) : 0,
                    parts = count == 4 ? std::stoul(words[3]) : 1;
  if ((count != 2 && count != 4) || part >= parts) tb::reject("usage: launch_winners CODE [PART PARTS]");
  tb::test::Winners{std::filesystem::absolute(words[1]), tb::test::first_gpu()}.launch_part(part, parts);
} catch (const std::exception& error) {
  fmt::print(stderr, "launch_winners: {}\n", error.what());
  return 1;
}
