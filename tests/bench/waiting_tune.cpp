// `tune` with workers that have no device and no compiler, for measuring the coordinator. Each machine or
// rank offers WAITING_DEVICES GPUs, and a trial or a final round waits for WAITING_MS milliseconds.
#include <unistd.h>

#include <thread>

#include "runtime/driver/chips.hpp"
#include "runtime/driver/library.hpp"
#include "spaces/support/hash.hpp"
#include "tuner/cli/commands.hpp"
#include "tuner/worker/supervisor.hpp"

namespace tb {
namespace {

void wait() { std::this_thread::sleep_for(std::chrono::milliseconds{std::stoi(environment("WAITING_MS"))}); }

Measurement made_up_time(const CandidateCode& candidate) {
  return {100 + static_cast<double>(hash_bytes(candidate.params) % 100), 0.01};
}

Offer answer(const SurveyRequest& /*request*/) {
  Offer offer{.compiler = "none", .machine = std::to_string(::getpid())};
  DeviceInfo device = typical_device("gfx942");
  device.name = "Waiting room";
  for (int index = 0; index < std::stoi(environment("WAITING_DEVICES")); ++index)
    offer.devices.push_back({device, std::to_string(index)});
  return offer;
}

Compiled answer(const CompileRequest& /*request*/) { return {.object = std::string(30'000, 'x')}; }
OpenRequest::Reply answer(const OpenRequest& /*request*/) { return {}; }
LibraryRequest::Reply answer(const LibraryRequest& /*request*/) { return {"none"}; }
AlgorithmsRequest::Reply answer(const AlgorithmsRequest& /*request*/) { return {}; }
ChainChoice answer(const ChainRequest& request) {
  return {std::vector<std::size_t>(request.links.size()), 1, 1};
}
Done answer(const StageRequest& /*request*/) { return {}; }
Outcome answer(const RaggedRequest& /*request*/) { return {"ok", "", {}}; }

Outcome answer(const TrialRequest& request) {
  wait();
  return {"ok", "", made_up_time(request.candidate)};
}

FinalsRequest::Reply answer(const FinalsRequest& request) {
  wait();
  FinalsRequest::Reply reply;
  for (const CandidateCode& candidate : request.candidates) reply.times.push_back(made_up_time(candidate));
  return reply;
}

std::string serve(const Request& request, const std::function<void()>& /*progress*/) {
  return std::visit([](const auto& body) { return encode_message(answer(body)); }, request);
}

}  // namespace
}  // namespace tb

int main(int argc, char** argv) {
  if (argc == 2 && std::string_view{argv[1]} == "worker") return tb::run_worker(tb::serve);
  return static_cast<int>(tb::Command::main(argc, argv, tb::add_tuning));
}
