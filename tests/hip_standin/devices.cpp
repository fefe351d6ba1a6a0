#include "tests/hip_standin/devices.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <sstream>
#include <stdexcept>

namespace standin {
namespace {

constexpr std::array models{
    Model{"mi100", "AMD Instinct MI100", "gfx908:sramecc+:xnack-", 120, 8},
    Model{"mi250x", "AMD Instinct MI250X", "gfx90a:sramecc+:xnack-", 110, 8},
    Model{"mi300x", "AMD Instinct MI300X", "gfx942:sramecc+:xnack-", 304, 4},
    Model{"mi300x-xnack", "AMD Instinct MI300X", "gfx942:sramecc-:xnack+", 304, 4},
    Model{"mi300x-unnamed", "AMD Radeon Graphics", "gfx942:sramecc+:xnack-", 304, 4},
    Model{"mi300x-cpx", "AMD Instinct MI300X", "gfx942:sramecc+:xnack-", 38, 4},
    Model{"mi325x", "AMD Instinct MI325X", "gfx942:sramecc+:xnack-", 304, 4},
    Model{"mi308x", "AMD Instinct MI308X", "gfx942:sramecc+:xnack-", 80, 4},
    Model{"mi355x", "AMD Instinct MI355X", "gfx950:sramecc+:xnack-", 256, 4},
    Model{"rx7900xtx", "Radeon RX 7900 XTX", "gfx1100", 48, 6},
    Model{"rx9070xt", "AMD Radeon RX 9070 XT", "gfx1201", 32, 8},
};

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream{text};
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

// MODEL[:DEFECT[:LAUNCHES]]
Device parse_device(const std::string& text, int slot) {
  constexpr std::array<std::string_view, 4> defects{"", "dead", "crash", "hang"};
  std::vector<std::string> parts = split(text, ':');
  parts.resize(3);
  const auto* const model = std::ranges::find(models, parts[0], &Model::key);
  const auto* const defect = std::ranges::find(defects, parts[1]);
  if (model == models.end() || defect == defects.end()) {
    throw std::runtime_error{"HIP_STANDIN_DEVICES: unknown model or defect in \"" + text + "\""};
  }
  return {.model = model,
          .target = find_target(model->architecture),
          .slot = slot,
          .defect = static_cast<Defect>(defect - defects.begin()),
          .good_launches = parts[2].empty() ? 0 : std::stol(parts[2])};
}

// A list of indices, which ends at the first that is not valid.
void keep_listed(std::vector<Device>& devices, const char* list) {
  if (list == nullptr) return;
  std::vector<Device> kept;
  for (const std::string& entry : split(list, ',')) {
    std::size_t index = devices.size();
    std::from_chars(entry.data(), entry.data() + entry.size(), index);
    if (index >= devices.size()) break;
    kept.push_back(devices[index]);
  }
  devices = std::move(kept);
}

}  // namespace

std::vector<Device> visible_devices() {
  const char* listed = std::getenv("HIP_STANDIN_DEVICES");
  std::vector<Device> devices;
  for (const std::string& entry : split(listed != nullptr ? listed : "mi300x", ',')) {
    devices.push_back(parse_device(entry, static_cast<int>(devices.size())));
  }
  // The ROCr layer hides devices first, and HIP's indices count what is left.
  keep_listed(devices, std::getenv("ROCR_VISIBLE_DEVICES"));
  keep_listed(devices, std::getenv("HIP_VISIBLE_DEVICES"));
  return devices;
}

}  // namespace standin
