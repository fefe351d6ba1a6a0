#include "runtime/launch/open_book.hpp"

#include <algorithm>

#include "runtime/launch/shape_recorder.hpp"
#include "spaces/support/error.hpp"

namespace tb {

OpenBook::~OpenBook() {
  if (!switches_.record.empty()) flush_recorded_shapes();
}

Backend OpenBook::default_backend() const {
  for (const auto& [backend, prefix] : {std::pair{Backend::hip, "gfx"}, std::pair{Backend::cuda, "sm_"}}) {
    const auto is_for = [start = prefix](const auto& device) {
      return device.second.target.starts_with(start);
    };
    if (std::ranges::none_of(catalog_.contents().devices, is_for)) continue;
    try {
      if (count_devices(backend) > 0) return backend;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): this machine has no such driver
    }
  }
  return Backend::cpu;
}

std::shared_ptr<const Program> OpenBook::program(Device& device, const StoredKernel& kernel) {
  const auto unowned = [](const Program& program) {
    return std::shared_ptr<const Program>{std::shared_ptr<void>{}, &program};
  };
  const CodeRow& code = *kernel.code;
  const std::scoped_lock lock{mutex_};
  if (const auto loaded = programs_.find({&device, &code}); loaded != programs_.end())
    return unowned(loaded->second);
  if (code.needs_driver > device.driver_version()) {
    fail(ErrorKind::device,
         "{}: its code from {} needs driver version {}, and this machine has {}; upgrade the driver, or tune "
         "here",
         catalog_.contents().name, code.compiler, code.needs_driver, device.driver_version());
  }
  return unowned(
      programs_.try_emplace({&device, &code}, device, code.object.bytes, *kernel.definition, kernel.config)
          .first->second);
}

}  // namespace tb
