#include "tuner/worker/supervisor.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "spaces/support/error.hpp"
#include "tuner/support/process.hpp"
#include "tuner/worker/channel.hpp"

namespace tb {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view folder_prefix = "tunebook-worker-";

// A folder is locked while its supervisor lives, so those of supervisors that were killed can be told.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    const fs::path parent = fs::absolute(fs::temp_directory_path());
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator{parent, ignored}) {
      if (!entry.path().filename().string().starts_with(folder_prefix)) continue;
      if (const Descriptor abandoned = lock(entry.path())) fs::remove_all(entry.path(), ignored);
    }
    do {  // another supervisor may take a new folder for an abandoned one
      path_ = (parent / folder_prefix).string() + "XXXXXX";
      if (::mkdtemp(path_.data()) == nullptr) {
        fail(ErrorKind::failure, "cannot make a folder in {}: {}", parent.string(), last_system_error());
      }
      lock_ = lock(path_);
    } while (!lock_ || !fs::exists(path_));
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  static Descriptor lock(const fs::path& path) {
    Descriptor folder{::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)};
    const bool taken = folder && ::flock(folder.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    return taken ? Descriptor{} : std::move(folder);
  }

  std::string path_;
  Descriptor lock_;
};

Frame error_frame(ErrorKind kind, const char* message) {
  return {Frame::Kind::error, static_cast<char>(kind) + std::string{message}};
}

[[noreturn]] void serve(const Service& service, const Channel& channel) {
  const auto progress = [&] { static_cast<void>(channel.send({Frame::Kind::progress, {}})); };
  while (const auto request = channel.receive()) {
    Frame answer;
    try {
      answer = {Frame::Kind::reply, service(decode_message<Request>(request->payload), progress)};
    } catch (const Error& error) {
      answer = error_frame(error.kind(), error.what());
    } catch (const std::exception& error) {
      answer = error_frame(ErrorKind::failure, error.what());
    }
    if (!channel.send(answer)) break;
  }
  ::_exit(0);
}

// The search paths that name folders relative to where the user started `tune`.
void make_paths_absolute() {
  for (const char* variable :
       {"ROCM_PATH", "CUDA_PATH", "CXX", "LD_LIBRARY_PATH", "TUNEBOOK_PYTHON", "PYTHONPATH"}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && fs::exists(value)) ::setenv(variable, fs::absolute(value).c_str(), 1);
  }
}

void become_worker(const std::string& folder, int log) {
  ::setpgid(0, 0);  // so that a compiler's own children die with it
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
  const Descriptor nothing{::open("/dev/null", O_RDONLY | O_CLOEXEC)};
  ::dup2(nothing.get(), STDIN_FILENO);
  ::dup2(log, STDOUT_FILENO);
  ::dup2(log, STDERR_FILENO);
  make_paths_absolute();
  ::setenv("TMPDIR", folder.c_str(), 1);
  fs::current_path(folder);
}

Frame last_words(int status, int log) {
  std::string output(600, '\0');
  const auto start = std::max<off_t>(0, ::lseek(log, 0, SEEK_END) - static_cast<off_t>(output.size()));
  output.resize(
      static_cast<std::size_t>(std::max<ssize_t>(0, ::pread(log, output.data(), output.size(), start))));
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  std::string message = signal != 0
                            ? fmt::format("the process died of signal {} ({})", signal, ::strsignal(signal))
                            : fmt::format("the process exited with status {}", WEXITSTATUS(status));
  if (!output.empty()) message += ":\n" + output;
  const bool from_outside = signal == SIGKILL || signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
  return {from_outside ? Frame::Kind::killed : Frame::Kind::crashed, message};
}

void supervise(const Service& service, int socket) {
  sigset_t awaited;
  ::sigemptyset(&awaited);
  for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGHUP}) ::sigaddset(&awaited, signal);
  ::sigprocmask(SIG_BLOCK, &awaited, nullptr);
  const Descriptor signals{::signalfd(-1, &awaited, SFD_CLOEXEC)};
  const Descriptor log{::memfd_create("worker-output", MFD_CLOEXEC)};
  const TemporaryFolder folder;
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);

  const pid_t child = ::fork();
  if (child < 0) fail(ErrorKind::failure, "cannot start a worker: {}", last_system_error());
  if (child == 0) {
    become_worker(folder.path(), log.get());
    serve(service, Channel{socket});
  }
  ::setpgid(child, child);
  std::array<pollfd, 2> waits{pollfd{socket, POLLRDHUP, 0}, pollfd{signals.get(), POLLIN, 0}};
  while (::poll(waits.data(), waits.size(), -1) < 0) {
  }
  ::kill(-child, SIGKILL);
  const int status = wait_for(child);
  while (::waitpid(-child, nullptr, 0) > 0) {  // its orphans, before their folder is removed
  }
  if (waits[0].revents == 0) static_cast<void>(Channel{socket}.send(last_words(status, log.get())));
}

}  // namespace

int run_worker(const Service& service) {
  ::setsid();  // Ctrl-C, or a kill of the coordinator's group, must leave this process to clean up
  const Descriptor socket{::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3)};
  try {
    supervise(service, socket.get());
    return 0;
  } catch (const std::exception& error) {
    static_cast<void>(Channel{socket.get()}.send(error_frame(ErrorKind::failure, error.what())));
    return 1;
  }
}

}  // namespace tb
