// The functions that NVRTC and hipRTC have in common. A program is a void*, and a status is 0 for success.
#pragma once

#include <cstddef>

namespace tb {

// X(member, NVRTC symbol, hipRTC symbol, parameters)
// clang-format off
#define TUNEBOOK_RTC_FUNCTIONS(X) \
  X(version, nvrtcVersion, hiprtcVersion, (int*, int*)) \
  X(create, nvrtcCreateProgram, hiprtcCreateProgram, \
    (void**, const char*, const char*, int, const char**, const char**)) \
  X(destroy, nvrtcDestroyProgram, hiprtcDestroyProgram, (void**)) \
  X(compile, nvrtcCompileProgram, hiprtcCompileProgram, (void*, int, const char**)) \
  X(add_name, nvrtcAddNameExpression, hiprtcAddNameExpression, (void*, const char*)) \
  X(symbol, nvrtcGetLoweredName, hiprtcGetLoweredName, (void*, const char*, const char**)) \
  X(log_size, nvrtcGetProgramLogSize, hiprtcGetProgramLogSize, (void*, std::size_t*)) \
  X(log, nvrtcGetProgramLog, hiprtcGetProgramLog, (void*, char*)) \
  X(code_size, nvrtcGetCUBINSize, hiprtcGetCodeSize, (void*, std::size_t*)) \
  X(code, nvrtcGetCUBIN, hiprtcGetCode, (void*, char*))
// clang-format on

struct RtcApi {
#define TUNEBOOK_DECLARE(member, nvrtc_symbol, hiprtc_symbol, parameters) \
  int(*member) parameters = nullptr;  // NOLINT(bugprone-macro-parentheses)
  TUNEBOOK_RTC_FUNCTIONS(TUNEBOOK_DECLARE)
#undef TUNEBOOK_DECLARE
};

}  // namespace tb
