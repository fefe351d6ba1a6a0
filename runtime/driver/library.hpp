// Loads a vendor's shared library at run time, so that one binary serves both vendors and builds with no
// SDK. A library that the process already has comes first, since PyTorch brings its own. Libraries are never
// unloaded.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "spaces/definition/device_info.hpp"

namespace tb {

class Library {
 public:
  // `stem` is "libnvrtc"; `versions` are the suffixes to try after ".so.", newest first. Throws an Error
  // of kind `device` that says where it looked.
  Library(Backend backend, std::string_view stem, std::span<const std::string_view> versions);

  [[nodiscard]] const std::string& path() const { return path_; }

  // Throws if the library lacks the symbol.
  template <class Function>
  void bind(Function*& slot, const char* symbol) const {
    if (!try_bind(slot, symbol)) missing(symbol);
  }

  template <class Function>
  bool try_bind(Function*& slot, const char* symbol) const {
    slot = reinterpret_cast<Function*>(find(symbol));
    return slot != nullptr;
  }

 private:
  [[nodiscard]] void* find(const char* symbol) const;
  [[noreturn]] void missing(const char* symbol) const;

  void* handle_ = nullptr;
  std::string path_;
};

// The files that are tried, in order: those in the folders of TUNEBOOK_LIBRARY_PATH; then only those under
// ROCM_PATH or CUDA_PATH, where set; else those in the folders of LD_LIBRARY_PATH, and last the system's
// newest.
std::vector<std::string> library_files(Backend backend, std::string_view stem,
                                       std::span<const std::string_view> versions);

// Empty if the variable is not set.
std::string environment(const char* name);

}  // namespace tb
