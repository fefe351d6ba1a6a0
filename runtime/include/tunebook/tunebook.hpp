// The C API of tunebook.h with ownership and exceptions, and the typed call of gemm. The other
// built-in operators have theirs in rows.hpp, attention.hpp, decode.hpp, moe.hpp and communicator.hpp.
//
//     tunebook::Book book{"app.db"};
//     tunebook::Gemm gemm{book};
//     gemm({.m = m, .n = n, .k = k, .a = a, .b = b, .c = c}, {.stream = stream});
//
//     tunebook::Op scale{book, "scale", "n"};  // any operator, by name
//     scale({n}, {x, y, 2.5F});
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "tunebook/tunebook.h"

namespace tunebook {

class Error : public std::runtime_error {
 public:
  explicit Error(tb_status status, const std::string& message = tb_last_error())
      : std::runtime_error(message), status_(status) {}
  [[nodiscard]] tb_status status() const { return status_; }

 private:
  tb_status status_;
};

// Throws on a failure; false if the call was declined.
inline bool check(tb_status status) {
  if (status != TB_OK && status != TB_DECLINED) throw Error{status};
  return status == TB_OK;
}

// A tensor's address or a scalar, whose C++ type must be the argument's.
struct Arg {
  // NOLINTBEGIN(google-explicit-constructor)
  Arg(const void* tensor) : value{.tensor = tensor} {}
  // The high half is never zero, so that a file that lacks the argument does not take 0.0F for a null tensor.
  Arg(float scalar) : value{.i64 = std::int64_t{1} << 32 | std::bit_cast<std::uint32_t>(scalar)} {}
  Arg(std::int64_t scalar) : value{.i64 = scalar} {}  // its low bytes serve the narrower integers too
  Arg(std::int32_t scalar) : Arg(std::int64_t{scalar}) {}
  Arg(tb_arg raw) : value(raw) {}
  // NOLINTEND(google-explicit-constructor)
  tb_arg value{};
};

// A braced list, a vector, an array or a span, for the length of one call.
template <class T>
struct List : std::span<const T> {
  using std::span<const T>::span;
  List(std::initializer_list<T> items) : std::span<const T>(items.begin(), items.size()) {}
};

struct LaunchOptions {
  void* stream = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
};

struct OpOptions {
  tb_backend backend = TB_BACKEND_AUTO;
  bool only_if_faster = false;          // see TB_ONLY_IF_FASTER
  bool only_if_faster_between = false;  // see TB_ONLY_IF_FASTER_BETWEEN
  bool lone = false;                    // see TB_LONE
};

namespace detail {

inline tb_call make_call(List<std::int64_t> dims, List<Arg> args, List<std::int64_t> strides,
                         const LaunchOptions& on) {
  return {sizeof(tb_call),    dims.data(),    dims.size(),    reinterpret_cast<const tb_arg*>(args.data()),
          args.size(),        strides.data(), strides.size(), on.workspace,
          on.workspace_bytes, on.stream};
}

}  // namespace detail

// Copies of a Book, an Op or a Plan share one handle.
class Book {
 public:
  Book() : Book(nullptr) {}  // empty
  explicit Book(const std::string& path) : Book(path.c_str()) {}
  explicit Book(const char* path) {
    tb_book* book = nullptr;
    check(tb_open(path, &book));
    handle_.reset(book, tb_close);
  }
  Book(const void* bytes, std::size_t size) {
    tb_book* book = nullptr;
    check(tb_open_memory(bytes, size, &book));
    handle_.reset(book, tb_close);
  }

  [[nodiscard]] tb_book* get() const { return handle_.get(); }
  [[nodiscard]] tb_backend default_backend() const {
    tb_backend backend = TB_BACKEND_AUTO;
    check(tb_default_backend(get(), &backend));
    return backend;
  }

 private:
  std::shared_ptr<tb_book> handle_;
};

class Plan {
 public:
  explicit Plan(tb_plan* plan) : handle_(plan, tb_plan_destroy) {}

