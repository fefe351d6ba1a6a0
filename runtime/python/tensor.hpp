// A framework's tensor as the runtime needs to see it, without a copy. A type that offers DLPack's table of C
// functions (PyTorch since 2.10) is read in nanoseconds; the others go through tunebook._frameworks.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <array>
#include <optional>
#include <string>

#include "runtime/driver/device.hpp"
#include "spaces/definition/definition.hpp"
#include "spaces/support/limits.hpp"

namespace tb::python {

namespace nb = nanobind;

struct Place {
  Backend backend = Backend::cpu;
  int index = 0;

  static Place parse(std::string_view text);  // "cpu", "cuda:1", "hip"
  [[nodiscard]] std::string name() const;
  friend bool operator==(const Place&, const Place&) = default;
};

struct Tensor {
  void* address = nullptr;
  Place place;
  nb::dlpack::dtype element;
  std::size_t rank = 0;
  std::array<std::int64_t, max_rank> extents{};
  std::array<std::int64_t, max_rank> strides{};  // in elements
};

// Reads the tensors of one call, and keeps their memory exported until it ends. Needs the GIL.
class TensorReader {
 public:
  // Rejects what is no tensor, and a read-only one that the argument would write to. Autograd learns of the
  // write, unless the tensor is new.
  Tensor read(nb::handle object, const std::string& name, bool is_written, bool is_new = false);

  // The current one of the first tensor's framework and device.
  [[nodiscard]] Stream stream() const { return stream_.value_or(Stream{}); }

 private:
  Tensor read_slowly(nb::handle object, const std::string& name, bool is_written);

  std::optional<Stream> stream_;
  std::vector<nb::ndarray<nb::ro>> exported_;
};

// "bf16", "u8"
std::string type_name(nb::dlpack::dtype element);

// A function of tunebook._frameworks.
nb::object framework_hook(const char* name);

// Makes a device the current one for a while, as frameworks do around each launch.
class OnDevice {
 public:
  explicit OnDevice(Place place);
  OnDevice(const OnDevice&) = delete;
  ~OnDevice();

 private:
  std::optional<Place> before_;
};

}  // namespace tb::python
