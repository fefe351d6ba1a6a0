// What a GPU compiler predefines, for the host's C++ compiler. A block's threads run in turn, so there are
// no barriers and no shared memory. System headers would triple a compile's time, so there are none unless
// the source has one.
#ifdef TUNEBOOK_STANDARD_HEADERS
#include <math.h>
#endif

#define __global__ inline __attribute__((always_inline))
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

using size_t = __SIZE_TYPE__;

struct dim3 {
  unsigned x, y, z;
};
static thread_local dim3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 1;

#define TUNEBOOK_VECTORS(name, type)                                                     \
  struct alignas(2 * sizeof(type)) name##2 { type x, y; };                               \
  struct alignas(sizeof(type) < 8 ? 4 * sizeof(type) : 16) name##4 { type x, y, z, w; }; \
  inline name##2 make_##name##2(type x, type y) { return {x, y}; }                       \
  inline name##4 make_##name##4(type x, type y, type z, type w) { return {x, y, z, w}; }
TUNEBOOK_VECTORS(float, float)
TUNEBOOK_VECTORS(double, double)
TUNEBOOK_VECTORS(int, int)
TUNEBOOK_VECTORS(uint, unsigned)
TUNEBOOK_VECTORS(short, short)
TUNEBOOK_VECTORS(ushort, unsigned short)
TUNEBOOK_VECTORS(char, signed char)
TUNEBOOK_VECTORS(uchar, unsigned char)

#ifndef TUNEBOOK_STANDARD_HEADERS
#define TUNEBOOK_UNARY(name)                                       \
  inline float name##f(float x) { return __builtin_##name##f(x); } \
  inline float name(float x) { return __builtin_##name##f(x); }    \
  inline double name(double x) { return __builtin_##name(x); }
#define TUNEBOOK_BINARY(name)                                                  \
  inline float name##f(float x, float y) { return __builtin_##name##f(x, y); } \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); }    \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
// clang-format off
TUNEBOOK_UNARY(sqrt) TUNEBOOK_UNARY(exp) TUNEBOOK_UNARY(exp2) TUNEBOOK_UNARY(expm1) TUNEBOOK_UNARY(log)
TUNEBOOK_UNARY(log2) TUNEBOOK_UNARY(log10) TUNEBOOK_UNARY(log1p) TUNEBOOK_UNARY(sin) TUNEBOOK_UNARY(cos)
TUNEBOOK_UNARY(tan) TUNEBOOK_UNARY(atan) TUNEBOOK_UNARY(tanh) TUNEBOOK_UNARY(erf) TUNEBOOK_UNARY(erfc)
TUNEBOOK_UNARY(fabs) TUNEBOOK_UNARY(floor) TUNEBOOK_UNARY(ceil) TUNEBOOK_UNARY(trunc) TUNEBOOK_UNARY(round)
TUNEBOOK_UNARY(rint) TUNEBOOK_UNARY(nearbyint)
TUNEBOOK_BINARY(pow) TUNEBOOK_BINARY(fmin) TUNEBOOK_BINARY(fmax) TUNEBOOK_BINARY(fmod) TUNEBOOK_BINARY(atan2)
TUNEBOOK_BINARY(copysign)
inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
// clang-format on
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
inline bool isnan(double x) { return x != x; }
inline bool isinf(double x) { return __builtin_isinf(x); }
#endif

// Macros, since the C library may declare these names for itself.
#define rsqrtf(x) (1 / sqrtf(x))
#define __expf expf
#define __logf logf
inline float __fdividef(float x, float y) { return x / y; }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
[[noreturn]] inline void __trap() { __builtin_trap(); }

template <class A, class B>
constexpr auto min(A a, B b) {
  return b < a ? b : a;
}
template <class A, class B>
constexpr auto max(A a, B b) {
  return a < b ? b : a;
}
template <class T>
constexpr T abs(T x) {
  return x < 0 ? -x : x;
}
template <class T>
T __ldg(const T* address) {
  return *address;
}

namespace tunebook_cpu {

template <class T, class Change>
T update(T* address, Change change) {
  T old;
  __atomic_load(address, &old, __ATOMIC_RELAXED);
  T next = change(old);
  while (!__atomic_compare_exchange(address, &old, &next, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    next = change(old);
  }
  return old;
}

// The layout that the runtime expects (runtime/driver/cpu_device.cpp).
struct Kernel {
  void (*run)(void** arguments, const unsigned* grid, const unsigned* block, unsigned long long first,
              unsigned long long end);
  const unsigned* argument_bytes;
};

struct Variable {
  void* address;
  size_t bytes;
};

template <auto kernel, class... Parameters>
struct Entry {
  static constexpr unsigned argument_bytes[] = {sizeof(Parameters)..., 0};

  template <class T>
  static T next(void**& arguments) {
    T value;
    __builtin_memcpy(&value, *arguments++, sizeof value);
    return value;
  }

  // A constructor, because only braces evaluate their arguments in order.
  Entry(unsigned long long first, unsigned long long end, Parameters... values) {
    const dim3 grid = gridDim, block = blockDim;
    for (unsigned long long index = first; index < end; ++index) {
      blockIdx = {unsigned(index % grid.x), unsigned(index / grid.x % grid.y),
                  unsigned(index / grid.x / grid.y)};
      for (unsigned z = 0; z < block.z; ++z) {
        for (unsigned y = 0; y < block.y; ++y) {
          for (unsigned x = 0; x < block.x; ++x) {
            threadIdx = {x, y, z};
            kernel(values...);
          }
        }
      }
    }
  }

  static void run([[maybe_unused]] void** arguments, const unsigned* grid, const unsigned* block,
                  unsigned long long first, unsigned long long end) {
    gridDim = {grid[0], grid[1], grid[2]};
    blockDim = {block[0], block[1], block[2]};
    Entry{first, end, next<Parameters>(arguments)...};
  }
};

template <auto kernel, class... Parameters>
constexpr Kernel describe(void (*)(Parameters...)) {
  return {Entry<kernel, Parameters...>::run, Entry<kernel, Parameters...>::argument_bytes};
}

}  // namespace tunebook_cpu

template <class T, class U>
T atomicAdd(T* address, U value) {
  return tunebook_cpu::update(address, [&](T old) { return T(old + value); });
}
template <class T, class U>
T atomicMin(T* address, U value) {
  return tunebook_cpu::update(address, [&](T old) { return min(old, T(value)); });
}
template <class T, class U>
T atomicMax(T* address, U value) {
  return tunebook_cpu::update(address, [&](T old) { return max(old, T(value)); });
}
template <class T, class U>
T atomicExch(T* address, U value) {
  return tunebook_cpu::update(address, [&](T) { return T(value); });
}
template <class T, class U>
T atomicCAS(T* address, U expected, U value) {
  return tunebook_cpu::update(address, [&](T old) { return old == T(expected) ? T(value) : old; });
}

#define TUNEBOOK_EXPORT(name)                                                                           \
  extern "C" __attribute__((visibility("default"))) const tunebook_cpu::Kernel tunebook_kernel_##name = \
      tunebook_cpu::describe<name>(name);

#define TUNEBOOK_EXPORT_VARIABLE(symbol, ...)       \
  extern "C" __attribute__((visibility("default"))) \
  const tunebook_cpu::Variable symbol{&__VA_ARGS__, sizeof(__VA_ARGS__)};
