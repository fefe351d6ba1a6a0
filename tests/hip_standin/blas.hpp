// What the stand-ins of hipBLASLt and rocBLAS share: a column-major product on the host, by one of a few
// solutions that differ as a real library's do.
#pragma once

#include <dlfcn.h>
#include <unistd.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <set>
#include <vector>

#include "tests/hip_standin/trace.hpp"

namespace standin {

constexpr int solution_count = 12;  // counted from 1, which is the default
constexpr int wrong_solution = 2;
constexpr int fastest_solution = 11;  // it needs a workspace
constexpr std::size_t needed_workspace = 4096;

inline bool is_rocm_6() {
  const char* release = std::getenv("HIP_STANDIN_ROCM");
  return release != nullptr && *release == '6';
}

template <class Function>
Function* from_driver(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(::dlopen(STANDIN_DRIVER, RTLD_NOW), name));
}

enum class Element : std::uint8_t { f32, f16, bf16, e4m3fnuz };

struct Matrix {
  const void* data = nullptr;
  Element type = Element::f32;
  std::int64_t stride = 0, batch_stride = 0;
  bool transposed = false;

  [[nodiscard]] std::int64_t index(std::int64_t batch, std::int64_t row, std::int64_t column) const {
    return batch * batch_stride + (transposed ? row * stride + column : column * stride + row);
  }

  [[nodiscard]] float at(std::int64_t index) const {
    if (type == Element::f32) return static_cast<const float*>(data)[index];
    if (type == Element::f16) return static_cast<const _Float16*>(data)[index];
    if (type == Element::bf16)
      return std::bit_cast<float>(std::uint32_t{static_cast<const std::uint16_t*>(data)[index]} << 16);
    const int bits = static_cast<const std::uint8_t*>(data)[index];
    const int exponent = bits >> 3 & 15;
    return std::ldexp(static_cast<float>((exponent > 0 ? 8 : 0) + (bits & 7)), std::max(exponent, 1) - 11) *
           (bits < 128 ? 1.0F : -1.0F);
  }

  void set(std::int64_t index, float value) const {
    void* to = const_cast<void*>(data);
    const auto bits = std::bit_cast<std::uint32_t>(value);
    if (type == Element::f32) static_cast<float*>(to)[index] = value;
    if (type == Element::f16) static_cast<_Float16*>(to)[index] = static_cast<_Float16>(value);
    if (type == Element::bf16)
      static_cast<std::uint16_t*>(to)[index] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

// d = relu(alpha * a_scale * b_scale * a * b + beta * c + bias)
struct Product {
  std::int64_t m = 0, n = 0, k = 0, batch = 1;
  Matrix a, b, c, d;
  float alpha = 1, beta = 0;
  const void* bias = nullptr;
  const float *a_scale = nullptr, *b_scale = nullptr;
  bool scale_vectors = false, relu = false;

  void compute(std::int64_t depth) const {
    std::vector<float> left(m * k);
    std::vector<float> sums(m);
    for (std::int64_t each = 0; each < batch; ++each) {
      for (std::int64_t at = 0; at < m * k; ++at) left[at] = a.at(a.index(each, at % m, at / m));
      for (std::int64_t j = 0; j < n; ++j) {
        sums.assign(m, 0);
        for (std::int64_t l = 0; l < depth; ++l) {
          const float right = b.at(b.index(each, l, j));
          for (std::int64_t i = 0; i < m; ++i) sums[i] += left[l * m + i] * right;
        }
        for (std::int64_t i = 0; i < m; ++i) d.set(d.index(each, i, j), finish(sums[i], each, i, j));
      }
    }
  }

  [[nodiscard]] float finish(float sum, std::int64_t each, std::int64_t i, std::int64_t j) const {
    if (a_scale != nullptr) sum *= a_scale[scale_vectors ? i : 0] * b_scale[scale_vectors ? j : 0];
    sum = alpha * sum + (beta != 0 ? beta * c.at(c.index(each, i, j)) : 0) +
          (bias != nullptr ? Matrix{bias, d.type}.at(i) : 0);
    return relu ? std::max(sum, 0.0F) : sum;
  }
};

// Returns 0 for success.
inline int launch(const std::string& library, const Product& product, int solution, void* workspace,
                  std::size_t workspace_bytes, void* stream) {
  static auto* const enqueue = from_driver<int(void*, const std::function<void()>&)>("standin_enqueue");
  static std::set<int> loaded;
  if (solution < 1 || solution > solution_count ||
      (solution == fastest_solution && workspace_bytes < needed_workspace))
    return 1;
  if (loaded.insert(solution).second) {
    trace(library + " loads " + std::to_string(solution));
    if (from_driver<int()>("standin_load_kernel")() != 0) return 1;
  }
  return enqueue(stream, [=] {
    if (solution == fastest_solution) std::memset(workspace, 1, needed_workspace);
    if (solution != fastest_solution) ::usleep(2000);
    product.compute(solution == wrong_solution ? product.k / 2 : product.k);
  });
}

}  // namespace standin
