// What libFuzzer and the property tests both run. Any bytes must be accepted, or rejected with a
// one-line tb::Error; whatever else happens is a bug.
#pragma once

#include <functional>
#include <stdexcept>
#include <string_view>

#include "spaces/problem/space.hpp"
#include "spaces/support/error.hpp"
#include "tuner/import/readers.hpp"

namespace tb::fuzz {

inline void survive(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find('\n') != std::string_view::npos)
      throw std::logic_error(error.what());
  }
}

inline void expression(std::string_view text) {
  for (const Arithmetic arithmetic : {Arithmetic::exact, Arithmetic::floating}) {
    survive([&] {
      NodePool nodes;
      Scope scope(nodes);
      const std::array<Value, 3> globals{7, INT64_MIN, Value::word("bf16")};
      for (std::size_t i = 0; i < globals.size(); ++i) scope.add_input({"nmt"[i]}, Op::global, i);
      const Expression parsed = scope.parse(text, "fuzz", arithmetic);
      Evaluator values(nodes, globals.data(), nullptr);
      if (arithmetic == Arithmetic::exact) values.value(parsed);
      values.real(parsed);
    });
  }
}

inline void definition(std::string_view text) {
  survive([&] {
    const DefinitionPtr parsed = parse_definition(text, "fuzz");
    Settings settings;
    for (const Dim& dim : parsed->dims) settings.emplace_back(dim.name, 64);
    const Problem problem(*parsed, {.backend = Backend::hip}, make_shape(*parsed, settings, "e4m3fn"));
    survive([&] { (void)problem.test_data(), (void)problem.flops(), (void)problem.bytes(); });
    for (std::size_t variant = 0; variant < parsed->variants.size(); ++variant) {
      const auto visit = [&](const Config& config) {
        if (!problem.admits(config)) throw std::logic_error("the space lists a config that is not admitted");
        survive(
            [&] { (void)problem.cost(config), (void)problem.macros(config), (void)problem.launch(config); });
        return true;
      };
      Space(problem, variant).for_each(visit, /*effort=*/50);
    }
  });
}

inline void shapes(std::string_view text) {
  survive([&] {
    ShapeCollector collector;
    read_shape_text(text, {"fuzz", {.tp = 2, .tokens = {1}}, collector});
  });
}

}  // namespace tb::fuzz
