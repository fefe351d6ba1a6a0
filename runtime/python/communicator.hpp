// A Communicator that takes a framework's tensors, on its current stream.
#pragma once

#include "runtime/collective/communicator.hpp"
#include "runtime/python/tensor.hpp"

namespace tb::python {

class TensorCommunicator {
 public:
  TensorCommunicator(std::shared_ptr<OpenBook> book, Place place, const RankGroup::Spec& spec,
                     const std::string& options);

  [[nodiscard]] std::string ticket() const { return communicator_->ticket(); }
  void connect(std::string_view tickets);
  void launch(const std::string& op, std::int64_t n, nb::handle x, nb::handle y);
  void check() const;  // on the last call's stream

 private:
  Place place_;
  std::optional<Communicator> communicator_;
  Stream stream_;
};

}  // namespace tb::python
