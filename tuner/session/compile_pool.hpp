// Compiles ahead of the devices, in worker processes on every core of every machine. A code object is
// compiled once, however many shapes and devices share it, and goes straight to the database.
#pragma once

#include <condition_variable>
#include <future>
#include <list>
#include <thread>
#include <unordered_map>

#include "tuner/session/fleet.hpp"
#include "tuner/session/shared_database.hpp"
#include "tuner/support/compiler_log.hpp"

namespace tb {

struct Build {
  std::string_view status = status::ok;  // or compile_error, over_limits or machine_failed
  std::string message;
};

class CompilePool {
 public:
  CompilePool(const Fleet& fleet, SharedDatabase& shared_database, Stop& stop, Seconds timeout);
  CompilePool(const CompilePool&) = delete;
  ~CompilePool();  // requests the Stop, so that no compile is waited for

  // Once the future holds `ok`, the database has the code. It throws Stopped, or an Error that is no fault
  // of the source's. `source` and `model` must outlive the pool.
  std::shared_future<Build> submit(const VariantCode& source, const DeviceModel& model, const Macros& macros);

  // The checking kernels' code. Throws if the compiler cannot build for this model at all.
  std::string harness(const DeviceModel& model);

 private:
  struct Job {
    std::string code_id;
    const VariantCode* source = nullptr;
    const DeviceModel* model = nullptr;
    Macros macros;
    std::promise<Build> result;
  };

  void serve(const Fleet::Builder& builder);
  Build build(const Host& host, Worker& worker, const Job& job);

  SharedDatabase& shared_database_;
  Stop& stop_;
  Seconds timeout_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::list<Job> queue_;
  std::unordered_map<std::string, std::shared_future<Build>> known_;
  bool closing_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace tb
