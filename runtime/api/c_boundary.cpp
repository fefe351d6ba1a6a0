#include "runtime/api/c_boundary.hpp"

#include <array>
#include <cstdio>

namespace tb {
namespace {

// A fixed buffer can still be written when memory has run out.
thread_local std::array<char, 1024> last_error{};

tb_status remember(tb_status status, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

tb_status status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::bad_input:
      return TB_BAD_ARGUMENT;
    case ErrorKind::bad_database:
      return TB_BAD_DATABASE;
    case ErrorKind::not_found:
      return TB_NOT_FOUND;
    case ErrorKind::device:
    case ErrorKind::over_limits:
      return TB_DEVICE_ERROR;
    case ErrorKind::out_of_memory:
      return TB_OUT_OF_MEMORY;
    case ErrorKind::wrong_result:
      return TB_WRONG_RESULT;
    default:
      return TB_FAILURE;
  }
}

}  // namespace

tb_status status_of_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return remember(status_of(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return remember(TB_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return remember(TB_FAILURE, error.what());
  }
}

}  // namespace tb

const char* tb_last_error(void) { return tb::last_error.data(); }
