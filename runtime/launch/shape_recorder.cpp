#include "runtime/launch/shape_recorder.hpp"

#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "spaces/definition/json.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/fork_guard.hpp"

namespace tb {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::size_t most_shapes = 100'000;
constexpr std::size_t most_written_at_once = 1000;  // so that a process that is killed loses only counts
constexpr std::chrono::seconds flush_interval{2};

class Recorder {
 public:
  void record(const std::string& folder, std::string shape, const CallOutcome& outcome) {
    const std::scoped_lock lock{mutex_};
    if (owner_ != ::getpid() || folder != folder_) start(folder);
    if (counts_.size() >= most_shapes && !counts_.contains(shape)) return;
    Count& count = counts_[std::move(shape)];
    const bool is_news = ++count.calls == 1 || (outcome.captured && !count.last.captured);
    count.last = {outcome.match, outcome.declined, outcome.captured || count.last.captured};
    if ((is_news && counts_.size() <= most_written_at_once) || Clock::now() >= next_flush_) write();
  }

  void flush() {
    const std::scoped_lock lock{mutex_};
    if (owner_ == ::getpid()) write();
  }

 private:
  struct Count {
    std::int64_t calls = 0;
    CallOutcome last;  // but captured if any call was
  };

  // Also in a child of fork, which has its own file and none of its parent's calls.
  void start(const std::string& folder) {
    std::array<char, 256> host{};
    ::gethostname(host.data(), host.size() - 1);
    path_ = std::filesystem::absolute(folder) /
            fmt::format("tunebook-shapes-{}-{}.json", host.data(), ::getpid());
    counts_.clear();
    std::error_code ignored;
    std::filesystem::create_directories(folder, ignored);
    if (!write()) reject("TUNEBOOK_RECORD: {} cannot be written", path_);
    folder_ = folder;
    owner_ = ::getpid();
    next_flush_ = {};
  }

  bool write() {
    const auto started = Clock::now();
    const std::string draft = path_ + ".tmp";
    std::ofstream file{draft};
    const char* separator = "[\n";
    for (const auto& [shape, count] : counts_) {
      file << std::exchange(separator, ",\n") << "  " << shape << ",\"calls\":" << std::to_string(count.calls)
           << R"(,"match":")" << count.last.match << '"' << (count.last.declined ? R"(,"declined":true)" : "")
           << (count.last.captured ? R"(,"captured":true})" : "}");
    }
    file << (counts_.empty() ? "[]\n" : "\n]\n");
    file.close();
    const bool written = file && std::rename(draft.c_str(), path_.c_str()) == 0;
    if (!written) std::remove(draft.c_str());
    next_flush_ = Clock::now() + std::max<Clock::duration>(flush_interval, 100 * (Clock::now() - started));
    return written;
  }

  std::mutex mutex_;
  pid_t owner_ = 0;
  std::string folder_;
  std::string path_;
  std::map<std::string, Count> counts_;  // by a JSON object without its closing brace
  Clock::time_point next_flush_;
};

Recorder& recorder() {
  static Recorder* const instance = [] {
    std::atexit(flush_recorded_shapes);
    return new Recorder;  // outlives static destructors, which may still launch
  }();
  return *instance;
}

}  // namespace

void record_shape(const std::string& folder, const std::string& op, const Settings& shape,
                  const CallOutcome& outcome) {
  Json object{{"op", op}};
  for (const auto& [name, value] : shape) object[name] = to_json(value);
  std::string text = object.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.pop_back();
  recorder().record(folder, std::move(text), outcome);
}

void flush_recorded_shapes() noexcept {
  const ForkGuard no_fork;
  recorder().flush();
}

}  // namespace tb
