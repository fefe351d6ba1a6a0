#include "tuner/trial/device_turn.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <chrono>
#include <thread>

#include "spaces/support/error.hpp"

namespace tb {
namespace {

Descriptor claim(const std::string& name, const std::function<void()>& waiting) {
  Descriptor socket{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  sockaddr_un address{.sun_family = AF_UNIX};
  name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  for (int tries = 0; ::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0;
       ++tries) {
    if (errno != EADDRINUSE) fail(ErrorKind::failure, "cannot lock the device: {}", last_system_error());
    if (tries % 50 == 0) waiting();
    std::this_thread::sleep_for(std::chrono::milliseconds{2});
  }
  return socket;
}

}  // namespace

DeviceTurn::DeviceTurn(const std::string& device_address, const std::function<void()>& waiting) {
  // Whoever waits holds the place in line, so the process that has the device cannot take it twice running.
  const Descriptor place_in_line = claim("tunebook/next/" + device_address, waiting);
  lock_ = claim("tunebook/device/" + device_address, waiting);
}

}  // namespace tb
