// A database as an application holds it: read once, with its code loaded on each device when first needed.
// Safe from many threads.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "runtime/launch/plan.hpp"
#include "runtime/launch/switches.hpp"
#include "runtime/select/selector.hpp"

namespace tb {

class OpenBook {
 public:
  explicit OpenBook(Contents contents) : catalog_(std::move(contents)) {}
  OpenBook(const OpenBook&) = delete;
  ~OpenBook();

  [[nodiscard]] const Catalog& catalog() const { return catalog_; }
  [[nodiscard]] const Switches& switches() const { return switches_; }

  // A GPU back end that both the file and this machine have; else the CPU.
  [[nodiscard]] Backend default_backend() const;

  // The book owns it, and the pointer does not: a plan that lingers in a thread's cache keeps no code
  // loaded. Throws if the code is too new for the driver.
  std::shared_ptr<const Program> program(Device& device, const StoredKernel& kernel);

 private:
  Catalog catalog_;
  Switches switches_ = Switches::from_environment();
  std::mutex mutex_;
  std::map<std::pair<const Device*, const CodeRow*>, Program> programs_;
};

}  // namespace tb
