#include "runtime/driver/cpu_facts.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <fstream>

#include "runtime/driver/chips.hpp"
#include "runtime/driver/library.hpp"
#include "spaces/support/error.hpp"

namespace tb {
namespace {

// The text after the colon on the first line of a /proc file that starts with `key`.
std::string proc_field(const char* path, std::string_view key) {
  std::ifstream file{path};
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    const auto start = line.find_first_not_of(" \t", line.find(':') + 1);
    if (start != std::string::npos) return line.substr(start, line.find_last_not_of(' ') + 1 - start);
  }
  return {};
}

std::int64_t leading_number(std::string_view text) {
  std::int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

std::string_view instruction_set() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("sse4.2") || !__builtin_cpu_supports("popcnt")) return "x86-64";
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) {
    return "x86-64-v2";
  }
  const bool wide = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                    __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512cd");
  return wide ? "x86-64-v4" : "x86-64-v3";
#else
  return "aarch64";
#endif
}

std::int64_t usable_threads() {
  if (const std::string asked = environment("TUNEBOOK_CPU_THREADS"); !asked.empty()) {
    const std::int64_t threads = leading_number(asked);
    if (threads < 1 || threads > 4096) reject("TUNEBOOK_CPU_THREADS is \"{}\"; give 1 to 4096", asked);
    return threads;
  }
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return ::sysconf(_SC_NPROCESSORS_ONLN);
}

// The last level that one core sees; sysconf adds up all of a socket's dies.
std::int64_t last_level_cache() {
  std::int64_t largest = 0;
  for (int level = 0; level < 5; ++level) {
    std::int64_t kib = 0;
    std::ifstream{fmt::format("/sys/devices/system/cpu/cpu0/cache/index{}/size", level)} >> kib;
    largest = std::max(largest, kib * 1024);
  }
  return largest;
}

}  // namespace

DeviceInfo describe_cpu() {
  DeviceInfo cpu = typical_device(instruction_set());
  const std::int64_t threads = usable_threads();
  cpu.name = proc_field("/proc/cpuinfo", "model name");
  if (cpu.name.empty()) cpu.name = "CPU";
  cpu.flops_per_us = cpu.flops_per_us / cpu.compute_units * threads;
  cpu.bytes_per_us = std::min<std::int64_t>(10'000 * threads, 200'000);
  cpu.compute_units = threads;
  if (const std::int64_t cache = last_level_cache(); cache > 0) cpu.cache_bytes = cache;
  return cpu;
}

Device::Memory host_memory() {
  const auto bytes = [](std::string_view key) {
    return static_cast<std::size_t>(leading_number(proc_field("/proc/meminfo", key))) * 1024;
  };
  Device::Memory memory{bytes("MemAvailable"), bytes("MemTotal")};
  std::size_t container_limit = 0;
  if (std::ifstream{"/sys/fs/cgroup/memory.max"} >> container_limit) {
    memory = {std::min(memory.free, container_limit), std::min(memory.total, container_limit)};
  }
  return memory;
}

}  // namespace tb
