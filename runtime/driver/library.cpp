#include "runtime/driver/library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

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

const char* root_variable(Backend backend) { return backend == Backend::hip ? "ROCM_PATH" : "CUDA_PATH"; }

const char* usual_folder(Backend backend) {
  return backend == Backend::hip ? "/opt/rocm/lib/" : "/usr/local/cuda/lib64/";
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::vector<std::string> library_files(Backend backend, std::string_view stem,
                                       std::span<const std::string_view> versions) {
  std::vector<std::string> names;
  for (const auto version : versions) names.push_back(fmt::format("{}.so.{}", stem, version));
  names.push_back(fmt::format("{}.so", stem));

  std::vector<std::string> files;
  const auto add_folders = [&](const std::string& list, std::span<const std::string> wanted) {
    for (const std::string_view folder : split(list, ":")) {
      for (const std::string& name : wanted) files.push_back(fmt::format("{}/{}", folder, name));
    }
  };
  add_folders(environment("TUNEBOOK_LIBRARY_PATH"), names);
  const bool is_driver = stem == "libcuda";  // it comes with the kernel's module, not with a toolkit
  if (const std::string root = environment(root_variable(backend)); !root.empty()) {
    add_folders(fmt::format("{0}/lib:{0}/lib64", root), names);
    if (!is_driver) return files;
  }
  // The files with no version that NVIDIA's users have on this path are stubs for linking.
  if (!is_driver)
    add_folders(environment("LD_LIBRARY_PATH"),
                std::span{names}.first(names.size() - (backend == Backend::cuda ? 1 : 0)));
  for (const std::string& name : names) files.insert(files.end(), {name, usual_folder(backend) + name});
  return files;
}

Library::Library(Backend backend, std::string_view stem, std::span<const std::string_view> versions) {
  std::vector<std::string> candidates = library_files(backend, stem, versions);
  if (auto loaded = already_loaded(stem); !loaded.empty())
    candidates.insert(candidates.begin(), std::move(loaded));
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
  const char* variable = root_variable(backend);
  if (!environment(variable).empty()) {
    fail(ErrorKind::device, "{}.so is not under {}={}", stem, variable, environment(variable));
  }
  fail(ErrorKind::device, "{}.so is not on the library path or in {}; set {} if it is elsewhere", stem,
       usual_folder(backend), variable);
}

void* Library::find(const char* symbol) const { return ::dlsym(handle_, symbol); }

void Library::missing(const char* symbol) const {
  fail(ErrorKind::device, "{} lacks {}; it is too old", path_, symbol);
}

}  // namespace tb
