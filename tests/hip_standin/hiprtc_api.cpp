// The stand-in's libhiprtc.
#include <cstring>
#include <stdexcept>

#include "tests/hip_standin/compiler.hpp"
#include "tests/hip_standin/trace.hpp"

namespace {

constexpr int success = 0;
constexpr int compilation_failed = 6;

struct Program {
  standin::Source source;
  std::string log;
  std::string code;
  std::map<std::string, std::string> symbols;  // of name expressions
};

template <class T>
int give(T* to, T value) {
  *to = value;
  return success;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int hiprtcVersion(int* major, int* minor) { return give(major, 9) + give(minor, 0); }

const char* hiprtcGetErrorString(int status) {
  return status == success ? "HIPRTC_SUCCESS" : "HIPRTC_ERROR_COMPILATION";
}

int hiprtcCreateProgram(void** program, const char* text, const char* name, int header_count,
                        const char** headers, const char** header_names) {
  standin::Source source{name != nullptr ? name : "source", text, {}};
  for (int i = 0; i < header_count; ++i) source.headers[header_names[i]] = headers[i];
  return give<void*>(program, new Program{std::move(source), {}, {}, {}});
}

int hiprtcDestroyProgram(void** program) {
  delete static_cast<Program*>(*program);
  return give<void*>(program, nullptr);
}

// Each named kernel or variable is exported under a symbol of the stand-in's making.
int hiprtcAddNameExpression(void* handle, const char* name) {
  auto& program = *static_cast<Program*>(handle);
  const auto [entry, is_new] =
      program.symbols.emplace(name, "named_" + std::to_string(program.symbols.size()));
  const std::string& symbol = entry->second;
  if (!is_new) return success;
  program.source.text += *name == '&' ? "\nSTANDIN_VARIABLE(" + symbol + ", " + (name + 1) + ")\n"
                                      : "\nconstexpr auto " + symbol + " = &" + name + ";\nSTANDIN_KERNEL(" +
                                            symbol + ", 1024)\n";
  return success;
}

int hiprtcGetLoweredName(void* program, const char* name, const char** symbol) {
  return give(symbol, static_cast<Program*>(program)->symbols.at(name).c_str());
}

int hiprtcCompileProgram(void* handle, int option_count, const char** options) {
  auto& program = *static_cast<Program*>(handle);
  const char* cache = std::getenv("AMD_COMGR_CACHE");
  standin::trace(cache != nullptr && *cache == '0' ? "compiled" : "compiled into comgr's cache");
  try {
    program.code = standin::compile(program.source, {options, options + option_count});
    return success;
  } catch (const std::exception& error) {
    program.log = error.what();
    return compilation_failed;
  }
}

// As in hipRTC, and unlike NVRTC, the log has no terminating zero.
int hiprtcGetProgramLogSize(void* program, std::size_t* bytes) {
  return give(bytes, static_cast<Program*>(program)->log.size());
}

int hiprtcGetProgramLog(void* program, char* log) {
  static_cast<Program*>(program)->log.copy(log, std::string::npos);
  return success;
}

int hiprtcGetCodeSize(void* program, std::size_t* bytes) {
  return give(bytes, static_cast<Program*>(program)->code.size());
}

int hiprtcGetCode(void* program, char* code) {
  static_cast<Program*>(program)->code.copy(code, std::string::npos);
  return success;
}

}  // extern "C"
#pragma GCC visibility pop
