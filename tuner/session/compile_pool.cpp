#include "tuner/session/compile_pool.hpp"

#include <algorithm>

#include "spaces/support/error.hpp"
#include "tuner/compile/amd.hpp"

namespace tb {
namespace {

constexpr std::size_t most_log_bytes = 4000;

}  // namespace

CompilePool::CompilePool(const Fleet& fleet, SharedDatabase& shared_database, Stop& stop, Seconds timeout)
    : shared_database_(shared_database), stop_(stop), timeout_(timeout) {
  for (const Fleet::Builder& builder : fleet.builders) {
    for (std::size_t index = 0; index < builder.workers; ++index) {
      threads_.emplace_back([this, &builder] { serve(builder); });
    }
  }
}

CompilePool::~CompilePool() {
  stop_.request();
  const std::scoped_lock lock{mutex_};
  closing_ = true;
  wake_.notify_all();
}

std::shared_future<Build> CompilePool::submit(const VariantCode& source, const DeviceModel& model,
                                              const Macros& macros) {
  Job job{source.code_id(model.info, macros, model.maker_of(source)), &source, &model, macros, {}};
  const bool stored =
      shared_database_.read([&](const Database& database) { return database.has<CodeRow>(job.code_id); });
  const std::scoped_lock lock{mutex_};
  const auto [entry, is_new] = known_.try_emplace(job.code_id, job.result.get_future());
  if (is_new && stored) job.result.set_value({});
  if (is_new && !stored) {
    queue_.insert(source.library().empty() ? queue_.end() : queue_.begin(),
                  std::move(job));  // it takes no time
    wake_.notify_all();
  }
  return entry->second;
}

std::string CompilePool::harness(const DeviceModel& model) {
  const Build build = submit(harness_source(), model, {}).get();
  if (build.status != status::ok) {
    fail(ErrorKind::failure, "{} cannot compile for {}: {}", model.compiler, model.info.target,
         first_error(build.message));
  }
  const std::string id = harness_source().code_id(model.info, {}, model.compiler);
  return shared_database_.read(
      [&](const Database& database) { return database.get<CodeRow>(id).object.bytes; });
}

void CompilePool::serve(const Fleet::Builder& builder) {
  Worker worker{builder.host, stop_};
  const auto can_build = [&](const Job& job) {
    return std::ranges::count(builder.compilers, job.model->compiler) != 0;
  };
  while (true) {
    std::unique_lock lock{mutex_};
    auto next = queue_.end();
    wake_.wait(lock,
               [&] { return closing_ || (next = std::ranges::find_if(queue_, can_build)) != queue_.end(); });
    if (closing_) return;
    Job job = std::move(*next);
    queue_.erase(next);
    lock.unlock();
    try {
      Build built = build(builder.host, worker, job);
      if (built.status == machine_failed) built = build(builder.host, worker, job);  // others may have ended
      job.result.set_value(std::move(built));
    } catch (...) {
      job.result.set_exception(std::current_exception());
    }
  }
}

Build CompilePool::build(const Host& host, Worker& worker, const Job& job) {
  const DeviceModel& model = *job.model;
  std::variant<Unit, std::string> code;
  Compiled compiled;
  try {
    code = job.source->code(model.info, job.macros);
    if (auto* bytes = std::get_if<std::string>(&code)) compiled.object = std::move(*bytes);
    if (job.source->is_prebuilt() && model.info.backend == Backend::hip) describe_amd_result(compiled);
  } catch (const Error& error) {
    return {status::compile_error, error.what()};
  }
  try {
    if (const Unit* unit = std::get_if<Unit>(&code))
      compiled = again_if_killed([&] { return worker.ask(CompileRequest{*unit}, timeout_); });
  } catch (const WorkerLost& lost) {
    // A machine that has gone silent is no fault of the source's.
    if (survey(host, model.info.backend, stop_, false).compiler.empty()) {
      fail(ErrorKind::failure, "a machine's compiler no longer answers: {}", lost.message);
    }
    const bool killed = lost.cause == WorkerLost::Cause::killed;
    return {killed ? machine_failed : status::compile_error, "the compiler failed: " + lost.message};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::out_of_memory) throw;
    return {machine_failed, error.what()};
  }
  if (!compiled.over_limits.empty()) return {status::over_limits, compiled.over_limits};
  if (compiled.object.empty()) {
    const std::size_t error =
        compiled.log.size() > most_log_bytes ? compiled.log.find(first_error(compiled.log)) : 0;
    return {status::compile_error, compiled.log.substr(error, most_log_bytes)};
  }
  const CodeRow row{
      job.code_id,           model.info.target,  model.maker_of(*job.source), compiled.object_version,
      compiled.needs_driver, compiled.resources, {std::move(compiled.object)}};
  shared_database_.write([&](Database& database) { database.add(row); });
  return {};
}

}  // namespace tb