  // False if it was declined; such a plan cannot be used.
  explicit operator bool() const { return handle_ != nullptr; }
  [[nodiscard]] tb_plan* get() const { return handle_.get(); }
  [[nodiscard]] tb_plan_info info() const {
    tb_plan_info info{};
    info.size = sizeof info;
    check(tb_plan_describe(get(), &info));
    return info;
  }
  void operator()(List<Arg> args, const LaunchOptions& on = {}) const {
    const tb_call call = detail::make_call({}, args, {}, on);
    check(tb_plan_launch(get(), &call));
  }

 private:
  std::shared_ptr<tb_plan> handle_;
};

class Op {
 public:
  Op(const Book& book, const std::string& name, const std::string& dims = "", const std::string& options = "",
     const OpOptions& how = {}) {
    const tb_op_spec spec{sizeof spec,
                          name.c_str(),
                          dims.c_str(),
                          options.c_str(),
                          how.backend,
                          (how.only_if_faster ? TB_ONLY_IF_FASTER : 0) |
                              (how.only_if_faster_between ? TB_ONLY_IF_FASTER_BETWEEN : 0) |
                              (how.lone ? TB_LONE : 0)};
    tb_op* op = nullptr;
    check(tb_op_open(book.get(), &spec, &op));
    handle_.reset(op, tb_op_close);
  }

  [[nodiscard]] tb_op* get() const { return handle_.get(); }

  // False if it was declined.
  bool operator()(List<std::int64_t> dims, List<Arg> args, const LaunchOptions& on = {},
                  List<std::int64_t> strides = {}) const {
    const tb_call call = detail::make_call(dims, args, strides, on);
    return check(tb_launch(get(), &call));
  }

  [[nodiscard]] std::size_t workspace_size(List<std::int64_t> dims, List<Arg> args = {},
                                           List<std::int64_t> strides = {}) const {
    const tb_call call = detail::make_call(dims, args, strides, {});
    std::size_t bytes = 0;
    check(tb_workspace_size(get(), &call, &bytes));
    return bytes;
  }

  [[nodiscard]] Plan plan(List<std::int64_t> dims, List<Arg> args = {}, List<std::int64_t> strides = {},
                          std::size_t most_workspace = TB_ANY_WORKSPACE) const {
    const tb_call call = detail::make_call(dims, args, strides, {nullptr, nullptr, most_workspace});
    tb_plan* made = nullptr;
    check(tb_plan_create(get(), &call, &made));
    return Plan{made};
  }

  // Returns the largest workspace.
  std::size_t prepare(const std::vector<std::vector<std::int64_t>>& shapes) const {
    std::size_t largest = 0;
    for (const auto& dims : shapes) {
      std::size_t bytes = 0;
      check(tb_prepare(get(), dims.data(), dims.size(), 1, &bytes));
      if (bytes > largest) largest = bytes;
    }
    return largest;
  }

 private:
  std::shared_ptr<tb_op> handle_;
};

// Memory on the current device, for programs that have no GPU SDK.
class DeviceMemory {
 public:
  DeviceMemory(tb_backend backend, std::size_t bytes) : backend_(backend), bytes_(bytes) {
    void* address = nullptr;
    check(tb_allocate(backend, bytes, &address));
    memory_.reset(address, [backend](void* allocated) { tb_free(backend, allocated); });
  }
  template <class T>
  DeviceMemory(tb_backend backend, const std::vector<T>& values)
      : DeviceMemory(backend, values.size() * sizeof(T)) {
    check(tb_copy_to_device(backend, data(), values.data(), bytes_));
  }

  [[nodiscard]] void* data() const { return memory_.get(); }
  [[nodiscard]] std::size_t size() const { return bytes_; }
  template <class T>
  [[nodiscard]] std::vector<T> download() const {
    std::vector<T> values(bytes_ / sizeof(T));
    check(tb_copy_to_host(backend_, values.data(), data(), values.size() * sizeof(T)));
    return values;
  }

