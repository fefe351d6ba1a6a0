// NVRTC and hipRTC mirror each other, so they are one class over a table of functions.
#include <elf.h>

#include <array>

#include "runtime/driver/library.hpp"
#include "spaces/support/error.hpp"
#include "tuner/compile/amd.hpp"
#include "tuner/compile/compiler.hpp"
#include "tuner/compile/rtc_api.hpp"

namespace tb {
namespace {

using namespace std::string_view_literals;

Library open_library(Backend backend) {
  if (backend == Backend::cuda) return {backend, "libnvrtc", std::array{"13"sv, "12"sv}};
  constexpr std::array versions{"7"sv, "6"sv, "5"sv};
  try {
    return {backend, "libhiprtc", versions};
  } catch (const Error&) {
    return {backend, "libamdhip64", versions};  // where early ROCm 5 has hipRTC
  }
}

// The flag for the headers that came with this library, in a toolkit or in wheels; empty if it has none.
std::string toolkit_headers(const Library& library, bool amd) {
  namespace fs = std::filesystem;
  const fs::path root = fs::canonical(library.path()).parent_path().parent_path();
  for (const fs::path& folder :
       {root / "include", root.parent_path() / "cuda_runtime/include", root.parent_path() / "include"}) {
    if (std::error_code error; fs::exists(folder / (amd ? "hip/hip_bf16.h" : "cuda_fp16.h"), error))
      return "-I" + folder.string();
  }
  return {};
}

class RtcCompiler final : public Compiler {
 public:
  explicit RtcCompiler(Backend backend) : amd_(backend == Backend::hip), library_(open_library(backend)) {
#define TUNEBOOK_BIND(member, nvrtc_symbol, hiprtc_symbol, parameters) \
  library_.bind(api_.member, amd_ ? #hiprtc_symbol : #nvrtc_symbol);
    TUNEBOOK_RTC_FUNCTIONS(TUNEBOOK_BIND)
#undef TUNEBOOK_BIND
  }

  // hiprtcVersion says 9.0 in every release, and nvrtcVersion leaves out the patch, so the file stands in.
  [[nodiscard]] std::string identity() const override {
    const auto file = std::filesystem::canonical(library_.path());
    return fmt::format("{} ({}, {} bytes)", amd_ ? "hipRTC" : "NVRTC", file.filename().string(),
                       std::filesystem::file_size(file));
  }

  Compiled compile(const Unit& unit) override {
    if (amd_) check_amd_target(unit.target);
    std::vector<const char*> names;
    std::vector<const char*> texts;
    std::vector<const char*> flags;
    flags.reserve(unit.flags.size() + 1);
    for (const auto& [name, text] : unit.headers) {
      names.push_back(name.c_str());
      texts.push_back(text.c_str());
    }
    for (const auto& flag : unit.flags) flags.push_back(flag.c_str());
    if (!toolkit_headers_.empty()) flags.push_back(toolkit_headers_.c_str());
    // The database is the cache. NVRTC's own would start the driver in every worker.
    if (!amd_ && version() >= std::pair{12, 9}) flags.push_back("--no-cache");

    void* program = nullptr;
    if (api_.create(&program, unit.main.c_str(), amd_ ? "kernel.hip" : "kernel.cu",
                    static_cast<int>(names.size()), texts.data(), names.data()) != 0) {
      fail(ErrorKind::failure, "{} cannot create a program", identity());
    }
    const std::unique_ptr<void*, int (*)(void**)> owner{&program, api_.destroy};
    std::vector<std::string> variables;
    variables.reserve(unit.constants.size());
    for (const std::string& name : unit.constants) variables.push_back('&' + name);
    for (const auto* list : {&unit.kernels, &std::as_const(variables)}) {
      for (const std::string& name : *list) api_.add_name(program, name.c_str());
    }
    const int status = api_.compile(program, static_cast<int>(flags.size()), flags.data());
    Compiled compiled{.log = read(program, api_.log_size, api_.log)};
    std::erase(compiled.log, '\0');
    if (status == 0) compiled.object = read(program, api_.code_size, api_.code);
    if (compiled.object.size() > EI_ABIVERSION)
      compiled.object_version = static_cast<unsigned char>(compiled.object[EI_ABIVERSION]);
    if (amd_) {
      describe_amd_result(compiled);
    } else {  // a cubin loads on any driver of its toolkit's major version, or later
      compiled.needs_driver = std::int64_t{1000} * version().first;
    }
    if (status == 0) add_symbols(compiled, symbols(program, unit.kernels), symbols(program, variables));
    return compiled;
  }

 private:
  std::vector<std::string> symbols(void* program, std::vector<std::string> names) const {
    for (std::string& name : names) {
      if (const char* symbol = nullptr; api_.symbol(program, name.c_str(), &symbol) == 0) name = symbol;
    }
    return names;
  }

  [[nodiscard]] std::pair<int, int> version() const {
    std::pair major_minor{0, 0};
    api_.version(&major_minor.first, &major_minor.second);
    return major_minor;
  }

  static std::string read(void* program, int (*size)(void*, std::size_t*), int (*bytes)(void*, char*)) {
    std::size_t count = 0;
    if (size(program, &count) != 0 || count == 0) return {};
    std::string content(count, '\0');
    return bytes(program, content.data()) == 0 ? content : std::string{};
  }

  bool amd_;
  Library library_;
  std::string toolkit_headers_ = toolkit_headers(library_, amd_);
  RtcApi api_;
};

}  // namespace

std::unique_ptr<Compiler> make_rtc_compiler(Backend backend) {
  return std::make_unique<RtcCompiler>(backend);
}

}  // namespace tb
