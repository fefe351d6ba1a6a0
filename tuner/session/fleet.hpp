// The machines, devices and compilers of a run. Drivers are loaded only in workers, so the coordinator
// stays small and cannot be brought down by one.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "db/rows.hpp"
#include "tuner/session/console.hpp"
#include "tuner/worker/worker.hpp"

namespace tb {

// A kind of device, with the compiler that builds for it. Devices of one model share their shapes.
struct DeviceModel {
  DeviceInfo info;
  DeviceRow row;
  std::string compiler;
  std::map<std::string, std::string> libraries;  // the versions of those whose algorithms compete

  // The version of what makes this code; empty for a library that does not compete.
  [[nodiscard]] std::string maker_of(const VariantCode& source) const;
};

struct Fleet {
  struct Member {
    const DeviceModel* model = nullptr;
    Host host;
    int index = 0;
    std::string label;  // "cuda:0", or "node7 (rank 3) cuda:0"
  };
  struct Builder {
    Host host;
    std::vector<std::string> compilers;
    std::size_t workers = 1;
  };

  std::deque<DeviceModel> models;
  std::vector<Member> members;
  std::vector<Builder> builders;
};

// What --device asks for.
struct DeviceChoice {
  std::optional<Backend> backend;  // empty: GPUs if there are any, and else the CPU
  std::vector<int> indices;        // empty: the first, or with `all` every one
  bool all = false;
};

// Reads "cpu", "hip:4-7", "cuda:0,2", "cuda", "all" or "".
DeviceChoice parse_device_choice(std::string_view text);

// One process a back end, as a broken driver may crash it.
Offer survey(const Host& host, Backend backend, const Stop& stop, bool with_devices = true);

// Says which devices it took, and why not the others. Throws if there are none.
Fleet assemble_fleet(const std::vector<Host>& hosts, const DeviceChoice& choice, const Stop& stop,
                     Console& console);

// Lets these libraries compete on a model. Says why one cannot.
void find_libraries(const std::set<std::string>& names, const Fleet& fleet, DeviceModel& model,
                    const Stop& stop, Console& console);

// Gives each model the name that a database already knows it by, so that a run goes on from there.
void use_stored_names(Fleet& fleet, const std::vector<DeviceRow>& stored);

// For compiling with no device: a typical device of `target`, and this machine's compiler.
Fleet fleet_for_target(const Host& host, std::string_view target, const Stop& stop);

}  // namespace tb
