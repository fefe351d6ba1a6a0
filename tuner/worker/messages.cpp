#include "tuner/worker/messages.hpp"

#include <nlohmann/json.hpp>

#include "spaces/definition/json.hpp"

namespace tb {

void to_json(nlohmann::json& json, const Offer::Found& found) {
  json = {device_json(found.info), found.address};
}
void from_json(const nlohmann::json& json, Offer::Found& found) {
  found = {parse_device_json(json.at(0).get<std::string>()), json.at(1).get<std::string>()};
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Done, note)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Offer, devices, no_devices, compiler, no_compiler, machine, cores)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Unit, backend, target, main, headers, flags, kernels, constants, triton)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Compiled, object, log, object_version, needs_driver, resources,
                                   over_limits)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CandidateCode, definition, variant, params, macros, object, maker)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Measurement, us, spread)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Outcome, status, message, time)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SurveyRequest, backend, with_devices)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CompileRequest, unit)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OpenRequest, backend, index, harness, look_for_load)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OpenRequest::Reply, driver, note)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StageRequest, shape, reference, prepare, folder)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TrialRequest, candidate, best_us, must_repeat)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Effort, sample_us, total_us, least_rounds, most_rounds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FinalsRequest, candidates, with_vendor, apart, effort)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FinalsRequest::Reply, times, vendor_us, note)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ChainRequest::Shape, stage, candidates)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ChainRequest, links, order, roomy)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ChainChoice, chosen, before_us, after_us)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RaggedRequest, candidate)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LibraryRequest, backend, index, library)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LibraryRequest::Reply, version)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Algorithm, name, workspace_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AlgorithmsRequest, library, version, most)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AlgorithmsRequest::Reply, algorithms)

namespace {

template <std::size_t index = 0>
Request request_of(std::size_t wanted, const nlohmann::json& body) {
  if constexpr (index + 1 < std::variant_size_v<Request>) {
    if (wanted != index) return request_of<index + 1>(wanted, body);
  }
  return body.get<std::variant_alternative_t<index, Request>>();
}

}  // namespace

template <class Message>
std::string encode_message(const Message& message) {
  nlohmann::json json;
  if constexpr (std::is_same_v<Message, Request>) {
    std::visit([&](const auto& body) { json = nlohmann::json::array({message.index(), body}); }, message);
  } else {
    json = message;
  }
  std::string bytes;
  nlohmann::json::to_msgpack(json, bytes);
  return bytes;
}

template <class Message>
Message decode_message(const std::string& bytes) {
  const auto json = nlohmann::json::from_msgpack(bytes);
  if constexpr (std::is_same_v<Message, Request>) {
    return request_of(json.at(0).get<std::size_t>(), json.at(1));
  } else {
    return json.get<Message>();
  }
}

#define TUNEBOOK_MESSAGE(Message)                      \
  template std::string encode_message(const Message&); \
  template Message decode_message(const std::string&)
TUNEBOOK_MESSAGE(Request);
TUNEBOOK_MESSAGE(Done);
TUNEBOOK_MESSAGE(Offer);
TUNEBOOK_MESSAGE(Compiled);
TUNEBOOK_MESSAGE(Outcome);
TUNEBOOK_MESSAGE(ChainChoice);
TUNEBOOK_MESSAGE(OpenRequest::Reply);
TUNEBOOK_MESSAGE(FinalsRequest::Reply);
TUNEBOOK_MESSAGE(LibraryRequest::Reply);
TUNEBOOK_MESSAGE(AlgorithmsRequest::Reply);

}  // namespace tb
