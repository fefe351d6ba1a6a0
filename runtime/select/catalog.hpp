// A database's contents, with its definitions parsed on first use. Safe from many threads.
#pragma once

#include <mutex>

#include "db/contents.hpp"
#include "spaces/definition/config.hpp"

namespace tb {

class Catalog {
 public:
  explicit Catalog(Contents contents) : contents_(std::move(contents)) {}

  [[nodiscard]] const Contents& contents() const { return contents_; }
  [[nodiscard]] const Definition& definition(const std::string& id) const;
  [[nodiscard]] Config config(const KernelRow& kernel) const;
  [[nodiscard]] DeviceInfo device(const std::string& id) const;

  // Winners tuned at different times may be of different editions of an operator. This is the one with the
  // most dims, arguments and options, which calls are written against. Throws not_found if there is none.
  [[nodiscard]] const Definition& interface(std::string_view op) const;

  // "NVIDIA H100 (sm_90a, 132 compute units) and any gfx942"
  [[nodiscard]] std::string device_list() const;

  // Throws not_found with `lack`, and with the command that adds the shape, fit to be pasted into a shell.
  [[noreturn]] void ask_to_tune(std::string_view lack, Backend backend, std::string_view op,
                                std::string_view shape) const;

 private:
  Contents contents_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, DefinitionPtr> definitions_;
};

}  // namespace tb
