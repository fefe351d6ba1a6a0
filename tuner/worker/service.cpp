#include "tuner/worker/service.hpp"

#include <unistd.h>

#include <map>
#include <set>

#include "runtime/driver/cpu_facts.hpp"
#include "spaces/support/error.hpp"
#include "tuner/compile/triton.hpp"
#include "tuner/trial/device_turn.hpp"
#include "tuner/worker/rank_team.hpp"

namespace tb {
namespace {

class Server {
 public:
  using Progress = std::function<void()>;

  Offer serve(const SurveyRequest& request, const Progress& /*progress*/) {
    std::array<char, 256> machine{};
    ::gethostname(machine.data(), machine.size() - 1);
    Offer offer{.machine = machine.data(), .cores = describe_cpu().compute_units};
    try {
      for (int index = 0; request.with_devices && index < count_devices(request.backend); ++index) {
        offer.devices.push_back(
            {describe_device(request.backend, index), device_address(request.backend, index)});
      }
      if (offer.devices.empty()) offer.no_devices = "the driver finds no device";
    } catch (const Error& error) {
      offer.no_devices = error.what();
    }
    try {
      offer.compiler = compiler(request.backend).identity();
    } catch (const Error& error) {
      offer.no_compiler = error.what();
    }
    return offer;
  }

  Compiled serve(const CompileRequest& request, const Progress& /*progress*/) {
    if (!request.unit.triton.empty()) return triton_.compile(request.unit);
    return compiler(request.unit.backend).compile(request.unit);
  }

  static LibraryRequest::Reply serve(const LibraryRequest& request, const Progress& /*progress*/) {
    return {vendor_library(request.library, open_device(request.backend, request.index)).version()};
  }

  OpenRequest::Reply serve(const OpenRequest& request, const Progress& progress) {
    address_ = board_address(request.backend, request.index);
    const DeviceTurn turn{address_, progress};
    team_.reset();
    runner_.reset();
    opened_ = request;
    Device& device = open_device(request.backend, request.index);
    runner_ = std::make_unique<TrialRunner>(device, request.harness);
    return {device.driver_version(), request.look_for_load ? runner_->look_for_other_load() : ""};
  }

  Done serve(const StageRequest& request, const Progress& progress) {
    team_.reset();
    const DeviceInfo& device = current_device(opened_.backend).info();
    if (request.reference.definition.find(group_argument) == std::string::npos)
      return judge(request, progress);
    const DefinitionPtr definition = parse_definition(request.reference.definition, "a stored definition");
    const Problem problem{*definition, device,
                          make_shape(*definition, parse_settings(request.shape), device.fp8())};
    if (ranks_of(problem) == 0) return judge(request, progress);
    const auto devices = RankTeam::devices_for(opened_.backend, opened_.index, ranks_of(problem));
    constexpr std::size_t room_for_ragged_shapes = 1 << 16;
    team_ = std::make_unique<RankTeam>(opened_.backend, devices, opened_.harness,
                                       staged_bytes(problem) + room_for_ragged_shapes);
    judge(request, progress);
    if (devices.front() != devices.back()) return {};
    return {fmt::format(
        "warning: {} ranks share one device, so their times say nothing of the links between devices",
        devices.size())};
  }

  ChainChoice serve(const ChainRequest& request, const Progress& progress) {
    team_.reset();
    return judge(request, progress);
  }

  template <class DeviceRequest>
  typename DeviceRequest::Reply serve(const DeviceRequest& request, const Progress& progress) {
    return judge(request, progress);
  }

 private:
  template <class DeviceRequest>
  typename DeviceRequest::Reply judge(const DeviceRequest& request, const Progress& progress) {
    std::set<std::string> addresses{address_};  // in one order, so that two teams cannot block each other
    for (const int index : team_ ? team_->devices() : std::vector<int>{})
      addresses.insert(board_address(opened_.backend, index));
    std::deque<DeviceTurn> turns;
    for (const std::string& address : addresses) turns.emplace_back(address, progress);
    return team_ ? team_->judge(request, progress) : runner_->judge(request, progress);
  }

  Compiler& compiler(Backend backend) {
    auto& slot = compilers_[backend];
    if (!slot) slot = make_compiler(backend);
    return *slot;
  }

  std::map<Backend, std::unique_ptr<Compiler>> compilers_;
  TritonCompiler triton_;
  std::string address_;
  OpenRequest opened_;
  std::unique_ptr<TrialRunner> runner_;
  std::unique_ptr<RankTeam> team_;  // while a collective is staged
};

}  // namespace

Service make_service() {
  // Ranks that share a GPU wait for each other, so each of their streams needs a queue of its own.
  for (const char* queues : {"CUDA_DEVICE_MAX_CONNECTIONS", "GPU_MAX_HW_QUEUES"}) ::setenv(queues, "12", 0);
  // From ROCm 7 the compiler keeps every candidate in the home folder. The database is the cache.
  ::setenv("AMD_COMGR_CACHE", "0", 0);
  return [server = std::make_shared<Server>()](const Request& request, const Server::Progress& progress) {
    return std::visit([&](const auto& body) { return encode_message(server->serve(body, progress)); },
                      request);
  };
}

}  // namespace tb
