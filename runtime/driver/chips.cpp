#include "runtime/driver/chips.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "spaces/support/error.hpp"

namespace tb {
namespace {

constexpr std::int64_t kib = 1024;
constexpr std::int64_t mib = 1024 * kib;

struct Chip {
  std::string_view target;
  std::int64_t compute_units;  // as the driver counts them: work-group processors on Radeon
  std::int64_t wave_size;
  std::int64_t dies;
  std::int64_t shared_memory;
  std::int64_t cache_bytes;  // the last level, which HIP does not report
  std::int64_t gb_per_second;
  std::int64_t tflops;  // dense, 16-bit
};

// The largest product of each target.
constexpr std::array chips{
    Chip{"gfx908", 120, 64, 1, 64 * kib, 8 * mib, 1200, 185},
    Chip{"gfx90a", 110, 64, 1, 64 * kib, 8 * mib, 1600, 191},
    Chip{"gfx942", 304, 64, 8, 64 * kib, 256 * mib, 5300, 1307},
    Chip{"gfx950", 256, 64, 8, 160 * kib, 256 * mib, 8000, 2500},
    Chip{"gfx1030", 40, 32, 1, 64 * kib, 128 * mib, 512, 46},
    Chip{"gfx1100", 48, 32, 1, 64 * kib, 96 * mib, 960, 123},
    Chip{"gfx1101", 30, 32, 1, 64 * kib, 64 * mib, 624, 75},
    Chip{"gfx1102", 16, 32, 1, 64 * kib, 32 * mib, 288, 43},
    Chip{"gfx1150", 8, 32, 1, 64 * kib, 2 * mib, 120, 24},
    Chip{"gfx1151", 20, 32, 1, 64 * kib, 32 * mib, 256, 59},
    Chip{"gfx1200", 16, 32, 1, 64 * kib, 32 * mib, 320, 103},
    Chip{"gfx1201", 32, 32, 1, 64 * kib, 64 * mib, 640, 195},
    Chip{"sm_80", 108, 32, 1, 163 * kib, 40 * mib, 2000, 312},
    Chip{"sm_86", 84, 32, 1, 99 * kib, 6 * mib, 770, 155},
    Chip{"sm_89", 142, 32, 1, 99 * kib, 96 * mib, 860, 362},
    Chip{"sm_90a", 132, 32, 1, 227 * kib, 50 * mib, 3350, 989},
    Chip{"sm_100", 148, 32, 1, 227 * kib, 126 * mib, 8000, 2250},
    Chip{"sm_120", 170, 32, 1, 99 * kib, 96 * mib, 1790, 210},
};

// Each runs the code of those before it.
constexpr std::array<std::string_view, 4> x86_levels{"x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"};

const Chip* find_chip(std::string_view target) {
  const auto* const chip = std::ranges::find(chips, target, &Chip::target);
  return chip == chips.end() ? nullptr : chip;
}

std::int64_t compute_capability(std::string_view target) {
  std::int64_t sm = 0;
  if (target.starts_with("sm_")) std::from_chars(target.data() + 3, target.data() + target.size(), sm);
  return sm;
}

DeviceInfo typical_cpu(std::string_view target) {
  const std::int64_t vector_bytes = target == "x86-64-v4" ? 64 : target == "x86-64-v3" ? 32 : 16;
  constexpr std::int64_t threads = 8;
  return {.backend = Backend::cpu,
          .target = std::string{target},
          .compute_units = threads,
          .cache_bytes = 32 * mib,
          .vector_bytes = vector_bytes,
          .bytes_per_us = 40'000,
          .flops_per_us = threads * vector_bytes * 2500};
}

// "300" of "AMD Instinct MI300X VF"; empty for "AMD Radeon Graphics" and for our own "AMD gfx942".
std::string_view model_number(const DeviceInfo& device) {
  constexpr std::string_view digits = "0123456789";
  std::string_view name = device.name;
  if (name.ends_with(device.target)) return {};
  name.remove_prefix(std::min(name.find_first_of(digits), name.size()));
  return name.substr(0, name.find_first_not_of(digits));
}

}  // namespace

std::string without_features(std::string_view target) {
  return std::string{target.substr(0, target.find(':'))};
}

void complete_gpu_facts(DeviceInfo& device) {
  const Chip* known = find_chip(device.target);
  const Chip& like = known != nullptr ? *known : *find_chip(device.wave_size == 64 ? "gfx90a" : "sm_86");
  if (known != nullptr && device.backend == Backend::hip) {
    device.cache_bytes = std::max(device.cache_bytes, like.cache_bytes);
  }
  // MI300A and the partitions of a chip have fewer whole dies. MI308X has four, with half their units.
  const std::int64_t die_units = like.compute_units / like.dies;
  const bool whole_dies = device.compute_units % die_units == 0;
  const std::int64_t all_dies = whole_dies ? like.dies : std::max<std::int64_t>(like.dies / 2, 1);
  const std::int64_t dies = whole_dies ? device.compute_units / die_units
                                       : (device.compute_units + die_units / 2) / (die_units / 2 + 1);
  device.dies = std::clamp<std::int64_t>(dies, 1, all_dies);
  // A partition is at most half of a chip, and shares the memory with the others.
  const bool is_partition = 2 * device.dies <= all_dies;
  device.bytes_per_us = like.gb_per_second * 1000 * (is_partition ? device.dies : all_dies) / all_dies;
  device.flops_per_us = like.tflops * 1'000'000 * device.compute_units / like.compute_units;
}

DeviceInfo typical_device(std::string_view target) {
  const std::string bare = target == "sm_90" ? "sm_90a" : without_features(target);
  if (bare == "aarch64" || std::ranges::count(x86_levels, bare) != 0) return typical_cpu(bare);
  const Chip* chip = find_chip(bare);
  if (chip == nullptr) {
    std::string known;
    for (const Chip& each : chips) known += fmt::format("{}, ", each.target);
    for (const auto level : x86_levels) known += fmt::format("{}, ", level);
    reject("unknown target \"{}\"; the targets are {}aarch64", target, known);
  }
  DeviceInfo device{.backend = bare.starts_with("gfx") ? Backend::hip : Backend::cuda,
                    .target = bare,
                    .compute_units = chip->compute_units,
                    .wave_size = chip->wave_size,
                    .sm = compute_capability(bare),
                    .shared_memory = chip->shared_memory,
                    .cache_bytes = chip->cache_bytes};
  complete_gpu_facts(device);
  return device;
}

bool is_same_model(const DeviceInfo& one, const DeviceInfo& other) {
  if (one.target != other.target || one.compute_units != other.compute_units) return false;
  if (one.backend != Backend::hip || one.name.empty() || other.name.empty()) return one.name == other.name;
  return model_number(one).empty() || model_number(other).empty() || model_number(one) == model_number(other);
}

bool runs_on(std::string_view target, const DeviceInfo& device) {
  if (target == device.target) return true;
  if (device.backend == Backend::cuda) {  // forward within a major version, unless it is specific ("a")
    const std::int64_t sm = compute_capability(target);
    return !target.ends_with('a') && sm / 10 == device.sm / 10 && sm <= device.sm;
  }
  const auto* const level = std::ranges::find(x86_levels, device.target);
  return level != x86_levels.end() && std::ranges::find(x86_levels, target) < level;
}

std::string describe(const DeviceInfo& device) {
  if (device.name.empty()) return "any " + device.target;
  return fmt::format("{} ({}, {} {})", device.name, device.target, device.compute_units,
                     device.backend == Backend::cpu ? "threads" : "compute units");
}

}  // namespace tb
