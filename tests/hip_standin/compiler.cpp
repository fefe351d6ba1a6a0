// Two passes. The first only preprocesses, with the target's macros; its output names the result in the
// cache, and shows which kernels there are. The second compiles that output after prelude.h.
#include "tests/hip_standin/compiler.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <regex>
#include <sstream>

#include "tests/hip_standin/code_object.hpp"

namespace standin {
namespace {

namespace fs = std::filesystem;

std::string read_file(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream{path, std::ios::binary}.rdbuf();
  return text.str();
}

void write_file(const fs::path& path, std::string_view text) {
  fs::create_directories(path.parent_path());
  std::ofstream{path, std::ios::binary} << text;
}

// Inside the cache, so that a finished library moves there in one step.
struct WorkFolder {
  WorkFolder() {
    fs::create_directories(STANDIN_CACHE);
    std::string name = STANDIN_CACHE "/work-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr) throw std::runtime_error{"cannot write to " STANDIN_CACHE};
    path = name;
  }
  WorkFolder(const WorkFolder&) = delete;
  ~WorkFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }
  fs::path path;
};

void run_clang(std::vector<std::string> arguments, const fs::path& log) {
  arguments.insert(arguments.begin(), {STANDIN_CLANG, "-x", "c++", "-std=c++20", "-nostdinc", "-w"});
  std::vector<char*> pointers(arguments.size() + 1);
  std::ranges::transform(arguments, pointers.begin(), [](std::string& text) { return text.data(); });
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_TRUNC,
                                     0600);
  pid_t child = 0;
  int status = ::posix_spawn(&child, STANDIN_CLANG, &actions, nullptr, pointers.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (status != 0) throw std::runtime_error{"cannot start " STANDIN_CLANG};
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (status != 0) throw std::runtime_error{read_file(log)};
}

const Target& target_of(const std::vector<std::string>& options) {
  for (const std::string& option : options) {
    if (!option.starts_with("--offload-arch=") && !option.starts_with("--gpu-architecture=")) continue;
    if (const Target* target = find_target(option.substr(option.find('=') + 1))) return *target;
    throw std::runtime_error{"error: the stand-in does not know " + option};
  }
  throw std::runtime_error{"error: no --offload-arch"};
}

std::string preprocess(const Source& source, const std::vector<std::string>& options, const Target& target,
                       const fs::path& folder) {
  // As in hipRTC, the program and its headers lie in different folders.
  const fs::path input = folder / "input" / fs::path{source.name}.filename();
  write_file(input, source.text);
  for (const auto& [name, text] : source.headers)
    write_file(folder / "include" / fs::path{name}.relative_path(), text);
  std::vector<std::string> arguments{"-E",
                                     "-undef",
                                     input,
                                     "-o",
                                     folder / "source.ii",
                                     "-I",
                                     folder / "include",
                                     "-ffile-prefix-map=" + folder.string() + "=",
                                     "-D__HIP__",
                                     "-D__HIPCC_RTC__",
                                     "-D__HIP_DEVICE_COMPILE__",
                                     fmt::format("-D__{}__", target.name),
                                     fmt::format("-D{}", target.family),
                                     "-D__device__=",
                                     "-D__host__=",
                                     "-D__constant__=",
                                     "-D__forceinline__=inline",
                                     "-D__noinline__=",
                                     "-D__asm(name)=__asm__(\"standin.\" name)"};
  for (const std::string& option : options) {
    if (option.starts_with("-D") || option.starts_with("-U") || option.starts_with("-I")) {
      arguments.push_back(option);
    }
  }
  run_clang(arguments, folder / "log");

  // Loops stay rolled, which compiles several times faster. Line markers lose the folder's unique name.
  static const std::regex dynamic_shared{R"(extern\s+__shared__([^;]*\[\s*\])\s*;)"};
  std::istringstream lines{read_file(folder / "source.ii")};
  std::string text;
  for (std::string line; std::getline(lines, line); text += line + '\n') {
    if (line.find("#pragma unroll") != std::string::npos) line.clear();
    if (const auto at = line.find(folder.native()); at != std::string::npos)
      line.erase(at, folder.native().size());
    if (line.find("__shared__") != std::string::npos) {
      line = std::regex_replace(line, dynamic_shared, "extern $1 __asm__(\"standin_dynamic_shared\");");
    }
  }
  return text;
}

std::size_t past_closing(const std::string& text, std::size_t open, char closing) {
  std::size_t end = open + 1;
  for (int depth = 1; depth > 0 && end < text.size(); ++end) {
    depth += text[end] == text[open] ? 1 : text[end] == closing ? -1 : 0;
  }
  return end;
}

// Removes `keyword(...)` from a declaration, and returns what stood between the parentheses.
std::string cut_call(std::string& declaration, std::string_view keyword) {
  const std::size_t begin = declaration.find(keyword);
  if (begin == std::string::npos) return {};
  const std::size_t open = declaration.find('(', begin);
  const std::size_t end = past_closing(declaration, open, ')');
  std::string inside = declaration.substr(open + 1, end - open - 2);
  declaration.erase(begin, end - begin);
  return inside;
}

// Puts a standin::Kernel after each kernel.
std::string with_entries(std::string text) {
  static const std::regex name_pattern{R"(extern\s*"C"[^(]*\b(\w+)\s*\()"};
  for (std::size_t at = 0; (at = text.find("__global__", at)) != std::string::npos; ++at) {
    const std::size_t begin = text.find_last_of(";}", at) + 1;
    const std::size_t end = text.find_first_of(";{", at);
    if (end == std::string::npos || text[end] != '{') continue;
    std::string declaration = text.substr(begin, end - begin);
    const std::string bounds = cut_call(declaration, "__launch_bounds__");
    while (!cut_call(declaration, "__attribute__").empty()) {
    }
    if (std::smatch name; std::regex_search(declaration, name, name_pattern)) {
      text.insert(past_closing(text, end, '}'),
                  fmt::format("STANDIN_KERNEL({}, {})", name.str(1), bounds.empty() ? "1024" : bounds));
    }
  }
  return text;
}

// The operands have the types that clang's builtins take.
std::string matrix_builtins(const Target& target) {
  std::string text;
  for (int number = 0; const Instruction& instruction : instructions()) {
    const int bytes = instruction.input_elements() * instruction.element_bytes();
    const bool wide = instruction.targets == "gfx950";
    std::pair<const char*, int> word{"int", 4};
    if (instruction.element == Element::f32) word = {"float", 4};
    if (instruction.element == Element::f16) word = {"_Float16", 2};
    if (instruction.element == Element::bf16) word = {wide ? "__bf16" : "short", 2};
    if (instruction.element_bytes() == 1 && bytes == 8 && target.wave_size == 64) word = {"long", 8};
    if (instruction.exists_on(target) && instruction.is_scaled()) {
      text +=
          fmt::format("STANDIN_SCALED_MATRIX({}, {}, {})\n", instruction.name, number, instruction.sums());
    } else if (instruction.exists_on(target)) {
      text += fmt::format("STANDIN_MATRIX({}, {}, {}, {}, {}, {})\n", instruction.name, number, word.first,
                          bytes / word.second, instruction.element == Element::i8 ? "int" : "float",
                          instruction.sums());
    }
    ++number;
  }
  return text;
}

// clang-format off
const std::vector<std::string> host_flags{
    "-O1", "-march=x86-64-v3", "-ffp-contract=fast", "-fno-strict-aliasing", "-fno-exceptions", "-fno-math-errno",
    "-fconvergent-functions",  // or the optimizer could send a wave's lanes to different copies of a barrier
    "-shared", "-fPIC", "-fvisibility=hidden", "-nostdlib++", "-Wl,-z,defs", "-I", STANDIN_SOURCE,
    "-fsanitize=kernel-address", "-mllvm=-asan-memory-access-callback-prefix=standin_",
    "-mllvm=-asan-instrumentation-with-call-threshold=0", "-mllvm=-asan-kernel-mem-intrinsic-prefix",
    "-mllvm=-asan-stack=0", "-mllvm=-asan-globals=0", "-mllvm=-asan-opt-globals=0", "-mllvm=-asan-opt-same-temp=0",
    "-mllvm=-asan-opt-stack"};
// clang-format on

}  // namespace

