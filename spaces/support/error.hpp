// The one exception type. Its message is a single line for the user: the thing, the cause and the way
// out. Its kind decides `tune`'s exit status and the C API's error code.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace tb {

enum class ErrorKind {
  bad_input,     // the user's file, flag or argument
  bad_database,  // not ours, too new, or damaged
  not_found,     // the database has nothing for this operator, device or set of options
  device,        // a driver call failed, or there is no such device
  out_of_memory,
  over_limits,  // a kernel asks for more than the device has
  wrong_result,
  failure,  // anything else: a full disk, a missing compiler
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  [[nodiscard]] ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::bad_input, format, std::forward<Args>(args)...);
}

}  // namespace tb