 private:
  tb_backend backend_;
  std::size_t bytes_;
  std::shared_ptr<void> memory_;
};

// ---- Typed calls ------------------------------------------------------------------------------------------

namespace detail {

using Sizes = List<std::int64_t>;

inline std::string setting(const char* name, const std::string& word) {
  return word.empty() ? "" : std::string{name} + "=" + word + " ";
}
inline std::string setting(const char* name, std::optional<int> number) {
  return setting(name, number ? std::to_string(*number) : "");
}
inline std::string flag(const char* name, std::optional<bool> value) {
  return setting(name, !value ? "" : *value ? "true" : "false");
}

inline std::string flag(const char* name, bool value, bool usual) {
  return value == usual ? "" : flag(name, value);
}

// The list without those of its last entries that were not given, which an older file may not take.
template <class T>
List<T> up_to_last(List<T> list, List<bool> given) {
  std::size_t size = list.size();
  for (auto last = given.rbegin(); last != given.rend() && !*last; ++last) --size;
  return List<T>(list.data(), size);
}

inline constexpr char gemm[] = "gemm";

}  // namespace detail

// A built-in operator. `Options::spell` gives its options as words, and `Call::spread` hands over a call's
// dims, arguments and strides in the definition's order. Empty words keep the operator's defaults.
template <const char* Name, class Options, class Call>
class Typed {
 public:
  explicit Typed(const Book& book, const Options& options = {}, const OpOptions& how = {})
      : op_(book, Name, Call::dims, options.spell(), how) {}

  [[nodiscard]] const Op& op() const { return op_; }

  // False if it was declined.
  bool operator()(const Call& call, const LaunchOptions& on = {}) const {
    return call.spread([&](auto dims, auto args, auto strides) { return op_(dims, args, on, strides); });
  }
  [[nodiscard]] std::size_t workspace_size(const Call& call) const {
    return call.spread([&](auto... lists) { return op_.workspace_size(lists...); });
  }
  [[nodiscard]] Plan plan(const Call& call, std::size_t most_workspace = TB_ANY_WORKSPACE) const {
    return call.spread([&](auto... lists) { return op_.plan(lists..., most_workspace); });
  }

 private:
  Op op_;
};

// clang-format off: scripts/generate writes GemmOptions, GemmCall
struct GemmOptions {
  std::string dtype = "bf16", a_dtype{}, b_dtype{}, out_dtype{};
  std::string scale{};  // none, tensor, token_channel, block, group, channel
  std::optional<int> group_size{};  // 32, 64, 128, 0
  bool zero_points = false, bias = false;
  std::string activation{};  // none, relu, gelu, silu, gated_silu, gelu_tanh
  bool residual = false, trans_a = false, trans_b = false, constant_b = false;

  [[nodiscard]] std::string spell() const {
    return detail::setting("dtype", dtype) + detail::setting("a_dtype", a_dtype) +
           detail::setting("b_dtype", b_dtype) + detail::setting("out_dtype", out_dtype) +
           detail::setting("scale", scale) + detail::setting("group_size", group_size) +
           detail::flag("zero_points", zero_points, false) + detail::flag("bias", bias, false) +
           detail::setting("activation", activation) + detail::flag("residual", residual, false) +
           detail::flag("trans_a", trans_a, false) + detail::flag("trans_b", trans_b, false) +
           detail::flag("constant_b", constant_b, false);
  }
};

struct GemmCall {
  std::int64_t m = 0, n = 0, k = 0, batch = 1;
  const void *a = nullptr, *b = nullptr;
  void* c = nullptr;
  const void *a_scale = nullptr, *b_scale = nullptr, *b_zero = nullptr, *bias = nullptr, *residual = nullptr;
  std::int64_t lda = TB_DENSE, ldb = TB_DENSE, ldc = TB_DENSE, ldr = TB_DENSE, a_batch_stride = TB_DENSE,
               b_batch_stride = TB_DENSE, c_batch_stride = TB_DENSE, residual_batch_stride = TB_DENSE;
  float alpha = 1.0F;

  static constexpr const char* dims = "m n k batch";
  auto spread(const auto& use) const {
    return use(
        detail::Sizes{m, n, k, batch},
        detail::up_to_last(List<Arg>{a, b, c, a_scale, b_scale, b_zero, bias, residual, alpha},
            {alpha != 1.0F}),
        detail::Sizes{a_batch_stride, lda, b_batch_stride, ldb, c_batch_stride, ldc, residual_batch_stride,
            ldr});
  }
};
// clang-format on

// C[m,n] = A[m,k] * B[n,k]^T, row-major, as a linear layer computes it; docs/gemm.md has the layouts.
using Gemm = Typed<detail::gemm, GemmOptions, GemmCall>;

}  // namespace tunebook