std::string compile(const Source& source, const std::vector<std::string>& options) {
  const Target& target = target_of(options);
  const WorkFolder folder;
  const std::string text = preprocess(source, options, target, folder.path);
  const std::string unit =
      fmt::format("#define STANDIN_WAVE_SIZE {}\n#define STANDIN_HAS_FP8 {}\n#include \"prelude.h\"\n{}{}",
                  target.wave_size, target.fp8_bias, matrix_builtins(target), with_entries(text));

  const std::string key =
      fmt::format("{} {} {}{}{}", STANDIN_CLANG, fmt::join(host_flags, " "), unit,
                  read_file(STANDIN_SOURCE "/prelude.h"), read_file(STANDIN_SOURCE "/abi.hpp"));
  const fs::path cached = fmt::format("{}/{:016x}.so", STANDIN_CACHE, XXH3_64bits(key.data(), key.size()));
  if (!fs::exists(cached)) {
    write_file(folder.path / "unit.cpp", unit);
    std::vector<std::string> arguments = host_flags;
    arguments.insert(arguments.end(), {folder.path / "unit.cpp", "-o", folder.path / "unit.so"});
    run_clang(arguments, folder.path / "log");
    fs::rename(folder.path / "unit.so", cached);
  }

  const std::string library = read_file(cached);
  const Module module{library};
  if (module.static_shared_bytes() > target.shared_bytes) {
    throw std::runtime_error{fmt::format("error: local memory ({}) exceeds limit ({})",
                                         module.static_shared_bytes(), target.shared_bytes)};
  }
  return make_code_object(target, module, library);
}

}  // namespace standin
