#include "tests/kernels/support/rig.hpp"

#include <array>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "runtime/driver/library.hpp"
#include "runtime/launch/element.hpp"
#include "spaces/problem/space.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

namespace tb::test {
namespace {

namespace fs = std::filesystem;

void apply(const Edit& edit, Unit& unit) {
  const auto replace = [&](std::string& text) {
    const std::size_t at = text.find(edit.from);
    if (at != std::string::npos) text.replace(at, edit.from.size(), edit.to);
    return at != std::string::npos;
  };
  if (replace(unit.main)) return;
  for (auto& [name, text] : unit.headers) {
    if (replace(text)) return;
  }
  throw std::logic_error{"the source has no " + edit.from};
}

}  // namespace

InTemporaryFolder::InTemporaryFolder() : path_(fs::temp_directory_path() / "tunebook-rig-XXXXXX") {
  if (::mkdtemp(path_.data()) == nullptr) fail(ErrorKind::failure, "cannot make {}", path_);
  fs::current_path(path_);
}

InTemporaryFolder::~InTemporaryFolder() {
  fs::current_path(before_);
  fs::remove_all(path_);
}

Compiled compile_unit(const Unit& unit) {
  const InTemporaryFolder folder;
  static std::map<Backend, std::unique_ptr<Compiler>> compilers;
  if (!compilers[unit.backend]) compilers[unit.backend] = make_compiler(unit.backend);
  Compiled compiled = compilers[unit.backend]->compile(unit);
  if (compiled.object.empty()) fail(ErrorKind::failure, "{}", compiled.log.substr(0, 4000));
  return compiled;
}

Unit unit_of(const OperatorSource& op, const Problem& problem, const Config& config) {
  return Source{op, op.definition->variants[config.variant]}.unit(problem.device(), problem.macros(config));
}

std::vector<Config> sample_configs(const Problem& problem, std::string_view variant, int count, int seed) {
  std::vector<Config> all;
  Space{problem, problem.definition().find_variant(variant).value()}.for_each([&](const Config& config) {
    all.push_back(config);
    return true;
  });
  std::mt19937_64 random{static_cast<std::uint64_t>(seed)};
  std::vector<Config> drawn;
  for (; count > 0 && !all.empty(); --count) {
    std::swap(all[random() % all.size()], all.back());
    drawn.push_back(all.back());
    all.pop_back();
  }
  return drawn;
}

std::optional<Config> most_promising(const Problem& problem, std::string_view variant,
                                     std::string_view with) {
  const Definition& definition = problem.definition();
  const Settings wanted = parse_settings(with);
  std::optional<Config> best;
  double least = HUGE_VAL;
  for (std::size_t index = 0; index < definition.variants.size(); ++index) {
    const bool is_reference =
        index == definition.plain || index == definition.reference || index == definition.prepare;
    if (variant.empty() ? is_reference : definition.variants[index].name != variant) continue;
    Space{problem, index}.for_each([&](const Config& config) {
      const auto has = [&](const auto& setting) {
        return config.params[find_named(definition.variants[index].params, setting.first).value()] ==
               setting.second;
      };
      if (!std::ranges::all_of(wanted, has)) return true;
      if (const double cost = problem.cost(config).value_or(0); cost < least) {
        least = cost;
        best = config;
      }
      return true;
    });
  }
  return best;
}

Plan cuda_kernel(Device& device, std::string_view source, const std::string& name, Step step,
                 std::size_t parameters) {
  const std::string& target = device.info().target;
  const Unit unit{.backend = Backend::cuda,
                  .target = target,
                  .main = std::string{source},
                  .flags = {"--gpu-architecture=" + target}};
  for (std::size_t index = 0; index < parameters; ++index) {
    step.args.push_back({.source = KernelArgument::Source::caller, .value = index});
  }
  return {std::make_shared<Program>(device, compile_unit(unit).object, std::vector{name}), {.steps = {step}}};
}

double tuned_scalar(const Problem& problem, std::string_view name) {
  const auto operands = problem.operands();
  const auto scalar =
      std::ranges::find(operands, name, [](const Operand& each) { return each.argument->name; });
  return decode(operands.at(scalar - operands.begin()).type,
                problem.test_data()[scalar - operands.begin()].scalar_bits);
}

double e2m1_of_nibble(double integer) {
  constexpr std::array from_minus_8{-0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0,
                                    0.0,  0.5,  1.0,  1.5,  2.0,  3.0,  4.0,  6.0};
  return from_minus_8.at(static_cast<std::size_t>(integer + 8));
}

int sample_factor() {
  const std::string factor = environment("TUNEBOOK_SAMPLES");
  return factor.empty() ? 1 : std::stoi(factor);
}

Rig::Rig(Device& device) : harness_(device, compile_unit(harness_source().unit(device.info(), {})).object) {}

Plan Rig::plan(const OperatorSource& op, const Problem& problem, const Config& config, const Edit& edit) {
  Unit unit = unit_of(op, problem, config);
  if (!edit.from.empty()) apply(edit, unit);
  auto& program = programs_[unit.main + edit.from + edit.to];
  if (!program) {
    program = std::make_shared<Program>(device(), compile_unit(unit).object,
                                        op.definition->variants[config.variant].kernels);
  }
  return {program, problem.launch(config)};
}

std::vector<double> Rig::download(const Operand& operand, const void* data) {
  std::vector<std::byte> bytes(operand.bytes);
  device().copy(bytes.data(), data, bytes.size(), Device::Direction::to_host, harness_.stream());
  std::vector<double> values(bytes.size() * 8 / bits_of(operand.type));
  for (std::size_t index = 0; index < values.size(); ++index) {
    values[index] = element_at(bytes.data(), operand.type, index);
  }
  return values;
}

GuardedBuffer Rig::upload(const Operand& operand, const std::vector<double>& values) {
  const std::size_t size = element_bytes(operand.type);
  std::vector<std::byte> bytes(values.size() * bits_of(operand.type) / 8);
  for (std::size_t index = 0; index < values.size(); ++index) {
    const std::uint64_t bits = encode(operand.type, values[index]);
    if (operand.type == DataType::i4) {
      bytes[index / 2] |= static_cast<std::byte>((bits & 15) << index % 2 * 4);
    } else {
      std::memcpy(&bytes[index * size], &bits, size);
    }
  }
  GuardedBuffer buffer{harness_, bytes.size()};
  device().copy(buffer.data(), bytes.data(), bytes.size(), Device::Direction::to_device, harness_.stream());
  return buffer;
}

double& HostTensor::at(std::initializer_list<std::int64_t> indices) {
  std::int64_t offset = 0;
  for (std::size_t axis = 0; const std::int64_t index : indices) {
    offset += operand.extents.at(axis) == 1 ? 0 : index * operand.strides[axis];
    ++axis;
  }
  return values.at(offset);
}

Expected float64_outputs(Rig& rig, const Bench& bench, const std::function<void(HostTensors&)>& compute) {
  HostTensors tensors;
  for (std::size_t index = 0; const Operand& operand : bench.operands()) {
    const void* data = bench.arguments()[index++].address;
    if (!operand.argument->is_tensor || !operand.present) continue;
    HostTensor& tensor = tensors[operand.argument->name] = {operand, rig.download(operand, data)};
    if (operand.argument->use == Use::out) std::ranges::fill(tensor.values, 0);
  }
  compute(tensors);

  Expected expected;
  for (const Operand& operand : bench.operands()) {
    expected.outputs.emplace_back();
    expected.rms.emplace_back();
    if (!operand.argument->is_tensor || operand.bytes == 0 || operand.argument->use == Use::in) continue;
    expected.outputs.back() = rig.upload(operand, tensors.at(operand.argument->name).values);
    const auto finite = rig.harness().sum_squares(expected.outputs.back().data(), rows_of(operand));
    expected.rms.back() = std::sqrt(finite.squares / static_cast<double>(finite.count));
  }
  return expected;
}

}  // namespace tb::test
