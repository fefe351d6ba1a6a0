#include "tuner/worker/worker.hpp"

#include <poll.h>
#include <sys/socket.h>

#include "spaces/support/error.hpp"
#include "tuner/support/process.hpp"

namespace tb {

Host local_host(const std::string& program) {
  return [program] {
    auto [ours, theirs] = socket_pair();
    const pid_t child = spawn({program, "worker"}, {{theirs.get(), STDIN_FILENO}});
    return Line{std::move(ours), child};
  };
}

std::string Worker::exchange(std::string request, Seconds timeout) {
  if (stop_.requested()) throw Stopped{};
  if (!is_running()) line_ = host_();
  const Channel channel{line_.socket.get(), &stop_};
  const auto deadline = [&] { return Clock::now() + std::chrono::duration_cast<Clock::duration>(timeout); };
  WorkerLost lost{WorkerLost::Cause::killed, "the worker process was lost"};
  try {
    // If the worker has died, its supervisor's last words are still to be read.
    static_cast<void>(channel.send({Frame::Kind::request, std::move(request)}, deadline()));
    while (auto frame = channel.receive(deadline())) {
      if (frame->kind == Frame::Kind::progress) continue;
      if (frame->kind == Frame::Kind::reply) return std::move(frame->payload);
      if (frame->kind == Frame::Kind::error) {
        throw Error{static_cast<ErrorKind>(frame->payload.at(0)), frame->payload.substr(1)};
      }
      if (frame->kind == Frame::Kind::crashed) lost.cause = WorkerLost::Cause::crashed;
      lost.message = std::move(frame->payload);
      break;
    }
  } catch (const TimedOut&) {
    lost = {WorkerLost::Cause::timed_out, fmt::format("did not finish within {:g} s", timeout.count())};
  } catch (const Stopped&) {
    end();
    throw;
  }
  end();
  throw WorkerLost{std::move(lost)};
}

void Worker::end() noexcept {
  if (!is_running()) return;
  ::shutdown(line_.socket.get(), SHUT_WR);
  pollfd closed{line_.socket.get(), POLLRDHUP, 0};
  // A process that is stuck in a driver cannot be killed, and is not waited for.
  const int patience_ms = stop_.requested() ? 1200 : 10'000;
  if (::poll(&closed, 1, patience_ms) > 0 && line_.child != 0) wait_for(line_.child);
  line_ = {};
}

}  // namespace tb
