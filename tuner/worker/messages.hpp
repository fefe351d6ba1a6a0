// What the coordinator asks of workers. A request carries all that it needs, so a worker may be on another
// machine, and can be replaced at any time.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "runtime/vendor/vendor_library.hpp"
#include "tuner/compile/compiler.hpp"
#include "tuner/trial/chain.hpp"

namespace tb {

struct Done {
  std::string note;  // for the user, if anything is worth saying
};

// What a machine has for one back end.
struct Offer {
  struct Found {
    DeviceInfo info;
    std::string address;
  };
  std::vector<Found> devices;
  std::string no_devices;  // why there are none
  std::string compiler;    // its identity
  std::string no_compiler;
  std::string machine;
  std::int64_t cores = 1;
};

struct SurveyRequest {
  using Reply = Offer;
  Backend backend = Backend::cpu;
  bool with_devices = true;
};

struct CompileRequest {
  using Reply = Compiled;
  Unit unit;
};

// Starts a vendor's library on a device, to see which version it is.
struct LibraryRequest {
  struct Reply {
    std::string version;
  };
  Backend backend = Backend::cpu;
  int index = 0;
  std::string library;
};

// Takes a device, and has it run a known-good kernel. The requests below need this one first.
struct OpenRequest {
  struct Reply {
    std::int64_t driver = 0;
    std::string note;
  };
  Backend backend = Backend::cpu;
  int index = 0;
  std::string harness;
  bool look_for_load = false;
};

// A candidate as a worker gets it. The definition comes with it, as winners may be of different editions.
struct CandidateCode {
  std::string definition;
  std::string variant;
  std::string params;
  std::string macros;
  std::string object;
  std::string maker;  // the version of the compiler or the library
};

// Fills a shape's inputs and runs the reference. The requests below work on the last shape staged.
struct StageRequest {
  using Reply = Done;
  std::string shape;
  CandidateCode reference;
  std::vector<CandidateCode> prepare;  // one or none
  std::string folder;  // of the definition's test data and Python reference; empty to do without them
};

// The status of a trial that says nothing of its config, as when memory ran out. It is never stored.
constexpr std::string_view machine_failed = "machine_failed";

struct Outcome {
  std::string status;  // one of tb::status, or that
  std::string message;
  Measurement time;
};

struct TrialRequest {
  using Reply = Outcome;
  static constexpr double check_only = -1;
  CandidateCode candidate;
  double best_us = 0;  // so far, or 0; a clear loser is dropped after the check's launches
  bool must_repeat = true;
};

// Times candidates that have passed their trials, interleaved with each other and the vendor's kernel.
struct FinalsRequest {
  struct Reply {
    std::vector<Measurement> times;
    double vendor_us = 0;  // 0 if there is none
    std::string note;
  };
  std::vector<CandidateCode> candidates;
  bool with_vendor = true;
  bool apart = false;  // with a foreign kernel between the launches, whose time is taken off
  Effort effort = finals_effort;
};

// Stages several shapes, and chooses among candidates that have passed their trials. No shape stays staged.
struct ChainRequest {
  using Reply = ChainChoice;
  struct Shape {
    StageRequest stage;
    std::vector<CandidateCode> candidates;
  };
  std::vector<Shape> links;
  std::vector<std::size_t> order;
  std::vector<std::size_t> roomy;  // for each link, a candidate that leaves room for its neighbours
};

// Checks a candidate on ragged shapes. The status is empty if it admits none.
struct RaggedRequest {
  using Reply = Outcome;
  CandidateCode candidate;
};

// Lists a library's algorithms, its default first.
struct AlgorithmsRequest {
  struct Reply {
    std::vector<Algorithm> algorithms;
  };
  std::string library;
  std::string version;
  std::size_t most = 0;
};

using Request = std::variant<SurveyRequest, CompileRequest, OpenRequest, StageRequest, TrialRequest,
                             FinalsRequest, RaggedRequest, LibraryRequest, AlgorithmsRequest, ChainRequest>;

// MessagePack. They exist for Request and for each Reply.
template <class Message>
std::string encode_message(const Message& message);
template <class Message>
Message decode_message(const std::string& bytes);

}  // namespace tb
