#include "runtime/driver/library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "spaces/support/error.hpp"

namespace tb {
namespace {

// Wheels rename the libraries that they bundle, as in libamdhip64-1a2b3c.so.
std::string already_loaded(std::string_view stem) {
  struct Search {
    std::string_view stem;
    std::string path;
  } search{stem, {}};
  const auto visit = [](dl_phdr_info* object, std::size_t /*size*/, void* data) {
    auto& wanted = *static_cast<Search*>(data);
    std::string_view name = object->dlpi_name;
    name.remove_prefix(name.rfind('/') + 1);
    if (!name.starts_with(wanted.stem)) return 0;
    name.remove_prefix(wanted.stem.size());
    if (!name.starts_with(".so") && (!name.starts_with('-') || name.starts_with("-builtins"))) return 0;
    wanted.path = object->dlpi_name;
    return 1;
  };
  ::dl_iterate_phdr(visit, &search);
  return search.path;
}

// An empty folder stands for the dynamic loader's own search.
std::vector<std::string> folders_to_search(Backend backend, std::string_view stem) {
  const bool amd = backend == Backend::hip;
  const std::string root = environment(amd ? "ROCM_PATH" : "CUDA_PATH");
  if (root.empty()) return {"", amd ? "/opt/rocm/lib/" : "/usr/local/cuda/lib64/"};
  std::vector<std::string> folders{root + "/lib/", root + "/lib64/"};
  if (stem == "libcuda") folders.emplace_back();  // it comes with the kernel driver, not with a toolkit
  return folders;
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

Library::Library(Backend backend, std::string_view stem, std::span<const std::string_view> versions) {
  const auto folders = folders_to_search(backend, stem);
  std::vector<std::string> candidates;
  if (auto loaded = already_loaded(stem); !loaded.empty()) candidates.push_back(std::move(loaded));
  for (const auto& folder : folders) {
    for (const auto version : versions)
      candidates.push_back(fmt::format("{}{}.so.{}", folder, stem, version));
    candidates.push_back(fmt::format("{}{}.so", folder, stem));
  }
  for (const auto& candidate : candidates) {
    handle_ = ::dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) {
      const link_map* map = nullptr;
      path_ = ::dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : candidate;
      return;
    }
    const std::string cause = ::dlerror();
    if (candidate.find('/') != std::string::npos && std::filesystem::exists(candidate)) {
      fail(ErrorKind::device, "{} does not load: {}", candidate, cause);
    }
  }
  const char* variable = backend == Backend::hip ? "ROCM_PATH" : "CUDA_PATH";
  if (!folders.front().empty()) {
    fail(ErrorKind::device, "{}.so is not under {}={}", stem, variable, environment(variable));
  }
  fail(ErrorKind::device, "{}.so is not on the library path or in {}; set {} if it is elsewhere", stem,
       folders.back(), variable);
}

void* Library::find(const char* symbol) const { return ::dlsym(handle_, symbol); }

void Library::missing(const char* symbol) const {
  fail(ErrorKind::device, "{} lacks {}; it is too old", path_, symbol);
}

}  // namespace tb
