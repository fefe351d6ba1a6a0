// The state behind the stand-in's libamdhip64. Work on a stream is done before the call returns, unless the
// stream is being captured.
#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <string>
#include <vector>

#include "tests/hip_standin/devices.hpp"

namespace standin {

// hipError_t
enum Status : int {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  invalid_configuration = 9,
  no_device = 100,
  invalid_device = 101,
  invalid_image = 200,
  no_binary_for_gpu = 209,
  invalid_handle = 400,
  illegal_state = 401,
  not_found = 500,
  illegal_address = 700,
  peer_already_enabled = 704,
  capture_unsupported = 900,
  capture_invalidated = 901,
};

using Graph = std::vector<std::function<void()>>;

struct Stream {
  bool capturing = false;
  bool invalidated = false;
  Graph graph;
};

struct Driver {
  std::recursive_mutex mutex;
  std::vector<Device> devices;
  std::list<Stream> streams;
  struct Shared {
    int device;
    int file;
    std::size_t bytes;
  };
  std::map<std::uintptr_t, Shared> fine_grained;    // by address
  std::map<std::uintptr_t, std::size_t> variables;  // of modules: their bytes, by address
  bool is_rocm_6 = false;
  unsigned pci_domain = 0;
  std::string fault;  // once a kernel has faulted, the process stays broken
};

Driver& driver();
int& current_ordinal();  // the calling thread's
Device& current_device();
Stream*& thread_capture();  // the stream that this thread is capturing, if any
int& thread_capture_mode();

// Runs the work, or adds it to the stream's capture.
Status enqueue(void* stream, std::function<void()> work);

// For calls that a capture forbids unless the thread's mode is relaxed: fails, and spoils the capture.
Status check_not_capturing();

void report_fault(const std::string& what);

template <class T>
Status give(T* to, T value) {
  *to = value;
  return success;
}

}  // namespace standin
