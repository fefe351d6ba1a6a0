#include "tuner/support/python.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "runtime/driver/library.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tuner/files.hpp"
#include "tuner/support/process.hpp"

namespace tb {
namespace {

std::string script_text(const std::string& name) {
  return std::string{find_embedded("tuner/python/" + name).value()};
}

}  // namespace

std::string PythonScript::interpreter() {
  const std::string chosen = environment("TUNEBOOK_PYTHON");
  return chosen.empty() ? "python3" : chosen;
}

void PythonScript::start() {
  auto [ours, theirs] = socket_pair();
  log_ = Descriptor{::memfd_create("python-output", MFD_CLOEXEC)};
  process_ = spawn({"/usr/bin/env", interpreter(), "-c", script_text("serve.py"), script_text(name_)},
                   {{theirs.get(), STDIN_FILENO}, {log_.get(), STDOUT_FILENO}, {log_.get(), STDERR_FILENO}});
  socket_ = std::move(ours);
}

int PythonScript::end() {
  socket_ = {};
  return process_ == 0 ? 0 : wait_for(std::exchange(process_, 0));
}

// Each part of a message follows its length, in 8 bytes.
bool PythonScript::send(std::string_view bytes) const {
  const std::uint64_t size = bytes.size();
  for (std::string_view rest : {std::string_view{reinterpret_cast<const char*>(&size), sizeof size}, bytes}) {
    while (!rest.empty()) {
      const auto count = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
      if (count < 0 && errno != EINTR) return false;
      if (count > 0) rest.remove_prefix(static_cast<std::size_t>(count));
    }
  }
  return true;
}

bool PythonScript::receive(std::string& bytes) const {
  const auto read = [&](char* to, std::size_t size) {
    for (const char* const end = to + size; to != end;) {
      const auto count = ::recv(socket_.get(), to, static_cast<std::size_t>(end - to), MSG_WAITALL);
      if (count == 0 || (count < 0 && errno != EINTR)) return false;
      if (count > 0) to += count;
    }
    return true;
  };
  std::uint64_t size = 0;
  if (!read(reinterpret_cast<char*>(&size), sizeof size)) return false;
  bytes.resize(size);
  return read(bytes.data(), size);
}

Json PythonScript::ask(const Json& request, std::vector<std::string>& blobs) {
  if (process_ == 0) start();
  const Json message{{"body", request}, {"blobs", blobs.size()}};
  bool is_alive = send(message.dump(-1, ' ', false, Json::error_handler_t::replace));
  for (const std::string& blob : blobs) is_alive = is_alive && send(blob);
  if (std::string text; is_alive && receive(text)) {
    Json reply = Json::parse(text);
    if (reply.contains("error")) reject("{}", reply["error"].get<std::string>());
    blobs.resize(reply.at("blobs"));
    if (std::ranges::all_of(blobs, [&](std::string& blob) { return receive(blob); })) return reply["body"];
  }
  const int status = end();
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
    fail(ErrorKind::out_of_memory, "Python was killed, or ran out of memory");
  if (constexpr int not_found = 127; WIFEXITED(status) && WEXITSTATUS(status) == not_found)
    reject("there is no {}; set TUNEBOOK_PYTHON to a Python interpreter", interpreter());
  const std::string output = read_file(fmt::format("/proc/self/fd/{}", log_.get()));
  constexpr std::size_t most_shown = 600;
  reject("error: Python ended with {} {}: {}", WIFSIGNALED(status) ? "signal" : "status",
         WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status),
         trim(std::string_view{output}.substr(output.size() - std::min(output.size(), most_shown))));
}

}  // namespace tb
