// What expressions may know about a device. Drivers fill it in, and databases store it, so a choice can
// be worked out with no device present.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tb {

enum class Backend : std::uint8_t { cpu, cuda, hip };

struct DeviceInfo {
  Backend backend = Backend::cpu;
  std::string target;  // without features: gfx942, sm_90a, x86-64-v3
  std::string name;
  std::int64_t compute_units = 1;
  std::int64_t wave_size = 1;
  std::int64_t dies = 1;
  std::int64_t sm = 0;
  std::int64_t shared_memory = 0;
  std::int64_t cache_bytes = 0;
  std::int64_t vector_bytes = 16;
  std::int64_t bytes_per_us = 1;
  std::int64_t flops_per_us = 1;

  [[nodiscard]] std::string_view fp8() const { return target == "gfx942" ? "e4m3fnuz" : "e4m3fn"; }

  friend bool operator==(const DeviceInfo&, const DeviceInfo&) = default;
};

constexpr std::string_view name_of(Backend backend) {
  return backend == Backend::cpu ? "cpu" : backend == Backend::cuda ? "cuda" : "hip";
}

constexpr std::optional<Backend> parse_backend(std::string_view name) {
  for (const Backend backend : {Backend::cpu, Backend::cuda, Backend::hip}) {
    if (name_of(backend) == name) return backend;
  }
  return std::nullopt;
}

}  // namespace tb
